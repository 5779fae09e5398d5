"""Finding the cases of a data set: our own layout, and that of MSD and nnU-Net."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TypeAlias

from hepatree.errors import InputError
from hepatree.io.dataset_json import read_meanings
from hepatree.io.files import PathLike
from hepatree.io.volumes import Source, load_vessels, volume_stem
from hepatree.volume import HEPATIC


@dataclass(frozen=True)
class Case:
    """One patient's scan and masks, each a path or a Volume."""

    name: str
    ct: Source | None = None
    liver: Source | None = None
    vessels: Source | None = None
    # From the values in `vessels` to ours, where the data set has its own.
    meanings: Mapping[int, int] | None = None


DataSet: TypeAlias = PathLike | Sequence[Case]

_ROLES = ("ct", "liver", "vessels")


def find_cases(data_set: DataSet) -> list[Case]:
    """List the cases without reading any volume. What a case lacks is None."""
    if isinstance(data_set, Sequence) and not isinstance(data_set, str):
        if not data_set:
            raise InputError("the list of cases is empty")
        return list(data_set)
    folder = Path(data_set)
    if not folder.is_dir():
        raise InputError(f"{folder}: {'a data set is a folder, not a file' if folder.exists() else 'no such folder'}")
    cases = _decathlon_cases(folder) if (folder / "imagesTr").is_dir() else _own_cases(folder)
    if not cases:
        raise InputError(
            f"{folder}: no cases found. Looked for <case>/ct.nii.gz, liver.nii.gz and vessels.nii.gz, "
            "and for imagesTr/<case>.nii.gz or <case>_0000.nii.gz (each also as .nii)"
        )
    return cases


def has_trees(cases: list[Case]) -> bool:
    """Whether 1 means "portal" is a fact about a whole data set: it does if any case has a 2."""
    for case in cases:
        if case.vessels is not None and (case.meanings is None or HEPATIC in case.meanings.values()):
            with suppress(InputError):  # Whoever goes on to read the case reports this.
                if load_vessels(case.vessels, meanings=case.meanings).data.max() == HEPATIC:
                    return True
    return False


def _own_cases(root: Path) -> list[Case]:
    folders = sorted(path for path in root.iterdir() if path.is_dir() and not path.name.startswith((".", "__")))
    cases = [case for folder in folders if (case := _own_case(folder))]
    if cases and (root / "dataset.json").exists():
        meanings = read_meanings(root / "dataset.json")
        cases = [replace(case, meanings=meanings) for case in cases]
    if not cases and (only := _own_case(root)):
        return [only]
    # A folder of volumes under other names is a case with something missing, not something to pass over.
    misnamed = [Case(folder.name) for folder in folders if not _own_case(folder) and _volumes_in(folder)]
    return sorted(cases + misnamed, key=lambda case: case.name) if cases else []


def _own_case(folder: Path) -> Case | None:
    files = {stem.lower(): path for stem, path in _volumes_in(folder).items()}
    ct, liver, vessels = (files.get(role) for role in _ROLES)
    return Case(folder.name or folder.resolve().name, ct, liver, vessels) if ct or liver or vessels else None


def _decathlon_cases(root: Path) -> list[Case]:
    labels, livers = _volumes_in(root / "labelsTr"), _volumes_in(root / "liversTr")
    meanings = read_meanings(root / "dataset.json") if labels else None
    stems = _volumes_in(root / "imagesTr")
    images: dict[str, Path] = {}
    for stem, path in stems.items():
        name = stem if stem in labels else stem.removesuffix("_0000")
        if stem not in labels and re.search(r"_000[1-9]$", stem) and stem[:-5] in labels:
            raise InputError(f"{path}: this is a second channel of {stem[:-5]}, but a case has one CT")
        if name in images:
            raise InputError(f"{path} and {images[name].name} are both the image of case {name}. Remove one")
        images[name] = path
    return [
        Case(name, images.get(name), livers.get(name), labels.get(name), meanings)
        for name in sorted(images.keys() | labels.keys())
    ]


def _volumes_in(folder: Path) -> dict[str, Path]:
    found: dict[str, Path] = {}
    for path in sorted(folder.iterdir()) if folder.is_dir() else []:
        if stem := volume_stem(path):
            if stem in found:
                raise InputError(f"{path} and {found[stem].name} have the same name, so either could be meant")
            found[stem] = path
    return found
