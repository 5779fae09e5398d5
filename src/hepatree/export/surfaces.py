"""Smooth, closed surfaces of masks."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse
from skimage.measure import marching_cubes

from hepatree.anatomy.branches import BranchGraph
from hepatree.anatomy.skeleton import OFFSETS
from hepatree.prepare.resample import resample
from hepatree.volume import Array, Grid, Volume, bounding_box

LIVER_STEP_MM, VESSEL_STEP_MM = 2.5, 1.25
# In steps. No point is further from a sample than √3 / 2, so a tube of this radius cannot fall apart.
_LEAST_RADIUS, _CENTRELINE_STEP = 0.9, 0.4
# Samples keep this far from the level, or several vertices would fall on one and pinch the surface.
_CLEARANCE = 0.02
# Taubin's smoothing: a step inward, then one outward, so that thin tubes keep their width.
_SMOOTHING = (0.6, -0.63) * 8


@dataclass(frozen=True)
class Surface:
    """Seen from outside, each face's corners run anticlockwise."""

    vertices_mm: Array
    faces: Array

    @cached_property
    def normals(self) -> Array:
        first, second, third = (self.vertices_mm.take(corner, axis=0) for corner in self.faces.T)
        of_faces = np.cross(second - first, third - first)
        sums = np.stack([np.bincount(self.faces.ravel(), along.repeat(3)) for along in of_faces.T], axis=1)
        return np.asarray(sums / (np.linalg.norm(sums, axis=1, keepdims=True) + 1e-12), dtype=np.float32)


def surface_of(mask: Volume, step_mm: float, centrelines: BranchGraph | None = None) -> Surface | None:
    """Where a mask, or a share from 0 to 1, is one half. None if nothing is there.

    Branches too thin for the step are kept as tubes around their `centrelines`.
    """
    if not mask.data.any():
        return None
    # With an empty rim, a mask that touches the border ends there as smoothly as anywhere.
    box = bounding_box(mask.data)
    mask = Volume(
        np.pad(mask.data[box], 1), mask.grid.crop(tuple(slice(side.start - 1, side.stop + 1) for side in box))
    )
    # In whole steps, so that a mask which has this step already is not interpolated.
    margin_mm = step_mm * np.ceil(mask.grid.spacing_mm.max() / step_mm / 2 + 2)
    grid = Grid.around(mask.grid.corners_mm, step_mm, margin_mm)
    field = resample(mask, grid, fill=0)
    field -= 0.5
    if centrelines is not None:
        _draw_tubes(field, grid.to_index(centrelines.dense_points(_CENTRELINE_STEP * step_mm)[0]))
    near = np.abs(field) < _CLEARANCE
    field[near] = np.copysign(_CLEARANCE, field[near])
    if field.max() < 0:
        return None
    indices, faces = marching_cubes(field, 0, gradient_direction="ascent")[:2]
    return Surface(_smoothed(grid.to_mm(indices).astype(np.float32), faces), faces)


def _draw_tubes(field: Array, places: Array) -> None:
    places = places[((places >= 1.5) & (places < np.array(field.shape) - 2.5)).all(axis=1)]
    samples = np.rint(places).astype(int)[:, None] + OFFSETS
    depth = (_LEAST_RADIUS - np.linalg.norm(samples - places[:, None], axis=2)) / 2
    np.maximum.at(field, tuple(samples.reshape(-1, 3).T), depth.ravel().astype(np.float32))


def _smoothed(vertices: Array, faces: Array) -> Array:
    # On a closed surface each edge is met once in each direction.
    starts, ends = faces.ravel(), faces[:, [1, 2, 0]].ravel()
    weights = (1 / np.bincount(starts)).astype(np.float32)[starts]
    average = sparse.csr_array((weights, (starts, ends)), shape=(len(vertices),) * 2)
    for share in _SMOOTHING:
        vertices += share * (average @ vertices - vertices)
    return vertices
