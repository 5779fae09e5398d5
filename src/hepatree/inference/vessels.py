"""From a liver to its vessel trees: one forward pass, then work on the vessels' voxels alone."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch

from hepatree.anatomy.branches import BranchGraph
from hepatree.anatomy.connect import FAINT_LOG_ODDS, connect, large_pieces
from hepatree.anatomy.trees import assign_trees
from hepatree.geometry.volume import Volume
from hepatree.geometry.voxels import Array, Box, bounding_box
from hepatree.inference.drawing import draw_centrelines, draw_vessels
from hepatree.nets.model import Model
from hepatree.prepare.framing import View
from hepatree.structures import PORTAL


@dataclass(frozen=True)
class Vessels:
    labels: Volume  # On the CT's grid.
    box: Box  # Of the liver, on that grid.
    graph: BranchGraph
    tree_of_point: Array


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
        return cls(liver, box, view, *candidates, model.two_trees, model.framing.in_slices)

    def log_odds_at(self, places_mm: Array) -> Array:
        """FAINT_LOG_ODDS wherever they are lower than that."""
        return self._field[self.view.grid.nearest_voxels(places_mm)]

    @cached_property
    def _field(self) -> Array:
        field = np.full(self.view.grid.shape, FAINT_LOG_ODDS, dtype=np.float32)
        field[tuple(self.voxels.T)] = np.maximum(self.log_odds, FAINT_LOG_ODDS)
        return field

    @cached_property
    def is_vessel(self) -> Array:
        if self.as_published:
            return large_pieces(self.voxels, self.log_odds)
        return connect(self.voxels, self.log_odds, self.hepatic_log_odds > 0, self.view.grid)

    @cached_property
    def graph(self) -> BranchGraph:
        return BranchGraph.of(self.voxels[self.is_vessel], self.view.grid)

    @cached_property
    def points(self) -> Array:
        """The graph's nearest point to each vessel voxel."""
        places_mm = self.view.grid.to_mm(self.voxels[self.is_vessel])
        return self.graph.nearest_points(places_mm) if len(places_mm) else np.zeros(0, dtype=int)

    @cached_property
    def log_odds_of_point(self) -> Array:
        highest = np.zeros(len(self.graph.parents), dtype=self.log_odds.dtype)
        np.maximum.at(highest, self.points, self.log_odds[self.is_vessel])
        return highest

    @cached_property
    def vessels(self) -> Vessels:
        """As the model alone finds them, with no help from the trunks."""
        voxels, log_odds, grid, vessel = self.voxels, self.log_odds, self.view.grid, self.is_vessel
        labels, graph, points = self.liver.blank(), self.graph, self.points
        if not vessel.any():
            return Vessels(labels, self.box, graph, np.zeros(0, dtype=int))
        if self.two_trees:
            tree_of_point = assign_trees(graph, points, self.hepatic_log_odds[vessel], grid.voxel_ml)
        else:
            tree_of_point = np.full(len(graph.parents), PORTAL, dtype=np.uint8)

        region, trees = labels.crop(self.box), np.zeros(len(voxels), dtype=np.uint8)
        trees[vessel] = tree_of_point[points]
        draw_vessels(region, grid, voxels, log_odds, trees, self.view.inside)
        if not self.as_published:
            draw_centrelines(region, graph, tree_of_point)
        np.multiply(region.data, self.liver.data[self.box], out=region.data)
        return Vessels(labels, self.box, graph, tree_of_point)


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
