"""The liver's shape: generated, or taken from a mask."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage
from scipy.spatial.transform import Rotation

from hepatree.errors import InputError
from hepatree.geometry.grid import Grid
from hepatree.geometry.resample import resample
from hepatree.geometry.volume import Volume
from hepatree.geometry.voxels import Array, bounding_box, moments, voxels_of
from hepatree.phantom.fields import depth_mm, ellipsoid, smooth_noise, value_at
from hepatree.prepare.liver_checks import check_liver_size

_SPACING_MM = 2.5
_MARGIN_MM = 20
_MIN_DEPTH_MM = 10

# Centre and radii in millimetres, and the turn about each axis in degrees.
_LOBES = (
    ((22, -12, 8), (58, 76, 62), (0, 0, -10)),
    ((48, -8, -32), (33, 60, 66), (0, -5, 0)),
    ((-18, 36, 18), (58, 42, 44), (15, 0, -15)),
    ((-72, 44, 30), (62, 33, 24), (-25, 5, 5)),
    ((-30, -10, 12), (20, 22, 32), (0, 0, 0)),
)
_IMPRESSIONS = (
    ((2, -42, -62), (36, 40, 62), (0, 0, 0)),  # Kidney
    ((-44, -70, 0), (36, 42, 150), (0, 0, 0)),  # Spine
    ((-86, 8, -10), (42, 40, 38), (0, 0, 0)),  # Stomach
    ((-18, 16, -42), (34, 30, 42), (0, 0, 0)),  # Porta hepatis
)


@dataclass(frozen=True)
class LiverShape:
    depth: Volume  # Millimetres below the surface.
    centre_mm: Array
    spread_mm: Array

    @classmethod
    def of(cls, mask: Volume) -> "LiverShape":
        mask = mask.crop(bounding_box(mask.data, margin=2))
        check_liver_size(mask.grid)
        grid = Grid.around(mask.grid.corners_mm, _SPACING_MM, _MARGIN_MM)
        # Smoothing takes out the terraces that thick slices leave.
        inside = ndimage.gaussian_filter(resample(mask, grid, fill=0), 0.7) > 0.5
        depth = depth_mm(Volume(inside, grid))
        if not inside.any() or depth.data.max() < _MIN_DEPTH_MM:
            raise InputError(f"the liver mask is too small to hold vessels: nowhere is it {2 * _MIN_DEPTH_MM} mm thick")
        centre, spread = moments(inside)
        return cls(Volume(ndimage.gaussian_filter(depth.data, 0.6), grid), grid.to_mm(centre), spread * _SPACING_MM)

    @property
    def volume_ml(self) -> float:
        return int((self.depth.data > 0).sum()) * self.depth.grid.voxel_ml

    def place(self, relative: Array) -> Array:
        """From standard deviations about the centre to millimetres."""
        return np.asarray(self.centre_mm + relative * self.spread_mm)

    def points_between(self, shallowest_mm: float, deepest_mm: float = np.inf) -> Array:
        depth = self.depth.data
        return self.depth.grid.to_mm(voxels_of((depth >= shallowest_mm) & (depth <= deepest_mm)))

    def depth_at(self, points_mm: Array) -> Array:
        return value_at(self.depth, points_mm)


def generate_mask(rng: np.random.Generator, size: float = 1.0) -> Volume:
    """Lobes blended together, with the dents of their neighbours. At size 1 it is an adult's, about 1.6 litres."""
    grid = Grid.upright((110, 90, 90), 3.0, (-190, -130, -150))

    def blend(parts: tuple[tuple[tuple[int, ...], ...], ...]) -> Array:
        weights = np.zeros(grid.shape, dtype=np.float32)
        for centre, radii, turn in parts:
            rotation = Rotation.from_euler("xyz", turn + rng.normal(0, 6, 3), degrees=True)
            distance = ellipsoid(grid, centre + rng.normal(0, 4, 3), radii * rng.uniform(0.85, 1.15, 3), rotation)
            weights += np.exp(7 * (1 - distance))
        return weights

    field = np.log((blend(_LOBES) + 1e-9) / (1 + 3 * blend(_IMPRESSIONS))) + 0.25 * smooth_noise(grid, 50, rng)
    pieces = ndimage.label(field > 0)[0]
    largest = pieces == np.bincount(pieces[pieces > 0]).argmax()
    stretch = np.diag([*size * rng.uniform(0.88, 1.08, 3), 1])
    return Volume(largest.astype(np.uint8), Grid(grid.shape, stretch @ grid.affine))
