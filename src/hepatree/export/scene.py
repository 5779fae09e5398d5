"""An anatomy as every export and picture shows it."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from hepatree.anatomy.liver_anatomy import LiverAnatomy
from hepatree.geometry.surfaces import Surface, surface_of
from hepatree.geometry.volume import Volume
from hepatree.geometry.voxels import Array
from hepatree.structures import Structure

_ENVELOPE_STEP_MM, _DETAIL_STEP_MM = 2.5, 1.25
_CENTRELINE_STEPS = 0.4


@dataclass(frozen=True)
class Scene:
    anatomy: LiverAnatomy
    coarseness: float = 1.0

    def coarser(self) -> "Scene":
        return replace(self, coarseness=1.4 * self.coarseness)

    @property
    def corners_mm(self) -> Array:
        return next(iter(self.anatomy.cropped.values())).grid.corners_mm

    @cached_property
    def surfaces(self) -> dict[Structure, Surface]:
        """Of each structure that has any voxel."""
        surfaces = {}
        for structure in self.anatomy.structures:
            step_mm = (_ENVELOPE_STEP_MM if structure.is_envelope else _DETAIL_STEP_MM) * self.coarseness
            centrelines_mm = None
            for tree in self.anatomy.trees.values():
                if structure in tree.parts:
                    places_mm, points = tree.graph.dense_points(_CENTRELINE_STEPS * step_mm)
                    centrelines_mm = places_mm[tree.part_of_point[points] == tree.parts.index(structure)]
            if surface := surface_of(self.anatomy.mask_of(structure), step_mm, centrelines_mm):
                surfaces[structure] = surface
        return surfaces

    @cached_property
    def numbers(self) -> Volume:
        """Each voxel's structure, counted from 1. An envelope gives way to what it holds."""
        structures = self.anatomy.structures
        first = self.anatomy.mask_of(structures[0])
        numbers = np.zeros_like(first.data, dtype=np.uint8)
        for structure in sorted(structures, key=lambda each: not each.is_envelope):
            np.putmask(numbers.T, self.anatomy.mask_of(structure).data.T, structures.index(structure) + 1)
        return Volume(numbers, first.grid)
