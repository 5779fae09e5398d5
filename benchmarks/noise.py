"""Do noisy labels ever hurt `auto`? On phantoms: python benchmarks/noise.py OUT

Two clean phantoms, four noisy ones and four to test. Each run gets one core.
"""

import argparse
from dataclasses import replace
from pathlib import Path

import numpy as np
from splits import compare_all

import hepatree
from hepatree.io.datasets import find_cases
from hepatree.phantom.spoil import LabelNoise, spoil

NOISES = {
    "missing branches": LabelNoise(missing=0.6),
    "false blobs": LabelNoise(false=0.4),
    "too thick": LabelNoise(thicker_mm=1.5),
    "shifted": LabelNoise(shift_mm=5),
    "all empty": LabelNoise(missing=1.0),
}
# The bundled model's phantoms have other seeds.
SEED = 100


def spoiled(case, noise, folder):
    path = folder / f"{case.name}.nii.gz"
    if not path.exists():
        vessels, liver = hepatree.read_volume(case.vessels), hepatree.read_volume(case.liver)
        hepatree.write_volume(spoil(vessels, liver, noise, np.random.default_rng(list(case.name.encode()))), path)
    return replace(case, vessels=path)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path)
    parser.add_argument("--method", default="auto")
    parser.add_argument("--minutes", type=float, default=0.5)
    parser.add_argument("--seeds", type=int, default=2)
    parser.add_argument("--jobs", type=int, default=2, help="how many runs at a time")
    given = parser.parse_args()

    if not (given.out / "phantoms").exists():
        hepatree.phantoms(given.out / "phantoms", 10, seed=SEED)
    cases = find_cases(given.out / "phantoms")
    noisy = {
        name: [spoiled(case, noise, given.out / "labels" / name) for case in cases[2:6]]
        for name, noise in NOISES.items()
    }
    noisy = {"no noisy labels": None, **noisy}
    shared = {
        "clean": cases[:2],
        "test": cases[6:],
        "methods": [given.method],
        "seeds": given.seeds,
        "minutes": given.minutes,
    }
    results = compare_all([{**shared, "noisy": noisy[name], "out": given.out / name} for name in noisy], given.jobs)
    leaderboard = hepatree.Leaderboard(
        [{**record, "method": name} for name, records in zip(noisy, results, strict=True) for record in records]
    )
    leaderboard.save(given.out)
    print(leaderboard.as_markdown())
