"""Confident learning (Northcutt et al. 2021): which labels does a model's evidence contradict?

`labels` has shape (n,) and `probabilities` (classes, n). The small rules are those of cleanlab's
`prune_by_class`, which the tests compare against.
"""

import torch
from torch import Tensor

_TOLERANCE = 1e-6


def confident_joint(labels: Tensor, probabilities: Tensor) -> Tensor:
    """Estimate how many voxels labelled i (row) are truly j (column). Divided by n, this is Q."""
    classes = len(probabilities)
    labelled = torch.bincount(labels, minlength=classes)
    own = probabilities.gather(0, labels[None])[0]
    mean_own = torch.bincount(labels, weights=own.double(), minlength=classes) / labelled
    # No voxel can reach the threshold of a class that has none.
    thresholds = mean_own.nan_to_num(nan=2.0).clamp(min=2 * _TOLERANCE) - _TOLERANCE
    confident = probabilities >= thresholds[:, None].to(probabilities.dtype)
    votes = confident.sum(dim=0, dtype=torch.uint8)
    guess = most_probable(probabilities * (confident | (votes > 1)))
    cells = torch.where(votes > 0, labels * classes + guess, classes**2)
    counts = torch.bincount(cells, minlength=classes**2 + 1)[:-1].view(classes, classes)
    counts.diagonal().clamp_(min=1)
    return _round_rows(counts.double() / counts.sum(dim=1, keepdim=True) * labelled[:, None], labelled)


def flag_label_errors(labels: Tensor, probabilities: Tensor) -> Tensor:
    """In each class, flag as many of the least probable voxels as the joint says are wrong."""
    joint = confident_joint(labels, probabilities)
    wrong = (joint.sum(dim=1) - joint.diagonal().clamp(min=1)).clamp(min=0).tolist()
    own = probabilities.gather(0, labels[None])[0]
    # A label with more than half the probability is never flagged, so only the others need ranking.
    doubted = (own <= 0.5).nonzero()[:, 0]
    doubted = doubted[own[doubted].argsort(stable=True)]
    flags = torch.zeros_like(labels, dtype=torch.bool)
    for label, count in enumerate(wrong):
        lowest = doubted[labels[doubted] == label][:count]
        flags[lowest] = probabilities[:, lowest].amax(dim=0) > own[lowest] + _TOLERANCE
    return flags


def most_probable(probabilities: Tensor) -> Tensor:
    """argmax over the first axis, which on a CPU is many times slower than these comparisons."""
    best, choice = probabilities[0], torch.zeros_like(probabilities[0], dtype=torch.uint8)
    for label in range(1, len(probabilities)):
        choice = torch.maximum(choice, (probabilities[label] > best).to(torch.uint8) * label)
        best = torch.maximum(best, probabilities[label])
    return choice


def _round_rows(counts: Tensor, totals: Tensor) -> Tensor:
    """Round so that each row keeps its total: the largest remainders go up."""
    floor = counts.floor()
    rank = (counts - floor).argsort(dim=1, descending=True, stable=True).argsort(dim=1)
    return (floor + (rank < (totals - floor.sum(dim=1))[:, None])).long()
