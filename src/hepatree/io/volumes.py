"""CTs and masks, from a file or from memory, checked the same way."""

import shutil
import uuid
from collections.abc import Mapping
from pathlib import Path
from typing import TypeAlias

import numpy as np

from hepatree.errors import InputError, about
from hepatree.io import nifti
from hepatree.io.files import PathLike, atomic
from hepatree.volume import Array, Grid, Volume

Source: TypeAlias = PathLike | Volume

LABEL_TOLERANCE = 0.01


def volume_stem(path: Path) -> str | None:
    """The file's name without its format's suffix, or None if it is hidden or no volume."""
    for suffix in nifti.SUFFIXES:
        if path.name.lower().endswith(suffix) and not path.name.startswith("."):
            return path.name[: -len(suffix)]
    return None


def name_of(source: Source, role: str) -> str:
    return role if isinstance(source, Volume) else str(source)


def read_volume(path: PathLike) -> Volume:
    """Read a NIfTI file."""
    path = Path(path)
    with about(path):
        if not path.is_file():
            raise InputError("this is a folder, but a NIfTI file is needed" if path.is_dir() else "no such file")
        return nifti.read(path)


def write_volume(volume: Volume, path: PathLike) -> None:
    """Write a NIfTI file, whole or not at all."""
    path = Path(path)
    if not path.name.endswith(nifti.SUFFIXES):
        raise InputError(f"{path}: the name must end in {' or '.join(nifti.SUFFIXES)}")
    with atomic(path) as partial:
        nifti.write(volume, partial)


def source_identity(source: Source | None) -> str | None:
    """What must be unchanged for work done on a volume to be used again."""
    if source is None:
        return None
    if isinstance(source, Volume) or not Path(source).exists():
        return uuid.uuid4().hex
    status = Path(source).stat()
    return f"{Path(source).resolve()} {status.st_size} {status.st_mtime_ns}"


def link_volume(source: Source, folder: Path, role: str) -> None:
    """Give a case's folder its CT or liver, without a second copy where links are possible."""
    if isinstance(source, Volume):
        write_volume(source, folder / f"{role}.nii.gz")
        return
    link = folder / (role + Path(source).name.removeprefix(volume_stem(Path(source)) or ""))
    try:
        link.symlink_to(Path(source).resolve())
    except OSError:
        shutil.copyfile(source, link)


def load_ct(source: Source) -> Volume:
    ct = _volume(source)
    with about(name_of(source, "the CT")):
        ct.grid.check_scan_size()
        if min(ct.grid.shape) == 1:
            raise InputError(f"a 3D scan is needed, but this is a single slice of shape {ct.grid.shape}")
        if ct.data.dtype.kind == "f" and not np.isfinite([ct.data.min(), ct.data.max()]).all():
            raise InputError("it holds NaN or infinite values")
    return ct


def load_liver(source: Source, grid: Grid | None = None) -> Volume:
    """A mask of 0 and 1, on `grid` if one is given. Liver and tumour as 1 and 2 both count as liver."""
    volume = _volume(source)
    with about(name_of(source, "the liver mask")):
        labels, top = _whole_numbers(volume.data)
        if top == 0:
            raise InputError("the liver mask is empty")
        if top > 2 and not _has_one_label(labels, top):
            raise InputError(f"a liver mask has one label, or 1 and 2, but this holds {_listed(labels)}")
        liver = Volume((labels if top == 1 else labels > 0).view(np.uint8), volume.grid)
        return liver.matched_to(grid) if grid else liver


def load_vessels(source: Source, grid: Grid | None = None, meanings: Mapping[int, int] | None = None) -> Volume:
    """Labels 0, 1 and 2, on `grid` if one is given. `meanings` translates a data set's own values."""
    volume = _volume(source)
    with about(name_of(source, "the vessel labels")):
        labels, top = _whole_numbers(volume.data)
        if meanings is not None:
            table = np.array([meanings.get(value, 255) for value in range(256)], dtype=np.uint8)
            translated = table[labels]
            if translated.max() == 255:
                raise InputError(f"it holds the labels {_listed(labels)}, but dataset.json names {sorted(meanings)}")
            labels = translated
        elif top == 255 and _has_one_label(labels, top):
            labels = labels // 255
        elif top > 2:
            raise InputError(f"vessel labels are 0, 1 (portal) and 2 (hepatic), but this holds {_listed(labels)}")
        vessels = Volume(labels, volume.grid)
        return vessels.matched_to(grid) if grid else vessels


def load_values(source: Source) -> Volume:
    """A label file's own values, whatever they mean."""
    volume = _volume(source)
    with about(name_of(source, "the labels")):
        return Volume(_whole_numbers(volume.data)[0], volume.grid)


def _volume(source: Source) -> Volume:
    return source if isinstance(source, Volume) else read_volume(source)


def _whole_numbers(data: Array) -> tuple[Array, int]:
    """The labels as uint8, and the largest of them."""
    low, high = data.min(), data.max()
    if not (low >= -LABEL_TOLERANCE and high <= 255 + LABEL_TOLERANCE):
        raise InputError(f"a mask holds whole numbers from 0 to 255, but this runs from {low:g} to {high:g}")
    if data.dtype.kind == "f":
        rounded = np.rint(data)
        between = data[np.abs(data - rounded) > LABEL_TOLERANCE]
        if between.size:
            raise InputError(f"a mask holds whole numbers, but this holds {between[0]:g}. Was it interpolated?")
        data = rounded
    return data.astype(np.uint8, copy=False), round(float(high))


def _has_one_label(labels: Array, top: int) -> bool:
    return bool(np.count_nonzero(labels) == np.count_nonzero(labels == top))


def _listed(labels: Array) -> str:
    values = np.unique(labels).tolist()
    return ", ".join(map(str, values[:12])) + (" and more" if len(values) > 12 else "")
