"""Faults of single branches.

The label is trusted wherever it is plausible: it shows how wide and how deep this annotator draws,
which no model knows. So the unit of repair is a branch or a blob, never a voxel at a vessel's wall.
"""

import math
from dataclasses import replace

import numpy as np
from scipy.special import expit

from hepatree.anatomy.branches import split_into_pieces
from hepatree.anatomy.connect import FAINT_LOG_ODDS
from hepatree.anatomy.liver_anatomy import LiverAnatomy
from hepatree.geometry.volume import Volume
from hepatree.geometry.voxels import Array, point_index
from hepatree.inference.vessels import VesselEvidence
from hepatree.planning.density import liver_median_hu
from hepatree.repair.faults import Fault, FaultKind, LabelStyle
from hepatree.repair.match import LabelMatch
from hepatree.repair.wrong_trees import find_wrong_trees

_MIN_ML, _MIN_PART_ML = 0.03, 0.3
# A faint vessel that crosses thick slices leaves smaller pieces than this in good labels.
_MIN_BLOB_ML = 0.06
# A data set's labels are too wide or too narrow beyond these multiples of the model's volume.
_USUAL_WIDTHS = (0.6, 1.7)
# One that lacks this share of the sure vessels was drawn in haste, and gets no benefit of the doubt.
_HASTY_MISS_RATE, _HASTY_WIDTH = 0.3, 0.9
_ODD_BRANCH_WIDTH = 2.6
_MAX_GAP_MM = 25
_ROUND_ELONGATION = 2.0
_DIM_SHARE = 0.3
_SURE_LOG_ODDS = 5.0


def find_local_faults(
    ct: Volume, label: Volume, evidence: VesselEvidence, rooted: LiverAnatomy, style: LabelStyle
) -> list[Fault]:
    """Each voxel belongs to one fault at most, so any of them can be rejected without the others."""
    claimed = np.zeros_like(label.data, dtype=bool)
    faults: list[Fault] = []

    def accept(candidates: list[Fault]) -> Volume:
        """Returns the label with all the repairs so far."""
        for fault in candidates:
            free = ~claimed[tuple(fault.voxels.T)]
            if free.sum() * label.grid.voxel_ml >= _MIN_ML:
                faults.append(replace(fault, voxels=fault.voxels[free], classes=fault.classes[free]))
                claimed[tuple(fault.voxels.T)] = True
        return repaired(label, faults)

    mended = accept(_false_blobs(ct, LabelMatch(label, evidence)))
    if style.two_trees and evidence.two_trees:
        mended = accept(find_wrong_trees(mended, evidence, rooted))
    match = LabelMatch(mended, evidence)
    # What all labels of a set share is the set's habit, and may be a fault. What this label differs
    # by is how this scan's vessels look to an annotator, and the repair follows it.
    too_thick = style.width > _USUAL_WIDTHS[1]
    too_thin = style.width < (_HASTY_WIDTH if match.miss_rate > _HASTY_MISS_RATE else _USUAL_WIDTHS[0])
    styled = match.found_again(match.width / style.width if too_thick or too_thin else match.width, style.two_trees)
    accept(_missing(styled, match.miss_rate, rooted))
    accept(_wrong_widths(styled, too_thick, too_thin))
    return faults


def repaired(label: Volume, faults: list[Fault]) -> Volume:
    data = label.data.copy(order="K")
    for fault in faults:
        data[tuple(fault.voxels.T)] = fault.classes
    return Volume(data, label.grid)


def _missing(match: LabelMatch, miss_rate: float, rooted: LiverAnatomy) -> list[Fault]:
    """By Bayes' rule, the more seldom a label misses vessels, the more its silence counts against one."""
    if not len(match.seen):
        return []
    lacking = ~match.covered[match.seen_points] & (match.label.data[tuple(match.seen.T)] == 0)
    voxels, points = match.seen[lacking], match.seen_points[lacking]
    graph = match.found.graph
    log_odds = match.evidence.log_odds_at(graph.points_mm)
    # A gap has labelled vessel at two ends: above its first point, and below its last.
    labelled_ends = (match.covered[graph.parents] & (graph.parents >= 0)).astype(int)
    np.add.at(labelled_ends, graph.parents[match.covered & (graph.parents >= 0)], 1)
    # What hangs from no root is noise, or a lesion's own vessel.
    hangs = np.bincount(points, rooted.vessels.data[tuple(voxels.T)] > 0, len(log_odds)) > 0
    is_sure = match.evidence.log_odds_of_point >= _SURE_LOG_ODDS
    faults = []
    for rows in split_into_pieces(voxels):
        own = np.unique(points[rows])
        if log_odds[own].mean() + math.log(miss_rate) <= 0 or not hangs[own].any():
            continue
        span_mm = np.linalg.norm(np.ptp(graph.points_mm[own], axis=0))
        kind = FaultKind.GAP if labelled_ends[own].sum() >= 2 and span_mm < _MAX_GAP_MM else FaultKind.MISSING
        # A reviewer may want a branch's clear trunk without its faint twigs, so they are separate findings.
        for part in _sure_parts(voxels[rows], is_sure[points[rows]], match.label.grid.voxel_ml):
            mine = voxels[rows[part]]
            confidence = expit(match.evidence.log_odds_at(match.mm(mine)) / 2 - 1.5 + math.log(miss_rate) / 2).mean()
            faults.append(Fault(kind, mine, match.found.labels.data[tuple(mine.T)], confidence))
    return faults


