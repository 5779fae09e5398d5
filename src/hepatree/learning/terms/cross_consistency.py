"""CCT: auxiliary decoders, given perturbed features, match the main decoder (Ouali et al. 2020)."""

import torch
from torch import Tensor

from hepatree.learning.losses import Comparison, Prediction, mean
from hepatree.learning.step import Step
from hepatree.nets.device import mixed_precision


def _jitter(features: Tensor) -> Tensor:
    return features * torch.empty_like(features[:1]).uniform_(0.7, 1.3)


def _drop_channels(features: Tensor) -> Tensor:
    kept = torch.rand(features.shape[:2], device=features.device) > 0.3
    return features * (kept / 0.7).to(features.dtype).view(*kept.shape, *[1] * (features.dim() - 2))


def _drop_most_active(features: Tensor) -> Tensor:
    activity = features.detach().mean(dim=1, keepdim=True)
    peak = activity.amax(dim=tuple(range(1, activity.dim())), keepdim=True)
    return features * (activity < peak * torch.empty_like(peak).uniform_(0.7, 0.9))


PERTURBATIONS = (_jitter, _drop_channels, _drop_most_active)


def cross_consistency(step: Step) -> Tensor:
    """The main decoder is the target, so it gets no gradient from this."""
    learner, errors = step.student_learner, []
    for role in step.unsupervised:
        skips = [step.student.by_role(skip)[role] for skip in step.student.skips]
        target = step.student(role).probabilities.detach()
        for perturb, decoder, head in zip(
            PERTURBATIONS, learner.auxiliary_decoders, learner.auxiliary_heads, strict=True
        ):
            with mixed_precision(target.device):
                logits = head(decoder([perturb(skip) for skip in skips])[0])
            errors.append(Comparison(Prediction.of(logits), target, step.batches[role].inside).squared_error())
    return mean(errors)
