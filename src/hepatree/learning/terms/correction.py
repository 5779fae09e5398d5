"""Lcl: learning from noisy labels once confident learning has corrected them."""

import torch
from torch import Tensor

from hepatree.learning.confident import flag_label_errors
from hepatree.learning.labels import classes_of, corrected, soft_targets
from hepatree.learning.learner import Role
from hepatree.learning.losses import Comparison, Prediction
from hepatree.learning.step import Step
from hepatree.prepare.cache import OUTSIDE

SOFT_CORRECTION = 0.8
# From the finest scale to the coarsest. In whole numbers, so that a tie at one half is exact.
VOTES = (4, 3, 2, 1)


def correct_labels(codes: Tensor, judges: list[Tensor]) -> Tensor:
    """Pool the batch, and move each flagged voxel to the most probable other class.

    `judges` holds one set of probabilities, or one for each scale, finest first.
    """
    flat = codes.flatten().clone()
    inside = (flat != OUTSIDE).nonzero()[:, 0]
    labels = classes_of(flat.index_select(0, inside)).long()
    if not labels.any():
        return codes
    judges = [judge.transpose(0, 1).flatten(1).gather(1, inside.expand(judge.shape[1], -1)) for judge in judges]
    flagged = vote([flag_label_errors(labels, judge) for judge in judges]).nonzero()[:, 0]
    others = judges[0][:, flagged].scatter(0, labels[None, flagged], -1.0)
    flat[inside[flagged]] = corrected(flat[inside[flagged]], others.argmax(dim=0))
    return flat.view(codes.shape)


def vote(flags: list[Tensor]) -> Tensor:
    weights = VOTES[: len(flags)]
    tally = torch.stack([weight * each.to(torch.uint8) for weight, each in zip(weights, flags, strict=True)]).sum(dim=0)
    return 2 * tally >= sum(weights)


def self_denoising(step: Step, correction: float = SOFT_CORRECTION) -> Tensor:
    """MTCL: the teacher judges, and the corrected labels replace the noisy ones from then on."""
    codes = _judged_by(step, [step.judge(Role.NOISY)(Role.NOISY)])
    step.batches[Role.NOISY].write_back(codes)
    return _learn_from(step, codes, correction)


def hard_self_denoising(step: Step) -> Tensor:
    return self_denoising(step, correction=1.0)


def multi_scale_denoising(step: Step) -> Tensor:
    """Multi-CL: the partner's four scales vote. Equation 10 halves the loss."""
    return _learn_from(step, _judged_by(step, step.judge(Role.NOISY).scales(Role.NOISY)), SOFT_CORRECTION) / 2


@torch.no_grad()
def _judged_by(step: Step, judges: list[Prediction]) -> Tensor:
    batch = step.batches[Role.NOISY]
    merged = [Prediction(judge.log_probabilities.detach()).with_classes(batch.pool.classes) for judge in judges]
    return correct_labels(batch.codes, [judge.probabilities for judge in merged])


def _learn_from(step: Step, codes: Tensor, correction: float) -> Tensor:
    batch = step.batches[Role.NOISY]
    classes = batch.pool.classes
    fit = Comparison(
        step.student(Role.NOISY).with_classes(classes), soft_targets(codes, classes, correction), batch.inside
    )
    # Without a vessel label nothing can be judged, and the batch would teach that all is background.
    has_vessel = ((classes_of(batch.codes) > 0) & (batch.codes != OUTSIDE)).any()
    return (fit.cross_entropy() + fit.focal()) * has_vessel
