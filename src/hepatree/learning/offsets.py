"""How generously each case is labelled.

Annotators differ in how wide and how deep they draw. A network that had to fit that would learn to recognise the
patient, and then draw other patients in an arbitrary style. So each case gets a learned offset to the log odds of
vessel. It counts in the loss, and is no part of the model.
"""

from collections.abc import Mapping

import torch
from torch import nn

from hepatree.learning.learner import Role
from hepatree.learning.losses import Prediction

_RATE = 0.08


class LabelOffsets(nn.Module):
    def __init__(self, counts: Mapping[Role, int]) -> None:
        super().__init__()
        self.counts = dict(counts)
        self.offsets = nn.Parameter(torch.zeros(sum(counts.values())))

    def rate(self, batch: int) -> float:
        """Adam takes larger steps for a case that it meets less often."""
        return float(_RATE * min(batch / self.counts[Role.CLEAN], 1) ** 0.5)

    def applied_to(self, prediction: Prediction, role: Role, cases: list[int]) -> Prediction:
        """The clean cases' offsets have a mean of zero, so the model draws in their average style."""
        own = dict(zip(self.counts, self.offsets.split(list(self.counts.values())), strict=True))[role]
        shifts = (own - own.mean() if role is Role.CLEAN else own)[cases]
        scores = prediction.log_probabilities
        is_background = torch.arange(scores.shape[1], device=scores.device) == 0
        return Prediction.of(scores - (shifts[:, None] * is_background)[..., None, None, None])
