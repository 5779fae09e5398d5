"""Scores for lesions, which count them as well as their voxels."""

from dataclasses import dataclass

import numpy as np

from hepatree.anatomy.lesions import numbered_lesions
from hepatree.geometry.volume import Volume
from hepatree.geometry.voxels import label_boxes
from hepatree.metrics.overlap import overlap

COUNTED_ML, FOUND_SHARE = 0.5, 0.3


@dataclass(frozen=True)
class LesionScores:
    dice: float | None  # None where the reference has no lesion.
    lesions: float  # Those of the reference from COUNTED_ML.
    found: float  # Of those, the ones that are covered by FOUND_SHARE.
    false: float  # The found ones from COUNTED_ML that touch no true one.


def lesion_scores(found: Volume, reference: Volume) -> LesionScores:
    """The masks share one grid."""
    covered, touched = _shares_covered(reference, found), _shares_covered(found, reference)
    dice = overlap(found.data, reference.data).dice if reference.data.any() else None
    return LesionScores(dice, len(covered), sum(each >= FOUND_SHARE for each in covered), touched.count(0))


def _shares_covered(lesions: Volume, other: Volume) -> list[float]:
    numbers, shares = numbered_lesions(lesions).data, []
    for number, box in label_boxes(numbers).items():
        own = numbers[box] == number
        if np.count_nonzero(own) * lesions.grid.voxel_ml >= COUNTED_ML:
            shares.append(float(np.mean(other.data[box][own] > 0)))
    return shares
