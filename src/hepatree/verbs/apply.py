"""The reviewer's last word on an audit."""

import shutil
from pathlib import Path
from typing import NamedTuple

import numpy as np

from hepatree.errors import InputError, naming
from hepatree.geometry.voxels import Array
from hepatree.io.datasets import Case, find_cases
from hepatree.io.files import PathLike, atomic_files, refuse_to_overwrite
from hepatree.io.findings_csv import FINDINGS_FILE, read_rejected
from hepatree.io.masks import load_values
from hepatree.io.volumes import link_volume, write_volume
from hepatree.progress import track
from hepatree.repair.edits import Edits
from hepatree.repair.records import AUDIT_SUMMARY_FILE, RECORD_FILE, CaseRecord, read_state, unaudited_ids
from hepatree.structures import LIVER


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
    read_state(source)
    cases = [case for case in find_cases(source) if (source / case.name / RECORD_FILE).exists()]
    ids = {case.name: [finding.id for finding in CaseRecord.load(source / case.name).findings] for case in cases}
    repairs = [name for names in ids.values() for name in names]
    rejected = read_rejected(Path(findings or source / FINDINGS_FILE), repairs + unaudited_ids(source))
    refuse_to_overwrite(folder, ["dataset.json", *ids])
    with atomic_files(folder) as partial:
        if (source / "dataset.json").exists():
            shutil.copyfile(source / "dataset.json", partial / "dataset.json")
        for case in track(cases, "Applying", quiet):
            with naming(source / case.name):
                _write_case(
                    case,
                    source / case.name,
                    np.flatnonzero([name in rejected for name in ids[case.name]]),
                    partial / case.name,
                )
    return Review(len(set(repairs) - rejected), len(rejected & set(repairs)))


def _write_case(case: Case, audited: Path, rejected: Array, folder: Path) -> None:
    folder.mkdir()
    for role, volume in (("ct", case.ct), (LIVER, case.liver)):
        if isinstance(volume, Path):
            if not volume.exists():
                raise InputError(f"{volume.name} links to {volume.readlink()}, which has been moved. Put it back")
            link_volume(volume, None, folder, role)
    if case.vessels is None:
        raise InputError("its repaired labels are missing")
    write_volume(Edits.load(audited).undone_in(load_values(case.vessels), rejected), folder / "vessels.nii.gz")
