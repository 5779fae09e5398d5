"""Finding the portal trunk and the vena cava, and hanging both trees from them."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import torch
from scipy import ndimage
from scipy.special import expit
from torch import Tensor

from hepatree.anatomy.branches import BranchGraph, split_into_pieces
from hepatree.anatomy.connect import FAINT_LOG_ODDS
from hepatree.anatomy.rooting import Candidates, rooted_trees
from hepatree.geometry.grid import Grid
from hepatree.geometry.resample import resample
from hepatree.geometry.volume import Volume
from hepatree.geometry.voxels import Array, bounding_box, point_index, voxels_of
from hepatree.inference.drawing import draw_centrelines, draw_vessels
from hepatree.inference.vessels import VesselEvidence
from hepatree.nets.model import Model
from hepatree.planning.density import liver_median_hu
from hepatree.prepare.framing import HU_PER_UNIT, View
from hepatree.prepare.trunk_framing import within_reach
from hepatree.structures import CAVA, HEPATIC, LIVER, PORTAL, TRUNKS, VESSELS

_SURE_LOGIT, _SURE_TREE_LOG_ODDS = 6.0, 4.0
_MIN_ROOT_ML = 0.5
_METAL_ABOVE_LIVER_HU, _METAL_BLUR_VOXELS = 280, 2.1
# Inside the liver, the trunk model adds a vessel only where its log odds are above this.
_COARSE_DISCOUNT = 1.0
# The weight of its opinion on the tree, where the vessel model has a better one.
_COARSE_SAY = 0.3
# Thick slices smear a vessel, and its centreline claims whole voxels besides. Tighter walls make up for that.
_SLICE_MM, _WALL_LOG_ODDS = (2.5, 6.5), (0.0, 0.8)
_LESION_RIM_MM, _LESION_DISCOUNT = 3.0, 4.0


@dataclass(frozen=True)
class TrunkEvidence:
    """What the trunk model makes of the liver and its surroundings, on its own coarse grid."""

    grid: Grid
    log_odds: Array  # Of any vein.
    hepatic_log_odds: Array  # Of the hepatic veins or the vena cava, against the portal vein.
    cava_log_odds: Array  # Against the other veins.
    reach: Array  # The part of the grid in which trunks are drawn.

    @classmethod
    def of(cls, ct: Volume, liver: Volume, model: Model, device: torch.device) -> Self:
        view = model.framing.view(ct, liver, model.architecture.multiple)
        return cls.from_logits(model.logits(view, device).float().cpu(), view)

    @classmethod
    def from_logits(cls, logits: Tensor, view: View) -> Self:
        background, portal, hepatic, cava = logits.contiguous()
        outflow, reach = torch.maximum(hepatic, cava), within_reach(view)
        log_odds = (torch.logaddexp(portal, outflow) - background).clamp(-_SURE_LOGIT, _SURE_LOGIT).numpy()
        log_odds = np.where(reach, log_odds, -_SURE_LOGIT)
        return cls(
            view.grid, log_odds, (outflow - portal).numpy(), (cava - torch.maximum(portal, hepatic)).numpy(), reach
        )

    @cached_property
    def roots(self) -> Array:
        """The largest piece of the portal vein, as PORTAL, and that of the vena cava, as HEPATIC."""
        roots, is_vein = np.zeros(self.grid.shape, dtype=np.uint8), self.log_odds > 1
        for tree, sure in ((PORTAL, self.hepatic_log_odds < -3), (HEPATIC, self.cava_log_odds > 0)):
            voxels = voxels_of(is_vein & sure)
            rows = max(split_into_pieces(voxels), key=len, default=voxels[:, 0])
            if len(rows) * self.grid.voxel_ml >= _MIN_ROOT_ML:
                roots[tuple(voxels[rows].T)] = tree
        return roots

    def at(self, field: Array, places_mm: Array) -> Array:
        return np.asarray(ndimage.map_coordinates(field, self.grid.to_index(places_mm).T, order=1, mode="nearest"))


def hang_from_roots(
    ct: Volume, evidence: VesselEvidence, trunks: TrunkEvidence, lesions: Volume | None = None
) -> dict[str, Volume]:
    """The masks of the vessels and of the trunks, on the CT's grid."""
    found, is_cava = _candidates(evidence, trunks, lesions)
    trees = rooted_trees(found)
    whole = evidence.liver.grid
    box = whole.box_around(found.grid)
    vessels, beyond = (evidence.liver.blank() for _ in range(2))
    region = beyond.crop(box)
    wall = float(np.interp(whole.spacing_mm.max(), _SLICE_MM, _WALL_LOG_ODDS))
    draw_vessels(
        region, found.grid, found.voxels, found.log_odds, np.where(is_cava & (trees > 0), CAVA, trees), wall=wall
    )
    for tree, other in ((HEPATIC, PORTAL), (PORTAL, HEPATIC)):
        graph = BranchGraph.of(found.voxels[(trees == tree) & ~is_cava], found.grid)
        draw_centrelines(region, graph, np.full(len(graph.parents), tree, dtype=np.uint8), over=[other])
    labelled = tuple(voxels_of(region.data).T)
    labels = region.data[labelled]
    in_liver = (evidence.liver.data[box][labelled] > 0) & (labels != CAVA)
    metal_hu = liver_median_hu(ct, evidence.liver.crop(evidence.box)) + _METAL_ABOVE_LIVER_HU
    labels[in_liver & (ct.data[box][labelled] > metal_hu)] = 0
    vessels.data[box][labelled], region.data[labelled] = labels * in_liver, labels * ~in_liver
    return {VESSELS: vessels, TRUNKS: beyond}


