"""3D-IRCADb as it is downloaded: for each patient PATIENT_DICOM and MASKS_DICOM/<structure>, zipped or not."""

import re
import zipfile
from dataclasses import dataclass
from pathlib import Path

from hepatree.io.archives import is_zip, walk

_CT, _MASKS = "PATIENT_DICOM", "MASKS_DICOM"
MASK_NAMES = {"liver": r"liver", "portal": r"portalvein\d*", "hepatic": r"venacava|venoussystem"}
_LESION_NAMES = r"liver(tumors?|[ck]yste?)\d*"


@dataclass(frozen=True)
class TreeMasks:
    """Vessel labels that come as a mask for each tree, which runs on beyond the liver."""

    folder: Path
    liver: tuple[Path, ...]
    portal: tuple[Path, ...]
    hepatic: tuple[Path, ...]

    def __str__(self) -> str:
        return str(self.folder)


@dataclass(frozen=True)
class Patient:
    name: str
    ct: Path | None
    masks: TreeMasks | None
    lesions: tuple[Path, ...]


def patients_in(root: Path) -> list[Patient]:
    """Where a zip has been unpacked beside itself, the unpacked files count."""
    root = root.absolute()
    series: dict[Path, dict[str, Path]] = {}
    files = walk(root, _may_hold_masks)
    for path in sorted({file.path if is_zip(file.path) else file.path.parent for file in files}, key=_zips_in):
        parts = [part.removesuffix(".zip") for part in path.parts]
        at = next((n for n in range(len(root.parts), len(parts)) if parts[n] in (_CT, _MASKS)), None)
        if at is None and is_zip(path) and path != root and parts[-1].lower().startswith("3dircadb"):
            series.setdefault(Path(*parts), {_CT: path})
        elif at is not None:
            # Unpacking often doubles a folder.
            patient = Path(*(part for n, part in enumerate(parts[:at]) if part not in parts[n - 1 : n]))
            name, place = (_CT, Path(*path.parts[: at + 1])) if parts[at] == _CT else (parts[-1].lower(), path)
            series.setdefault(patient, {}).setdefault(name, place)
    return [_patient(folder, found) for folder, found in series.items()]


def _may_hold_masks(archive: Path) -> bool:
    """One that is damaged stays a file, so that only its own patient fails."""
    if not archive.stem.lower().startswith(("3dircadb", _MASKS.lower())):
        return False
    return not archive.exists() or zipfile.is_zipfile(archive)


def _zips_in(path: Path) -> tuple[int, Path]:
    return sum(is_zip(Path(part)) for part in path.parts), path


def _patient(folder: Path, series: dict[str, Path]) -> Patient:
    ct = series.pop(_CT, None)
    masks = {
        role: tuple(path for name, path in series.items() if re.fullmatch(pattern, name))
        for role, pattern in MASK_NAMES.items()
    }
    lesions = tuple(path for name, path in series.items() if re.fullmatch(_LESION_NAMES, name))
    return Patient(folder.name, ct, TreeMasks(folder / _MASKS, **masks) if series else None, lesions)
