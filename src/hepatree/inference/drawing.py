"""From vessels on the network's grid to labels on the CT's."""

from collections.abc import Collection

import numpy as np

from hepatree.anatomy.branches import BranchGraph
from hepatree.geometry.grid import Grid
from hepatree.geometry.resample import mark_positive
from hepatree.geometry.skeleton import OFFSETS
from hepatree.geometry.volume import Volume
from hepatree.geometry.voxels import Array, voxels_of

SURE_LOG_ODDS = 3.0


def draw_vessels(
    region: Volume,
    grid: Grid,
    voxels: Array,
    log_odds: Array,
    labels: Array,
    inside: Array | None = None,
    wall: float = 0,
) -> None:
    """Label `region` anew. The rows are the voxels of `grid` that may be vessel. Those that are not have label 0.

    The log odds are interpolated, not the mask, so that walls are as smooth as the CT's grid allows.
    `inside` is the part of the grid that the network judged, and a vessel ends where its log odds fall to `wall`.
    """
    is_vessel, shape = labels > 0, grid.shape
    log_odds = np.where(is_vessel == (log_odds > 0), log_odds, np.where(is_vessel, 1, -SURE_LOG_ODDS))
    own = np.ravel_multi_index(tuple(voxels.T), shape)
    around = own[is_vessel, None] + OFFSETS @ (shape[1] * shape[2], shape[2], 1)
    around = around.clip(0, np.prod(shape) - 1)
    field = np.full(np.prod(shape), -SURE_LOG_ODDS, dtype=np.float32)
    if inside is not None:
        # A vessel that reaches the liver's edge runs on beyond it, and must not taper there.
        field[around[~inside.take(around)]] = 0
    field[own] = np.minimum(log_odds, SURE_LOG_ODDS)
    label_near = np.zeros(np.prod(shape), dtype=np.uint8)
    label_near[around] = labels[is_vessel, None]
    label_near[own[is_vessel]] = labels[is_vessel]
    mark_positive(Volume(field.reshape(shape) - wall, grid), region)
    found = voxels_of(region.data)
    region.data[tuple(found.T)] = label_near.reshape(shape)[grid.nearest_voxels(region.grid.to_mm(found))]


def draw_centrelines(region: Volume, graph: BranchGraph, label_of_point: Array, over: Collection[int] = ()) -> None:
    """A thin branch can pass between the centres of thick slices. This keeps it in one piece.

    It takes only the background, and voxels with the labels in `over`.
    """
    places, points = graph.dense_points(region.grid.spacing_mm.min())
    voxels = region.grid.nearest_voxels(places)
    is_free = np.isin(region.data[voxels], [0, *over])
    region.data[voxels] = np.where(is_free, label_of_point[points], region.data[voxels])
