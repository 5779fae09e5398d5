"""Distances between the surface voxels of two masks, in millimetres."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import NamedTuple

import numpy as np

from hepatree.geometry.grid import Grid
from hepatree.geometry.skeleton import OFFSETS, VoxelSet
from hepatree.geometry.voxels import Array, point_index, voxels_of


class SurfaceDistances(NamedTuple):
    asd_mm: float  # The mean over the voxels of both surfaces.
    hd95_mm: float  # The larger of the two directed 95th percentiles.
    hd_mm: float


def surface_distances(found: Array, reference: Array, grid: Grid) -> SurfaceDistances:
    """If just one mask is empty, each distance is the grid's diagonal: worse than any real result."""
    with ThreadPoolExecutor(2) as both_ways:
        surfaces = list(both_ways.map(surface_voxels, (found, reference)))
        if not all(map(len, surfaces)):
            diagonal = float(np.linalg.norm(grid.corners_mm - grid.corners_mm[::-1], axis=1).max())
            return SurfaceDistances(*[diagonal if any(map(len, surfaces)) else 0.0] * 3)
        directed = list(both_ways.map(partial(_distances, grid), surfaces, surfaces[::-1]))
    both = np.concatenate(directed)
    return SurfaceDistances(float(both.mean()), max(float(np.percentile(d, 95)) for d in directed), float(both.max()))


def _distances(grid: Grid, source: Array, target: Array) -> Array:
    """From each voxel of one surface to the other. Most lie on it or right beside it, and need no search."""
    voxel_set = VoxelSet(np.concatenate([source, target]))
    present = np.zeros(voxel_set.size, dtype=bool)
    present[voxel_set.positions[len(source) :]] = True
    lengths = np.linalg.norm(OFFSETS @ grid.affine[:3, :3].T, axis=1)
    # Whatever is not a neighbour lies at least this far away.
    reach = 2 / np.linalg.norm(np.linalg.inv(grid.affine[:3, :3]), axis=1).max()
    distances, left = np.empty(len(source)), np.arange(len(source))
    for offset in lengths.argsort()[: np.count_nonzero(lengths <= reach)]:
        touches = present.take(voxel_set.positions.take(left) + voxel_set.neighbour_steps[offset])
        distances[left[touches]], left = lengths[offset], left[~touches]
    distances[left] = point_index(grid.to_mm(target)).query(grid.to_mm(source[left]))[0]
    return distances


def surface_voxels(mask: Array) -> Array:
    """The voxels with a face that touches the background or the volume's edge."""
    voxels = voxels_of(mask)
    return voxels[VoxelSet(voxels).on_surface()] if len(voxels) else voxels
