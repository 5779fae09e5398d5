"""Rerun a paper's tables: python benchmarks/papers.py mtcl|dc-multi-cl IRCADB TASK08 OUT

IRCADB holds 3Dircadb1.1 to 3Dircadb1.20 as IRCAD ships them, and TASK08 is MSD's Task08_HepaticVessel.
Run it again to carry on after an interruption.
"""

import argparse
import tempfile
import zipfile
from pathlib import Path

import numpy as np
import SimpleITK

import hepatree
from hepatree.io.datasets import find_cases
from hepatree.learning.methods import METHODS
from hepatree.verbs.phantoms import write_case

MTCL_TEST_PATIENTS = (2, 3, 5, 7, 8, 10, 12, 14, 16, 19)
MTCL_ONLY = ["huang", "mix", "mean-teacher+noisy", "mtcl-hard"]
TABLES = {
    "mtcl": ["supervised", "supervised:i", "supervised:p", "mean-teacher", *MTCL_ONLY, "mtcl"],
    "dc-multi-cl": [name for name in METHODS if name not in ("auto", *MTCL_ONLY)],
}
MASK_NAMES = {"liver": {"liver"}, "portal": {"portalvein", "portalvein1"}, "hepatic": {"venacava", "venoussystem"}}


def read_series(folder):
    files = sorted(folder.glob("image_*"), key=lambda path: int(path.name.removeprefix("image_")))
    image = SimpleITK.ReadImage([str(path) for path in files])
    affine = np.eye(4)
    affine[:3] = np.c_[np.reshape(image.GetDirection(), (3, 3)) * image.GetSpacing(), image.GetOrigin()]
    to_ras = np.diag([-1, -1, 1, 1])
    return hepatree.Volume(SimpleITK.GetArrayFromImage(image).T, hepatree.Grid(image.GetSize(), to_ras @ affine))


def convert_patient(patient, out):
    with tempfile.TemporaryDirectory() as unpacked:
        for name in ("PATIENT_DICOM", "MASKS_DICOM"):
            for archive in patient.rglob(f"{name}.zip"):
                zipfile.ZipFile(archive).extractall(unpacked)
        series = [first.parent for root in (patient, Path(unpacked)) for first in root.rglob("image_0")]

        def read(names):
            for folder in series:
                if folder.name in names:
                    return read_series(folder)
            raise SystemExit(f"{patient} has no {' or '.join(sorted(names))}")

        ct = read({"PATIENT_DICOM"})
        liver, portal, hepatic = (read(names).data > 0 for names in MASK_NAMES.values())
    vessels = np.select([portal, hepatic], [1, 2]).astype(np.uint8) * liver
    write_case(out, ct, hepatree.Volume(liver, ct.grid), hepatree.Volume(vessels, ct.grid))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("paper", choices=TABLES)
    for name in ("ircadb", "task08", "out"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--steps", type=int, default=40_000)
    given = parser.parse_args()

    for patient in given.ircadb.glob("3Dircadb1.*"):
        if patient.is_dir() and not (case := given.out / "ircadb" / f"p{int(patient.suffix[1:]):02}").exists():
            convert_patient(patient, case)
    cases = find_cases(given.out / "ircadb")
    split = {"clean": cases, "folds": 5}
    if given.paper == "mtcl":
        test = [case for case in cases if int(case.name[1:]) in MTCL_TEST_PATIENTS]
        split = {"clean": [case for case in cases if case not in test], "test": test}
    settings = {"methods": TABLES[given.paper], "noisy": given.task08, "preset": "paper", "steps": given.steps}
    print(hepatree.compare(out=given.out / given.paper, **split, **settings).as_markdown())
