"""A lesion's size, and its distance to other things from wall to wall."""

from dataclasses import dataclass
from functools import cached_property
from itertools import product
from typing import Any

import numpy as np

from hepatree.geometry.volume import Volume
from hepatree.geometry.voxels import Array, borders, point_index, voxels_of

_DIRECTIONS = np.random.default_rng(0).normal(size=(300, 3))
_BLOCK_MM = 4.0


def longest_diameter_mm(mask: Volume) -> float:
    """In any direction. The voxels' centres fall short of the wall by a quarter of a voxel at each end, on average."""
    places_mm = mask.grid.to_mm(voxels_of(borders(mask.data)))
    extremes = {int(end) for along in map(places_mm.dot, _DIRECTIONS) for end in (along.argmin(), along.argmax())}
    ends_mm = places_mm[sorted(extremes)]
    return float(np.linalg.norm(ends_mm[:, None] - ends_mm, axis=2).max() + mask.grid.spacing_mm.min() / 2)


@dataclass(frozen=True)
class VoxelGroups:
    """Voxel centres, each in one of `count` groups."""

    places_mm: Array
    groups: Array
    count: int

    @cached_property
    def blocks(self) -> tuple[Array, Array]:
        """One row for each group in each small cube, and which of those each row belongs with."""
        x, y, z = (np.floor(self.places_mm / _BLOCK_MM).astype(np.int64) % 1024).T
        keys = ((self.groups.astype(np.int64) * 1024 + x) * 1024 + y) * 1024 + z
        return np.unique(keys, return_index=True, return_inverse=True)[1:]

    @cached_property
    def block_radii_mm(self) -> Array:
        (firsts, blocks), radii_mm = self.blocks, np.zeros(len(self.blocks[0]))
        np.maximum.at(radii_mm, blocks, np.linalg.norm(self.places_mm - self.places_mm[firsts][blocks], axis=1))
        return radii_mm


class Surroundings:
    """Measures from a mask grown by one voxel, so that voxels which share a face are 0 mm apart."""

    def __init__(self, mask: Volume) -> None:
        padded = np.pad(mask.data, 2)
        grown = padded.copy(order="K")
        for axis, step in product(range(3), (-1, 1)):
            grown |= np.roll(padded, step, axis)
        self._grown = Volume(grown, mask.grid.crop(tuple(slice(-2, size + 2) for size in mask.grid.shape)))
        self._wall: Any = point_index(self._grown.grid.to_mm(voxels_of(borders(grown))), for_far_places=True)

    def gaps_mm(self, others: VoxelGroups) -> Array:
        """To the nearest voxel of each group. It is infinite for a group that has none."""
        (firsts, blocks), gaps_mm = others.blocks, np.full(others.count, np.inf)
        # One voxel of each block gives a bound, and only the blocks that could beat the best are searched in full.
        rough_mm = self._gap_at(others.places_mm[firsts])
        np.minimum.at(gaps_mm, others.groups[firsts], rough_mm)
        best_mm = gaps_mm[others.groups[firsts]]
        rows = np.flatnonzero(((rough_mm - others.block_radii_mm < best_mm) & (best_mm > 0))[blocks])
        np.minimum.at(gaps_mm, others.groups[rows], self._gap_at(others.places_mm[rows]))
        return gaps_mm

    def _gap_at(self, places_mm: Array) -> Array:
        gaps_mm, outside = np.zeros(len(places_mm)), ~self._grown.data[self._grown.grid.nearest_voxels(places_mm)]
        gaps_mm[outside] = self._wall.query(places_mm[outside], workers=-1)[0]
        return gaps_mm
