"""Scores for Couinaud's segments."""

from dataclasses import dataclass

import numpy as np

from hepatree.geometry.voxels import Array

_LABELS, _LEFT = 9, [2, 3, 4]


@dataclass(frozen=True)
class SegmentScores:
    dice: float  # The mean over the segments that either side has.
    left_share_error: float  # In the share of the liver that segments 2 to 4 take up.


def segment_scores(found: Array, reference: Array) -> SegmentScores:
    pairs = np.bincount((found * np.uint8(_LABELS) + reference).ravel(order="K"), minlength=_LABELS**2)
    pairs = pairs.reshape(_LABELS, _LABELS)
    sizes = np.stack([pairs.sum(axis=1), pairs.sum(axis=0)])
    sizes[:, 0] = 0
    present = sizes.any(axis=0)
    dice = 2 * pairs.diagonal()[present] / sizes.sum(axis=0)[present]
    found_share, true_share = sizes[:, _LEFT].sum(axis=1) / sizes.sum(axis=1).clip(min=1)
    return SegmentScores(float(dice.mean()) if present.any() else 1.0, float(abs(found_share - true_share)))
