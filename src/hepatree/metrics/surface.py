"""Distances between the surface voxels of two masks, in millimetres."""

from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree

from hepatree.anatomy.skeleton import Lattice
from hepatree.volume import Array, Grid, voxels_of


class SurfaceDistances(NamedTuple):
    asd_mm: float  # The mean over the voxels of both surfaces.
    hd95_mm: float  # The larger of the two directed 95th percentiles.
    hd_mm: float


def surface_distances(found: Array, reference: Array, grid: Grid) -> SurfaceDistances:
    """If just one mask is empty, each distance is the grid's diagonal: worse than any real result."""
    surfaces = [grid.to_mm(surface_voxels(mask)) for mask in (found, reference)]
    if not all(map(len, surfaces)):
        diagonal = float(np.linalg.norm(grid.corners_mm - grid.corners_mm[::-1], axis=1).max())
        return SurfaceDistances(*[diagonal if any(map(len, surfaces)) else 0.0] * 3)
    directed = [
        KDTree(target, balanced_tree=False, compact_nodes=False).query(source, workers=-1)[0]
        for source, target in (surfaces, surfaces[::-1])
    ]
    both = np.concatenate(directed)
    return SurfaceDistances(float(both.mean()), max(float(np.percentile(d, 95)) for d in directed), float(both.max()))


def surface_voxels(mask: Array) -> Array:
    """The voxels with a face that touches the background or the volume's edge."""
    voxels = voxels_of(mask)
    return voxels[Lattice(voxels).on_surface()] if len(voxels) else voxels
