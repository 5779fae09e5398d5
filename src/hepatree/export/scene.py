"""An anatomy as every export and picture shows it."""

from dataclasses import dataclass, field, replace

from hepatree.anatomy.liver_anatomy import LiverAnatomy
from hepatree.geometry.surfaces import Surface, surface_of
from hepatree.geometry.voxels import Array
from hepatree.structures import Structure

ENVELOPE_STEP_MM, _DETAIL_STEP_MM = 2.5, 1.25
_CENTRELINE_STEPS = 0.4


@dataclass(frozen=True)
class Scene:
    anatomy: LiverAnatomy
    coarseness: float = 1.0
    _surfaces: dict[Structure, Surface | None] = field(default_factory=dict, init=False, repr=False)

    def coarser(self) -> "Scene":
        return replace(self, coarseness=1.4 * self.coarseness)

    @property
    def corners_mm(self) -> Array:
        return next(iter(self.anatomy.cropped.values())).grid.corners_mm

    @property
    def surfaces(self) -> dict[Structure, Surface]:
        """Of each structure that has any voxel."""
        return {each: surface for each in self.anatomy.structures if (surface := self.surface(each))}

    def surface(self, structure: Structure) -> Surface | None:
        if structure not in self._surfaces:
            step_mm = (ENVELOPE_STEP_MM if structure.is_envelope else _DETAIL_STEP_MM) * self.coarseness
            centrelines_mm = None
            for tree in self.anatomy.trees.values():
                if structure in tree.parts:
                    places_mm, points = tree.graph.dense_points(_CENTRELINE_STEPS * step_mm)
                    centrelines_mm = places_mm[tree.part_of_point[points] == tree.parts.index(structure)]
            self._surfaces[structure] = surface_of(self.anatomy.tight_mask_of(structure), step_mm, centrelines_mm)
        return self._surfaces[structure]
