"""Naming the main veins by the segments that they serve."""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import StrEnum

import numpy as np

from hepatree.anatomy.branches import NO_PARENT, BranchGraph
from hepatree.anatomy.rooted_tree import RootedTree
from hepatree.geometry.volume import Volume
from hepatree.geometry.voxels import Array

TITLES = {
    "main_portal": "Main portal vein",
    "right_portal": "Right portal vein",
    "left_portal": "Left portal vein",
    "right_anterior_portal": "Right anterior portal vein",
    "right_posterior_portal": "Right posterior portal vein",
    "right_hepatic": "Right hepatic vein",
    "middle_hepatic": "Middle hepatic vein",
    "left_hepatic": "Left hepatic vein",
}
# The share of each segment that a vein supplies or drains.
SERVES: dict[str, Mapping[int, float]] = {
    "left_portal": {2: 1, 3: 1, 4: 1},
    "right_anterior_portal": {5: 1, 8: 1},
    "right_posterior_portal": {6: 1, 7: 1},
    "left_hepatic": {2: 1, 3: 1, 4: 0.15},
    "right_hepatic": {5: 0.35, 6: 1, 7: 1, 8: 0.3},
    "middle_hepatic": {4: 0.85, 5: 0.65, 8: 0.6},
}
_CAUDATE = 1
# A subtree's fit is its Dice, by length, to what the vein should serve.
_MIN_FIT, _CLEAR_FIT, _MIN_SUBTREE_MM = 0.3, 0.6, 15.0
_TRUNK_SHARE = 0.6
# A vein's name follows its heaviest branch as long as that still carries this share of its subtree.
_PORTAL_SHARE, _HEPATIC_SHARE = 0.3, 0.08
# Two forks that are closer together than this make one trifurcation.
_SAME_FORK_MM = 8.0
ACCESSORY_DIAMETER_MM, _ACCESSORY_MM = 5.0, 25.0
_PIECE_MM, _MEASURED_PIECES = 4.0, 5


class Branching(StrEnum):
    NORMAL = "normal"
    TRIFURCATION = "trifurcation"
    RIGHT_POSTERIOR_FIRST = "right posterior first"


