"""Rebuild the liver finder: python recipes/liver.py SCANS WORK

SCANS holds whole LiTS scans, as <case>/ct.nii.gz and liver.nii.gz. WORK takes the training data and the run.
"""

import argparse
from pathlib import Path

import numpy as np
from bundle import bundle
from liver_variants import vary

from hepatree import write_volume
from hepatree.io.datasets import find_cases
from hepatree.io.masks import load_liver
from hepatree.io.volumes import load_ct
from hepatree.verbs.train import train_or_resume

VARIANTS = 14
STEPS = 4000


def make_variants(scans, out):
    for number, case in enumerate(find_cases(scans)):
        ct = load_ct(case.ct)
        liver = load_liver(case.liver, ct.grid)
        for variant in range(VARIANTS):
            folder = out / f"{case.name}_{variant:02}"
            if not (folder / "liver.nii.gz").exists():
                pair = vary(ct, liver, np.random.default_rng([number, variant])) if variant else (ct, liver)
                for name, volume in zip(("ct", "liver"), pair, strict=True):
                    write_volume(volume, folder / f"{name}.nii.gz")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scans", type=Path)
    parser.add_argument("work", type=Path)
    given = parser.parse_args()
    make_variants(given.scans, given.work / "variants")
    model = train_or_resume(
        given.work / "variants", given.work / "run", preset="liver", method="supervised", steps=STEPS
    )
    bundle(model, "liver-1")
