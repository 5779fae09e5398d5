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
    length_mm: float
    branches: int
    contrast_hu: float | None  # Above the liver's median. An empty tree has none.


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

    trees = {
        structure: TreeMeasurements(
            round(float(tree.branch_lengths_mm.sum()), 1),
            int(np.count_nonzero(tree.branch_lengths_mm)),
            contrast_hu([tree]),
        )
        for structure, tree in anatomy.trees.items()
    }
    volumes_ml = {structure: anatomy.mask_of(structure).marked_ml for structure in anatomy.structures}
    return Measurements(volumes_ml, trees, liver_hu, contrast_hu(anatomy.trees.values()), _cut_sides(anatomy.liver))


def _cut_sides(liver: Volume) -> list[str]:
    liver = liver.upright()
    face_mm2 = 1000 * liver.grid.voxel_ml / liver.grid.spacing_mm
    return [
        side
        for axis, sides in enumerate(_SIDES)
        for end, side in zip((0, -1), sides, strict=True)
        if np.count_nonzero(np.moveaxis(liver.data, axis, 0)[end]) * face_mm2[axis] > _CUT_MM2
    ]
