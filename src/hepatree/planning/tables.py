"""All that a resection's figures follow from, by looking up and adding. The report's page gets these same tables."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Self

import numpy as np

from hepatree.anatomy.couinaud import PARTS
from hepatree.anatomy.liver_anatomy import LiverAnatomy
from hepatree.geometry.skeleton import OFFSETS
from hepatree.geometry.voxels import Array, borders, voxels_of
from hepatree.planning.cells import Cells, divide
from hepatree.planning.distances import Surroundings, VoxelGroups
from hepatree.planning.removal import Removal
from hepatree.planning.territories import Territories
from hepatree.structures import TUMOURS
from hepatree.threads import in_threads

# A surgeon can lead the cut this far around a vein's wall, to spare it.
DETOUR_MM = 3.0
_AROUND = np.array([each / max(np.linalg.norm(each), 1) for each in OFFSETS])


@dataclass(frozen=True)
class TreeTable:
    parents: Array  # Of each stretch, or −1.
    surroundings: Array  # A row of cells for each stretch, which is divided if they are all removed.
    veins: list[str]  # The name of each stretch's vein, or an empty one.
    # A row for each pair of a cell and a stretch that serves some of it.
    cells: Array
    stretches: Array
    volumes_ml: Array  # Without lesions.


@dataclass(frozen=True)
class LesionTable:
    cells: Array  # Those that it lies in.
    gaps_mm: Array  # To each cell.


@dataclass(frozen=True)
class ResectionTables:
    cells: Cells
    margin_mm: float
    volumes_ml: Array  # Of each cell.
    without_lesions_ml: Array
    lesions: list[LesionTable]
    portal: TreeTable | None
    hepatic: TreeTable | None
    segment_of_stretch: list[str]  # The segments as portal territories.

    @classmethod
    def of(cls, anatomy: LiverAnatomy, portal: Territories | None, choices: Removal, margin_mm: float) -> Self:
        """They serve any removal of segments, and of the branches and wedges in `choices`."""
        cells, hepatic = divide(anatomy, portal, choices, margin_mm), Territories.hepatic(anatomy)
        labels, voxel_ml = cells.labels.data.T, cells.labels.grid.voxel_ml
        is_tissue, in_lesions = labels > 0, np.zeros(0, dtype=int)
        if anatomy.lesions:
            is_lesion = anatomy.cropped[TUMOURS].data.T > 0
            is_tissue, in_lesions = is_tissue & ~is_lesion, labels[is_tissue & is_lesion]
        tissue = labels[is_tissue].astype(np.intp)
        tissue_ml, lesion_ml = (np.bincount(each, minlength=cells.count) * voxel_ml for each in (tissue, in_lesions))
        names = {label: name for name, label in PARTS.items()}
        with ThreadPoolExecutor(1) as helper:
            lesions = helper.submit(_lesion_tables, anatomy, cells)
            portal_table, hepatic_table = in_threads(
                lambda tree: _tree_table(tree, cells, is_tissue, tissue), (portal, hepatic)
            )
        return cls(
            cells,
            margin_mm,
            tissue_ml + lesion_ml,
            tissue_ml,
            lesions.result(),
            portal_table,
            hepatic_table,
            [names[label] for label in portal.segment_of_stretch.tolist()] if portal else [],
        )


def _tree_table(territories: Territories | None, cells: Cells, is_tissue: Array, tissue: Array) -> TreeTable | None:
    if territories is None:
        return None
    tree, points, grid = territories.tree, territories.first_points, cells.labels.grid
    reach_mm = tree.graph.radii_mm[points, None, None] + DETOUR_MM
    around_mm = (tree.graph.points_mm[points, None] + reach_mm * _AROUND).reshape(-1, 3)
    surroundings = (cells.labels.data[grid.nearest_voxels(around_mm)] * grid.holds(around_mm)).reshape(len(points), -1)
    # A root is never divided, even where the liver closes around it.
    surroundings[np.array([part.root_towards is not None for part in tree.parts])[tree.part_of_point[points]]] = 0
    veins = np.full(len(tree.part_of_point), "", dtype=object)
    for name, vein in territories.anatomy.veins.items():
        if vein.tree is tree:
            veins[vein.points] = name
    stretches = territories.in_voxels(np.arange(len(points), dtype=np.int16)).T[is_tissue]
    counts = np.bincount(tissue * len(points) + stretches)
    pairs = np.flatnonzero(counts)
    served = *np.divmod(pairs, len(points)), counts[pairs] * grid.voxel_ml
    return TreeTable(territories.parents, surroundings, veins[points].tolist(), *served)


def _lesion_tables(anatomy: LiverAnatomy, cells: Cells) -> list[LesionTable]:
    if not anatomy.lesions:
        return []
    labels, grid = cells.labels.data, cells.labels.grid
    walls = voxels_of(borders(labels))
    groups = VoxelGroups(grid.to_mm(walls), labels[tuple(walls.T)], cells.count)
    tables = []
    for mask in map(anatomy.tight_mask_of, anatomy.lesions):
        gaps_mm = Surroundings(mask).gaps_mm(groups)
        own = np.flatnonzero(np.bincount(cells.labels.labels_on(mask.grid).data[mask.data])[1:]) + 1
        # A given lesion may lie beside a given liver. It then goes with the liver next to it.
        own = own if len(own) else np.flatnonzero(gaps_mm == gaps_mm.min())
        gaps_mm[own] = 0
        tables.append(LesionTable(own, gaps_mm.round(1)))
    return tables