def _sure_parts(voxels: Array, is_sure: Array, voxel_ml: float) -> list[Array]:
    """The rows of each sure piece that is large enough to judge, and then all the other rows."""
    sure = np.flatnonzero(is_sure)
    parts = [sure[rows] for rows in split_into_pieces(voxels[sure]) if len(rows) * voxel_ml >= _MIN_PART_ML]
    rest = np.setdiff1d(np.arange(len(voxels)), np.concatenate([np.zeros(0, dtype=int), *parts]))
    return [*parts, rest] if len(rest) * voxel_ml >= _MIN_PART_ML else [np.arange(len(voxels))]


def _false_blobs(ct: Volume, match: LabelMatch) -> list[Fault]:
    """The model's doubt is not enough, since it misses faint veins. The shape or the CT must agree."""
    drawn, evidence = match.drawn, match.evidence
    if not len(drawn):
        return []
    supported = evidence.log_odds_at(match.mm(drawn)) > FAINT_LOG_ODDS
    liver_hu = liver_median_hu(ct, evidence.liver.crop(evidence.box))
    contrast = max(float(ct.data[tuple(match.seen.T)].mean()) - liver_hu, 1)

    def judge(rows: Array, stands_alone: bool) -> list[Fault]:
        if len(rows) * match.label.grid.voxel_ml < _MIN_BLOB_ML:
            return []
        voxels = drawn[rows]
        scatter = np.cov(match.mm(voxels).T, ddof=0) + np.eye(3) * match.label.grid.spacing_mm.max() ** 2 / 12
        thickness, breadth, length = np.sqrt(np.linalg.eigvalsh(scatter))
        is_round = length < _ROUND_ELONGATION * (breadth if stands_alone else thickness)
        is_dim = ct.data[tuple(voxels.T)].mean() - liver_hu < _DIM_SHARE * contrast
        signs = int(stands_alone) + int(is_round) + int(is_dim)
        confidence = (0.95 if signs == 3 else 0.75) * (1 - supported[rows].mean())
        return [Fault(FaultKind.BLOB, voxels, np.zeros(len(rows), np.uint8), confidence)] if signs >= 2 else []

    faults = []
    for rows in split_into_pieces(drawn):
        if supported[rows].mean() < 0.25:
            faults += judge(rows, stands_alone=True)
            continue
        strays = rows[~supported[rows] & ~match.on_found_vessel[rows]]
        for part in split_into_pieces(drawn[strays]):
            faults += judge(strays[part], stands_alone=False)
    return faults


def _wrong_widths(match: LabelMatch, all_thick: bool, all_thin: bool) -> list[Fault]:
    """Every vessel, if that is the data set's habit, or else the branches that are far from the label's usual width."""
    if not match.covered.any():
        return []
    graph, found, label = match.found.graph, match.found.labels.data, match.label.data
    drawn, seen = match.drawn[match.on_found_vessel], match.seen[match.covered[match.seen_points]]
    drawn_branch = graph.branch_of_point[match.drawn_points[match.on_found_vessel]]
    seen_branch = graph.branch_of_point[match.seen_points[match.covered[match.seen_points]]]
    drawn_size, seen_size = (
        np.bincount(each, minlength=len(graph.branch_parents)) for each in (drawn_branch, seen_branch)
    )
    # A short stretch says little, so each branch starts from the label's usual width.
    prior = 0.25 / match.label.grid.voxel_ml
    relative = (drawn_size + prior * match.width) / (seen_size + prior) / match.width
    thick = (relative > _ODD_BRANCH_WIDTH) | all_thick
    thin = (relative < 1 / _ODD_BRANCH_WIDTH) | all_thin

    excess = drawn[thick[drawn_branch] & (found[tuple(drawn.T)] == 0)]
    lack = seen[thin[seen_branch] & (label[tuple(seen.T)] == 0)]
    trees = label[tuple(drawn[point_index(match.mm(drawn)).query(match.mm(lack))[1]].T)] if len(drawn) else lack[:, 0]
    confidence = 0.6
    return [
        Fault(kind, voxels[rows], classes[rows], confidence)
        for kind, voxels, classes in (
            (FaultKind.TOO_THICK, excess, np.zeros(len(excess), np.uint8)),
            (FaultKind.TOO_THIN, lack, trees),
        )
        for rows in split_into_pieces(voxels)
    ]
