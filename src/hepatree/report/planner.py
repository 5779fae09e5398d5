"""What the report's page needs to plan a resection: the tables for all that it offers to remove."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from hepatree.anatomy.branches import NO_PARENT
from hepatree.anatomy.couinaud import PARTS
from hepatree.anatomy.liver_anatomy import LiverAnatomy
from hepatree.geometry.volume import Volume
from hepatree.geometry.voxels import Array, point_index
from hepatree.planning.removal import DEFAULT_MARGIN_MM, OPERATIONS, Removal
from hepatree.planning.resection import (
    DISAGREEMENT,
    DISAGREEMENT_WARNING,
    MINIMUMS,
    MINIMUMS_SOURCE,
    sufficient_operations,
)
from hepatree.planning.tables import ResectionTables, TreeTable
from hepatree.planning.territories import Territories
from hepatree.report.pages import packed
from hepatree.structures import LIVER, SEGMENTS, TUMOURS, Structure

# The page offers the branches that supply this much of the liver. The command takes any branch, and any wedge.
_BRANCH_SHARES = (0.01, 0.9)
_MAX_WEDGES, _MAX_WEDGE_LESION_ML = 30, 200


@dataclass(frozen=True)
class Planner:
    cells: Volume  # Without tables, the whole liver is one cell.
    tables: ResectionTables | None = None
    portal: Territories | None = None
    offered: Array | None = None  # For each portal branch, the number of the offered one that it is or hangs from.

    @classmethod
    def of(cls, anatomy: LiverAnatomy) -> Self:
        if not {SEGMENTS, TUMOURS} <= anatomy.masks.keys():
            return cls(anatomy.cropped[LIVER])
        portal = Territories.portal(anatomy)
        offered = _offered_branches(portal) if portal else np.zeros(0, dtype=int)
        small = [
            each.label for each in anatomy.lesions if anatomy.tight_mask_of(each).marked_ml <= _MAX_WEDGE_LESION_ML
        ]
        choices = Removal(branches=frozenset(offered[offered > 0].tolist()), wedges=frozenset(small[:_MAX_WEDGES]))
        tables = ResectionTables.of(anatomy, portal, choices, DEFAULT_MARGIN_MM)
        return cls(tables.cells.labels, tables, portal, offered)

    def cells_at(self, places_mm: Array) -> Array:
        """A place just outside the liver takes the cell of its nearest neighbour."""
        cells = self.cells.data[self.cells.grid.nearest_voxels(places_mm)]
        if cells.any() and not cells.all():
            cells[cells == 0] = cells[cells > 0][point_index(places_mm[cells > 0]).query(places_mm[cells == 0])[1]]
        return np.asarray(cells)

    def branches_at(self, places_mm: Array, structure: Structure) -> Array:
        if not self.portal or self.offered is None or structure not in self.portal.tree.parts:
            return np.zeros(0)
        graph = self.portal.tree.graph
        return np.asarray(self.offered[graph.branch_of_point[graph.nearest_points(places_mm)]])

    def as_json(self) -> dict[str, Any] | None:
        if not (tables := self.tables):
            return None
        taken_by = tables.cells.taken_by
        return {
            "margin": tables.margin_mm,
            "takenBy": {key: np.flatnonzero(cells).tolist() for key, cells in taken_by.items()},
            "stretchesOf": {key: np.flatnonzero(own).tolist() for key, own in tables.cells.stretches_of.items()},
            "regionOfCell": [
                next((name for name in PARTS if taken_by[name][n]), None) for n in range(tables.cells.count)
            ],
            "volumes": tables.volumes_ml.tolist(),
            "withoutLesions": tables.without_lesions_ml.tolist(),
            "lesions": [
                {"cells": each.cells.tolist(), "gaps": each.gaps_mm.clip(max=1e6).tolist()} for each in tables.lesions
            ],
            "portal": _tree(tables.portal),
            "hepatic": _tree(tables.hepatic),
            "segmentOfStretch": tables.segment_of_stretch,
            "operations": [[name, Removal.parse(name).keys] for name in OPERATIONS],
            "sufficient": [
                {"name": name, "keys": Removal.parse(name).keys, "share": each.remnant_share, "ml": each.remnant_ml}
                for name, each in sufficient_operations(tables).items()
            ],
            "disagreement": [DISAGREEMENT, DISAGREEMENT_WARNING],
            "minimums": list(MINIMUMS.items()),
            "source": MINIMUMS_SOURCE,
        }


def _offered_branches(portal: Territories) -> Array:
    graph, numbers = portal.tree.graph, portal.anatomy.branch_numbers[portal.tree]
    supplied_ml = portal.ml_below_point.sum(axis=1)
    shares = supplied_ml[graph.branch_starts] / supplied_ml[graph.parents == NO_PARENT].sum()
    offered = numbers * ((shares >= _BRANCH_SHARES[0]) & (shares <= _BRANCH_SHARES[1]))
    for branch, parent in enumerate(graph.branch_parents.tolist()):
        if shares[branch] < _BRANCH_SHARES[0] and parent != NO_PARENT:
            offered[branch] = offered[parent]
    return np.asarray(offered)


def _tree(table: TreeTable | None) -> dict[str, Any] | None:
    if table is None:
        return None
    return {
        "parents": table.parents.tolist(),
        "surroundings": [sorted(set(row)) for row in table.surroundings.tolist()],
        "veins": table.veins,
        "cells": packed(table.cells, "Uint16"),
        "stretches": packed(table.stretches, "Uint16"),
        "volumes": packed(table.volumes_ml, "Float64"),
    }
