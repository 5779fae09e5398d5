"""Scores that count voxels. Two empty masks agree fully; one empty mask scores 0."""

from typing import NamedTuple

import numpy as np

from hepatree.geometry.skeleton import thin
from hepatree.geometry.voxels import Array, voxels_of


class Overlap(NamedTuple):
    dice: float
    precision: float
    recall: float


def overlap(found: Array, reference: Array) -> Overlap:
    size, reference_size = int(np.count_nonzero(found)), int(np.count_nonzero(reference))
    if not (size and reference_size):
        return Overlap(*[float(size == reference_size)] * 3)
    shared = int(np.count_nonzero(np.logical_and(found, reference)))
    return Overlap(2 * shared / (size + reference_size), shared / size, shared / reference_size)


def centreline_dice(found: Array, reference: Array) -> float:
    """clDice (Shit et al. 2021): the harmonic mean of the share of each skeleton inside the other mask."""
    if not (found.any() and reference.any()):
        return float(found.any() == reference.any())
    precision, recall = _skeleton_share(found, reference), _skeleton_share(reference, found)
    return 2 * precision * recall / (precision + recall) if precision + recall else 0.0


def _skeleton_share(mask: Array, other: Array) -> float:
    voxels = voxels_of(mask)
    return float((other[tuple(voxels[thin(voxels)].T)] > 0).mean())
