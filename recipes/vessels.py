"""Rebuild the vessel model: python recipes/vessels.py LIVERS SHAPES... --work WORK

LIVERS holds LiTS livers, as <case>/ct.nii.gz and liver.nii.gz. Each of SHAPES is a data set whose
liver masks the phantoms grow in. WORK takes the training data and the runs.
"""

import argparse
from dataclasses import replace
from pathlib import Path

from bundle import bundle

import hepatree
from hepatree.io.datasets import find_cases
from hepatree.verbs.train import train_or_resume

PHANTOMS_PER_SHAPE = 2
GENERATED_SHAPES = 12
PHANTOM_STEPS = 10_000
MIXED_STEPS = 2000


def grow_phantoms(shapes, work):
    cases = []
    for seed, masks in enumerate([*shapes, None]):
        folder = work / f"phantoms{seed}"
        if not folder.exists():
            count = PHANTOMS_PER_SHAPE * len(find_cases(masks)) if masks else GENERATED_SHAPES
            hepatree.phantoms(folder, count, liver=masks, seed=seed)
        cases += find_cases(folder)
    return cases


def label_livers(livers, model, work):
    """Model-labelled, and so the noisy set."""
    cases = []
    for case in find_cases(livers):
        folder = work / "labelled" / case.name
        if not folder.exists():
            hepatree.segment(case.ct, folder, liver=case.liver, model=model)
        cases.append(replace(case, vessels=folder / "vessels.nii.gz"))
    return cases


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("livers", type=Path)
    parser.add_argument("shapes", type=Path, nargs="+")
    parser.add_argument("--work", type=Path, required=True)
    given = parser.parse_args()
    clean, cache = grow_phantoms(given.shapes, given.work), given.work / "cache"
    first = train_or_resume(clean, given.work / "first", method="supervised", steps=PHANTOM_STEPS, cache=cache)
    noisy = label_livers(given.livers, first, given.work)
    settings = {"noisy": noisy, "method": "mtcl", "start": first, "steps": MIXED_STEPS, "cache": cache}
    bundle(train_or_resume(clean, given.work / "second", **settings), "vessels-1")
