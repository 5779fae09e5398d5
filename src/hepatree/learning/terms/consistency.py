"""Lc: the student agrees with its teacher, whatever the labels say."""

import torch
from torch import Tensor

from hepatree.learning.losses import Comparison
from hepatree.learning.step import Step


def teacher_consistency(step: Step) -> Tensor:
    errors = [
        Comparison(step.student[role], step.teacher[role].probabilities, batch.inside).squared_error()
        for role, batch in step.batches.items()
    ]
    return torch.stack(errors).mean()
