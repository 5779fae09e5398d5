"""Joining the pieces of a vessel tree where the image allows, and dropping the specks that are left."""

import numpy as np
from scipy.cluster.hierarchy import DisjointSet
from scipy.sparse import csgraph

from hepatree.anatomy.branches import links_between, pieces_of, touching_pairs
from hepatree.geometry.grid import Grid
from hepatree.geometry.voxels import Array

# A bridge may cross only voxels with at least these log odds of being vessel, counted from the threshold.
FAINT_LOG_ODDS = -3.0
# In millimetres times the odds against: about 12 mm at log odds of −1, or 4 mm at −3.
_BRIDGE_BUDGET = 12.0
_SPECK_ML = 0.2
_PAPER_SPECK_SHARE = 0.001


def large_pieces(voxels: Array, log_odds: Array) -> Array:
    """The papers' clean-up: the probable voxels, less pieces under 0.1% of them."""
    vessel = log_odds > 0
    if vessel.any():
        pieces = pieces_of(int(vessel.sum()), *touching_pairs(voxels[vessel]))
        vessel[log_odds > 0] = np.bincount(pieces)[pieces] >= _PAPER_SPECK_SHARE * len(pieces)
    return vessel


def connect(voxels: Array, log_odds: Array, is_hepatic: Array, grid: Grid) -> Array:
    """Say which voxels are vessel: the probable ones, plus faint bridges within a tree, less specks.

    The rows are all voxels whose log odds are above FAINT_LOG_ODDS.
    """
    vessel = log_odds > 0
    if not vessel.any():
        return vessel
    first, second = touching_pairs(voxels)
    solid = vessel[first] & vessel[second]
    pieces = pieces_of(len(voxels), first[solid], second[solid])
    first, second = first[~solid], second[~solid]

    doubt = np.maximum(-log_odds, 0) + 0.1
    # Voxels that touch diagonally count as one step, which is close enough to choose a bridge by.
    cost = (doubt[first] + doubt[second]) * grid.spacing_mm.mean() / 2
    links = links_between(len(voxels), first, second, cost)
    shore = np.zeros(len(voxels), dtype=bool)
    shore[first] = shore[second] = True
    joined = DisjointSet(np.unique(pieces[vessel]).tolist())
    if (shore & vessel).any():
        reach, back, source = csgraph.dijkstra(
            links, False, np.flatnonzero(shore & vessel), return_predecessors=True, limit=_BRIDGE_BUDGET, min_only=True
        )
        # Where the catchments of two pieces meet lies the cheapest way between them.
        total = reach[first] + cost + reach[second]
        meets = np.flatnonzero(total < _BRIDGE_BUDGET)
        here, there = source[first[meets]], source[second[meets]]
        meets = meets[(pieces[here] != pieces[there]) & (is_hepatic[here] == is_hepatic[there])]
        meets = meets[total[meets].argsort(kind="stable")]
        ends = pieces[source[first[meets]]], pieces[source[second[meets]]]
        cheapest = np.sort(np.unique(ends[0].astype(np.int64) * len(voxels) + ends[1], return_index=True)[1])
        for n in cheapest:
            if joined.merge(ends[0][n], ends[1][n]):
                for voxel in (first[meets[n]], second[meets[n]]):
                    while not vessel[voxel]:
                        vessel[voxel], pieces[voxel] = True, ends[0][n]
                        voxel = back[voxel]

    whole = np.arange(pieces.max() + 1)
    whole[list(joined)] = [joined[piece] for piece in joined]
    sizes = np.bincount(whole[pieces], weights=vessel)
    return np.asarray(vessel & (sizes[whole[pieces]] * grid.voxel_ml >= _SPECK_ML))
