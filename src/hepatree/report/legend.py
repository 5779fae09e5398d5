"""The things that the report's page can show and name: the structures, and the named veins within them."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from hepatree.anatomy.couinaud import PARTS
from hepatree.anatomy.liver_anatomy import LiverAnatomy
from hepatree.anatomy.rooted_tree import RootedTree
from hepatree.anatomy.vein_names import Vein
from hepatree.export.scene import Scene
from hepatree.geometry.volume import Volume
from hepatree.geometry.voxels import Array, label_boxes, voxels_of
from hepatree.report.pages import packed
from hepatree.report.planner import Planner
from hepatree.structures import MAX_LABEL, Structure, structure_named

_SKIN_MM = 2.5
_SIXTEENTHS = 16  # Of a millimetre, which is how finely vertices are stored.


@dataclass(frozen=True)
class Legend:
    """Things count from 1. Envelopes and regions are none, since the planner's cells draw them."""

    anatomy: LiverAnatomy

    @cached_property
    def _things(self) -> list[Structure | Vein]:
        return [*(each for each in self.anatomy.structures if not each.is_envelope), *self.anatomy.veins.values()]

    def as_json(self) -> dict[str, Any]:
        groups: dict[str, Any] = {}
        for each in self.anatomy.structures:
            title = f"{each.snomed[1]}s" if each.numbered else each.mask.capitalize() if each.is_region else each.title
            groups.setdefault(_group(each), {"title": title, "colour": each.colour, "mask": each.mask})
        return {"groups": groups, "things": [None, *map(self._described, self._things)], "regions": self._regions()}

    def _described(self, thing: Structure | Vein) -> dict[str, Any]:
        if isinstance(thing, Structure):
            described = {"title": thing.title, "colour": thing.colour, "group": _group(thing), "name": thing.name}
            if not thing.numbered:
                return described
            mask = self.anatomy.tight_mask_of(thing)
            return described | {
                "tag": f"L{thing.label}",
                "at": mask.grid.corners_mm.mean(axis=0).tolist(),
                "open": True,
            }
        tag = "".join(word[0] for word in thing.title.split()).upper()
        middle_mm = thing.points_mm[len(thing.points) // 2].tolist()
        return self._described(thing.tree.parts[0]) | {
            "title": thing.title,
            "name": thing.name,
            "tag": tag,
            "at": middle_mm,
        }

    def _regions(self) -> dict[str, Any]:
        """By the names of PARTS, or under the empty name where the liver is not divided."""
        regions = {each.label: each for each in self.anatomy.structures if each.is_region}
        if not regions:
            envelope = next(each for each in self.anatomy.structures if each.is_envelope)
            return {"": {"title": envelope.title, "colour": envelope.colour, "group": _group(envelope)}}
        parts, boxes, described = self.anatomy.parts, label_boxes(self.anatomy.parts.data), {}
        for name, label in PARTS.items():
            region = regions[int(name[0])]
            described[name] = {"title": region.title + name[1:], "colour": region.colour, "group": _group(region)}
            if label in boxes:
                own = parts.crop(boxes[label])
                sample = voxels_of(own.data[::3, ::3, ::3] == label) * 3
                described[name]["at"] = own.grid.to_mm(sample.mean(axis=0) if len(sample) else [0, 0, 0]).tolist()
        return described

    @cached_property
    def labels(self) -> Volume:
        """Each voxel's thing. A vein shows within a lesion."""
        cropped = self.anatomy.cropped
        grid = next(iter(cropped.values())).grid
        numbers = np.zeros(grid.shape, dtype=np.uint16, order="F")
        for name in reversed(dict.fromkeys(each.mask for each in self._things if isinstance(each, Structure))):
            table = np.zeros(MAX_LABEL + 1, dtype=np.uint16)
            for number, each in enumerate(self._things, start=1):
                if isinstance(each, Structure) and each.mask == name:
                    table[each.label] = number
            voxels = tuple(voxels_of(cropped[name].data).T)
            numbers[voxels] = table[cropped[name].data[voxels]]
        for tree in {vein.tree for vein in self.anatomy.veins.values()}:
            named = self._vein_of_point(tree)[tree.point_of_voxel]
            numbers[grid.nearest_voxels(tree.voxels_mm[named > 0])] = named[named > 0]
        return Volume(numbers, grid)

    def _vein_of_point(self, tree: RootedTree) -> Array:
        numbers = np.zeros(len(tree.part_of_point), dtype=np.uint16)
        for number, each in enumerate(self._things, start=1):
            if isinstance(each, Vein) and each.tree is tree:
                numbers[each.points] = number
        return numbers

    def surfaces(self, scene: Scene, planner: Planner) -> list[dict[str, Any]]:
        """A vertex of the envelope knows its cell, and one of the portal vein the branch that a click removes."""
        middle_mm, described = scene.corners_mm.mean(axis=0), []
        for structure in self.anatomy.structures:
            if not structure.is_region and (surface := scene.surface(structure)):
                beneath_mm = (
                    surface.vertices_mm - _SKIN_MM * surface.normals if structure.is_envelope else np.zeros((0, 3))
                )
                described.append(
                    {
                        "thing": None if structure.is_envelope else self._things.index(structure) + 1,
                        "origin": middle_mm.tolist(),
                        "unit": 1 / _SIXTEENTHS,
                        "vertices": packed(np.rint((surface.vertices_mm - middle_mm) * _SIXTEENTHS), "Int16"),
                        "faces": packed(surface.faces, "Uint32"),
                        "cells": packed(planner.cells_at(beneath_mm), "Uint16"),
                        "branches": packed(planner.branches_at(surface.vertices_mm, structure), "Uint16"),
                    }
                )
        return described


def _group(structure: Structure) -> str:
    """What one checkbox shows and hides."""
    if structure.numbered or structure.is_region:
        return structure.mask
    return structure_named(structure.continues or structure.name).name
