"""One training step's batches and predictions. Each forward pass runs once, when a term first asks for it."""

from dataclasses import dataclass
from enum import StrEnum
from functools import cached_property

import torch
from torch import Tensor, nn

from hepatree.learning.losses import Prediction
from hepatree.learning.patches import Batch
from hepatree.nets.device import mixed_precision

TEACHER_NOISE, TEACHER_NOISE_LIMIT = 0.1, 0.2


class Role(StrEnum):
    CLEAN = "clean"
    NOISY = "noisy"


@dataclass
class Step:
    batches: dict[Role, Batch]
    student_network: nn.Module
    teacher_network: nn.Module | None = None

    @cached_property
    def student(self) -> dict[Role, Prediction]:
        return self._predict(self.student_network, self._images)

    @cached_property
    def teacher(self) -> dict[Role, Prediction]:
        """On a perturbed input, and without a gradient."""
        assert self.teacher_network is not None
        # Only the intensities: the other channels are geometry.
        images = self._images.clone()
        noise = TEACHER_NOISE * torch.randn(images[:, 0].shape, device=images.device)
        images[:, 0] += noise.clamp(-TEACHER_NOISE_LIMIT, TEACHER_NOISE_LIMIT)
        with torch.no_grad():
            return self._predict(self.teacher_network, images)

    @cached_property
    def _images(self) -> Tensor:
        return torch.cat([batch.image for batch in self.batches.values()])

    def _predict(self, network: nn.Module, images: Tensor) -> dict[Role, Prediction]:
        with mixed_precision(images.device):
            logits = network(images)
        parts = logits.contiguous().split([len(batch.image) for batch in self.batches.values()])
        return {
            role: Prediction(part.float().log_softmax(dim=1)) for role, part in zip(self.batches, parts, strict=True)
        }
