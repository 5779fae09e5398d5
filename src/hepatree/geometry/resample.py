"""Linear interpolation from one grid to another, by position in the patient."""

from typing import TypeAlias

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from hepatree.geometry.grid import Grid
from hepatree.geometry.interpolation import axis_weights
from hepatree.geometry.volume import Volume
from hepatree.geometry.voxels import Array, memory_order

Window: TypeAlias = tuple[float, float] | None

# Scans are converted to float a slab at a time, so memory does not grow with the scan.
_SLAB_VOXELS = 1 << 20
_MARKED_VOXELS = 1 << 22
_BAND_ROWS = 16


def resample(
    volume: Volume, grid: Grid, *, fill: float | None = None, average: bool = True, window: Window = None
) -> Array:
    """Sample `volume` on `grid` as float32.

    Beyond the volume lies `fill`, or else its edge. With `average`, a coarser grid averages the
    voxels that it spans, so that noise does not alias. Values are clipped to `window` first.
    """
    axes = grid.parallel_axes(volume.grid)
    if axes is None:
        return _resample_oblique(volume, grid, fill, average, window)
    order = memory_order(volume.data)
    indices = [dict(axes)[axis] for axis in order]
    data = volume.data.transpose(order)
    weights = [axis_weights(along, size, average) for along, size in zip(indices, data.shape, strict=True)]
    result = apply_along_axes(data, weights, window)
    if fill is not None:
        for n, along in enumerate(indices):
            np.moveaxis(result, n, 0)[(along < -0.5) | (along > data.shape[n] - 0.5)] = fill
    return result.transpose([order.index(axis) for axis, _ in axes])


def mark_positive(field: Volume, region: Volume) -> None:
    """Set the mask `region` to 1 where the interpolated field is above 0, and to 0 elsewhere."""
    axis, box = memory_order(region.data)[0], [slice(0, size) for size in region.grid.shape]
    count = region.grid.shape[axis]
    for start in range(0, count, step := _MARKED_VOXELS * count // region.data.size + 1):
        box[axis] = slice(start, min(start + step, count))
        part = region.crop(tuple(box))
        np.greater(resample(field, part.grid, average=False), 0, out=part.data.view(bool))


def apply_along_axes(data: Array, weights: list[Array], window: Window = None) -> Array:
    """Multiply each axis by its float32 matrix."""
    box = tuple(_used_columns(matrix) for matrix in weights)
    data = data[box]
    slow, middle, fast = (_bands(matrix[:, side]) for matrix, side in zip(weights, box, strict=True))
    shape = [len(matrix) for matrix in weights]

    slab = min(_SLAB_VOXELS // data[0].size + 1, len(data))
    values, lines = torch.empty(slab, *data.shape[1:]), torch.empty(slab, data.shape[1], shape[2])
    planes = torch.from_numpy(np.empty((len(data), *shape[1:]), dtype=np.float32))
    # torch converts on all cores, and NumPy on one.
    torch_can_read = min(data.strides) > 0 and data.flags.writeable and data.dtype in (np.int16, np.uint8, np.float32)
    for start in range(0, len(data), slab):
        count = min(slab, len(data) - start)
        if torch_can_read:
            values[:count] = torch.from_numpy(data[start : start + count])
        else:
            values.numpy()[:count] = data[start : start + count]
        source = values[:count].flatten(0, 1)
        if window:
            source.clamp_(*window)
        for rows, columns, band in fast:
            torch.mm(source[:, columns], band.T, out=lines[:count].flatten(0, 1)[:, rows])
        for rows, columns, band in middle:
            planes[start : start + count, rows] = band @ lines[:count, columns]
    result = np.empty(shape, dtype=np.float32)
    for rows, columns, band in slow:
        torch.mm(band, planes.flatten(1)[columns], out=torch.from_numpy(result).flatten(1)[rows])
    return result


def _used_columns(matrix: Array) -> slice:
    used = np.flatnonzero(matrix.any(axis=0))
    return slice(used[0], used[-1] + 1) if len(used) else slice(0, 1)


def _bands(matrix: Array) -> list[tuple[slice, slice, Tensor]]:
    """A few rows at a time, without the columns where they are all zero, which is most."""
    blocks = [slice(start, start + _BAND_ROWS) for start in range(0, len(matrix), _BAND_ROWS)]
    return [(rows, used := _used_columns(matrix[rows]), torch.from_numpy(matrix[rows, used].copy())) for rows in blocks]


def _resample_oblique(volume: Volume, grid: Grid, fill: float | None, average: bool, window: Window) -> Array:
    coarsening = np.maximum(grid.spacing_mm.min() / volume.grid.spacing_mm, 1) if average else np.ones(3)
    coarse_shape = np.ceil(volume.grid.shape / coarsening).astype(int)
    to_fine = Grid.upright(coarse_shape, volume.grid.shape / coarse_shape, (volume.grid.shape / coarse_shape - 1) / 2)
    coarse = Grid(to_fine.shape, volume.grid.affine @ to_fine.affine)
    source = torch.from_numpy(resample(volume, coarse, window=window))[None]
    matrix = torch.from_numpy(grid.indices_in(coarse)).float()
    result = torch.empty(grid.shape)
    plane = voxel_indices((1, *grid.shape[1:])) @ matrix[:3, :3].T + matrix[:3, 3]
    for n in range(grid.shape[0]):
        indices = plane + n * matrix[:3, 0]
        result[n] = sample_at(source, indices)[0, 0]
        if fill is not None:
            result[n][((indices < -0.5) | (indices > torch.tensor(coarse.shape) - 0.5)).any(dim=-1)[0]] = fill
    return result.numpy()


def voxel_indices(shape: tuple[int, ...]) -> Tensor:
    """Each voxel's own index, along a last axis."""
    return torch.stack(torch.meshgrid([torch.arange(float(size)) for size in shape], indexing="ij"), dim=-1)


def sample_at(source: Tensor, indices: Tensor) -> Tensor:
    """Interpolate a tensor of shape (channels, x, y, z) at a block of fractional indices, of shape (a, b, c, 3)."""
    unit = (indices + 0.5) * (2 / indices.new_tensor(source.shape[1:])) - 1
    if source.shape[-1] == 1:  # Several times quicker in 2D.
        plane = functional.grid_sample(
            source[None, ..., 0].mT, unit[None, ..., :2].flatten(2, 3), padding_mode="border", align_corners=False
        )
        return plane.view(-1, *indices.shape[:3])
    # grid_sample takes its coordinates last axis first.
    flipped = source.permute(0, 3, 2, 1)[None]
    return functional.grid_sample(flipped, unit[None], padding_mode="border", align_corners=False)[0]
