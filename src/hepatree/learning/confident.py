"""Confident learning (Northcutt et al. 2021): which labels does a model's evidence contradict?

`labels` has shape (n,) and `probabilities` (classes, n). The small rules are those of cleanlab's
`prune_by_class`, which the tests compare against.
"""

from collections.abc import Iterator

import torch
from torch import Tensor

_TOLERANCE = 1e-6
# So many voxels at a time stay in a CPU's cache, and their counts are exact in float32.
_CHUNK = 1 << 18


def confident_joint(labels: Tensor, probabilities: Tensor) -> Tensor:
    """Estimate how many voxels labelled i (row) are truly j (column). Divided by n, this is Q."""
    return _joint_and_own(labels, probabilities)[0]


def _joint_and_own(labels: Tensor, probabilities: Tensor) -> tuple[Tensor, Tensor]:
    """The joint, and each voxel's probability of its own label."""
    classes = len(probabilities)
    own = torch.empty_like(probabilities[0])
    # Comparisons are written as 0 and 1 into these, which a CPU does many times faster than as new booleans.
    workspace = probabilities.new_empty((3, classes, min(_CHUNK, len(own))))

    def chunks() -> Iterator[tuple[Tensor, ...]]:
        for some, chances, some_own in zip(
            labels.split(_CHUNK), probabilities.split(_CHUNK, 1), own.split(_CHUNK), strict=True
        ):
            members, first, second = workspace[..., : len(some)]
            first[0].copy_(some)
            for label, row in enumerate(members):
                torch.eq(first[0], label, out=row)
            yield members, chances, some_own, first, second

    labelled, total_own = torch.zeros((2, classes), device=labels.device, dtype=torch.float64)
    for members, chances, some_own, weighed, _ in chunks():
        labelled += members.sum(dim=1)
        total_own += torch.mul(members, chances, out=weighed).sum(dim=1)
        torch.amax(weighed, dim=0, out=some_own)
    # No voxel can reach the threshold of a class that has none.
    thresholds = (total_own / labelled).nan_to_num(nan=2.0).clamp(min=2 * _TOLERANCE) - _TOLERANCE

    counts = labelled.new_zeros((classes, classes))
    for members, chances, _, guesses, spare in chunks():
        torch.ge(chances, thresholds[:, None].to(chances.dtype), out=guesses)
        # Where several classes reach their thresholds, the most probable class counts.
        most_probable = spare.zero_().scatter_(0, chances.max(dim=0, keepdim=True).indices, 1)
        guesses.lerp_(most_probable, guesses.sum(dim=0).sub_(1).clamp_(0, 1))
        counts += torch.stack([torch.dot(row, column) for row in members for column in guesses]).view_as(counts)
    counts.diagonal().clamp_(min=1)
    return _round_rows(counts / counts.sum(dim=1, keepdim=True) * labelled[:, None], labelled), own


def flag_label_errors(labels: Tensor, probabilities: Tensor) -> Tensor:
    """In each class, flag as many of the least probable voxels as the joint says are wrong."""
    joint, own = _joint_and_own(labels, probabilities)
    wrong = joint.sum(dim=1) - joint.diagonal().clamp(min=1)
    # A label with more than half the probability is never flagged, so only the others need ranking.
    doubted = (own <= 0.5).nonzero()[:, 0]
    own = own.index_select(0, doubted)
    # Numbers above zero sort as their bits do, and whole numbers sort much faster.
    order = own.view(torch.int32 if own.itemsize == 4 else torch.int64).argsort(stable=True)
    doubted, own = doubted.index_select(0, order), own.index_select(0, order)
    theirs = labels.index_select(0, doubted)
    among_lowest = torch.zeros_like(doubted, dtype=torch.bool)
    for label, count in enumerate(wrong):
        among_lowest |= (is_member := theirs == label) & (is_member.cumsum(0) <= count)
    outranked = probabilities.gather(1, doubted.expand(len(wrong), -1)).amax(dim=0) > own + _TOLERANCE
    return torch.zeros_like(labels, dtype=torch.bool).scatter_(0, doubted, among_lowest & outranked)


def _round_rows(counts: Tensor, totals: Tensor) -> Tensor:
    """Round so that each row keeps its total: the largest remainders go up."""
    floor = counts.floor()
    rank = (counts - floor).argsort(dim=1, descending=True, stable=True).argsort(dim=1)
    return (floor + (rank < (totals - floor.sum(dim=1))[:, None])).long()
