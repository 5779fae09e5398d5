"""The figures of an anatomy."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from hepatree.anatomy.branches import BranchGraph
from hepatree.anatomy.liver_anatomy import LiverAnatomy
from hepatree.geometry.volume import Volume
from hepatree.geometry.voxels import bounding_box
from hepatree.planning.density import liver_median_hu, vein_hu
from hepatree.structures import Structure

# A tight crop grazes the liver. A cut leaves a face of at least this size.
_CUT_MM2 = 600
_SIDES = (("left", "right"), ("back", "front"), ("bottom", "top"))


@dataclass(frozen=True)
class TreeMeasurements:
    """Of a tree without its trunks."""

    length_mm: float
    branches: int
    contrast_hu: float | None  # Above the liver's median. An empty tree has none.
    rooted_share: float | None  # Of its length. None if it is empty, or trunks were not looked for.


@dataclass(frozen=True)
class Measurements:
    volumes_ml: dict[Structure, float]
    trees: dict[Structure, TreeMeasurements]
    liver_hu: float
    vessel_contrast_hu: float | None
    cut_off_at: list[str]  # The sides on which the liver runs into the scan's edge.


def measure(anatomy: LiverAnatomy, ct: Volume) -> Measurements:
    liver_hu = liver_median_hu(ct, anatomy.liver.crop(bounding_box(anatomy.liver.data, margin=2)))

    def contrast_hu(trees: Iterable[BranchGraph]) -> float | None:
        hu = vein_hu(ct, trees)
        return None if hu is None else round(hu - liver_hu, 1)

    own = {structure: tree.within(structure) for structure, tree in anatomy.trees.items()}
    trees = {}
    for structure, tree in anatomy.trees.items():
        steps_mm = tree.graph.step_lengths_mm * (tree.part_of_point == 0)
        rooted_share = round(float(steps_mm[tree.is_rooted].sum() / max(steps_mm.sum(), 1e-9)), 3)
        trees[structure] = TreeMeasurements(
            round(float(steps_mm.sum()), 1),
            int(np.count_nonzero(np.bincount(tree.graph.branch_of_point, steps_mm))),
            contrast_hu([own[structure]]),
            rooted_share if len(tree.parts) > 1 and steps_mm.any() else None,
        )
    volumes_ml = {
        structure: anatomy.tight_mask_of(structure).marked_ml
        for structure in anatomy.structures
        if not (structure.numbered or structure.is_region)
    }
    return Measurements(volumes_ml, trees, liver_hu, contrast_hu(own.values()), _cut_sides(anatomy.liver, ct))


def _cut_sides(liver: Volume, ct: Volume) -> list[str]:
    """The scanned region ends at the volume's edge, or where only padding follows."""
    liver, hu = liver.upright(), ct.upright().data
    box, face_mm2 = bounding_box(liver.data), 1000 * liver.grid.voxel_ml / liver.grid.spacing_mm
    cut = []
    for axis, sides in enumerate(_SIDES):
        masks, planes = np.moveaxis(liver.data, axis, 0), np.moveaxis(hu, axis, 0)
        for last, step, side in zip((box[axis].start, box[axis].stop - 1), (-1, 1), sides, strict=True):
            # A found liver may spill over into the first plane of padding.
            for plane in (last, last - step):
                is_final = not 0 <= plane + step < len(planes) or not np.ptp(planes[plane + step, ::4, ::4])
                if is_final and np.count_nonzero(masks[plane % len(masks)]) * face_mm2[axis] > _CUT_MM2:
                    cut.append(side)
                    break
    return cut
