"""Terms in which two networks agree with each other, whatever the labels say."""

from torch import Tensor

from hepatree.learning.labels import soft_targets
from hepatree.learning.losses import Comparison, Prediction, mean
from hepatree.learning.step import Step


def teacher_consistency(step: Step) -> Tensor:
    """Lc, on every set."""
    return mean(
        Comparison(step.student(role), step.partner(role).probabilities, batch.inside).squared_error()
        for role, batch in step.batches.items()
    )


def cross_pseudo_supervision(step: Step) -> Tensor:
    """Lcps: each twin learns the other's hard prediction."""

    def learns(pupil: Prediction, master: Prediction, inside: Tensor) -> Tensor:
        target = soft_targets(master.hard_labels, classes=master.probabilities.shape[1])
        return Comparison(pupil, target, inside).cross_entropy()

    return mean(
        learns(step.student(role), step.partner(role), step.batches[role].inside)
        + learns(step.partner(role), step.student(role), step.batches[role].inside)
        for role in step.unsupervised
    )


def interpolation_consistency(step: Step) -> Tensor:
    """Lict: at each scale, the student on a mix of two inputs matches that mix of its partner's outputs."""
    errors = []
    for scale, prediction in enumerate(step.student_on_mix):
        target = step.mix([step.partner(role, scale).probabilities.detach() for role in step.unsupervised])
        errors.append(Comparison(prediction, target, step.mixed_inside).squared_error())
    return mean(errors)
