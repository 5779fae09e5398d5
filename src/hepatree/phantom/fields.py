"""Random fields and simple shapes on a grid."""

import numpy as np
from scipy import ndimage
from scipy.spatial.transform import Rotation

from hepatree.geometry.grid import Grid
from hepatree.geometry.resample import resample
from hepatree.geometry.volume import Volume
from hepatree.geometry.voxels import Array, Box


def smooth_noise(grid: Grid, scale_mm: float, rng: np.random.Generator) -> Array:
    """A field of about unit variance, whose features are about `scale_mm` across."""
    coarse = Grid.around(grid.corners_mm, scale_mm / 2, margin_mm=scale_mm)
    values = ndimage.gaussian_filter(rng.standard_normal(coarse.shape, dtype=np.float32), 0.8, mode="wrap")
    return resample(Volume(values / values.std(), coarse), grid, average=False)


def depth_mm(mask: Volume) -> Volume:
    """The distance below the mask's surface, negative outside it."""
    inside, spacing = mask.data > 0, mask.grid.spacing_mm
    inward = np.asarray(ndimage.distance_transform_edt(inside, spacing))
    outward = np.asarray(ndimage.distance_transform_edt(~inside, spacing))
    return Volume((inward - outward - np.where(inside, 0.5, -0.5) * spacing.min()).astype(np.float32), mask.grid)


def value_at(field: Volume, points_mm: Array) -> Array:
    indices = field.grid.to_index(np.atleast_2d(points_mm))
    return np.asarray(ndimage.map_coordinates(field.data, indices.T, order=1, mode="nearest"))


def ellipsoid(grid: Grid, centre_mm: Array, radii_mm: Array, turn: Rotation | None = None) -> Array:
    """On an upright grid, the distance from the centre as a share of the radius in that direction."""
    axes = np.ogrid[tuple(slice(size) for size in grid.shape)]
    offsets = [((axes[n] * grid.spacing_mm[n]) + grid.affine[n, 3] - centre_mm[n]).astype(np.float32) for n in range(3)]
    rows = ((np.eye(3) if turn is None else turn.as_matrix().T) / radii_mm[:, None]).astype(np.float32)
    return np.asarray(np.sqrt(sum((a * offsets[0] + b * offsets[1] + c * offsets[2]) ** 2 for a, b, c in rows)))


def lump(grid: Grid, centre_mm: Array, radius_mm: float, rng: np.random.Generator) -> tuple[Box, Array]:
    """An irregular ball: the box around it and, in that box, the depth below its surface in millimetres."""
    reach = 1.7 * radius_mm + 3
    low = np.floor(grid.to_index(centre_mm - reach)).astype(int).clip(0, np.array(grid.shape) - 1)
    high = np.ceil(grid.to_index(centre_mm + reach)).astype(int).clip(low + 1, grid.shape)
    box = tuple(map(slice, low, high))
    near = grid.crop(box)
    distance = ellipsoid(near, centre_mm, radius_mm * rng.uniform(0.8, 1.25, 3), Rotation.random(None, rng))
    bumps = rng.uniform(0.02, 0.13) * smooth_noise(near, max(0.8 * radius_mm, 3), rng)
    return box, (1 - distance + bumps) * radius_mm


def cover(depth: Array, edge_mm: float = 1.0) -> Array:
    """The share of each voxel that a shape fills, from the depth below its surface."""
    return np.asarray((depth / edge_mm + 0.5).clip(0, 1))


def draw_tubes(grid: Grid, points_mm: Array, radii_mm: Array) -> Array:
    """The share of each voxel of an upright, isotropic grid that lies in one of these closely spaced balls."""
    voxel_mm = grid.spacing_mm[0]
    reaches = np.ceil(radii_mm / voxel_mm).astype(int)
    centres = grid.to_index(points_mm).astype(np.float32)
    filled = np.zeros(grid.shape, dtype=np.float32)
    for reach in np.unique(reaches):
        chosen = np.flatnonzero(reaches == reach)
        # Wide balls overlap so much that a few of them give the same tube.
        chosen = chosen[:: max(reach // 3, 1)]
        along = np.rint(centres[chosen])[:, :, None] + np.arange(-reach, reach + 1, dtype=np.float32)
        within = (along >= 0) & (along < np.array(grid.shape)[:, None])
        x, y, z = np.where(within, (along - centres[chosen, :, None]) ** 2, np.inf).transpose(1, 0, 2)
        distance = np.sqrt(x[:, :, None, None] + y[:, None, :, None] + z[:, None, None, :])
        share = (radii_mm[chosen] / voxel_mm + 0.5).astype(np.float32)[:, None, None, None] - distance
        ball, *steps = np.nonzero(share > 0)
        voxels = tuple(along[ball, axis, step].astype(int) for axis, step in enumerate(steps))
        np.maximum.at(filled.reshape(-1), np.ravel_multi_index(voxels, grid.shape), share[share > 0].clip(max=1))
    return filled
