"""Deciding, branch by branch, which tree a vessel belongs to."""

import numpy as np

from hepatree.anatomy.branches import NO_PARENT, BranchGraph
from hepatree.geometry.voxels import Array
from hepatree.structures import HEPATIC, PORTAL

_SURE_LOG_ODDS = 3.0
# To change tree at a fork takes as much evidence as this length of the branch, at log odds of 1.
_CHANGE_MM = 35.0


def assign_trees(graph: BranchGraph, points: Array, hepatic_log_odds: Array, voxel_ml: float) -> Array:
    """Label each point of the graph PORTAL or HEPATIC, alike along a branch.

    `points` and `hepatic_log_odds` give each vessel voxel's nearest point and its evidence. The labels
    fit the evidence best, given a price for each change of tree at a fork. The two trees do touch
    in places, so a change cannot simply be forbidden.
    """
    parents = graph.branch_parents
    votes = hepatic_log_odds.clip(-_SURE_LOG_ODDS, _SURE_LOG_ODDS) * voxel_ml * 1000
    evidence = np.bincount(graph.branch_of_point[points], votes, minlength=len(parents))
    price = _CHANGE_MM * np.pi * np.minimum(graph.branch_radii_mm, graph.branch_radii_mm[parents]) ** 2
    # On a tree the best labelling is exact in two sweeps: evidence goes up, and choices come down.
    for branch in np.flatnonzero(parents != NO_PARENT)[::-1]:
        evidence[parents[branch]] += min(max(evidence[branch], -price[branch]), price[branch])
    is_hepatic = evidence > 0
    for branch in np.flatnonzero((parents != NO_PARENT) & (np.abs(evidence) < price)):
        is_hepatic[branch] = is_hepatic[parents[branch]]
    return np.where(is_hepatic, HEPATIC, PORTAL).astype(np.uint8)[graph.branch_of_point]
