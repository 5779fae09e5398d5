"""One vessel tree with its trunks, as centrelines that run from its root."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from hepatree.anatomy.branches import BranchGraph
from hepatree.geometry.volume import Volume
from hepatree.geometry.voxels import Array, point_index, voxels_of
from hepatree.structures import Structure


@dataclass(frozen=True, eq=False)
class RootedTree:
    graph: BranchGraph
    parts: tuple[Structure, ...]  # The tree's own structure, and then its trunks.
    part_of_point: Array
    voxels_mm: Array  # Of all its parts.
    voxel_ml: float

    @classmethod
    def of(cls, masks: Mapping[Structure, Volume]) -> Self:
        """The masks share one grid, and the tree's own comes first."""
        parts, grid = tuple(masks), next(iter(masks.values())).grid
        voxels = [voxels_of(mask.data) for mask in masks.values()]
        merged = np.concatenate(voxels)
        first = np.unique(np.ravel_multi_index(tuple(merged.T), grid.shape), return_index=True)[1]

        def merit(points_mm: Array, radii_mm: Array) -> Array:
            """The root is the far end of the trunk, where that is still wide."""
            merits = radii_mm.copy()
            for part, mask in masks.items():
                if part.root_towards and (own := mask.data[grid.nearest_voxels(points_mm)]).any():
                    own &= radii_mm > 0.5 * radii_mm[own].max()
                    along = points_mm[own] @ part.root_towards
                    merits[own] = radii_mm.max() + 1 + along - along.min()
            return merits

        graph = BranchGraph.of(merged[first], grid, merit).without_stubs()
        part_of_voxel = np.repeat(np.arange(len(parts)), list(map(len, voxels)))[first]
        voxels_mm = grid.to_mm(merged[first])
        if len(parts) == 1 or not len(graph.parents):
            return cls(graph, parts, np.zeros(len(graph.parents), dtype=int), voxels_mm, grid.voxel_ml)
        return cls(
            graph, parts, part_of_voxel[point_index(voxels_mm).query(graph.points_mm)[1]], voxels_mm, grid.voxel_ml
        )

    @cached_property
    def point_of_voxel(self) -> Array:
        return self.graph.nearest_points(self.voxels_mm)

    def labels_at_points(self, labels: Volume) -> Array:
        return np.asarray(labels.data[labels.grid.nearest_voxels(self.graph.points_mm)])

    def within(self, part: Structure) -> BranchGraph:
        return self.graph.only(self.part_of_point == self.parts.index(part))

    @cached_property
    def is_rooted(self) -> Array:
        """For each point, whether it hangs from the root. That is the longest piece which starts in a trunk."""
        roots = self.graph.root_of_point
        in_trunk = np.array([part.root_towards is not None for part in self.parts])[self.part_of_point]
        lengths_mm = np.bincount(roots, self.graph.step_lengths_mm, minlength=len(roots)) * in_trunk
        return np.asarray(roots == lengths_mm.argmax() if lengths_mm.any() else np.zeros(len(roots), dtype=bool))
