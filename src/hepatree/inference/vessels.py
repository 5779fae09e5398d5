"""From a liver to its vessel trees: one forward pass, then work on the vessels' voxels alone."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch

from hepatree.anatomy.branches import BranchGraph
from hepatree.anatomy.connect import FAINT_LOG_ODDS, connect, large_pieces
from hepatree.anatomy.trees import assign_trees
from hepatree.geometry.grid import Grid
from hepatree.geometry.resample import resample
from hepatree.geometry.skeleton import OFFSETS
from hepatree.geometry.volume import Volume
from hepatree.geometry.voxels import Array, Box, bounding_box, voxels_of
from hepatree.nets.model import Model
from hepatree.prepare.framing import View
from hepatree.structures import PORTAL

_SURE_LOG_ODDS = -FAINT_LOG_ODDS


@dataclass(frozen=True)
class Vessels:
    labels: Volume  # On the CT's grid.
    box: Box  # Of the liver, on that grid.
    graph: BranchGraph
    tree_of_point: Array
    log_odds_of_point: Array


@dataclass(frozen=True)
class VesselEvidence:
    """What a model makes of a liver. The rows are the voxels of the view that may be vessel."""

    liver: Volume
    box: Box
    view: View
    voxels: Array
    log_odds: Array  # Log log_odds of being vessel, counted from the model's threshold.
    hepatic_log_odds: Array  # Against portal.
    two_trees: bool
    as_published: bool  # The papers only drop small pieces.

    @classmethod
    def of(cls, ct: Volume, liver: Volume, model: Model, device: torch.device) -> "VesselEvidence":
        """`liver` is a mask on the CT's grid."""
        box = bounding_box(liver.data, margin=2)
        view = model.framing.view(ct, liver.crop(box), model.architecture.multiple)
        candidates = _candidates(model.logits(view, device), view, model.threshold_log_odds)
        return cls(liver, box, view, *candidates, model.classes == 3, model.framing.in_slices)

    def log_odds_at(self, places_mm: Array) -> Array:
        """FAINT_LOG_ODDS wherever they are lower than that."""
        return self._field[self.view.grid.nearest_voxels(places_mm)]

    @cached_property
    def _field(self) -> Array:
        field = np.full(self.view.grid.shape, FAINT_LOG_ODDS, dtype=np.float32)
        field[tuple(self.voxels.T)] = np.maximum(self.log_odds, FAINT_LOG_ODDS)
        return field

    @cached_property
    def vessels(self) -> Vessels:
        voxels, log_odds, grid = self.voxels, self.log_odds, self.view.grid
        vessel = (
            large_pieces(voxels, log_odds)
            if self.as_published
            else connect(voxels, log_odds, self.hepatic_log_odds > 0, grid)
        )
        labels = Volume(np.zeros_like(self.liver.data), self.liver.grid)
        if not vessel.any():
            nothing = np.zeros(0, dtype=int)
            return Vessels(labels, self.box, BranchGraph.of(voxels[vessel], grid), nothing, nothing)

        graph = BranchGraph.of(voxels[vessel], grid)
        points = graph.nearest_points(grid.to_mm(voxels[vessel]))
        log_odds_of_point = np.zeros(len(graph.parents), dtype=log_odds.dtype)
        np.maximum.at(log_odds_of_point, points, log_odds[vessel])
        if self.two_trees:
            tree_of_point = assign_trees(graph, points, self.hepatic_log_odds[vessel], grid.voxel_ml)
        else:
            tree_of_point = np.full(len(graph.parents), PORTAL, dtype=np.uint8)

        log_odds = np.where(vessel == (log_odds > 0), log_odds, np.where(vessel, 1, -_SURE_LOG_ODDS))
        region = labels.crop(self.box)
        _draw_vessels(region, grid, *_dense_fields(self.view, voxels, log_odds, tree_of_point[points]))
        if not self.as_published:
            _draw_centrelines(region, graph, tree_of_point)
        np.multiply(region.data, self.liver.data[self.box], out=region.data)
        return Vessels(labels, self.box, graph, tree_of_point, log_odds_of_point)


@torch.inference_mode()
def _candidates(logits: torch.Tensor, view: View, threshold_log_odds: float) -> tuple[Array, Array, Array]:
    """The liver's voxels that may be vessel, their log odds of it, and those of hepatic against portal."""
    inside = np.flatnonzero(view.inside)
    rows = logits.movedim(0, -1).flatten(0, 2).index_select(0, torch.from_numpy(inside).to(logits.device))
    background, *trees = rows.T.float().contiguous()
    log_odds = (
        ((torch.logaddexp(*trees) if len(trees) > 1 else trees[0]) - background - threshold_log_odds).cpu().numpy()
    )
    faint = np.flatnonzero(log_odds > FAINT_LOG_ODDS)
    voxels = np.stack(np.unravel_index(inside[faint], view.grid.shape), axis=1)
    return voxels, log_odds[faint], (trees[-1] - trees[0]).cpu().numpy()[faint]


def _dense_fields(view: View, voxels: Array, log_odds: Array, trees: Array) -> tuple[Array, Array]:
    """On the view's grid: the log odds of vessel, and the tree of each voxel in or beside one."""
    shape = view.grid.shape
    own = np.ravel_multi_index(tuple(voxels.T), shape)
    around = own[log_odds > 0, None] + OFFSETS @ (shape[1] * shape[2], shape[2], 1)
    around = around.clip(0, np.prod(shape) - 1)
    field = np.full(np.prod(shape), -_SURE_LOG_ODDS, dtype=np.float32)
    # A vessel that reaches the liver's edge runs on beyond it, and must not taper there.
    field[around[~view.inside.take(around)]] = 0
    field[own] = np.minimum(log_odds, _SURE_LOG_ODDS)
    tree_near = np.zeros(np.prod(shape), dtype=np.uint8)
    tree_near[around] = trees[:, None]
    tree_near[own[log_odds > 0]] = trees
    return field.reshape(shape), tree_near.reshape(shape)


def _draw_vessels(region: Volume, grid: Grid, log_odds: Array, trees: Array) -> None:
    """Interpolate the log odds, not the mask, so that walls are as smooth as the CT's grid allows."""
    found = voxels_of(resample(Volume(log_odds, grid), region.grid, average=False) > 0)
    region.data[tuple(found.T)] = trees[grid.nearest_voxels(region.grid.to_mm(found))]


def _draw_centrelines(region: Volume, graph: BranchGraph, tree_of_point: Array) -> None:
    """A thin branch can pass between the centres of thick slices. This keeps it in one piece."""
    places, points = graph.dense_points(region.grid.spacing_mm.min())
    voxels = region.grid.nearest_voxels(places)
    region.data[voxels] = np.where(region.data[voxels] > 0, region.data[voxels], tree_of_point[points])
