"""Giving each vessel to the root that it hangs from: the portal trunk, or the vena cava."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.sparse import csgraph

from hepatree.anatomy.branches import links_between, pieces_of, touching_pairs
from hepatree.geometry.grid import Grid
from hepatree.geometry.skeleton import VoxelSet
from hepatree.geometry.voxels import Array, point_index
from hepatree.structures import HEPATIC, PORTAL

_SURE_LOG_ODDS = 4.0
# A millimetre of path costs 1 / radius², and these for each unit of log odds against vessel, and against the tree.
_FAINT_COST, _OTHER_TREE_COST = 1.0, 0.35
# A root may be hidden, so a path may also start in any clear vessel of its tree, at this cost over the radius.
_UNROOTED_COST, _CLEAR_RADIUS_MM = 200.0, 1.2
_THINNEST_MM = 0.4
# A gap may cost this much, in millimetres times the log odds against. A larger piece may cross a larger gap.
_BRIDGE_BUDGET, _BUDGET_PER_ML, _MAX_BUDGET = 20.0, 30.0, 45.0
_CROSSING_COST = 3.0
# A piece that reaches no root is dropped, unless it is too large to be noise.
LOOSE_ML = 0.6
# A larger piece is a main vein whose way to the root is hidden, and stays in its tree.
_STRAY_ML = 6.0


@dataclass(frozen=True)
class Candidates:
    """The voxels that may be vessel, one row each."""

    grid: Grid
    voxels: Array
    log_odds: Array  # Above 0 in a vessel.
    hepatic_log_odds: Array  # Against portal.
    roots: Array  # The tree whose root it is part of, or 0.

    @cached_property
    def links(self) -> tuple[Array, Array, Array]:
        """Each pair of rows that touch, and how far apart they are."""
        first, second = touching_pairs(self.voxels)
        steps = np.abs(self.voxels.take(first, axis=0) - self.voxels.take(second, axis=0)).sum(axis=1)
        return first, second, np.sqrt(steps) * self.grid.spacing_mm.mean()

    @cached_property
    def radii_mm(self) -> Array:
        """Each row's depth within its vessel."""
        is_vessel, radii_mm = self.log_odds > 0, np.full(len(self.voxels), _THINNEST_MM)
        if is_vessel.any():
            voxels = self.voxels[is_vessel]
            depth = point_index(VoxelSet(voxels).outer_shell()).query(voxels, workers=-1)[0]
            radii_mm[is_vessel] = depth * self.grid.spacing_mm.mean() - _THINNEST_MM
        return radii_mm

    def cheapest_paths(self, start_cost: Array, cost_per_mm: Array) -> tuple[Array, Array]:
        """Each row's cheapest cost, and the row before it on that path. No path starts where the cost is infinite."""
        (first, second, lengths_mm), hub = self.links, len(self.voxels)
        starts = np.flatnonzero(np.isfinite(start_cost))
        costs = (cost_per_mm.take(first) + cost_per_mm.take(second)) * lengths_mm / 2
        ends = np.append(first, np.full(len(starts), hub)), np.append(second, starts)
        graph = links_between(hub + 1, *ends, np.append(costs, start_cost[starts] + 1e-6))
        reach, back = csgraph.dijkstra(graph, False, [hub], return_predecessors=True, min_only=True)[:2]
        return reach[:hub], back[:hub]

    def pieces(self, trees: Array) -> Array:
        """Number the connected pieces of each tree."""
        first, second, _ = self.links
        own = trees.take(first)
        joined = (own > 0) & (own == trees.take(second))
        return pieces_of(len(trees), first[joined], second[joined])


def rooted_trees(found: Candidates) -> Array:
    """Each row's tree, or 0. A vessel's tree is the one whose root reaches it against the least evidence."""
    is_vessel, doubt = found.log_odds > 0, np.maximum(-found.log_odds, 0)
    leaning = found.hepatic_log_odds.clip(-_SURE_LOG_ODDS, _SURE_LOG_ODDS)
    against = {PORTAL: np.maximum(leaning, 0), HEPATIC: np.maximum(-leaning, 0)}
    plain_cost = 1 / found.radii_mm**2 + _FAINT_COST * doubt

    def cost_from(tree: int, other: int) -> Array:
        is_clear = (against[other] > 1) & (found.radii_mm > _CLEAR_RADIUS_MM)
        start_cost = np.select([found.roots == tree, is_clear], [0, _UNROOTED_COST / found.radii_mm], np.inf)
        return found.cheapest_paths(start_cost, plain_cost + _OTHER_TREE_COST * against[tree])[0]

    portal, hepatic = cost_from(PORTAL, HEPATIC), cost_from(HEPATIC, PORTAL)
    trees = np.where(hepatic < portal, HEPATIC, PORTAL).astype(np.uint8) * is_vessel
    # Where no root reaches, each piece follows its own evidence.
    unreached = is_vessel & np.isinf(np.minimum(portal, hepatic))
    pieces = found.pieces(unreached.view(np.uint8))
    trees[unreached] = np.where(np.bincount(pieces, leaning)[pieces] > 0, HEPATIC, PORTAL)[unreached]
    trees = np.where(found.roots > 0, found.roots, trees)
    for tree in against:
        _bridge(found, trees, tree, doubt + 0.1 + 0.25 * against[tree])
    # A piece that cannot reach its own root may be a branch of the other tree. If it is not, it is loose, or it goes.
    loose_ml = _loose_ml(found, trees)
    has_root = np.isin(trees, found.roots[found.roots > 0])
    strays = loose_ml < np.where(has_root, _STRAY_ML, LOOSE_ML)
    swapped = np.where(strays, PORTAL + HEPATIC - trees, trees)
    return np.where(np.isinf(_loose_ml(found, swapped)), swapped, trees * (loose_ml >= LOOSE_ML))


def _loose_ml(found: Candidates, trees: Array) -> Array:
    """For each row, the volume of its piece if that has no root. It is infinite for all the others."""
    pieces = found.pieces(trees)
    is_loose = (np.bincount(pieces, found.roots) == 0)[pieces] & (trees > 0)
    return np.where(is_loose, np.bincount(pieces)[pieces] * found.grid.voxel_ml, np.inf)


def _bridge(found: Candidates, trees: Array, tree: int, gap_cost: Array) -> None:
    """Join a tree's pieces to its root, through voxels in which the image still shows some vessel."""
    cost = np.where(trees == tree, 1e-4, np.where(trees > 0, _CROSSING_COST, gap_cost))
    reach, back = found.cheapest_paths(np.where(found.roots == tree, 0, np.inf), cost)
    rows = np.flatnonzero((trees == tree) & (reach > 0.05) & np.isfinite(reach))
    pieces = found.pieces(trees)
    rows = rows[reach[rows].argsort()]
    entries = rows[np.sort(np.unique(pieces[rows], return_index=True)[1])]
    size_ml = np.bincount(pieces) * found.grid.voxel_ml
    bridges = []
    # From the farthest piece inward, so that a piece counts with all that hangs from it.
    for entry in entries[::-1].tolist():
        path = [back[entry]]
        while trees[path[-1]] != tree:
            path.append(back[path[-1]])
        own_ml = size_ml[pieces[entry]]
        if reach[entry] - reach[path[-1]] < min(
            _BRIDGE_BUDGET * min(own_ml / 0.03, 1) + _BUDGET_PER_ML * own_ml, _MAX_BUDGET
        ):
            size_ml[pieces[path[-1]]] += own_ml
            bridges += path
    trees[bridges] = tree
