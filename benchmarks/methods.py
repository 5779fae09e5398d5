"""The methods on splits A and B of 3D-IRCADb, at equal steps: python benchmarks/methods.py CASES OUT

CASES holds p02, p06 and so on, each with ct, liver, vessels and vessels_noisy as .nii.gz.
Each run gets one core. Run it again to carry on after an interruption.
"""

import argparse
from pathlib import Path

from splits import SPLITS, compare_all, split

import hepatree

CEILING = "ceiling"  # supervised, with the true labels of the noisy cases too
METHODS = f"supervised,mix,mtcl,dc-multi-cl,auto:scratch,{CEILING},bundled,auto"

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--methods", default=METHODS)
    parser.add_argument("--preset", default="fast")
    parser.add_argument("--steps", type=int, default=600)
    parser.add_argument("--seeds", type=int, default=2)
    parser.add_argument("--jobs", type=int, default=2, help="how many runs at a time")
    given = parser.parse_args()

    methods, comparisons, out = given.methods.split(","), [], given.out / f"{given.preset}-{given.steps}"
    for name in SPLITS:
        sets = split(given.cases, name)
        shared = {"test": sets["test"], "seeds": given.seeds, "steps": given.steps, "preset": given.preset}
        if others := [method for method in methods if method != CEILING]:
            data = {"clean": sets["clean"], "noisy": sets["noisy"]}
            comparisons.append({**shared, **data, "methods": others, "out": out / name})
        if CEILING in methods:
            data = {"clean": sets["clean"] + sets["truth"]}
            comparisons.append({**shared, **data, "methods": ["supervised"], "out": out / f"{name}-{CEILING}"})

    records = []
    for comparison, results in zip(comparisons, compare_all(comparisons, given.jobs), strict=True):
        records += results if "noisy" in comparison else [{**record, "method": CEILING} for record in results]
    leaderboard = hepatree.Leaderboard(sorted(records, key=lambda record: methods.index(record["method"])))
    leaderboard.save(out)
    print(leaderboard.as_markdown())
    print("Worst patient:", ", ".join(f"{row.method} {row.dice_by_case.min():.3f}" for row in leaderboard.standings))
