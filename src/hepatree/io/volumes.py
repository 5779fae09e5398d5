"""Volumes in any format, from a file or from memory."""

import shutil
import sys
import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
from nibabel.spatialimages import SpatialImage

from hepatree.errors import InputError, naming
from hepatree.geometry.conversions import forms_conflict_mm
from hepatree.geometry.grid import Grid
from hepatree.geometry.volume import Volume
from hepatree.io import itk, nifti
from hepatree.io.archives import on_disk
from hepatree.io.files import PathLike, atomic_file
from hepatree.io.ircadb import TreeMasks
from hepatree.io.segments import Segments
from hepatree.io.uneven import UnevenSlices

if TYPE_CHECKING:
    import SimpleITK


@dataclass(frozen=True)
class PickedLabels:
    """A mask that is some of the values of a label file, or all that several files mark."""

    files: tuple[Path, ...]
    values: tuple[int, ...] = ()

    def __str__(self) -> str:
        return str(self.files[0])


Source: TypeAlias = PathLike | Volume
# What the public functions take for a volume.
ImageLike: TypeAlias = "Source | SpatialImage | SimpleITK.Image"
Labels: TypeAlias = Source | TreeMasks | PickedLabels
Series: TypeAlias = str | int | None

_CONFLICT_MM = 0.5
IMAGE_SUFFIXES = (*nifti.SUFFIXES, *itk.SUFFIXES)
DICOM_SUFFIXES = (".seg.dcm", ".dcm", ".zip")


def volume_stem(path: Path, suffixes: tuple[str, ...] = IMAGE_SUFFIXES + DICOM_SUFFIXES) -> str | None:
    """The file's name without its format's suffix, or None if it is hidden or no volume."""
    for suffix in suffixes:
        if path.name.lower().endswith(suffix) and not path.name.startswith("."):
            return path.name[: -len(suffix)]
    return None


def as_source(image: Any) -> Any:
    """A nibabel or SimpleITK image as a Volume. Whatever else it is comes back as it is."""
    if isinstance(image, SpatialImage):
        return nifti.from_image(image)
    if isinstance(image, np.ndarray):
        raise InputError("an array has no place in the patient. Give it as hepatree.Volume(array, affine)")
    # Whoever has such an image has imported SimpleITK, which is too slow to import only to ask.
    if isinstance(image, getattr(sys.modules.get("SimpleITK"), "Image", ())):
        return itk.from_image(image)
    return image


def name_of(source: Labels, role: str) -> str:
    return role if isinstance(source, Volume) else str(source)


def read_volume(path: ImageLike, series: Series = None) -> Volume:
    """Read NIfTI, NRRD, MetaImage, or a DICOM file, folder or zip. A segmentation gives its segments' numbers."""
    content = read_content(as_source(path), None, series)
    for note in notes_on(content.grid):
        warnings.warn(f"{path}: {note}", stacklevel=2)
    return content.by_number() if isinstance(content, Segments) else Volume(content.data, content.grid)


def notes_on(grid: Grid) -> list[str]:
    """What a user should know of how a file was read."""
    if (apart_mm := forms_conflict_mm(grid)) > _CONFLICT_MM:
        return [
            f"The file's qform and sform place it up to {apart_mm:.1f} mm apart. The sform was used, "
            "and a program that prefers the qform shows other positions."
        ]
    return [grid.header.note] if isinstance(grid.header, UnevenSlices) else []


def read_content(source: Source, want: str | None, series: Series = None) -> Volume | Segments:
    if isinstance(source, Volume):
        return source
    path = Path(source)
    with naming(path):
        if on_disk(path) is None:
            raise InputError("no such file or folder")
        if path.is_dir() or not path.name.lower().endswith(IMAGE_SUFFIXES):
            from hepatree.io.dicom import series as dicom  # pydicom is slow to import.

            return dicom.read(path, None if series is None else str(series), want)
        if series is not None:
            raise InputError("--series chooses within a DICOM export, but this file is one volume")
        return itk.read(path) if path.name.lower().endswith(itk.SUFFIXES) else nifti.read(path)


def write_volume(volume: "Volume | SpatialImage | SimpleITK.Image", path: PathLike) -> None:
    """Write a NIfTI file, whole or not at all."""
    path = Path(path)
    if not path.name.endswith(nifti.SUFFIXES):
        raise InputError(f"{path}: the name must end in {' or '.join(nifti.SUFFIXES)}")
    with atomic_file(path) as partial:
        nifti.write(as_source(volume), partial)


def link_volume(source: Source, volume: Volume | None, folder: Path, role: str) -> None:
    """Give a case's folder its CT or liver: a hard link to a NIfTI file, and otherwise the `volume` that was read.

    A symbolic link would hold the input's path. DICOM is never linked or copied, since its headers name the patient.
    """
    if isinstance(source, Volume) or (stem := volume_stem(Path(source), nifti.SUFFIXES)) is None:
        write_volume(
            volume or (source if isinstance(source, Volume) else read_volume(source)), folder / f"{role}.nii.gz"
        )
        return
    link = folder / (role + Path(source).name.removeprefix(stem))
    try:
        link.hardlink_to(Path(source).resolve())
    except OSError:
        shutil.copyfile(source, link)


def load_ct(source: Source, series: Series = None) -> Volume:
    ct = read_content(source, "ct", series)
    with naming(name_of(source, "the CT")):
        if isinstance(ct, Segments):
            raise InputError("this is a segmentation, not a CT")
        ct.grid.check_scan_size()
        if min(ct.grid.shape) == 1:
            hint = ". Give the folder of its series" if hasattr(ct, "series_key") else ""
            raise InputError(f"a 3D scan is needed, but this is a single slice of shape {ct.grid.shape}{hint}")
        if ct.data.dtype.kind == "f" and not np.isfinite([ct.data.min(), ct.data.max()]).all():
            raise InputError("it holds NaN or infinite values")
    return ct
