"""The liver and its trees as every export shows them: under the same names, in the same colours."""

from dataclasses import dataclass, replace
from functools import cached_property

from hepatree.anatomy.branches import BranchGraph
from hepatree.export.surfaces import LIVER_STEP_MM, VESSEL_STEP_MM, Surface, surface_of
from hepatree.inference.vessels import Vessels, Walls
from hepatree.volume import TREES, Volume, bounding_box, voxels_of

TITLES = {"liver": "Liver", "portal": "Portal vein", "hepatic": "Hepatic veins", "vessels": "Vessels"}
COLOURS = {"liver": (200, 130, 105), "portal": (242, 115, 178), "hepatic": (64, 166, 255), "vessels": (150, 140, 255)}


@dataclass(frozen=True)
class Scene:
    liver: Volume
    vessels: Volume  # On the same grid.
    trees: dict[str, int]  # Each tree's label.
    graphs: dict[str, BranchGraph]
    walls: Walls | None = None  # Without them, the surfaces come from the labels.
    coarseness: float = 1.0

    @classmethod
    def of(cls, liver: Volume, vessels: Vessels, trees: dict[str, int]) -> "Scene":
        graphs = {name: vessels.graph.only(vessels.tree_of_point == label).rooted() for name, label in trees.items()}
        return cls(liver, vessels.labels, trees, graphs, vessels.walls)

    @classmethod
    def of_labels(cls, liver: Volume, labels: Volume) -> "Scene":
        voxels = {name: voxels_of(labels.data == label) for name, label in TREES.items()}
        graphs = {name: BranchGraph.of(each, labels.grid) for name, each in voxels.items() if len(each)}
        return cls(liver, labels, TREES, graphs)

    def coarser(self) -> "Scene":
        return replace(self, coarseness=1.4 * self.coarseness)

    @cached_property
    def cropped(self) -> tuple[Volume, Volume]:
        box = bounding_box(self.liver.data, margin=1)
        return self.liver.crop(box), self.vessels.crop(box)

    @cached_property
    def surfaces(self) -> dict[str, Surface]:
        """The liver's, then that of each tree that has any voxel."""
        liver, vessels = self.cropped
        surfaces = {"liver": surface_of(liver, LIVER_STEP_MM * self.coarseness)}
        for name, label in self.trees.items():
            mask = self.walls.share_of(label) if self.walls else Volume(vessels.data == label, vessels.grid)
            surfaces[name] = surface_of(mask, VESSEL_STEP_MM * self.coarseness, self.graphs.get(name))
        return {name: surface for name, surface in surfaces.items() if surface}
