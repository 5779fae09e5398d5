"""CTs and masks, from a file or from memory, checked the same way."""

import re
import shutil
import uuid
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import TypeAlias

import numpy as np

from hepatree.errors import InputError, about
from hepatree.io import itk, nifti
from hepatree.io.archives import on_disk, walk
from hepatree.io.dicom import series as dicom
from hepatree.io.dicom.geometry import Uneven
from hepatree.io.files import PathLike, atomic
from hepatree.io.ircadb import MASK_NAMES, TreeMasks
from hepatree.io.segments import Segments, Sparse
from hepatree.volume import HEPATIC, PORTAL, Array, Grid, Volume

Source: TypeAlias = PathLike | Volume
Labels: TypeAlias = Source | TreeMasks
Series: TypeAlias = str | int | None

IMAGE_SUFFIXES = (*nifti.SUFFIXES, *itk.SUFFIXES)
DICOM_SUFFIXES = (".seg.dcm", ".dcm", ".zip")
LABEL_TOLERANCE = 0.01


def volume_stem(path: Path, suffixes: tuple[str, ...] = IMAGE_SUFFIXES + DICOM_SUFFIXES) -> str | None:
    """The file's name without its format's suffix, or None if it is hidden or no volume."""
    for suffix in suffixes:
        if path.name.lower().endswith(suffix) and not path.name.startswith("."):
            return path.name[: -len(suffix)]
    return None


def name_of(source: Labels, role: str) -> str:
    return role if isinstance(source, Volume) else str(source)


def read_volume(path: PathLike, series: Series = None) -> Volume:
    """Read NIfTI, NRRD, MetaImage, or a DICOM file, folder or zip. A segmentation gives its segments' numbers."""
    content = _read(path, None, series)
    for note in notes_on(content.grid):
        warnings.warn(f"{path}: {note}", stacklevel=2)
    return content.by_number() if isinstance(content, Segments) else Volume(content.data, content.grid)


def notes_on(grid: Grid) -> list[str]:
    """What a user should know of how a file was read."""
    return [grid.header.note] if isinstance(grid.header, Uneven) else []


def _read(source: Source, want: str | None, series: Series = None) -> Volume | Segments:
    if isinstance(source, Volume):
        return source
    path = Path(source)
    with about(path):
        if on_disk(path) is None:
            raise InputError("no such file or folder")
        if path.is_dir() or not path.name.lower().endswith(IMAGE_SUFFIXES):
            return dicom.read(path, None if series is None else str(series), want)
        if series is not None:
            raise InputError("--series chooses within a DICOM export, but this file is one volume")
        return itk.read(path) if path.name.lower().endswith(itk.SUFFIXES) else nifti.read(path)


def write_volume(volume: Volume, path: PathLike) -> None:
    """Write a NIfTI file, whole or not at all."""
    path = Path(path)
    if not path.name.endswith(nifti.SUFFIXES):
        raise InputError(f"{path}: the name must end in {' or '.join(nifti.SUFFIXES)}")
    with atomic(path) as partial:
        nifti.write(volume, partial)


def source_identity(source: Labels | None) -> str | None:
    """What must be unchanged for work done on a volume to be used again."""
    if source is None:
        return None
    if isinstance(source, TreeMasks):
        return str([source_identity(path) for path in (*source.liver, *source.portal, *source.hepatic)])
    if isinstance(source, Volume) or (stamp := source_stamp(source)) is None:
        return uuid.uuid4().hex
    return f"{Path(source).resolve()} {stamp}"


def source_stamp(source: PathLike) -> str | None:
    """The sizes and times of the files that hold a volume, or None if there are none."""
    if (path := on_disk(Path(source))) is None:
        return None
    files = [path]
    if path.is_dir():
        with about(path):
            files = [file.path for file in walk(path, enter=lambda _: False)]
    elif path.suffix.lower() in (".mhd", ".nhdr"):  # The voxels lie beside these.
        files = sorted(each for each in path.parent.iterdir() if each.name.startswith(f"{path.stem}."))
    return " ".join(f"{status.st_size} {status.st_mtime_ns}" for status in map(Path.stat, files))


