"""Measure the shapes of real livers, for the check of plausibility: python recipes/shape_statistics.py SHAPES

SHAPES is a data set of liver masks.
"""

import json

import numpy as np
from bundle import arguments

from hepatree.anatomy.liver_shape import STATISTICS_FILE, LiverShape, sample_points_mm
from hepatree.io.datasets import find_cases
from hepatree.io.masks import load_liver


def variants(places_mm, rng):
    """Whole, cut off by the end of a scan, and with a huge tumour that bulges from it."""
    yield places_mm
    heights_mm = places_mm[:, 2] * rng.choice([-1, 1])
    yield places_mm[heights_mm > np.quantile(heights_mm, rng.uniform(0, 0.3))]
    ball = rng.uniform(-1, 1, (int(len(places_mm) * rng.uniform(0.1, 0.7)), 3))
    yield np.vstack([places_mm, rng.choice(places_mm) + ball[np.linalg.norm(ball, axis=1) < 1] * rng.uniform(40, 70)])


if __name__ == "__main__":
    (shapes,), rng = arguments(__doc__, "shapes"), np.random.default_rng(0)
    livers = [sample_points_mm(load_liver(case.liver)) for case in find_cases(shapes)]
    moments = [LiverShape.of_points(each).moments for liver in livers for each in variants(liver, rng)]
    proportions = [LiverShape.of_points(liver).proportions for liver in livers]
    statistics = {
        "mean": np.mean(moments, axis=0),
        "covariance": np.cov(moments, rowvar=False),
        "proportions": np.mean(proportions, axis=0),
        "proportions_sd": np.std(proportions, axis=0),
    }
    STATISTICS_FILE.write_text(json.dumps({name: each.round(6).tolist() for name, each in statistics.items()}) + "\n")
