"""Rebuild the liver finder: python recipes/liver.py SCANS SHAPES WORK

SCANS holds whole LiTS scans, as <case>/ct.nii.gz and liver.nii.gz. SHAPES is a data set of liver masks, into which
they are bent. WORK takes the training data and the run, which starts from the bundled finder.
"""

import numpy as np
from bundle import arguments, bundle
from liver_variants import vary

from hepatree import write_volume
from hepatree.io.datasets import find_cases
from hepatree.io.masks import load_liver
from hepatree.io.volumes import load_ct
from hepatree.verbs.train import train_or_resume

VARIANTS = 10
STEPS = 3000


def make_variants(scans, shapes, out):
    for number, case in enumerate(find_cases(scans)):
        ct = load_ct(case.ct)
        liver = load_liver(case.liver, ct.grid)
        for variant in range(VARIANTS):
            folder, rng = out / f"{case.name}_{variant:02}", np.random.default_rng([7, number, variant])
            if not (folder / "liver.nii.gz").exists():
                shape = load_liver(shapes[rng.integers(len(shapes))].liver)
                pair = vary(ct, liver, shape, rng) if variant else (ct, liver)
                for name, volume in zip(("ct", "liver"), pair, strict=True):
                    write_volume(volume, folder / f"{name}.nii.gz")


if __name__ == "__main__":
    scans, shapes, work = arguments(__doc__, "scans", "shapes", "work")
    make_variants(scans, find_cases(shapes), work / "liver_cases")
    settings = {"preset": "liver", "method": "supervised", "start": "bundled", "steps": STEPS, "cache": work / "cache"}
    bundle(train_or_resume(work / "liver_cases", work / "liver", **settings), "liver-2")
