"""The cases of a data set: in our own layout, that of MSD and nnU-Net, or that of 3D-IRCADb."""

import re
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, TypeAlias

from hepatree.errors import InputError, Problems, naming
from hepatree.geometry.grid import Grid
from hepatree.geometry.volume import Volume
from hepatree.io import nifti
from hepatree.io.archives import is_zip
from hepatree.io.dataset_json import read_meanings, read_values
from hepatree.io.files import PathLike
from hepatree.io.ircadb import patients_in
from hepatree.io.masks import load_mask, load_vessels
from hepatree.io.volumes import IMAGE_SUFFIXES, Labels, PickedLabels, Source, as_source, load_ct, name_of, volume_stem
from hepatree.structures import HEPATIC, LIVER, TUMOURS, VESSELS, mask_names


@dataclass(frozen=True)
class Case:
    """One patient's scan and masks, each a path, a Volume, or a nibabel or SimpleITK image."""

    name: str
    ct: Source | None = None
    liver: Source | PickedLabels | None = None
    vessels: Labels | None = None
    # From the values in `vessels` to ours, where the data set has its own.
    meanings: Mapping[int, int] | None = None
    other_masks: Mapping[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        for name in ("ct", LIVER, VESSELS):
            object.__setattr__(self, name, as_source(getattr(self, name)))
        object.__setattr__(self, "other_masks", {name: as_source(mask) for name, mask in self.other_masks.items()})

    @property
    def masks(self) -> dict[str, Labels]:
        """Those that it has, by name."""
        masks = {LIVER: self.liver, VESSELS: self.vessels, **self.other_masks}
        return {name: source for name, source in masks.items() if source is not None}


DataSet: TypeAlias = PathLike | Sequence[Case]

_SIDECARS = (".json", ".txt", ".csv", ".md", ".raw", ".zraw", ".pkl", ".npz")


def find_cases(data_set: DataSet) -> list[Case]:
    """List the cases without reading any volume. What a case lacks is None."""
    if isinstance(data_set, Sequence) and not isinstance(data_set, str):
        if not data_set:
            raise InputError("the list of cases is empty")
        return list(data_set)
    folder = Path(data_set)
    if cases := cases_in(folder):
        return cases
    if not folder.is_dir():
        raise InputError(f"{folder}: {'a data set is a folder, not a file' if folder.exists() else 'no such folder'}")
    raise InputError(
        f"{folder}: no cases found. Looked for <case>/ct.nii.gz, liver.nii.gz and vessels.nii.gz, for "
        "imagesTr/<case>.nii.gz or <case>_0000.nii.gz (each also in other formats), and for <patient>/PATIENT_DICOM"
    )


def cases_in(path: Path) -> list[Case]:
    """There are none if the path is no data set: it may be one volume, such as a folder of DICOM files."""
    if (path / "imagesTr").is_dir():
        return _decathlon_cases(path)
    if path.is_dir() and (cases := _own_cases(path)):
        return cases
    return _ircadb_cases(path) if path.is_dir() or (is_zip(path) and path.exists()) else []


def read_case(case: Case, needs: Collection[str] = ()) -> tuple[Volume, dict[str, Volume]]:
    """The CT, and on its grid the masks named in `needs`, and the liver if there is one.

    All that is wrong is raised at once.
    """
    problems, ct = Problems(), None
    with problems.gather():
        if case.ct is None:
            raise InputError(f"{_subject(case)} has no CT")
        ct = load_ct(case.ct)
    with problems.gather():
        masks = read_masks(case, [*needs, *case.masks.keys() & {LIVER}], ct.grid if ct else None)
    problems.raise_all()
    assert ct is not None
    return ct, masks


def read_masks(case: Case, needs: Collection[str], grid: Grid | None = None) -> dict[str, Volume]:
    """The masks named in `needs`, on `grid` or else on that of the first."""
    problems, masks = Problems(), {}
    for name in (name for name in mask_names() if name in needs):
        with problems.gather():
            if name not in case.masks:
                raise InputError(f"{_subject(case)} has no {'vessel labels' if name == VESSELS else f'{name} mask'}")
            masks[name] = load_mask(name, case.masks[name], grid, case.meanings)
            grid = masks[name].grid
    problems.raise_all()
    return masks


def _subject(case: Case) -> str:
    return f"case {case.name} ({name_of(case.ct or case.vessels or case.liver or case.name, 'in memory')})"


def loose_volumes(folder: Path) -> dict[str, Path]:
    """By case, the files of a flat folder such as imagesTs, or one of predictions. A DICOM export has none."""
    entries = [path for path in folder.iterdir() if not path.name.startswith(".")] if folder.is_dir() else []
    if not all(volume_stem(path, IMAGE_SUFFIXES) or path.suffix.lower() in _SIDECARS for path in entries):
        return {}
    volumes = _volumes_in(folder)
    for stem, path in volumes.items():
        if re.search(r"_000[1-9]$", stem) and f"{stem[:-5]}_0000" in volumes:
            raise InputError(f"{path}: this is a second channel of {stem[:-5]}, but a case has one CT")
    return {stem.removesuffix("_0000"): path for stem, path in volumes.items()}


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
    found = {folder: _own_case(folder) for folder in folders}
    cases = [case for case in found.values() if case]
    if cases and (root / "dataset.json").exists():
        meanings = read_meanings(root / "dataset.json")
        cases = [replace(case, meanings=meanings) for case in cases]
    if not cases and (only := _own_case(root)):
        return [only]
    # A folder of volumes under other names is a case with something missing, not something to pass over.
    misnamed = [
        Case(folder.name)
        for folder, case in found.items()
        if not case and any(volume_stem(path, IMAGE_SUFFIXES) for path in folder.iterdir())
    ]
    return sorted(cases + misnamed, key=lambda case: case.name) if cases else []


def _own_case(folder: Path) -> Case | None:
    roles = ["ct", *mask_names()]
    files = {role: folder / role for role in roles if _is_series(folder / role)}
    files |= {stem.lower(): path for stem, path in _volumes_in(folder, roles).items()}
    if not files:
        return None
    ct, liver, vessels = (files.pop(role, None) for role in ("ct", LIVER, VESSELS))
    return Case(folder.name or folder.resolve().name, ct, liver, vessels, other_masks=files)


def _is_series(path: Path) -> bool:
    """A folder named ct, liver or vessels holds DICOM files, unless it is itself a case or a folder of volumes."""
    return path.is_dir() and not any(volume_stem(each, IMAGE_SUFFIXES) for each in path.iterdir())


def _ircadb_cases(root: Path) -> list[Case]:
    with naming(root):
        patients = sorted(patients_in(root), key=lambda patient: (len(patient.name), patient.name))
    if len({patient.name for patient in patients}) < len(patients):
        raise InputError(f"{root}: it holds two patients' folders of the same name. Remove one")
    return [
        Case(
            each.name,
            each.ct,
            next(iter(each.masks.liver), None) if each.masks else None,
            each.masks,
            other_masks={TUMOURS: PickedLabels(each.lesions)} if each.lesions else {},
        )
        for each in patients
    ]


def _decathlon_cases(root: Path) -> list[Case]:
    labels, livers = _volumes_in(root / "labelsTr"), _volumes_in(root / "liversTr")
    values = read_values(root / "dataset.json") if labels else {}
    # A set such as LiTS labels lesions and no vessels.
    has_vessels = bool(labels) and (VESSELS in values or TUMOURS not in values)
    meanings = read_meanings(root / "dataset.json") if has_vessels else None
    stems = _volumes_in(root / "imagesTr")
    images: dict[str, Path] = {}
    for stem, path in stems.items():
        name = stem if stem in labels else stem.removesuffix("_0000")
        if (
            stem not in labels
            and re.search(r"_000[1-9]$", stem)
            and (stem[:-5] in labels or f"{stem[:-5]}_0000" in stems)
        ):
            raise InputError(f"{path}: this is a second channel of {stem[:-5]}, but a case has one CT")
        if name in images:
            raise InputError(f"{path} and {images[name].name} are both the image of case {name}. Remove one")
        images[name] = path
    cases = []
    for name in sorted(images.keys() | labels.keys()):
        picked = {mask: PickedLabels((labels[name],), values[mask]) for mask in values if name in labels}
        liver = livers.get(name) or (None if has_vessels else picked.get(LIVER))
        others = {TUMOURS: picked[TUMOURS]} if TUMOURS in picked else {}
        cases.append(Case(name, images.get(name), liver, labels.get(name) if has_vessels else None, meanings, others))
    return cases


def _volumes_in(folder: Path, only: Sequence[str] | None = None) -> dict[str, Path]:
    """By name. NIfTI goes before another format, as vessels.nii.gz does before the vessels.dcm beside it."""
    found: dict[str, Path] = {}
    is_nifti = {path: bool(volume_stem(path, nifti.SUFFIXES)) for path in folder.iterdir()} if folder.is_dir() else {}
    for path in sorted(is_nifti, key=lambda path: (not is_nifti[path], path)):
        if (stem := volume_stem(path)) and (only is None or stem.lower() in only):
            if stem in found and is_nifti[path] == is_nifti[found[stem]]:
                raise InputError(f"{path} and {found[stem].name} have the same name, so either could be meant")
            found.setdefault(stem, path)
    return found
