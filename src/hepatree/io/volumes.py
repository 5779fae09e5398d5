"""Volumes in any format, from a file or from memory."""

import shutil
import warnings
from pathlib import Path
from typing import TypeAlias

import numpy as np

from hepatree.errors import InputError, about
from hepatree.io import itk, nifti
from hepatree.io.archives import on_disk
from hepatree.io.dicom import series as dicom
from hepatree.io.dicom.geometry import Uneven
from hepatree.io.files import PathLike, atomic
from hepatree.io.ircadb import TreeMasks
from hepatree.io.segments import Segments
from hepatree.volume import Grid, Volume

Source: TypeAlias = PathLike | Volume
Labels: TypeAlias = Source | TreeMasks
Series: TypeAlias = str | int | None

IMAGE_SUFFIXES = (*nifti.SUFFIXES, *itk.SUFFIXES)
DICOM_SUFFIXES = (".seg.dcm", ".dcm", ".zip")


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
    content = read_content(path, None, series)
    for note in notes_on(content.grid):
        warnings.warn(f"{path}: {note}", stacklevel=2)
    return content.by_number() if isinstance(content, Segments) else Volume(content.data, content.grid)


def notes_on(grid: Grid) -> list[str]:
    """What a user should know of how a file was read."""
    return [grid.header.note] if isinstance(grid.header, Uneven) else []


def read_content(source: Source, want: str | None, series: Series = None) -> Volume | Segments:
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


def link_volume(source: Source, volume: Volume | None, folder: Path, role: str) -> None:
    """Give a case's folder its CT or liver: a link to a NIfTI file, and otherwise the `volume` that was read.

    DICOM is never linked or copied, since its headers name the patient.
    """
    if isinstance(source, Volume) or (stem := volume_stem(Path(source), nifti.SUFFIXES)) is None:
        write_volume(
            volume or (source if isinstance(source, Volume) else read_volume(source)), folder / f"{role}.nii.gz"
        )
        return
    link = folder / (role + Path(source).name.removeprefix(stem))
    try:
        link.symlink_to(Path(source).resolve())
    except OSError:
        shutil.copyfile(source, link)


def load_ct(source: Source, series: Series = None) -> Volume:
    ct = read_content(source, "ct", series)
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
