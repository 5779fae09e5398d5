"""A phantom's true segments and vein names, from the trunks that its trees grew from."""

import numpy as np

from hepatree.anatomy.branches import BranchGraph
from hepatree.anatomy.couinaud import fitted_to_liver, join_strays
from hepatree.geometry.grid import Grid
from hepatree.geometry.volume import Volume
from hepatree.geometry.voxels import Array, bounding_box, point_index, voxels_of
from hepatree.phantom.trees import Tree

_SEGMENT_OF_TRUNK = {"anterior": 8, "posterior": 7} | {f"segment {number}": number for number in range(2, 7)}
_PORTAL_NAMES = {
    "root": "main_portal",
    "right": "right_portal",
    "left": "left_portal",
    "anterior": "right_anterior_portal",
    "posterior": "right_posterior_portal",
}
_HEPATIC_NAMES = {
    "right": "right_hepatic",
    "middle": "middle_hepatic",
    "left": "left_hepatic",
    "inferior right": "accessory_hepatic_1",
}
_VOXEL_MM = 2.0


def true_segments(liver: Volume, portal: Tree, hepatic: Tree) -> Volume:
    """Each is the territory of its portal branch. The caudate lobe lies between the hilum and the vena cava."""
    labels = np.array([_SEGMENT_OF_TRUNK.get(trunk, 0) for trunk in portal.trunk_of_point], dtype=np.uint8)
    cava_mm, hilum_mm = hepatic.course_mm("root"), portal.course_mm("root")[-1]
    caudate_mm = 0.75 * cava_mm[: 2 * len(cava_mm) // 3 + 1] + 0.25 * hilum_mm
    sources_mm = np.concatenate([portal.points_mm[labels > 0], caudate_mm])
    labels = np.append(labels[labels > 0], np.ones(len(caudate_mm), dtype=np.uint8))
    coarse = liver.labels_on(Grid.around(liver.grid.crop(bounding_box(liver.data)).corners_mm, _VOXEL_MM))
    voxels, data = voxels_of(coarse.data), np.zeros_like(coarse.data)
    data[tuple(voxels.T)] = labels[point_index(sources_mm).query(coarse.grid.to_mm(voxels))[1]]
    segments = fitted_to_liver(Volume(data, coarse.grid).labels_on(liver.grid), liver)
    join_strays(segments.data)
    return segments


def true_veins(portal: Tree, hepatic: Tree) -> dict[str, Array]:
    """The centreline of each named vein, in RAS+ millimetres."""
    courses = {
        name: tree.course_mm(trunk)
        for tree, names in ((portal, _PORTAL_NAMES), (hepatic, _HEPATIC_NAMES))
        for trunk, name in names.items()
    }
    return {name: course for name, course in courses.items() if len(course)}


def true_territory(portal: Tree, on_branch_mm: Array, places_mm: Array) -> Array:
    """For each place, whether the nearest end of a twig hangs from the portal vein at `on_branch_mm`."""
    graph = BranchGraph(portal.points_mm, portal.radii_mm, portal.parents)
    tips = np.setdiff1d(np.arange(len(portal.parents)), portal.parents)
    # A twig starts on the centreline of the vein that it leaves, so the nearest point may be the twig's.
    depths_mm = portal.radii_mm - np.linalg.norm(portal.points_mm - on_branch_mm, axis=1)
    hangs = graph.subtree(int(depths_mm.argmax()))[tips]
    return np.asarray(hangs[point_index(portal.points_mm[tips]).query(places_mm)[1]])
