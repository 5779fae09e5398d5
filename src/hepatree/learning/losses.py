"""Losses between a prediction and a target, hard or soft. Each is lowest where the two are equal.

Tensors have shape (batch, classes, ...), class 0 is the background, and only the voxels of
`inside` count. Means are over all the voxels, so a patch with little inside has little weight.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

_EPSILON = 1e-5


def mean(losses: Iterable[Tensor]) -> Tensor:
    return torch.stack(list(losses)).mean()


@dataclass(frozen=True)
class Prediction:
    log_probabilities: Tensor

    @classmethod
    def of(cls, logits: Tensor) -> "Prediction":
        return cls(logits.contiguous().float().log_softmax(dim=1))

    @cached_property
    def probabilities(self) -> Tensor:
        return self.log_probabilities.exp()

    @property
    def hard_labels(self) -> Tensor:
        """Vessel or not comes first, and the tree second: two trees that share a vessel must not lose it."""
        probabilities = self.probabilities.detach()
        return (probabilities[:, 0] < 0.5) * (1 + probabilities[:, 1:].max(dim=1).indices)

    def with_classes(self, classes: int) -> "Prediction":
        """Merge the trees for labels that do not tell them apart: such labels then say nothing about trees."""
        if classes == self.log_probabilities.shape[1]:
            return self
        background, portal, hepatic = self.log_probabilities.unbind(dim=1)
        return Prediction(torch.stack([background, torch.logaddexp(portal, hepatic)], dim=1))


@dataclass(frozen=True)
class Comparison:
    """A prediction beside its target. The losses share their intermediate results."""

    prediction: Prediction
    target: Tensor
    inside: Tensor  # 0 or 1, of shape (batch, ...).

    @cached_property
    def _weights(self) -> Tensor:
        return self.inside / self.inside.numel()

    @cached_property
    def _negative_log_likelihood(self) -> Tensor:
        return (self.prediction.log_probabilities * (self.target * -self._weights[:, None])).sum(dim=1)

    @cached_property
    def _error(self) -> Tensor:
        return self.prediction.probabilities - self.target

    @cached_property
    def _missed(self) -> Tensor:
        return self._error[:, 0] * self.inside

    def cross_entropy(self) -> Tensor:
        return self._negative_log_likelihood.sum()

    def focal(self) -> Tensor:
        """γ = 2. The factor is the probability that is misplaced, which is 1 − p for a hard label."""
        misplaced = self._error.relu().sum(dim=1)
        return (misplaced.square() * self._negative_log_likelihood).sum()

    def dice(self) -> Tensor:
        """1 − Dice of all vessels together, as |p − t| / (|p| + |t|), which also holds for soft targets."""
        sizes = 2 * ((1 - self.target[:, 0]) * self.inside).sum() - self._missed.sum()
        return self._missed.abs().sum() / (sizes + _EPSILON)

    def boundary(self, signed_distance: Tensor) -> Tensor:
        """Kervadec's boundary loss, less its value at the target: the same gradient, and never negative."""
        return (self._missed * signed_distance * -self._weights).sum()

    def squared_error(self) -> Tensor:
        return (self._error.square().sum(dim=1) * self._weights).sum() / self.target.shape[1]
