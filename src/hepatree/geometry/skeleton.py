"""Thinning a mask to curves one voxel wide, with its topology kept.

scikit-image's thinning erases bars of even width, and visits every voxel of the volume. This one
keeps the ends of curves as they appear, and visits only the mask.
"""

from itertools import product

import numpy as np

from hepatree.geometry.voxels import Array

# A neighbourhood is 27 bits of an integer, one for each of these offsets.
OFFSETS = np.array(list(product((-1, 0, 1), repeat=3)))
_BITS = (1 << np.arange(27)).astype(np.int32)


def _bits_where(condition: Array) -> int:
    return int(_BITS[condition].sum())


_STEPS_AWAY = np.abs(OFFSETS).sum(axis=1)
_FACES = _bits_where(_STEPS_AWAY == 1)
_FACES_AND_EDGES = _bits_where((_STEPS_AWAY == 1) | (_STEPS_AWAY == 2))
_NEIGHBOURS = _bits_where(_STEPS_AWAY > 0)
_LOW_BITS = 14


def _growth_tables(most_steps: int) -> tuple[Array, Array]:
    """For any low bits of a neighbourhood, and for any high ones, those within one voxel and so many steps of them."""
    apart = np.abs(OFFSETS[:, None] - OFFSETS)
    low, high = np.zeros((2, 1), dtype=np.int32)
    for bit, touches in enumerate((apart.max(axis=2) <= 1) & (apart.sum(axis=2) <= most_steps)):
        if bit < _LOW_BITS:
            low = np.append(low, low | _bits_where(touches))
        else:
            high = np.append(high, high | _bits_where(touches))
    return low, high


_THROUGH_FACES, _DIAGONALLY = _growth_tables(1), _growth_tables(3)


class VoxelSet:
    """Voxels as flat positions in a padded box, where a neighbour is one addition away."""

    def __init__(self, voxels: Array) -> None:
        self.origin = np.array([along.min() for along in voxels.T]) - 1
        within = voxels - self.origin
        self.shape = shape = np.array([along.max() for along in within.T]) + 2
        self.strides = np.array([shape[1] * shape[2], shape[2], 1])
        self.size = int(shape.prod())
        self.positions = within @ self.strides
        self.neighbour_steps = OFFSETS @ self.strides

    def filled(self) -> Array:
        present = np.zeros(self.size, dtype=bool)
        present[self.positions] = True
        return present

    def outer_shell(self) -> Array:
        """The indices of the background voxels that share a face with these."""
        shell = np.zeros(self.size, dtype=bool)
        shell[self.positions[:, None] + self.neighbour_steps[_STEPS_AWAY == 1]] = True
        shell[self.positions] = False
        return np.asarray(np.stack(np.unravel_index(np.flatnonzero(shell), tuple(self.shape)), axis=1) + self.origin)

    def on_surface(self) -> Array:
        present = self.filled()
        covered = [present.take(self.positions + step) for step in self.neighbour_steps[_STEPS_AWAY == 1]]
        return np.asarray(~np.logical_and.reduce(covered))


def thin(voxels: Array) -> Array:
    """Say which of a mask's voxels, given as rows of indices, belong to its skeleton."""
    if not len(voxels):
        return np.zeros(0, dtype=bool)
    voxel_set = VoxelSet(voxels)
    present = voxel_set.filled()
    # Voxels of one parity never touch, so they can all be removed at once.
    parity = (voxels & 1) @ [4, 2, 1]

    def removable(positions: Array) -> Array:
        neighbours = (present.take(positions[:, None] + voxel_set.neighbour_steps) @ _BITS) & _NEIGHBOURS
        return np.asarray((np.bitwise_count(neighbours) > 1) & _is_simple(neighbours))

    positions = voxel_set.positions
    while True:
        before = len(positions)
        for step in np.outer(voxel_set.strides[::-1], (1, -1)).flat:
            exposed = np.flatnonzero(~present.take(positions + step))
            exposed = exposed[removable(positions[exposed])]
            for group in np.unique(parity[exposed]):
                candidates = positions[exposed[parity[exposed] == group]]
                present[candidates[removable(candidates)]] = False
            left = present.take(positions)
            positions, parity = positions[left], parity[left]
        if len(positions) == before:
            return np.asarray(present[voxel_set.positions])


def _is_simple(neighbours: Array) -> Array:
    """Removing a voxel keeps the topology if it touches one piece of mask and one piece of background."""
    piece = _flood(_lowest_bit(neighbours), neighbours, _DIAGONALLY)
    open_faces = ~neighbours & _FACES
    background = _flood(_lowest_bit(open_faces), ~neighbours & _FACES_AND_EDGES, _THROUGH_FACES)
    return np.asarray((piece == neighbours) & (open_faces != 0) & (background & open_faces == open_faces))


def _lowest_bit(bits: Array) -> Array:
    return np.asarray(bits & -bits)


def _flood(reached: Array, allowed: Array, growth: tuple[Array, Array]) -> Array:
    low, high = growth
    while True:
        grown = (low.take(reached & (1 << _LOW_BITS) - 1) | high.take(reached >> _LOW_BITS)) & allowed
        if (grown == reached).all():
            return reached
        reached = grown
