"""Arrays and grids as the images of nibabel and SimpleITK, and back."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import nibabel
import numpy as np

from hepatree.errors import InputError
from hepatree.geometry.grid import LPS, Grid
from hepatree.geometry.voxels import Array

if TYPE_CHECKING:
    import SimpleITK

_MM_PER_UNIT_CODE = {1: 1000.0, 3: 0.001}
_GEOMETRY_FIELDS = (
    *("qform_code", "quatern_b", "quatern_c", "quatern_d", "qoffset_x", "qoffset_y", "qoffset_z", "pixdim"),
    *("sform_code", "srow_x", "srow_y", "srow_z", "xyzt_units"),
)


class _ItkGeometry(NamedTuple):
    """A grid rounds its affine, and ITK refuses to combine images that differ by that much."""

    spacing: Sequence[float]
    origin: Sequence[float]
    direction: Sequence[float]


def grid_of_nibabel(image: nibabel.Nifti1Pair) -> Grid:
    """The sform gives the geometry where it is set, and otherwise the qform."""
    header = image.header
    shape = image.shape[:3] if all(size == 1 for size in image.shape[3:]) else image.shape
    if header["sform_code"] == 0 and header["qform_code"] == 0:
        raise InputError(
            "neither sform nor qform is set, so left and right are unknown. Export it with its orientation"
        )
    affine = header.get_best_affine().copy()
    affine[:3] *= _MM_PER_UNIT_CODE.get(int(header["xyzt_units"]) % 8, 1.0)
    return Grid(shape, affine, {name: header[name].copy() for name in _GEOMETRY_FIELDS})


def to_nibabel(data: Array, grid: Grid) -> nibabel.Nifti1Image:
    """The header is a fresh one. Of the source's fields only the geometry is kept, and never its text."""
    data = _numeric(data)
    header = nibabel.Nifti1Header()
    header.set_data_shape(data.shape)
    if isinstance(grid.header, dict):
        # Viewers choose differently between a qform and an sform that disagree. With both copied, each
        # viewer puts the mask where it puts the CT.
        for name, value in grid.header.items():
            header[name] = value
    else:
        header.set_qform(_without_shear(grid), code="scanner")
        header.set_sform(grid.affine, code="scanner")
        header.set_xyzt_units("mm")
    return nibabel.Nifti1Image(data, header.get_best_affine(), header, dtype=data.dtype)


def grid_of_simpleitk(image: Any) -> Grid:
    """`image` may also be a reader that has read a file's header."""
    shape, count = image.GetSize(), image.GetDimension()
    if count < 3 or any(size > 1 for size in shape[3:]):
        raise InputError(f"a 3D volume is needed, but the shape is {shape}")
    axes = np.reshape(image.GetDirection(), (count, count)) * image.GetSpacing()
    exact = _ItkGeometry(image.GetSpacing(), image.GetOrigin(), image.GetDirection()) if count == 3 else None
    return Grid.from_lps(shape[:3], axes[:3, :3].T, image.GetOrigin()[:3], exact)


def to_simpleitk(data: Array, grid: Grid) -> "SimpleITK.Image":
    import SimpleITK

    image: SimpleITK.Image = SimpleITK.GetImageFromArray(_numeric(data).T, isVector=False)
    geometry = grid.header
    if not isinstance(geometry, _ItkGeometry):
        direction = grid.affine[:3, :3] / grid.spacing_mm * LPS[:, None]
        geometry = _ItkGeometry(
            grid.spacing_mm.tolist(), (grid.affine[:3, 3] * LPS).tolist(), direction.ravel().tolist()
        )
    image.SetSpacing(geometry.spacing)
    image.SetOrigin(geometry.origin)
    image.SetDirection(geometry.direction)
    return image


def by_qform(grid: Grid) -> Grid:
    """Where a program that reads only the qform, as ITK does with a sheared sform, puts this grid's NIfTI file."""
    header = to_nibabel(np.broadcast_to(np.uint8(0), grid.shape), grid).header
    if not header["qform_code"]:
        return grid
    header["sform_code"] = 0
    return grid_of_nibabel(nibabel.Nifti1Image(np.broadcast_to(np.uint8(0), grid.shape), None, header))


def forms_conflict_mm(grid: Grid) -> float:
    """How far a NIfTI file's qform puts a corner from where its sform does, beyond the shear that it cannot hold."""
    if not isinstance(grid.header, dict):
        return 0.0
    corners_mm = by_qform(grid).corners_mm
    forms = grid, Grid(grid.shape, _without_shear(grid))
    return min(float(np.linalg.norm(corners_mm - each.corners_mm, axis=1).max()) for each in forms)


def _numeric(data: Array) -> Array:
    return data.view(np.uint8) if data.dtype == bool else data


def _without_shear(grid: Grid) -> Array:
    """A qform cannot hold a gantry's tilt. This stacks the slices squarely, as ITK does with their DICOM files."""
    affine = grid.affine.copy()
    normal = np.cross(affine[:3, 0], affine[:3, 1])
    affine[:3, 2] = normal * np.sign(normal @ affine[:3, 2]) * grid.spacing_mm[2] / np.linalg.norm(normal)
    return affine
