"""The methods on splits A and B of 3D-IRCADb: python benchmarks/methods.py CASES OUT

CASES holds p02, p06 and so on, each with ct, liver, vessels and vessels_noisy as .nii.gz.
Each run gets one core. Run it again to carry on after an interruption.
"""

import argparse
from pathlib import Path

from splits import SPLITS, compare_all, split

import hepatree

CEILING = "ceiling"  # supervised, with the true labels of the noisy cases too
METHODS = "supervised,mix,mean-teacher,cps,mtcl,dc-multi-cl,bundled,auto:scratch,auto:clean-only,auto"
METHODS += f",{CEILING},{CEILING}:bundled"

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--methods", default=METHODS)
    parser.add_argument("--minutes", type=float, default=1.5)
    parser.add_argument("--seeds", type=int, default=2)
    parser.add_argument("--jobs", type=int, default=2, help="how many runs at a time")
    given = parser.parse_args()

    methods, comparisons = given.methods.split(","), []
    for name in SPLITS:
        sets = split(given.cases, name)
        shared = {"test": sets["test"], "seeds": given.seeds, "minutes": given.minutes}
        ceilings = [method.replace(CEILING, "supervised") for method in methods if method.startswith(CEILING)]
        if others := [method for method in methods if not method.startswith(CEILING)]:
            data = {"clean": sets["clean"], "noisy": sets["noisy"]}
            comparisons.append({**shared, **data, "methods": others, "out": given.out / name})
        if ceilings:
            data = {"clean": sets["clean"] + sets["truth"]}
            comparisons.append({**shared, **data, "methods": ceilings, "out": given.out / f"{name}-{CEILING}"})

    records = []
    for comparison, results in zip(comparisons, compare_all(comparisons, given.jobs), strict=True):
        renamed = [{**record, "method": record["method"].replace("supervised", CEILING)} for record in results]
        records += results if "noisy" in comparison else renamed
    leaderboard = hepatree.Leaderboard(sorted(records, key=lambda record: methods.index(record["method"])))
    leaderboard.save(given.out)
    print(leaderboard.as_markdown())
