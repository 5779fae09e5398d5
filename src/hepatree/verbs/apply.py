"""The reviewer's last word on an audit."""

import shutil
from pathlib import Path
from typing import NamedTuple

import numpy as np

from hepatree.errors import InputError
from hepatree.io.datasets import find_cases
from hepatree.io.files import PathLike, atomic_folder, refuse_to_overwrite
from hepatree.io.findings_csv import FINDINGS_FILE, read_rejected
from hepatree.io.masks import load_values
from hepatree.io.volumes import link_volume, write_volume
from hepatree.progress import track
from hepatree.repair.edits import Edits
from hepatree.repair.records import AUDIT_SUMMARY_FILE, RECORD_FILE, CaseRecord, unaudited_ids


class Review(NamedTuple):
    applied: int
    rejected: int


def apply(audit: PathLike, out: PathLike, *, findings: PathLike | None = None, quiet: bool = False) -> Review:
    """Write a data set with the repairs of the folder `audit`, except those that its findings.csv rejects.

    `findings` is the reviewed file, if it was saved elsewhere.
    """
    source, folder = Path(audit), Path(out)
    if not (source / AUDIT_SUMMARY_FILE).exists() or not any(source.glob(f"*/{RECORD_FILE}")):
        raise InputError(f"{source}: this is not the folder of a finished audit")
    cases = [case for case in find_cases(source) if (source / case.name / RECORD_FILE).exists()]
    ids = {case.name: [finding.id for finding in CaseRecord.load(source / case.name).findings] for case in cases}
    repairs = [name for names in ids.values() for name in names]
    rejected = read_rejected(Path(findings or source / FINDINGS_FILE), repairs + unaudited_ids(source))
    refuse_to_overwrite(folder, ["dataset.json", *ids])
    for case in track(cases, "Applying", quiet):
        assert case.vessels is not None
        undone = np.flatnonzero([name in rejected for name in ids[case.name]])
        with atomic_folder(folder / case.name) as partial:
            for role, volume in (("ct", case.ct), ("liver", case.liver)):
                if volume is not None:
                    link_volume(volume, None, partial, role)
            labels = Edits.load(source / case.name).applied_to(load_values(case.vessels), undone)
            write_volume(labels, partial / "vessels.nii.gz")
    if (source / "dataset.json").exists():
        shutil.copyfile(source / "dataset.json", folder / "dataset.json")
    return Review(len(set(repairs) - rejected), len(rejected & set(repairs)))
