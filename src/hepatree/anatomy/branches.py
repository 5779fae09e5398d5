"""The branch graph of a vessel mask: centrelines from fork to fork, with their radii."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

from hepatree.geometry.grid import Grid
from hepatree.geometry.skeleton import OFFSETS, VoxelSet, thin
from hepatree.geometry.voxels import Array, point_index

NO_PARENT = -1
MIN_BRANCH_MM = 5.0

# A side branch that ends this near its parent's wall is a bump on that wall.
_SPUR_MM = 2.5
_SMOOTHING_ROUNDS_PER_MM = 2.4
# In voxels. The wall lies half a voxel short of the background, but the nearest of many voxels is nearer.
_WALL_OFFSET = 0.2


@dataclass(frozen=True)
class BranchGraph:
    """A forest of centreline points. Parents come before children."""

    points_mm: Array
    radii_mm: Array
    parents: Array

    @classmethod
    def of(cls, voxels: Array, grid: Grid, merit: Callable[[Array, Array], Array] | None = None) -> "BranchGraph":
        """Build it from a mask's voxels, given as rows of indices.

        A piece's root is its widest point, or the one with the highest `merit` of its place and its radius.
        """
        if not len(voxels):
            return cls(np.zeros((0, 3)), np.zeros(0), np.zeros(0, dtype=int))
        centre = thin(voxels)
        points = grid.to_mm(voxels[centre])
        radii = (
            point_index(grid.to_mm(VoxelSet(voxels).outer_shell())).query(points)[0]
            - _WALL_OFFSET * grid.spacing_mm.min()
        )
        merits = merit(points, radii) if merit else radii
        order, parents = _spanning_forest(*touching_pairs(voxels[centre]), points, radii, merits)
        rough = cls(points[order], radii[order], parents)
        pruned = rough.only(~rough._spurs()[rough.branch_of_point])
        return cls(_smooth(pruned.points_mm, pruned.parents, grid), pruned.radii_mm, pruned.parents)

    def only(self, kept: Array) -> "BranchGraph":
        """The graph of some points. A point that loses its parent becomes a root."""
        renumbered = np.append(np.where(kept, np.cumsum(kept) - 1, NO_PARENT), NO_PARENT)
        return BranchGraph(self.points_mm[kept], self.radii_mm[kept], renumbered[self.parents[kept]])

    def without_stubs(self) -> "BranchGraph":
        """Drop twigs under MIN_BRANCH_MM, and merge forks that lie closer together than that."""
        graph = self
        while True:
            has_parent, is_short = graph.branch_parents != NO_PARENT, graph.branch_lengths_mm < MIN_BRANCH_MM
            is_leaf = _child_counts(graph.branch_parents) == 0
            stubs = (is_short | graph._spurs()) & is_leaf & has_parent
            if not stubs.any():
                # One fork at a time along a vessel, since each merger makes the next branch longer.
                stubs = is_short & has_parent
                stubs &= ~stubs[graph.branch_parents]
            if not stubs.any():
                # A short stretch before the first fork goes too, and that fork becomes the root.
                is_fork = _child_counts(graph.parents) > 1
                return graph.only(~is_short[graph.branch_of_point] | (is_fork & ~is_leaf[graph.branch_of_point]))
            dropped, parents = stubs[graph.branch_of_point], graph.parents.copy()
            orphans = np.flatnonzero((parents != NO_PARENT) & dropped[parents] & ~dropped)
            parents[orphans] = graph.parents[graph.branch_starts[graph.branch_of_point[parents[orphans]]]]
            graph = replace(graph, parents=parents).only(~dropped)

    def nearest_points(self, places_mm: Array) -> Array:
        return np.asarray(point_index(self.points_mm).query(places_mm, workers=-1)[1])

    def dense_points(self, step_mm: float) -> tuple[Array, Array]:
        """Places along the centrelines at most `step_mm` apart, and the point that each belongs to."""
        towards = (self.points_mm[self.parents] - self.points_mm) * (self.parents != NO_PARENT)[:, None]
        count = int(np.linalg.norm(towards, axis=1).max(initial=0) / step_mm) + 1
        places = self.points_mm[:, None] + towards[:, None] * (np.arange(count) / count)[:, None]
        return places.reshape(-1, 3), np.arange(len(towards)).repeat(count)

    def path(self, branch: int) -> Array:
        """A branch's points in order, from the fork that it leaves. One with a root in its middle runs end to end."""
        own = np.flatnonzero(self.branch_of_point == branch)
        arms = []
        for tip in np.setdiff1d(own, self.parents[own]):
            arms.append([tip])
            while arms[-1][-1] != own[0]:
                arms[-1].append(self.parents[arms[-1][-1]])
        arms.sort(key=len, reverse=True)
        before = arms[1][:-1] if len(arms) > 1 else [fork for fork in [self.parents[own[0]]] if fork != NO_PARENT]
        return np.array([*before, *arms[0][::-1]])

    @cached_property
    def root_of_point(self) -> Array:
        return _followed(np.where(self.parents == NO_PARENT, np.arange(len(self.parents)), self.parents))

    @cached_property
    def spans(self) -> tuple[Array, Array]:
        """Each point's place in a depth-first order, and the place after the last point of its subtree."""
        parents, sizes = self.parents.tolist(), [1] * (len(self.parents) + 1)
        for point in range(len(parents) - 1, -1, -1):
            sizes[parents[point]] += sizes[point]
        starts, free = [], [0] * len(sizes)
        for point, parent in enumerate(parents):
            starts.append(free[parent])
            free[parent] += sizes[point]
            free[point] = starts[-1] + 1
        first = np.array(starts, dtype=int)
        return first, first + np.array(sizes[:-1], dtype=int)

    def subtree(self, point: int) -> Array:
        """For each point, whether it is this one or hangs from it."""
        starts, stops = self.spans
        return np.asarray((starts >= starts[point]) & (starts < stops[point]))

    def ancestors(self, point: int) -> Array:
        """For each point, whether it is this one or lies on the way from it to the root."""
        starts, stops = self.spans
        return np.asarray((starts <= starts[point]) & (stops > starts[point]))

    def subtree_sums(self, values: Array) -> Array:
        """For each point, the sum of the values over its subtree."""
        starts, stops = self.spans
        totals = np.insert(np.cumsum(values[starts.argsort()], axis=0), 0, 0, axis=0)
        return np.asarray(totals[stops] - totals[starts])

    def sums_from_root(self, values: Array) -> Array:
        """For each point, the sum of the values on the way from the root to it."""
        starts, stops = self.spans
        changes = np.bincount(starts, values, len(starts) + 1) - np.bincount(stops, values, len(starts) + 1)
        return np.asarray(np.cumsum(changes)[starts])

    @cached_property
    def branch_of_point(self) -> Array:
        """A branch starts at a root or just past a fork. Branches are numbered parents first."""
        return _branches(self.parents)

    @cached_property
    def branch_starts(self) -> Array:
        return np.unique(self.branch_of_point, return_index=True)[1]

    @cached_property
    def branch_parents(self) -> Array:
        return np.asarray(np.append(self.branch_of_point, NO_PARENT)[self.parents[self.branch_starts]])

    @cached_property
    def step_lengths_mm(self) -> Array:
        """From each point to its parent."""
        steps = np.linalg.norm(self.points_mm - self.points_mm[self.parents], axis=1)
        return np.asarray(steps * (self.parents != NO_PARENT))

    @cached_property
    def branch_lengths_mm(self) -> Array:
        return np.bincount(self.branch_of_point, self.step_lengths_mm)

    @cached_property
    def branch_radii_mm(self) -> Array:
        return np.bincount(self.branch_of_point, self.radii_mm) / np.bincount(self.branch_of_point)

    def _spurs(self) -> Array:
        is_leaf = _child_counts(self.branch_parents) == 0
        short = self.branch_lengths_mm < self.radii_mm[self.parents[self.branch_starts]] + _SPUR_MM
        return np.asarray(is_leaf & short & (self.branch_parents != NO_PARENT))


