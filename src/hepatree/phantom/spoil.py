"""Spoiling exact labels in the ways that hurried ones go wrong."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from hepatree.anatomy.branches import BranchGraph
from hepatree.geometry.grid import Grid
from hepatree.geometry.volume import Volume
from hepatree.geometry.voxels import Array, voxels_of
from hepatree.phantom.fields import lump


@dataclass(frozen=True)
class LabelNoise:
    missing: float = 0.0  # The share of vessel voxels left out, thin branches first.
    false: float = 0.0  # The share of the spoiled label that is false blobs.
    thicker_mm: float = 0.0
    shift_mm: float = 0.0


def spoil(vessels: Volume, liver: Volume, noise: LabelNoise, rng: np.random.Generator) -> Volume:
    grid, labels = vessels.grid, vessels.data.copy()
    if noise.missing and labels.any():
        _drop_thin_branches(labels, grid, noise.missing, rng)
    if noise.thicker_mm and labels.any():
        distance, nearest = ndimage.distance_transform_edt(labels == 0, grid.spacing_mm, return_indices=True)
        labels = labels[tuple(nearest)] * (distance <= noise.thicker_mm)
    if noise.false:
        _add_blobs(labels, (liver.data > 0) & (vessels.data == 0), grid, noise.false, rng)
    if noise.shift_mm:
        direction = rng.normal(size=3)
        labels = Volume(labels, grid).moved(noise.shift_mm * direction / np.linalg.norm(direction)).labels_on(grid).data
    return Volume(labels * (liver.data > 0), grid)


def _drop_thin_branches(labels: Array, grid: Grid, share: float, rng: np.random.Generator) -> None:
    voxels = voxels_of(labels)
    graph = BranchGraph.of(voxels, grid)
    salience = graph.branch_radii_mm * rng.lognormal(0, 0.3, len(graph.branch_radii_mm))
    # Nobody draws a twig without the branch that leads to it.
    for branch, parent in enumerate(graph.branch_parents):
        if parent >= 0:
            salience[branch] = min(salience[branch], salience[parent])
    points = graph.nearest_points(grid.to_mm(voxels))
    order = np.lexsort((-points, salience[graph.branch_of_point[points]]))
    labels[tuple(voxels[order[: round(share * len(voxels))]].T)] = 0


def _add_blobs(labels: Array, free: Array, grid: Grid, share: float, rng: np.random.Generator) -> None:
    wanted = np.count_nonzero(labels) * share / (1 - share)
    places = voxels_of(free)
    for centre in places[rng.integers(len(places), size=2000)]:
        if wanted <= 0:
            break
        box, depth = lump(grid, grid.to_mm(centre), rng.uniform(2.5, 5), rng)
        blob = (depth > 0) & free[box] & (labels[box] == 0)
        wanted -= np.count_nonzero(blob)
        labels[box][blob] = rng.integers(1, labels.max() + 1)