@dataclass(frozen=True, eq=False)
class Vein:
    name: str
    title: str
    tree: RootedTree
    points: Array  # Of that tree, from the vein's origin outward.

    @property
    def points_mm(self) -> Array:
        return np.asarray(self.tree.graph.points_mm[self.points])

    @property
    def outer_height_mm(self) -> float:
        """The median height of its outer half. For the left portal vein that is its umbilical part."""
        return float(np.median(self.points_mm[len(self.points) // 2 :, 2]))

    @property
    def length_mm(self) -> float:
        return float(self.tree.graph.step_lengths_mm[self.points].sum())

    @property
    def diameter_mm(self) -> float:
        """Of a round tube with its volume, over the 20 mm after it has left the vein that it comes from."""
        steps_mm = self.tree.graph.step_lengths_mm[self.points]
        along_mm = np.cumsum(steps_mm)
        pieces = (along_mm - min(self.tree.graph.radii_mm[self.points[0]], along_mm[-1] / 2)) // _PIECE_MM
        volumes_ml = (
            np.bincount(self.tree.point_of_voxel, minlength=self.points.max() + 1)[self.points] * self.tree.voxel_ml
        )
        measured = [pieces == piece for piece in np.unique(pieces[pieces >= 0])[:_MEASURED_PIECES]]
        area_mm2 = np.median([1000 * volumes_ml[each].sum() / max(steps_mm[each].sum(), 0.1) for each in measured])
        return float(2 * np.sqrt(area_mm2 / np.pi))


def name_veins(portal: RootedTree, hepatic: RootedTree, segments: Volume) -> tuple[dict[str, Vein], Branching | None]:
    """Those that were found. The portal branching is None where the tree is not clear enough to state it."""
    veins, branching = _portal_veins(portal, portal.labels_at_points(segments))
    veins += _hepatic_veins(hepatic, hepatic.labels_at_points(segments))
    return {vein.name: vein for vein in veins}, branching


def _portal_veins(tree: RootedTree, segment_of_point: Array) -> tuple[list[Vein], Branching | None]:
    graph = tree.graph
    names = ("left_portal", "right_posterior_portal", "right_anterior_portal")
    heads, fits = _best_subtrees(graph, segment_of_point, names, np.ones(len(graph.parents), dtype=bool))
    ways = {name: graph.ancestors(head) for name, head in heads.items()}
    rooted = [name for name in heads if tree.is_rooted[heads[name]]]
    users = sum((ways[name].astype(int) for name in ways), np.zeros(len(graph.parents), dtype=int))
    courses = {}
    for name, head in heads.items():
        # With no other vein to part from, the whole trunk would get this one's name.
        own = ways[name] & (users == 1) & ((tree.part_of_point == 0) | (len(rooted) > 1))
        courses[name] = np.append(
            np.flatnonzero(own), _heaviest_course(graph, head, graph.step_lengths_mm, _PORTAL_SHARE)
        )
    stem = (users > 1) & tree.is_rooted if len(rooted) > 1 else tree.is_rooted & (tree.part_of_point > 0) & (users > 0)

    branching = None
    if set(names[1:]) <= heads.keys():
        right = ways[names[1]] & ways[names[2]] & (~ways[names[0]] if names[0] in rooted else tree.part_of_point == 0)
        has_right = graph.step_lengths_mm[right].sum() >= _SAME_FORK_MM
        if has_right:
            courses["right_portal"], stem = np.flatnonzero(right), stem & ~right
        if len(rooted) == len(names) and min(fits.values()) >= _CLEAR_FIT:
            shared_mm = graph.step_lengths_mm[ways[names[0]] & ways[names[2]] & ~ways[names[1]]].sum()
            rarer = Branching.RIGHT_POSTERIOR_FIRST if shared_mm >= _SAME_FORK_MM else Branching.TRIFURCATION
            branching = Branching.NORMAL if has_right else rarer
    return _veins(tree, courses | {"main_portal": np.flatnonzero(stem)}), branching


def _hepatic_veins(tree: RootedTree, segment_of_point: Array) -> list[Vein]:
    """A trunk that two of them share counts as the middle one's."""
    graph = tree.graph
    in_cava = np.array([part.root_towards is not None for part in tree.parts])[tree.part_of_point]
    is_free = graph.subtree_sums(in_cava) == 0
    heads, _ = _best_subtrees(graph, segment_of_point, ("left_hepatic", "right_hepatic", "middle_hepatic"), is_free)
    courses, unnamed = {}, is_free.copy()
    for name, head in reversed(heads.items()):
        served_mm = graph.step_lengths_mm * _shares(name)[segment_of_point]
        inward = np.flatnonzero(graph.ancestors(head) & unnamed)
        courses[name] = np.append(inward, _heaviest_course(graph, head, served_mm, _HEPATIC_SHARE))
        unnamed[inward] = False
    veins = _veins(tree, courses)

    # An accessory vein opens into the vena cava by itself.
    lengths_mm = graph.subtree_sums(graph.step_lengths_mm * (tree.part_of_point == 0))
    mouths = np.flatnonzero(unnamed & (graph.parents != NO_PARENT) & ~is_free[graph.parents])
    count = 0
    for mouth in mouths[np.argsort(-lengths_mm[mouths])].tolist():
        course = np.append(mouth, _heaviest_course(graph, mouth, graph.step_lengths_mm, _HEPATIC_SHARE))
        drained = np.bincount(segment_of_point[course]).argmax()
        vein = Vein(f"accessory_hepatic_{count + 1}", f"Accessory hepatic vein {count + 1}", tree, course)
        if drained and lengths_mm[mouth] >= _ACCESSORY_MM and vein.diameter_mm >= ACCESSORY_DIAMETER_MM:
            veins.append(vein)
            count += 1
    return veins


def _shares(name: str) -> Array:
    return np.array([SERVES[name].get(segment, 0) for segment in range(9)])


def _best_subtrees(
    graph: BranchGraph, segment_of_point: Array, names: tuple[str, ...], allowed: Array
) -> tuple[dict[str, int], dict[str, float]]:
    """For each vein, the point whose subtree fits it best, and that fit. No such point hangs from another."""
    steps_mm = graph.step_lengths_mm * (segment_of_point > _CAUDATE)
    # A trunk passes through segments that it does not serve.
    steps_mm = steps_mm * (graph.subtree_sums(steps_mm) <= _TRUNK_SHARE * steps_mm.sum())
    lengths_mm = graph.subtree_sums(steps_mm)
    allowed = allowed & (lengths_mm >= _MIN_SUBTREE_MM)
    heads, fits = {}, {}
    for name in names:
        served_mm = steps_mm * _shares(name)[segment_of_point]
        fit = allowed * 2 * graph.subtree_sums(served_mm) / (lengths_mm + served_mm.sum() + 1e-9)
        if fit.max(initial=0) >= _MIN_FIT:
            # Of the points that fit alike, the last lies beyond any trunk that the vein shares.
            head = heads[name] = len(fit) - 1 - int(fit[::-1].round(6).argmax())
            fits[name] = float(fit[head])
            allowed = allowed & ~graph.subtree(head) & ~graph.ancestors(head)
    return heads, fits


def _heaviest_course(graph: BranchGraph, head: int, weights: Array, least_share: float) -> Array:
    """The points after the head, always into the heaviest child, up to a fork whose children are all too light."""
    carried, course = graph.subtree_sums(weights), [head]
    while len(children := np.flatnonzero(graph.parents == course[-1])):
        if len(children) > 1 and carried[children].max() < least_share * carried[head]:
            break
        course.append(int(children[carried[children].argmax()]))
    return np.array(course[1:], dtype=int)


def _veins(tree: RootedTree, courses: Mapping[str, Array]) -> list[Vein]:
    return [Vein(name, title, tree, courses[name]) for name, title in TITLES.items() if len(courses.get(name, ())) > 1]