def link_volume(source: Source, volume: Volume | None, folder: Path, role: str) -> None:
    """Give a case's folder its CT or liver: a link to a NIfTI file, and otherwise the `volume` that was read.

    DICOM is never linked or copied, since its headers name the patient.
    """
    stem = None if isinstance(source, Volume) else volume_stem(Path(source), nifti.SUFFIXES)
    if isinstance(source, Volume) or stem is None:
        write_volume(volume or _plain(_read(source, None)), folder / f"{role}.nii.gz")
        return
    link = folder / (role + Path(source).name.removeprefix(stem))
    try:
        link.symlink_to(Path(source).resolve())
    except OSError:
        shutil.copyfile(source, link)


def load_ct(source: Source, series: Series = None) -> Volume:
    ct = _read(source, "ct", series)
    with about(name_of(source, "the CT")):
        if isinstance(ct, Segments):
            raise InputError("this is a segmentation, not a CT")
        ct.grid.check_scan_size()
        if min(ct.grid.shape) == 1:
            hint = ". Give the folder of its series" if isinstance(ct, dicom.DicomVolume) else ""
            raise InputError(f"a 3D scan is needed, but this is a single slice of shape {ct.grid.shape}{hint}")
        if ct.data.dtype.kind == "f" and not np.isfinite([ct.data.min(), ct.data.max()]).all():
            raise InputError("it holds NaN or infinite values")
    return ct


def load_liver(source: Source, grid: Grid | None = None) -> Volume:
    """A mask of 0 and 1, on `grid` if one is given. Liver and tumour as 1 and 2 both count as liver."""
    content = _read(source, "mask")
    with about(name_of(source, "the liver mask")):
        volume = content.liver() if isinstance(content, Segments) else content
        labels, top = _whole_numbers(volume.data)
        if top == 0:
            raise InputError("the liver mask is empty")
        if top > 2 and not _has_one_label(labels, top):
            raise InputError(f"a liver mask has one label, or 1 and 2, but this holds {_listed(labels)}")
        return _placed((labels if top == 1 else labels > 0).view(np.uint8), volume, grid)


def load_vessels(source: Labels, grid: Grid | None = None, meanings: Mapping[int, int] | None = None) -> Volume:
    """Labels 0, 1 and 2, on `grid` if one is given. `meanings` translates a data set's own values."""
    volume = _vessel_file(source, meanings)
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
        return _placed(labels, volume, grid)


def load_values(source: Labels, grid: Grid | None = None, meanings: Mapping[int, int] | None = None) -> Volume:
    """A label file's own values, whatever they mean, on its own grid. One that leaves out what is empty gets `grid`."""
    volume = _vessel_file(source, meanings)
    with about(name_of(source, "the labels")):
        return _placed(_whole_numbers(volume.data)[0], volume, grid if isinstance(volume, Sparse) else None)


def _vessel_file(source: Labels, meanings: Mapping[int, int] | None) -> Volume:
    """Segments count by their names, unless the data set gives their numbers a meaning."""
    if isinstance(source, TreeMasks):
        return _merged(source)
    content = _read(source, "mask")
    with about(name_of(source, "the vessel labels")):
        return content.vessels() if isinstance(content, Segments) and meanings is None else _plain(content)


def _merged(masks: TreeMasks) -> Volume:
    for role, pattern in MASK_NAMES.items():
        if not getattr(masks, role):
            raise InputError(f"{masks}: it has no mask named {' or '.join(re.findall('[a-z]{2,}', pattern))}")
    liver = load_liver(masks.liver[0])
    labels = np.zeros_like(liver.data)
    for label, paths in ((HEPATIC, masks.hepatic), (PORTAL, masks.portal)):
        for path in paths:
            labels[load_vessels(path, liver.grid).data > 0] = label
    return Volume(labels * liver.data, liver.grid)


def _plain(content: Volume | Segments) -> Volume:
    return content.by_number() if isinstance(content, Segments) else content


def _placed(labels: Array, read: Volume, grid: Grid | None) -> Volume:
    mask = Sparse(labels, read.grid) if isinstance(read, Sparse) else Volume(labels, read.grid)
    if grid is None:
        return mask
    matched = mask.matched_to(grid)
    if isinstance(mask, Sparse) and isinstance(grid.header, Uneven):
        # It has frames only where the scan has slices, so the planes between them would be empty.
        return mask.labels_on(grid, grid.header.nearest_places(grid.shape[2]))
    return matched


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
