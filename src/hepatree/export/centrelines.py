"""The branch graph as VTK polylines and as a table, in DICOM's LPS millimetres."""

import csv
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from hepatree.anatomy.branches import NO_PARENT
from hepatree.anatomy.liver_anatomy import LiverAnatomy
from hepatree.geometry.grid import LPS
from hepatree.geometry.voxels import Array
from hepatree.structures import SEGMENTS

VTK_FILE, CSV_FILE = "centrelines.vtk", "branches.csv"


@dataclass(frozen=True)
class _Branch:
    tree: str
    label: int
    parent: int  # Branches count from 1, and 0 is none.
    generation: int
    length_mm: float
    radius_mm: float
    structure: str  # That of most of its points: the tree, or one of its trunks.
    is_loose: bool
    vein: str  # Empty unless it is part of a named vein.
    segment: int  # That of most of its points, or 0.
    points: Array  # From the fork that it leaves, as rows of all the trees' points.


def write_centrelines(anatomy: LiverAnatomy, folder: Path) -> None:
    graphs = [tree.graph for tree in anatomy.trees.values()]
    points = np.concatenate([graph.points_mm for graph in graphs]) * LPS
    radii = np.concatenate([graph.radii_mm for graph in graphs])
    branches = list(_branches(anatomy))
    with (folder / CSV_FILE).open("w", newline="", encoding="utf-8") as file:
        table = csv.writer(file)
        ends = [f"{end}_{axis}_mm" for end in ("start", "end") for axis in "lps"]
        table.writerow(
            [
                "branch",
                "tree",
                "parent",
                "generation",
                "length_mm",
                "radius_mm",
                *ends,
                "structure",
                "loose",
                "vein",
                "segment",
            ]
        )
        for number, each in enumerate(branches, start=1):
            measures = np.round([each.length_mm, each.radius_mm, *points[each.points[[0, -1]]].flat], 2)
            names = [each.structure, int(each.is_loose), each.vein, each.segment or ""]
            table.writerow([number, each.tree, each.parent or "", each.generation, *measures, *names])

    by_branch = {
        "Branch": range(1, len(branches) + 1),
        "Parent": [each.parent for each in branches],
        "Tree": [each.label for each in branches],
        "Length": [each.length_mm for each in branches],
        "Loose": [int(each.is_loose) for each in branches],
        "Segment": [each.segment for each in branches],
    }
    lines = ["# vtk DataFile Version 4.2", "hepatree centrelines, millimetres, SPACE=LPS", "ASCII", "DATASET POLYDATA"]
    lines += [f"POINTS {len(points)} float", *map(_numbers, points)]
    lines += [f"LINES {len(branches)} {sum(len(each.points) + 1 for each in branches)}"]
    lines += [" ".join(map(str, [len(each.points), *each.points])) for each in branches]
    lines += [f"CELL_DATA {len(branches)}", f"FIELD branches {len(by_branch) + 1}"]
    for name, values in by_branch.items():
        lines += [f"{name} 1 {len(branches)} {'float' if name == 'Length' else 'int'}", _numbers(values)]
    lines += [f"Vein 1 {len(branches)} string", *(each.vein or "unnamed" for each in branches)]
    lines += [f"POINT_DATA {len(points)}", "SCALARS Radius float", "LOOKUP_TABLE default", _numbers(radii), ""]
    (folder / VTK_FILE).write_text("\n".join(lines), encoding="ascii")


def _numbers(values: Iterable[float]) -> str:
    return " ".join(f"{value:.6g}" for value in values)


def _branches(anatomy: LiverAnatomy) -> Iterator[_Branch]:
    """In the order of their numbers, in which parents come first."""
    offset = 0
    for structure, tree in anatomy.trees.items():
        graph, numbers, veins = tree.graph, anatomy.branch_numbers[tree], anatomy.vein_of_branch(tree)
        segments = (
            tree.labels_at_points(anatomy.cropped[SEGMENTS]) if SEGMENTS in anatomy.masks else 0 * tree.part_of_point
        )
        known = {NO_PARENT: (0, 0)}
        for branch in np.flatnonzero(numbers).tolist():
            parent, generation = known.get(graph.branch_parents.item(branch), (0, 0))
            known[branch] = numbers.item(branch), generation + 1
            path = graph.path(branch)
            yield _Branch(
                structure.name,
                structure.label,
                parent,
                generation + 1,
                graph.branch_lengths_mm[branch],
                graph.branch_radii_mm[branch],
                tree.parts[np.bincount(tree.part_of_point[path]).argmax()].name,
                len(tree.parts) > 1 and not tree.is_rooted[path[-1]],
                veins[branch],
                int(np.bincount(segments[path]).argmax()),
                path + offset,
            )
        offset += len(graph.parents)
