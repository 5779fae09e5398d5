"""Which vein supplies or drains each part of the liver: the nearest one."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from hepatree.anatomy.branches import NO_PARENT, BranchGraph
from hepatree.anatomy.couinaud import PARTS
from hepatree.anatomy.liver_anatomy import LiverAnatomy
from hepatree.anatomy.rooted_tree import RootedTree
from hepatree.anatomy.vein_names import SERVES
from hepatree.geometry.grid import Grid
from hepatree.geometry.voxels import Array, point_index, voxels_of
from hepatree.structures import LIVER

_BLOCK_MM, _STRETCH_MM = 3.0, 6.0
# A portal vein that carries more of the tree than this only conducts blood, and supplies none of the liver around it.
_CONDUCTING_SHARE = 0.15
_CLEAR_MAJORITY, _MOSTLY_ROOTED = 0.7, 0.8


def is_peripheral(graph: BranchGraph, in_liver: Array) -> Array:
    """The points of a portal tree that supply the liver around them."""
    carried_mm = graph.subtree_sums(graph.step_lengths_mm * in_liver)
    return np.asarray(in_liver & (carried_mm <= _CONDUCTING_SHARE * graph.step_lengths_mm[in_liver].sum()))


@dataclass(frozen=True)
class Territories:
    """A tree in short stretches, each with the liver that lies nearest to it. Parents come before children."""

    anatomy: LiverAnatomy
    tree: RootedTree
    is_source: Array  # The points that have a territory.

    @classmethod
    def portal(cls, anatomy: LiverAnatomy) -> "Territories | None":
        if not (tree := anatomy.tree_named("portal")) or not (tree.part_of_point == 0).any():
            return None
        own = tree.part_of_point == 0
        peripheral = is_peripheral(tree.graph, own)
        # A few loose pieces belong to the branches around them, and are taken with those.
        if tree.is_rooted[own].mean() >= _MOSTLY_ROOTED:
            peripheral &= tree.is_rooted
        return cls(anatomy, tree, peripheral if peripheral.any() else own)

    @classmethod
    def hepatic(cls, anatomy: LiverAnatomy) -> "Territories | None":
        """The vena cava drains the liver next to it directly."""
        if not (tree := anatomy.tree_named("hepatic")) or not (tree.part_of_point == 0).any():
            return None
        return cls(anatomy, tree, np.ones(len(tree.part_of_point), dtype=bool))

    @cached_property
    def stretch_of_point(self) -> Array:
        graph = self.tree.graph
        steps = (graph.sums_from_root(graph.step_lengths_mm) / _STRETCH_MM + 1e-6).astype(int)
        firsts, stretches = np.unique(graph.branch_of_point * 10_000 + steps, return_index=True, return_inverse=True)[
            1:
        ]
        return np.asarray(firsts.argsort().argsort()[stretches])

    @cached_property
    def first_points(self) -> Array:
        return np.unique(self.stretch_of_point, return_index=True)[1]

    @cached_property
    def parents(self) -> Array:
        return np.asarray(np.append(self.stretch_of_point, NO_PARENT)[self.tree.graph.parents[self.first_points]])

    @cached_property
    def _strides(self) -> Array:
        return np.asarray(np.maximum(np.rint(_BLOCK_MM / self.anatomy.cropped[LIVER].grid.spacing_mm), 1).astype(int))

    @cached_property
    def blocks(self) -> Array:
        """The stretch of each small block of the cropped masks. Those without any liver have 0."""
        liver = self.anatomy.cropped[LIVER]
        touched = liver.data
        for axis, stride in enumerate(self._strides.tolist()):
            planes = np.moveaxis(touched, axis, 0)
            touched = planes[::stride].copy(order="K")
            for start in range(1, stride):
                touched[: len(planes[start::stride])] |= planes[start::stride]
            touched = np.moveaxis(touched, 0, axis)
        blocks, stretches = voxels_of(touched), np.zeros(touched.shape, dtype=np.int16, order="F")
        middles_mm = liver.grid.to_mm(blocks * self._strides + (self._strides - 1) / 2)
        nearest = point_index(self.tree.graph.points_mm[self.is_source], for_far_places=True).query(
            middles_mm, workers=-1
        )[1]
        stretches[tuple(blocks.T)] = self.stretch_of_point[self.is_source][nearest]
        return stretches

    def in_voxels(self, values: Array) -> Array:
        """Give each voxel of the cropped masks the value of its stretch."""
        result = values[self.blocks.T]
        for axis, stride in enumerate(self._strides.tolist()):
            result = result.repeat(stride, axis=2 - axis)
        return np.asarray(result.T[tuple(map(slice, self.grid.shape))])

    @property
    def grid(self) -> Grid:
        return self.anatomy.cropped[LIVER].grid

    def stretches_below(self, branch: int) -> Array:
        """For each stretch, whether it is part of this branch of the graph, or hangs from it."""
        return np.asarray(self.tree.graph.subtree(self.tree.graph.branch_starts[branch])[self.first_points])

    @cached_property
    def ml_below_point(self) -> Array:
        """Roughly how much of each segment the subtree of each point serves. The columns are the labels of PARTS."""
        parts = self.anatomy.parts.data[tuple(slice(None, None, stride) for stride in self._strides)]
        volumes_ml = np.zeros((len(self.stretch_of_point), len(PARTS) + 1))
        where = self.first_points[self.blocks[parts > 0]], parts[parts > 0]
        np.add.at(volumes_ml, where, self.grid.voxel_ml * self._strides.prod())
        return self.tree.graph.subtree_sums(volumes_ml)

    @cached_property
    def segment_of_stretch(self) -> Array:
        """The segments as portal territories, with the labels of PARTS.

        A subtree goes whole to the segment that holds most of it, among those that its named vein supplies.
        """
        graph, volumes_ml = self.tree.graph, self.ml_below_point + 1e-9
        volumes_ml[:, 0] = 0
        right = {**SERVES["right_anterior_portal"], **SERVES["right_posterior_portal"]}
        for name, vein in self.anatomy.veins.items():
            if vein.tree is self.tree and (served := right if name == "right_portal" else SERVES.get(name)):
                # The caudate lobe's branches leave the right and the left vein themselves.
                own = {*served, *([1] if name in ("right_portal", "left_portal") else [])}
                others = [label for part, label in PARTS.items() if int(part[0]) not in own]
                volumes_ml[np.ix_(graph.subtree(vein.points[0]), np.array(others))] = 0
        volumes_ml = volumes_ml[self.first_points]
        labels = volumes_ml.argmax(axis=1)
        is_clear = volumes_ml.max(axis=1) >= _CLEAR_MAJORITY * volumes_ml.sum(axis=1)
        for stretch, parent in enumerate(self.parents.tolist()):
            if parent != NO_PARENT and is_clear[parent] and volumes_ml[stretch, labels[parent]]:
                labels[stretch], is_clear[stretch] = labels[parent], True
        return np.asarray(labels)
