"""Our own terms: a noisy label is evidence, to be weighed by how well it has done in this very patch."""

from dataclasses import replace

import torch
from torch import Tensor

from hepatree.learning.learner import Role
from hepatree.learning.losses import Comparison, mean
from hepatree.learning.step import Step

# Imagined voxels, in which the label says nothing about the truth. They outweigh a class that is hardly there.
_PRIOR_VOXELS = 100
_NEWTON_STEPS = 12
# The target's log odds are multiplied by this. Soft targets would blur the student, and the teacher after it.
_SHARPNESS = 3
# The teacher's volume is that of its voxels above this probability.
_VESSEL_THRESHOLD = 0.35
_TINY = 1e-8


def label_as_evidence(step: Step) -> Tensor:
    """The student learns the teacher's prediction, as Bayes' rule revises it by the label. Without one, it stands."""
    losses = []
    for role in step.unsupervised:
        batch = step.batches[role]
        prior = step.judge(role)(role).probabilities
        target = decided(posterior(prior, batch.target, batch.inside), prior, batch.inside)
        fit = Comparison(step.student(role), target, batch.inside)
        losses.append(0.5 * fit.cross_entropy() + 0.5 * fit.dice() + fit.focal())
    return mean(losses)


def label_as_ranking(step: Step) -> Tensor:
    """A sparse label still says which vessels are the clearest. Its case's offset takes up how sparse it is.

    Each patch counts as far as the teacher agrees with what is labelled, so an empty or misplaced label counts little.
    """
    if Role.NOISY not in step.batches:
        return step.batches[Role.CLEAN].image.new_zeros(())
    fit = step.compare(step.student(Role.NOISY), Role.NOISY, with_offsets=True)
    labelled = ((1 - fit.target[:, 0]) * fit.inside).flatten(1)
    believed = 1 - step.judge(Role.NOISY)(Role.NOISY).probabilities[:, 0].flatten(1)
    trust = (labelled * believed).sum(dim=1) / (labelled.sum(dim=1) + _PRIOR_VOXELS)
    fit = replace(fit, inside=fit.inside * trust.view(-1, 1, 1, 1))
    return 0.5 * fit.cross_entropy() + 0.5 * trust.mean() * fit.dice() + fit.focal()


@torch.no_grad()
def posterior(prior: Tensor, labels: Tensor, inside: Tensor) -> Tensor:
    """Revise class probabilities by one-hot labels, which may have other classes. Each patch is taken alone.

    A label that is empty or misplaced here is independent of the teacher, so it changes nothing.
    """
    shape = prior.shape
    prior, labels, inside = prior.flatten(2), labels.flatten(2), inside.flatten(1)
    counts = prior @ labels.mT
    chance = counts.sum(dim=1, keepdim=True) / inside.sum(dim=1).clamp(min=1)[:, None, None]
    likelihood = (counts + _PRIOR_VOXELS * chance) / (counts.sum(dim=2, keepdim=True) + _PRIOR_VOXELS)
    joint = prior * (likelihood @ labels) + _TINY
    return (joint / joint.sum(dim=1, keepdim=True)).view(shape)


@torch.no_grad()
def decided(revised: Tensor, prior: Tensor, inside: Tensor) -> Tensor:
    """Sharpen the revised probabilities, and give each patch the volume of vessel that the teacher sees in it."""
    shape = revised.shape
    revised, prior, inside = revised.flatten(2), prior.flatten(2), inside.flatten(1)
    trees, volume = revised[:, 1:].sum(dim=1), ((prior[:, 0] < 1 - _VESSEL_THRESHOLD) * inside).sum(dim=1)
    vessel = _with_volume(_SHARPNESS * (trees / revised[:, 0]).log(), volume, inside)
    return torch.cat([1 - vessel[:, None], revised[:, 1:] * (vessel / trees)[:, None]], dim=1).view(shape)


def _with_volume(log_odds: Tensor, volume: Tensor, inside: Tensor) -> Tensor:
    """Shift the log odds until they hold this volume. So a label may say where vessel is, but not how much.

    Otherwise labels drawn too thick, or too sparse, would drag teacher and student after them.
    """
    for _ in range(_NEWTON_STEPS):
        vessel = log_odds.sigmoid() * inside
        slope = (vessel * (1 - vessel)).sum(dim=1) + _TINY
        log_odds = log_odds + ((volume - vessel.sum(dim=1)) / slope).clamp(-1, 1)[:, None]
    return log_odds.sigmoid()