def touching_pairs(voxels: Array) -> tuple[Array, Array]:
    """Each pair of rows whose voxels share a face, an edge or a corner, once."""
    voxel_set = VoxelSet(voxels)
    row = np.zeros(voxel_set.size, dtype=np.int32)
    row[voxel_set.positions] = np.arange(1, len(voxels) + 1)
    neighbours = row.take(voxel_set.positions[:, None] + voxel_set.neighbour_steps[: len(OFFSETS) // 2])
    return np.nonzero(neighbours)[0], neighbours[neighbours > 0] - 1


def links_between(count: int, first: Array, second: Array, weights: Array) -> Any:
    """A sparse graph. Before SciPy 1.17.1, its searches take only 32-bit indices."""
    return sparse.csr_array((weights, (first.astype(np.int32), second.astype(np.int32))), shape=(count, count))


def pieces_of(count: int, first: Array, second: Array) -> Array:
    """Number the connected pieces of `count` voxels, of which these pairs touch."""
    links = links_between(count, first, second, np.ones(len(first), dtype=bool))
    return np.asarray(csgraph.connected_components(links, directed=False)[1])


def split_into_pieces(voxels: Array) -> list[Array]:
    """The rows of each connected piece."""
    if not len(voxels):
        return []
    pieces = pieces_of(len(voxels), *touching_pairs(voxels))
    return np.split(pieces.argsort(kind="stable"), np.cumsum(np.bincount(pieces))[:-1])


def _spanning_forest(first: Array, second: Array, points: Array, radii: Array, merits: Array) -> tuple[Array, Array]:
    """The points in an order with parents first, and each one's parent in that order. Loops open where thinnest."""
    count = len(points)
    cost = np.linalg.norm(points[first] - points[second], axis=1) / (radii[first] + radii[second])
    # One extra node, dear to reach and cheapest from the best point, roots every piece in a single search.
    to_hub = cost.max(initial=1) + 1 + 1 / merits
    ends = np.append(first, np.arange(count)), np.append(second, np.full(count, count))
    links = links_between(count + 1, *ends, np.append(cost, to_hub))
    order, before = csgraph.breadth_first_order(csgraph.minimum_spanning_tree(links), count, directed=False)
    rank = np.argsort(order) - 1
    return order[1:], rank[before[order[1:]]]


def _child_counts(parents: Array) -> Array:
    return np.bincount(parents[parents != NO_PARENT], minlength=len(parents))


def _branches(parents: Array) -> Array:
    forks = _child_counts(parents) > 1
    starts = (parents == NO_PARENT) | forks[parents]
    first = np.where(starts, np.arange(len(parents)), parents)
    # A root with two children is the middle of a vessel, not a fork.
    middles = (parents == NO_PARENT) & (_child_counts(parents) == 2)
    through = (parents != NO_PARENT) & middles[parents]
    first[through] = parents[through]
    return np.unique(_followed(first), return_inverse=True)[1]


def _followed(pointers: Array) -> Array:
    """Where each chain of pointers ends."""
    while (pointers != pointers[pointers]).any():
        pointers = pointers[pointers]
    return pointers


def _smooth(points: Array, parents: Array, grid: Grid) -> Array:
    """Take out the voxels' staircase, which would add to every length. Ends stay where they are."""
    children = np.flatnonzero(parents != NO_PARENT)
    links = sparse.csr_array((np.ones(len(children)), (children, parents[children])), shape=(len(points),) * 2)
    links = links + links.T
    degree: Array = np.asarray(links.sum(axis=1))[:, None]
    for _ in range(max(round(_SMOOTHING_ROUNDS_PER_MM * grid.spacing_mm.max()), 3)):
        points = np.where(degree > 1, (points + links @ points) / (1 + degree), points)
    return points
