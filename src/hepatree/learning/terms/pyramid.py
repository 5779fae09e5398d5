"""Lurpc: the student's scales agree with their mean, except where they are unsure (Luo et al. 2021)."""

import torch
from torch import Tensor

from hepatree.learning.losses import Prediction, mean
from hepatree.learning.step import Step


def pyramid_consistency(step: Step) -> Tensor:
    return mean(rectified_spread(step.student.scales(role), step.batches[role].inside) for role in step.unsupervised)


def mixed_pyramid_consistency(step: Step) -> Tensor:
    """On the input that interpolation consistency mixed."""
    return rectified_spread(step.student_on_mix, step.mixed_inside)


def rectified_spread(scales: list[Prediction], inside: Tensor) -> Tensor:
    """Equation 4 of DC-Multi-CL."""
    average = torch.stack([scale.probabilities for scale in scales]).mean(dim=0)
    log_average = (average + 1e-12).log()
    error = total_weight = penalty = average.new_zeros(())
    for scale in scales:
        divergence = (scale.probabilities * (scale.log_probabilities - log_average)).sum(dim=1) * inside
        weights = (-divergence).exp()
        error = error + ((scale.probabilities - average).square().mean(dim=1) * weights * inside).sum()
        total_weight = total_weight + weights.sum()
        penalty = penalty + divergence.mean()
    return (error / total_weight + penalty) / len(scales)
