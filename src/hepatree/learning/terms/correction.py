"""Lcl: learning from noisy labels once confident learning has corrected them."""

from torch import Tensor

from hepatree.learning.confident import flag_label_errors, most_probable
from hepatree.learning.labels import classes_of, corrected, soft_targets
from hepatree.learning.losses import Comparison
from hepatree.learning.step import Role, Step
from hepatree.prepare.cache import OUTSIDE

SOFT_CORRECTION = 0.8


def correct_labels(codes: Tensor, probabilities: Tensor) -> Tensor:
    """Pool the batch, and move each flagged voxel to the most probable other class."""
    flat = codes.flatten().clone()
    inside = (flat != OUTSIDE).nonzero()[:, 0]
    labels = classes_of(flat.index_select(0, inside)).long()
    if not labels.any():
        return codes
    judged = probabilities.transpose(0, 1).flatten(1).gather(1, inside.expand(probabilities.shape[1], -1))
    flagged = flag_label_errors(labels, judged).nonzero()[:, 0]
    # A flagged label is never the most probable class, so the most probable one is another.
    flat[inside[flagged]] = corrected(flat[inside[flagged]], most_probable(judged[:, flagged]))
    return flat.view(codes.shape)


def self_denoising(step: Step) -> Tensor:
    batch = step.batches[Role.NOISY]
    classes = batch.pool.classes
    codes = correct_labels(batch.codes, step.teacher[Role.NOISY].with_classes(classes).probabilities)
    batch.write_back(codes)
    target = soft_targets(codes, classes, SOFT_CORRECTION)
    fit = Comparison(step.student[Role.NOISY].with_classes(classes), target, batch.inside)
    return fit.cross_entropy() + fit.focal()
