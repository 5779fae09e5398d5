"""Rerun a paper's tables: python benchmarks/papers.py mtcl|dc-multi-cl IRCADB TASK08 OUT

IRCADB holds 3Dircadb1.1 to 3Dircadb1.20 as IRCAD ships them, and TASK08 is MSD's Task08_HepaticVessel.
Run it again to carry on after an interruption.
"""

import argparse
from pathlib import Path

import hepatree
from hepatree.io.datasets import find_cases
from hepatree.learning.methods import METHODS

MTCL_TEST_PATIENTS = (2, 3, 5, 7, 8, 10, 12, 14, 16, 19)
MTCL_ONLY = ["huang", "mix", "mean-teacher+noisy", "mtcl-hard"]
TABLES = {
    "mtcl": ["supervised", "supervised:i", "supervised:p", "mean-teacher", *MTCL_ONLY, "mtcl"],
    "dc-multi-cl": [name for name in METHODS if name not in ("auto", *MTCL_ONLY)],
}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("paper", choices=TABLES)
    for name in ("ircadb", "task08", "out"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--steps", type=int, default=40_000)
    given = parser.parse_args()

    cases = find_cases(given.ircadb)
    split = {"clean": cases, "folds": 5}
    if given.paper == "mtcl":
        test = [case for case in cases if int(case.name.rpartition(".")[2]) in MTCL_TEST_PATIENTS]
        split = {"clean": [case for case in cases if case not in test], "test": test}
    settings = {"methods": TABLES[given.paper], "noisy": given.task08, "preset": "paper", "steps": given.steps}
    print(hepatree.compare(out=given.out / given.paper, **split, **settings).as_markdown())
