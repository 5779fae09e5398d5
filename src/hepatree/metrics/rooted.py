"""How much of a tree hangs together. Shallow references do not punish a deep result here, as they do in Dice."""

from typing import NamedTuple

import numpy as np

from hepatree.anatomy.branches import split_into_pieces
from hepatree.geometry.grid import SAME_PLACE_MM
from hepatree.geometry.skeleton import thin
from hepatree.geometry.volume import Volume
from hepatree.geometry.voxels import point_index, voxels_of

_NEAR_MM = 2.0


class Wholeness(NamedTuple):
    rooted_recall: float  # The share of the reference's centreline within 2 mm of the largest found piece.
    pieces: float
    largest_share: float  # Of the found tree's voxels, not counting its trunks.


def wholeness(found: Volume, trunks: Volume | None, reference: Volume) -> Wholeness:
    """Each is the mask of one tree. `trunks` is on the grid of `found`, and may join its pieces."""
    own, drawn = voxels_of(found.data), voxels_of(reference.data)
    voxels = own if trunks is None else np.concatenate([own, voxels_of(trunks.data & ~found.data)])
    if not (len(own) and len(drawn)):
        pieces = split_into_pieces(own)
        return Wholeness(
            float(len(own) == len(drawn)), len(pieces), max(map(len, pieces), default=0) / max(len(own), 1)
        )
    pieces = split_into_pieces(voxels)
    largest = max(pieces, key=len)
    centreline_mm = reference.grid.to_mm(drawn[thin(drawn)])
    distances = point_index(found.grid.to_mm(voxels[largest])).query(centreline_mm, distance_upper_bound=2 * _NEAR_MM)[
        0
    ]
    recall = np.mean(np.asarray(distances) <= _NEAR_MM + SAME_PLACE_MM)
    return Wholeness(float(recall), len(pieces), int(np.count_nonzero(largest < len(own))) / len(own))
