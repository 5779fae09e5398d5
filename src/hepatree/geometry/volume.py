"""A 3D array with its place in the patient."""

import hashlib
from dataclasses import dataclass
from itertools import permutations
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from hepatree.errors import InputError
from hepatree.geometry.grid import Grid
from hepatree.geometry.voxels import Array, Box, memory_order, voxels_of

if TYPE_CHECKING:
    import nibabel
    import SimpleITK

MIN_SHARE_INSIDE = 0.5


@dataclass(frozen=True, eq=False, init=False)
class Volume:
    """A CT in HU, or a mask. Give the array with its Grid, or with the affine from its indices to RAS+ millimetres."""

    data: Array
    grid: Grid

    def __init__(self, data: ArrayLike, grid: Grid | ArrayLike) -> None:
        data = np.asarray(data)
        if not isinstance(grid, Grid):
            grid = Grid(data.shape, np.asarray(grid))
        if data.shape != grid.shape:
            raise InputError(f"the array has shape {data.shape}, but its grid has {grid.shape}")
        object.__setattr__(self, "data", data)
        object.__setattr__(self, "grid", grid)

    @property
    def marked_ml(self) -> float:
        return int(np.count_nonzero(self.data)) * self.grid.voxel_ml

    def to_nibabel(self) -> "nibabel.Nifti1Image":
        from hepatree.geometry.conversions import to_nibabel

        return to_nibabel(self.data, self.grid)

    def to_simpleitk(self) -> "SimpleITK.Image":
        from hepatree.geometry.conversions import to_simpleitk

        return to_simpleitk(self.data, self.grid)

    def blank(self) -> "Volume":
        """An empty mask on this grid. It takes memory only where it is written to, which is little of a long scan."""
        order = memory_order(self.data)
        return Volume(np.zeros(self.data.transpose(order).shape, np.uint8).transpose(np.argsort(order)), self.grid)

    def crop(self, box: Box) -> "Volume":
        return Volume(self.data[box], self.grid.crop(box))

    def moved(self, shift_mm: ArrayLike) -> "Volume":
        affine = self.grid.affine.copy()
        affine[:3, 3] += np.asarray(shift_mm)
        return Volume(self.data, Grid(self.grid.shape, affine))

    def upright(self) -> "Volume":
        """The same voxels, with the axes swapped and flipped to run nearest to right, forward and up."""
        directions = self.grid.affine[:3, :3] / self.grid.spacing_mm
        order = max(permutations(range(3)), key=lambda axes: np.abs(directions[range(3), axes]).sum())
        data, affine = self.data.transpose(order), self.grid.affine[:, [*order, 3]]
        for axis in np.flatnonzero(affine.diagonal()[:3] < 0).tolist():
            data = np.flip(data, axis)
            affine[:, 3] += affine[:, axis] * (data.shape[axis] - 1)
            affine[:, axis] *= -1
        return Volume(data, Grid(data.shape, affine))

    def labels_on(self, grid: Grid, planes_at: Array | None = None) -> "Volume":
        """Give each voxel of `grid` the label at its place in the patient, and 0 beyond this volume.

        On a parallel grid, `planes_at` looks each plane up at another index of the last axis.
        """
        if planes_at is None and self.grid.same_as(grid):
            return Volume(self.data, grid)
        axes = grid.parallel_axes(self.grid)
        if axes is None:
            from scipy import ndimage

            matrix = grid.indices_in(self.grid)
            moved = ndimage.affine_transform(self.data, matrix, output_shape=grid.shape, order=0, mode="grid-constant")
            return Volume(moved, grid)
        data, wanted = self.data.transpose([axis for axis, _ in axes]), []
        for n, (_, indices) in enumerate(axes):
            if n == 2 and planes_at is not None:
                indices = np.interp(planes_at, np.arange(len(indices)), indices)
            # A tie goes the same way in the patient, whichever way the axis is stored.
            wanted.append(np.floor(indices + 0.5 + 1e-3 * np.sign(indices[-1] - indices[0])).astype(int))
        # Only the part that is needed is copied, and along the memory, from its slowest axis on.
        lows = [int(np.clip(each.min(), 0, size - 1)) for each, size in zip(wanted, data.shape, strict=True)]
        data = data[tuple(slice(low, max(each.max(), low) + 1) for each, low in zip(wanted, lows, strict=True))]
        data = data.transpose(order := memory_order(data))
        for n, axis in enumerate(order):
            nearest = wanted[axis] - lows[axis]
            beyond = (nearest < 0) | (nearest >= data.shape[n])
            data = data[nearest.clip(0, len(data) - 1)] if n == 0 else data.take(nearest, axis=n, mode="clip")
            np.moveaxis(data, n, 0)[beyond] = 0
        return Volume(data.transpose(np.argsort(order)), grid)

    def reconciled_with(self, grid: Grid) -> "Volume":
        """ITK drops a sform that it cannot hold, so what it saves lies apart from its source. This undoes that."""
        from hepatree.geometry.conversions import by_qform

        if _fits_better(self.grid, stacked := by_qform(grid), grid):
            return Volume(self.data, grid.affine @ self.grid.indices_in(stacked).round())
        if _fits_better(grid, stacked := by_qform(self.grid), self.grid):
            return Volume(self.data, stacked.affine)
        return self

    def matched_to(self, grid: Grid) -> "Volume":
        """`labels_on`, refusing a mask that lies elsewhere: it would come out empty, or nearly so."""
        if self.grid.same_as(grid):
            return Volume(self.data, grid)
        if (placed := self.reconciled_with(grid)) is not self:
            return placed.labels_on(grid)
        marked = voxels_of(self.data)
        if len(marked):
            fits = grid.holds(self.grid.to_mm(marked[:: len(marked) // 50_000 + 1])).mean() >= MIN_SHARE_INSIDE
        else:
            fits = grid.overlaps(self.grid)
        if not fits:
            raise InputError(f"the mask lies mostly outside its image. Mask: {self.grid}. Image: {grid}")
        return self.labels_on(grid)


def _fits_better(grid: Grid, one: Grid, other: Grid) -> bool:
    """Whether the grid is the first one, in any order of axes, or else is a part of it and not of the other."""

    def is_whole(of: Grid) -> bool:
        return bool(np.abs(np.sort(grid.corners_mm, axis=0) - np.sort(of.corners_mm, axis=0)).max() < 0.05)

    return grid.shares_lattice(one) and not is_whole(other) and (is_whole(one) or not grid.shares_lattice(other))


def volume_digest(volume: Volume, step: int = 1) -> str:
    """It knows a scan under any name, in any file and in any order of axes. Only every `step`th voxel counts."""
    digest = hashlib.sha256()
    for plane in np.moveaxis(volume.upright().data[::step, ::step, ::step], 2, 0):
        digest.update(np.rint(plane).astype(np.int16).tobytes())
    return digest.hexdigest()[:16]