def trunks_beside(masks: Mapping[str, Volume], trunks: TrunkEvidence) -> Volume:
    """The trunks for vessels that were given: the roots, less what the other masks hold."""
    voxels = voxels_of(trunks.log_odds > FAINT_LOG_ODDS)
    log_odds, hepatic, cava, roots = (
        each[tuple(voxels.T)] for each in (trunks.log_odds, trunks.hepatic_log_odds, trunks.cava_log_odds, trunks.roots)
    )
    trees = rooted_trees(Candidates(trunks.grid, voxels, log_odds, hepatic, roots))
    beyond = masks[LIVER].blank()
    region = beyond.crop(box := beyond.grid.box_around(trunks.grid))
    draw_vessels(region, trunks.grid, voxels, log_odds, np.where((cava > 0) & (trees > 0), CAVA, trees))
    region.data[(masks[VESSELS].data[box] > 0) | ((masks[LIVER].data[box] > 0) & (region.data != CAVA))] = 0
    return beyond


def _candidates(evidence: VesselEvidence, trunks: TrunkEvidence, lesions: Volume | None) -> tuple[Candidates, Array]:
    """Both models' evidence on the vessel model's grid, grown over the trunks. Also which rows are vena cava."""
    view = evidence.view
    grid = view.grid.extended_over(trunks.grid.crop(bounding_box(trunks.reach)))
    offset = np.rint(grid.to_index(view.grid.to_mm([0, 0, 0]))).astype(int)
    coarse = resample(Volume(trunks.log_odds, trunks.grid), grid, fill=-_SURE_LOGIT, average=False)
    is_candidate = np.ascontiguousarray(coarse > FAINT_LOG_ODDS + 1)
    own = np.ravel_multi_index(tuple((evidence.voxels + offset).T), grid.shape)
    is_candidate.reshape(-1)[own] = True
    flat = np.flatnonzero(is_candidate)
    voxels = np.stack(np.unravel_index(flat, grid.shape), axis=1)
    places_mm, own_rows = grid.to_mm(voxels), flat.searchsorted(own)
    in_view = voxels - offset
    in_liver = ((in_view >= 0) & (in_view < view.grid.shape)).all(axis=1)
    in_liver[in_liver] = view.inside[tuple(in_view[in_liver].T)]

    fine, coarse = np.full(len(flat), FAINT_LOG_ODDS, dtype=np.float32), coarse[tuple(voxels.T)]
    fine[own_rows] = evidence.log_odds
    is_cava = (coarse > 0) & (trunks.at(trunks.cava_log_odds, places_mm) > 0)
    log_odds = np.where(in_liver & ~is_cava, np.maximum(fine, coarse - _COARSE_DISCOUNT), coarse)
    log_odds[_near_metal(view, in_view, in_liver)] = -_SURE_LOGIT
    if lesions is not None:
        # What is bright within a lesion is its own, unless a model is very sure of a vein there.
        in_lesion = _deep_in(lesions, places_mm)
        log_odds[in_lesion] = np.maximum(log_odds[in_lesion] - _LESION_DISCOUNT, FAINT_LOG_ODDS)
    # The trunk model has a say in the tree as far as it sees the vessel.
    say = expit(coarse + 2) * np.where(fine > 0, _COARSE_SAY, 1)
    leaning = say * trunks.at(trunks.hepatic_log_odds, places_mm).clip(-_SURE_TREE_LOG_ODDS, _SURE_TREE_LOG_ODDS)
    leaning[own_rows] += evidence.hepatic_log_odds.clip(-_SURE_TREE_LOG_ODDS, _SURE_TREE_LOG_ODDS)
    roots = trunks.roots[trunks.grid.nearest_voxels(places_mm)] * (coarse > 1)
    # A root is never relabelled, so within the liver only the clearest part of the portal vein is one.
    roots[(roots == PORTAL) & in_liver & (coarse < 4)] = 0
    return Candidates(grid, voxels, log_odds, leaning, roots), is_cava & (fine <= 0)


def _deep_in(lesions: Volume, places_mm: Array) -> Array:
    """A vein that only grazes a lesion's rim is not in it."""
    deep = lesions.data[lesions.grid.nearest_voxels(places_mm)] > 0
    for step_mm in np.vstack([np.eye(3), -np.eye(3)]) * _LESION_RIM_MM:
        deep[deep] = lesions.data[lesions.grid.nearest_voxels(places_mm[deep] + step_mm)] > 0
    return np.asarray(deep)


def _near_metal(view: View, voxels: Array, in_liver: Array) -> Array:
    """Stents, clips, Lipiodol and calcium are brighter than any vein, and so is the blur around them."""
    dense = voxels_of(view.images[0] > _METAL_ABOVE_LIVER_HU / HU_PER_UNIT)
    dense, near = dense[view.inside[tuple(dense.T)]], np.zeros(len(voxels), dtype=bool)
    if len(dense):
        near[in_liver] = np.isfinite(
            point_index(dense).query(voxels[in_liver], distance_upper_bound=_METAL_BLUR_VOXELS)[0]
        )
    return near
