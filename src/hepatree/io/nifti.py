"""NIfTI-1 and NIfTI-2. The sform gives the geometry where it is set, and otherwise the qform."""

import zlib
from pathlib import Path

import nibabel
import numpy as np
from nibabel.filebasedimages import ImageFileError
from nibabel.openers import ImageOpener
from nibabel.spatialimages import HeaderDataError
from nibabel.volumeutils import array_from_file

from hepatree.errors import InputError
from hepatree.volume import Array, Grid, Volume

SUFFIXES = (".nii.gz", ".nii")

_MOST_COMPRESSION = 1032  # Of gzip.
_MM_PER_UNIT_CODE = {1: 1000.0, 3: 0.001}
_GEOMETRY_FIELDS = (
    *("qform_code", "quatern_b", "quatern_c", "quatern_d", "qoffset_x", "qoffset_y", "qoffset_z", "pixdim"),
    *("sform_code", "srow_x", "srow_y", "srow_z", "xyzt_units"),
)


def read(path: Path) -> Volume:
    try:
        image = nibabel.load(path)
        if not isinstance(image, nibabel.Nifti1Image):
            raise InputError("this is not a NIfTI volume")
        grid = _grid_of(image)
        stored = image.dataobj
        assert isinstance(stored, nibabel.arrayproxy.ArrayProxy)
        if stored.dtype.kind not in "iuf":
            raise InputError(f"the voxels must be plain numbers, but they are {stored.dtype}")
        needed, held = np.prod(grid.shape, dtype=float) * stored.dtype.itemsize, path.stat().st_size
        if needed > held * (1 if path.suffix.lower() == ".nii" else _MOST_COMPRESSION):
            raise EOFError(f"its header claims {needed:,.0f} bytes, but it has {held:,}")
        with ImageOpener(str(path)) as file:
            data = array_from_file(grid.shape, stored.dtype, file, stored.offset, mmap=False)  # type: ignore[arg-type]
            file.read(1)  # gzip checks its checksum only at the end of the stream.
    except InputError:
        raise
    except (OSError, EOFError, ValueError, zlib.error, ImageFileError, HeaderDataError) as error:
        reason = " ".join(str(error).split())
        raise InputError(f"cannot be read as NIfTI; it may be empty, cut short or damaged ({reason})") from error
    if (stored.slope, stored.inter) != (1, 0):
        data = data.astype(np.float32)
        data *= stored.slope
        data += stored.inter
    return Volume(data.astype(data.dtype.newbyteorder("="), copy=False), grid)


def _grid_of(image: nibabel.Nifti1Image) -> Grid:
    header = image.header
    shape = image.shape[:3] if all(size == 1 for size in image.shape[3:]) else image.shape
    if header["sform_code"] == 0 and header["qform_code"] == 0:
        raise InputError(
            "neither sform nor qform is set, so left and right are unknown. Export it with its orientation"
        )
    affine = header.get_best_affine().copy()
    affine[:3] *= _MM_PER_UNIT_CODE.get(int(header["xyzt_units"]) % 8, 1.0)
    return Grid(shape, affine, {name: header[name].copy() for name in _GEOMETRY_FIELDS})


def write(volume: Volume, path: Path) -> None:
    """Write with a fresh header: of the source's fields only the geometry is kept, never its text."""
    data = volume.data.view(np.uint8) if volume.data.dtype == bool else volume.data
    image = nibabel.Nifti1Image(data, None, dtype=data.dtype)
    if not isinstance(volume.grid.header, dict):
        image.header.set_qform(_without_shear(volume.grid), code="scanner")
        image.header.set_sform(volume.grid.affine, code="scanner")
        image.header.set_xyzt_units("mm")
    else:
        # Viewers choose differently between a qform and an sform that disagree. With both copied, each
        # viewer puts the mask where it puts the CT.
        for name, value in volume.grid.header.items():
            image.header[name] = value
    image.to_filename(path)


def _without_shear(grid: Grid) -> Array:
    """A qform cannot hold a gantry's tilt. This stacks the slices squarely, as ITK does with their DICOM files."""
    affine = grid.affine.copy()
    normal = np.cross(affine[:3, 0], affine[:3, 1])
    affine[:3, 2] = normal * np.sign(normal @ affine[:3, 2]) * grid.spacing_mm[2] / np.linalg.norm(normal)
    return affine
