"""Ls: learning from labels as they are."""

from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

from hepatree.learning.learner import SCALES, Role
from hepatree.learning.losses import Comparison, Prediction, mean
from hepatree.learning.step import Step
from hepatree.structures import HEPATIC, PORTAL

HUANG_BETA = 6


def supervised(step: Step, role: Role = Role.CLEAN) -> Tensor:
    """MTCL's Ls."""
    fit = step.compare(step.student(role), role)
    return 0.5 * fit.cross_entropy() + 0.5 * fit.dice() + fit.focal() + 0.5 * fit.boundary(step.batches[role].distance)


def right_tree(step: Step) -> Tensor:
    """Portal against hepatic, as a mean over the vessels' voxels, which are too few to count for much in Ls.

    Each scale answers by itself. That gives the coarse levels, which see where a vessel leads, a reason to learn it.
    """
    batch, losses = step.batches[Role.CLEAN], []
    has_trees = batch.pool.classes > HEPATIC
    patch, *place = (((batch.codes == PORTAL) | (batch.codes == HEPATIC)) & has_trees).nonzero(as_tuple=True)
    is_hepatic = (batch.codes[patch, *place] == HEPATIC).float()
    for scale in range(SCALES):
        logits = (
            step.student.logits(Role.CLEAN, scale).movedim(1, -1)[patch, *(each >> scale for each in place)].float()
        )
        losses.append(binary_cross_entropy_with_logits(logits[:, -1] - logits[:, PORTAL], is_hepatic, reduction="sum"))
    return mean(losses) / max(len(patch), 1)


def coarse_scales(step: Step) -> Tensor:
    """Each coarse scale's own answer, against a sample of the labels. It keeps the levels with the most context."""
    batch, fits = step.batches[Role.CLEAN], []
    for scale in range(1, SCALES):
        every = slice(1 << scale - 1, None, 1 << scale)
        target, inside = (each[..., every, every, every] for each in (batch.target, batch.inside))
        prediction = Prediction.of(step.student.logits(Role.CLEAN, scale))
        fits.append(Comparison(prediction.with_classes(batch.pool.classes), target, inside))
    return mean(fit.cross_entropy() + fit.dice() for fit in fits)


def uncorrected(step: Step) -> Tensor:
    """The noisy labels, taken as clean."""
    return supervised(step, Role.NOISY)


def supervised_at_all_scales(step: Step) -> Tensor:
    """DC-Multi-CL's Ls, for a twin as well as the student."""
    networks = [step.student, step.partner] if step.has_twin else [step.student]
    fits = [step.compare(prediction, Role.CLEAN) for network in networks for prediction in network.scales(Role.CLEAN)]
    return mean(fit.dice() + fit.cross_entropy() for fit in fits)


def weighted_dice(step: Step) -> Tensor:
    """Huang's loss: 1 − TP / (TP + ½β(FP + FN)), which is this function of 1 − Dice."""
    plain = step.compare(step.student(Role.CLEAN), Role.CLEAN).dice()
    return HUANG_BETA * plain / (1 + (HUANG_BETA - 1) * plain)
