"""How usual a liver's shape is, as it lies and in each mirror image. recipes/shape_statistics.py measures the usual."""

import json
from dataclasses import dataclass
from functools import cache
from itertools import product
from pathlib import Path
from typing import Self

import numpy as np

from hepatree.geometry.volume import Volume
from hepatree.geometry.voxels import Array, bounding_box, voxels_of

STATISTICS_FILE = Path(__file__).parents[1] / "models" / "liver_shape.json"
# The powers of x, y and z in each moment of the second and third order that some mirror changes.
_POWERS = np.array([each for each in product(range(4), repeat=3) if sum(each) == 3 or sorted(each) == [0, 1, 1]])
MIRRORS = [tuple(np.flatnonzero(each).tolist()) for each in product((0, 1), repeat=3)]
_SAMPLE_MM = 5.0


@dataclass(frozen=True)
class LiverShape:
    moments: Array  # In units of its own spread along each axis, so that they do not depend on the spacing.
    spread_mm: Array

    @classmethod
    def of(cls, liver: Volume) -> Self:
        return cls.of_points(sample_points_mm(liver))

    @classmethod
    def of_points(cls, places_mm: Array) -> Self:
        spread_mm = places_mm.std(axis=0) + 1e-3
        scaled = (places_mm - places_mm.mean(axis=0)) / spread_mm
        x, y, z = (np.vander(along, 4, increasing=True).T.copy() for along in scaled.T)
        return cls(np.array([np.mean(x[a] * y[b] * z[c]) for a, b, c in _POWERS]), spread_mm)

    @property
    def proportions(self) -> Array:
        """The logarithms of its size in the axial plane, and of its height against that."""
        across, deep, high = np.log(self.spread_mm)
        return np.array([(across + deep) / 2, high - (across + deep) / 2])

    def oddness(self, mirror: tuple[int, ...] = ()) -> float:
        """The squared Mahalanobis distance from real livers, after it is flipped along these axes of the patient."""
        apart = self.moments * (-1) ** _POWERS[:, list(mirror)].sum(axis=1) - _statistics()["mean"]
        return float(apart @ np.linalg.solve(_statistics()["covariance"], apart))

    @property
    def proportion_scores(self) -> Array:
        """In standard deviations from those of real livers."""
        return np.asarray((self.proportions - _statistics()["proportions"]) / _statistics()["proportions_sd"])


def sample_points_mm(liver: Volume) -> Array:
    liver = liver.crop(bounding_box(liver.data)).upright()
    steps = np.maximum(np.rint(_SAMPLE_MM / liver.grid.spacing_mm), 1).astype(int)
    voxels = voxels_of(liver.data[tuple(slice(None, None, step) for step in steps)]) * steps
    return liver.grid.to_mm(voxels if len(voxels) else voxels_of(liver.data))


@cache
def _statistics() -> dict[str, Array]:
    return {name: np.array(values) for name, values in json.loads(STATISTICS_FILE.read_bytes()).items()}
