"""Smooth, closed surfaces of masks."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import ndimage, sparse
from skimage.measure import marching_cubes

from hepatree.geometry.grid import Grid
from hepatree.geometry.interpolation import axis_weights
from hepatree.geometry.skeleton import OFFSETS
from hepatree.geometry.volume import Volume
from hepatree.geometry.voxels import Array, bounding_box, memory_order

# In steps. No point is further from a sample than √3 / 2, so a tube of this radius cannot fall apart.
_LEAST_RADIUS = 0.9
# Samples keep this far from the level, or several vertices would fall on one and pinch the surface.
_CLEARANCE = 0.02
# Taubin's smoothing takes a step inward and then one outward, so that thin tubes keep their width.
_INWARD, _OUTWARD, _SMOOTHING_STEPS = 0.6, 0.63, 16
# A blur of this share of the slices' thickness takes out their terraces.
_TERRACE_BLUR = 0.22


@dataclass(frozen=True)
class Surface:
    """Seen from outside, each face's corners run anticlockwise."""

    vertices_mm: Array
    faces: Array

    @cached_property
    def normals(self) -> Array:
        return np.asarray(as_trimesh(self.vertices_mm, self.faces).vertex_normals, dtype=np.float32)


def as_trimesh(vertices_mm: Array, faces: Array) -> Any:
    import trimesh

    return trimesh.Trimesh(vertices_mm, faces, process=False)


def surface_of(mask: Volume, step_mm: float, centrelines_mm: Array | None = None) -> Surface | None:
    """A surface that holds the mask's volume. None if the mask is empty, or too small for the step.

    Branches too thin for the step are kept as tubes around their centrelines, given as closely spaced points.
    """
    if not mask.data.any():
        return None
    # With an empty rim, a mask that touches the border ends there as smoothly as anywhere.
    box = bounding_box(mask.data)
    mask = Volume(
        np.pad(mask.data[box], 1), mask.grid.crop(tuple(slice(side.start - 1, side.stop + 1) for side in box))
    )
    mask = mask.upright()
    field, grid = _in_steps(mask, step_mm)
    level = 0.5
    if (thickness := mask.grid.spacing_mm.max() / step_mm) > 1.5:
        field = ndimage.gaussian_filter(field, _TERRACE_BLUR * thickness, truncate=2.5)
        # The blur thins what is narrow, and a lower level gives that volume back.
        values = np.sort(field[field > 0.2])[::-1]
        level = float(values[min(round(mask.marked_ml / grid.voxel_ml), len(values) - 1)]) if len(values) else level
    field -= level
    if centrelines_mm is not None:
        _draw_tubes(field, grid.to_index(centrelines_mm))
    near = np.abs(field) < _CLEARANCE
    field[near] = np.copysign(_CLEARANCE, field[near])
    if field.max() < 0:
        return None
    indices, faces = marching_cubes(field, 0, gradient_direction="ascent")[:2]
    return Surface(_smoothed(grid.to_mm(indices).astype(np.float32), faces), faces)


def _in_steps(mask: Volume, step_mm: float) -> tuple[Array, Grid]:
    """The share of each cube of this size that the mask fills. Its rim must be empty."""
    spacing_mm = mask.grid.spacing_mm
    own_axes = Grid.upright(mask.grid.shape, spacing_mm)
    # In whole steps, so that a mask which has this step already is not interpolated.
    cubes = Grid.around(own_axes.corners_mm, step_mm, step_mm * np.ceil(spacing_mm.max() / step_mm + 2))
    field, to_mask = mask.data, cubes.indices_in(own_axes)
    for axis in memory_order(field):
        indices = to_mask[axis, 3] + to_mask[axis, axis] * np.arange(cubes.shape[axis])
        planes = np.moveaxis(field, axis, 0)
        planes = planes.transpose(order := [0, *(1 + each for each in memory_order(planes[0]))])
        weights = sparse.csr_array(axis_weights(indices, len(planes), average=True))
        planes = (weights @ planes.reshape(len(planes), -1)).reshape(-1, *planes.shape[1:])
        field = np.moveaxis(planes.transpose(np.argsort(order)), 0, axis)
    return np.ascontiguousarray(field), Grid(cubes.shape, mask.grid.affine @ to_mask)


def _draw_tubes(field: Array, places: Array) -> None:
    places = places[((places >= 1.5) & (places < np.array(field.shape) - 2.5)).all(axis=1)]
    samples = np.rint(places).astype(int)[:, None] + OFFSETS
    depth = (_LEAST_RADIUS - np.linalg.norm(samples - places[:, None], axis=2)) / 2
    np.maximum.at(field, tuple(samples.reshape(-1, 3).T), depth.ravel().astype(np.float32))


def _smoothed(vertices_mm: Array, faces: Array) -> Array:
    from trimesh.smoothing import filter_taubin

    mesh = as_trimesh(vertices_mm, faces)
    filter_taubin(mesh, _INWARD, _OUTWARD, _SMOOTHING_STEPS)
    return np.asarray(mesh.vertices, dtype=np.float32)
