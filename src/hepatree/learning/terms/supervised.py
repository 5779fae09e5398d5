"""Ls: learning from labels as they are."""

from torch import Tensor

from hepatree.learning.labels import soft_targets
from hepatree.learning.losses import Comparison
from hepatree.learning.step import Role, Step


def supervised(step: Step, role: Role = Role.CLEAN) -> Tensor:
    batch = step.batches[role]
    classes = batch.pool.classes
    fit = Comparison(step.student[role].with_classes(classes), soft_targets(batch.codes, classes), batch.inside)
    return 0.5 * fit.cross_entropy() + 0.5 * fit.dice() + fit.focal() + 0.5 * fit.boundary(batch.distance)


def uncorrected(step: Step) -> Tensor:
    """The noisy labels, taken as clean."""
    return supervised(step, Role.NOISY)
