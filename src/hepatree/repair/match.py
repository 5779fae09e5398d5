"""A label laid over the vessels that a model found."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from hepatree.geometry.volume import Volume
from hepatree.geometry.voxels import Array, point_index, voxels_of
from hepatree.inference.vessels import VesselEvidence, Vessels
from hepatree.structures import HEPATIC, PORTAL

_SURE_LOG_ODDS = 4.0
# A centreline point is labelled if a label's voxel lies this near, or within this share of its radius.
_COVER_MM, _COVER_SHARE = 1.3, 0.6
# Labelled voxels further than this beyond a found vessel's wall are not part of it.
_WALL_REACH_MM = 3.5
_MAX_RECALIBRATION = 2.0


@dataclass
class LabelMatch:
    """Labels outside the liver are not judged."""

    label: Volume
    evidence: VesselEvidence

    @property
    def found(self) -> Vessels:
        return self.evidence.vessels

    @cached_property
    def drawn(self) -> Array:
        voxels = voxels_of(self.label.data)
        return np.asarray(voxels[self.evidence.liver.data[tuple(voxels.T)] > 0])

    @cached_property
    def seen(self) -> Array:
        return voxels_of(self.found.labels.data)

    def mm(self, voxels: Array) -> Array:
        return self.label.grid.to_mm(voxels)

    @cached_property
    def covered(self) -> Array:
        """For each centreline point, whether the label has its vessel."""
        graph, grid = self.found.graph, self.label.grid
        nearest_centres = grid.to_mm(np.stack(grid.nearest_voxels(graph.points_mm), axis=1))
        distance = point_index(self.mm(self.drawn)).query(nearest_centres)[0]
        return np.asarray(distance <= np.maximum(_COVER_MM, _COVER_SHARE * graph.radii_mm))

    @cached_property
    def seen_points(self) -> Array:
        return self.found.graph.nearest_points(self.mm(self.seen))

    @cached_property
    def drawn_points(self) -> Array:
        return self.found.graph.nearest_points(self.mm(self.drawn))

    @cached_property
    def on_found_vessel(self) -> Array:
        """For each drawn voxel, whether it belongs to a vessel that both sides have."""
        graph, points = self.found.graph, self.drawn_points
        distance = np.linalg.norm(self.mm(self.drawn) - graph.points_mm[points], axis=1)
        return np.asarray(self.covered[points] & (distance < graph.radii_mm[points] + _WALL_REACH_MM))

    @cached_property
    def width(self) -> float:
        """The label's volume over the model's, on the vessels that both have."""
        shared = np.count_nonzero(self.covered[self.seen_points])
        return float(self.on_found_vessel.sum() / shared) if shared else 1.0

    @cached_property
    def miss_rate(self) -> float:
        """How often this label lacks a vessel that the model is sure of."""
        log_odds = self.evidence.log_odds_at(self.found.graph.points_mm)
        sure = log_odds >= min(_SURE_LOG_ODDS, float(np.median(log_odds)))
        return float((np.count_nonzero(sure & ~self.covered) + 1) / (sure.sum() + 1))

    def found_again(self, width: float, two_trees: bool) -> "LabelMatch":
        """The vessels at `width` times their volume, and in the trees that the label gives their trunks."""
        evidence = self.evidence
        places = evidence.view.grid.to_mm(evidence.voxels)
        shared = np.sort(evidence.log_odds[self.covered[self.found.graph.nearest_points(places)]])[::-1]
        shift = 0.0
        if len(shared):
            last_kept = min(round(width * int(np.count_nonzero(shared > 0))), len(shared) - 1)
            shift = float(np.clip(-shared[last_kept], -_MAX_RECALIBRATION, _MAX_RECALIBRATION))
        said = self.label.data[self.label.grid.nearest_voxels(places)]
        trees = np.select(
            [said == PORTAL, said == HEPATIC], [-_SURE_LOG_ODDS, _SURE_LOG_ODDS], evidence.hepatic_log_odds / 2
        )
        restyled = replace(evidence, log_odds=evidence.log_odds + shift, hepatic_log_odds=trees, two_trees=two_trees)
        return LabelMatch(self.label, restyled) if restyled.vessels.labels.data.any() else self
