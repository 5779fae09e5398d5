"""From a liver to its vessel trees: one forward pass, then work on the vessels' voxels alone."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch

from hepatree.anatomy.branches import BranchGraph
from hepatree.anatomy.connect import FAINT_ODDS, connect, large_pieces
from hepatree.anatomy.skeleton import OFFSETS
from hepatree.anatomy.trees import assign_trees
from hepatree.nets.model import Model
from hepatree.prepare.resample import resample
from hepatree.prepare.views import View
from hepatree.volume import PORTAL, Array, Box, Volume, bounding_box, voxels_of

_SURE_ODDS = -FAINT_ODDS


@dataclass(frozen=True)
class Walls:
    """The vessels on the network's grid, where they are smooth even if the scan's slices are thick."""

    view: View
    odds: Array  # Above 0 in a vessel.
    trees: Array  # In and beside the vessels.

    def share_of(self, tree: int) -> Volume:
        """From 0 to 1, and one half on the tree's wall."""
        own = (self.trees == tree) & self.view.inside
        box = bounding_box(own) if own.any() else (slice(0, 1),) * 3
        return Volume((0.5 + self.odds[box] / (2 * _SURE_ODDS)) * own[box], self.view.grid.crop(box))


@dataclass(frozen=True)
class Vessels:
    labels: Volume  # On the CT's grid.
    box: Box  # Of the liver, on that grid.
    graph: BranchGraph
    tree_of_point: Array
    odds_of_point: Array
    walls: Walls | None = None


@dataclass(frozen=True)
class Evidence:
    """What a model makes of a liver. The rows are the voxels of the view that may be vessel."""

    liver: Volume
    box: Box
    view: View
    voxels: Array
    odds: Array  # Log odds of being vessel, counted from the model's threshold.
    hepatic_odds: Array  # Against portal.
    two_trees: bool
    as_published: bool  # The papers only drop small pieces.

    @classmethod
    def of(cls, ct: Volume, liver: Volume, model: Model, device: torch.device) -> "Evidence":
        """`liver` is a mask on the CT's grid."""
        box = bounding_box(liver.data, margin=2)
        view = model.framing.view(ct, liver.crop(box), model.architecture.multiple)
        candidates = _candidates(model.logits(view, device), view, model.threshold_odds)
        return cls(liver, box, view, *candidates, model.classes == 3, model.framing.in_slices)

    def odds_at(self, places_mm: Array) -> Array:
        """FAINT_ODDS wherever they are lower than that."""
        return self._field[self.view.grid.nearest_voxels(places_mm)]

    @cached_property
    def _field(self) -> Array:
        field = np.full(self.view.grid.shape, FAINT_ODDS, dtype=np.float32)
        field[tuple(self.voxels.T)] = np.maximum(self.odds, FAINT_ODDS)
        return field

    @cached_property
    def vessels(self) -> Vessels:
        voxels, odds, grid = self.voxels, self.odds, self.view.grid
        vessel = large_pieces(voxels, odds) if self.as_published else connect(voxels, odds, self.hepatic_odds > 0, grid)
        labels = Volume(np.zeros_like(self.liver.data), self.liver.grid)
        if not vessel.any():
            nothing = np.zeros(0, dtype=int)
            return Vessels(labels, self.box, BranchGraph(np.zeros((0, 3)), nothing, nothing), nothing, nothing)

        graph = BranchGraph.of(voxels[vessel], grid)
        points = graph.nearest_points(grid.to_mm(voxels[vessel]))
        odds_of_point = np.zeros(len(graph.parents), dtype=odds.dtype)
        np.maximum.at(odds_of_point, points, odds[vessel])
        if self.two_trees:
            tree_of_point = assign_trees(graph, points, self.hepatic_odds[vessel], grid.voxel_ml)
        else:
            tree_of_point = np.full(len(graph.parents), PORTAL, dtype=np.uint8)

        odds = np.where(vessel == (odds > 0), odds, np.where(vessel, 1, -_SURE_ODDS))
        region = labels.crop(self.box)
        walls = _walls(self.view, voxels, odds, tree_of_point[points])
        _draw_vessels(region, walls)
        if not self.as_published:
            _draw_centrelines(region, graph, tree_of_point)
        np.multiply(region.data, self.liver.data[self.box], out=region.data)
        return Vessels(labels, self.box, graph, tree_of_point, odds_of_point, walls)


def find_vessels(ct: Volume, liver: Volume, model: Model, device: torch.device) -> Vessels:
    return Evidence.of(ct, liver, model, device).vessels


@torch.inference_mode()
def _candidates(logits: torch.Tensor, view: View, threshold_odds: float) -> tuple[Array, Array, Array]:
    """The liver's voxels that may be vessel, their log odds of it, and those of hepatic against portal."""
    inside = np.flatnonzero(view.inside)
    rows = logits.movedim(0, -1).flatten(0, 2).index_select(0, torch.from_numpy(inside).to(logits.device))
    background, *trees = rows.T.float().contiguous()
    odds = ((torch.logaddexp(*trees) if len(trees) > 1 else trees[0]) - background - threshold_odds).cpu().numpy()
    faint = np.flatnonzero(odds > FAINT_ODDS)
    voxels = np.stack(np.unravel_index(inside[faint], view.grid.shape), axis=1)
    return voxels, odds[faint], (trees[-1] - trees[0]).cpu().numpy()[faint]


def _walls(view: View, voxels: Array, odds: Array, trees: Array) -> Walls:
    shape = view.grid.shape
    own = np.ravel_multi_index(tuple(voxels.T), shape)
    around = own[odds > 0, None] + OFFSETS @ (shape[1] * shape[2], shape[2], 1)
    around = around.clip(0, np.prod(shape) - 1)
    field = np.full(np.prod(shape), -_SURE_ODDS, dtype=np.float32)
    # A vessel that reaches the liver's edge runs on beyond it, and must not taper there.
    field[around[~view.inside.take(around)]] = 0
    field[own] = np.minimum(odds, _SURE_ODDS)
    tree_near = np.zeros(np.prod(shape), dtype=np.uint8)
    tree_near[around] = trees[:, None]
    tree_near[own[odds > 0]] = trees
    return Walls(view, field.reshape(shape), tree_near.reshape(shape))


def _draw_vessels(region: Volume, walls: Walls) -> None:
    """Interpolate the odds, not the mask, so that walls are as smooth as the CT's grid allows."""
    grid = walls.view.grid
    found = voxels_of(resample(Volume(walls.odds, grid), region.grid, average=False) > 0)
    region.data[tuple(found.T)] = walls.trees[grid.nearest_voxels(region.grid.to_mm(found))]


def _draw_centrelines(region: Volume, graph: BranchGraph, tree_of_point: Array) -> None:
    """A thin branch can pass between the centres of thick slices. This keeps it in one piece."""
    places, points = graph.dense_points(region.grid.spacing_mm.min())
    voxels = region.grid.nearest_voxels(places)
    region.data[voxels] = np.where(region.data[voxels] > 0, region.data[voxels], tree_of_point[points])
