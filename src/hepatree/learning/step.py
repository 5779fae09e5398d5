"""One training step's batches and predictions. Each forward pass runs once, when a term first asks for it."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from hepatree.learning.learner import Learner, Part, Pass, Role
from hepatree.learning.losses import Comparison, Prediction
from hepatree.learning.offsets import LabelOffsets
from hepatree.learning.patches import Batch

TEACHER_NOISE, TEACHER_NOISE_LIMIT = 0.1, 0.2
MIX_BETA = 0.2


@dataclass
class Step:
    batches: dict[Role, Batch]
    student_learner: Learner
    partner_learner: Learner | None
    image_channels: int  # The channels after these are geometry, which noise would not be a perturbation of.
    rng: np.random.Generator
    has_twin: bool = False  # Otherwise a partner is a teacher.
    mixes: bool = False
    offsets: LabelOffsets | None = None
    _judgements: dict[Role, Pass] = field(default_factory=dict)

    @property
    def unsupervised(self) -> list[Role]:
        """The sets whose scans feed the consistency terms."""
        return [role for role in self.batches if role is not Role.CLEAN]

    @cached_property
    def student(self) -> Pass:
        images: dict[Part, Tensor] = {role: batch.image for role, batch in self.batches.items()}
        if self.mixes:
            # In a pass of its own, the one mixed patch would skew batch norm.
            images["mixed"] = self.mix([self.batches[role].image for role in self.unsupervised])
        return self.student_learner.predict(images)

    @cached_property
    def partner(self) -> Pass:
        """A twin sees what the student sees. A teacher sees it with noise, and has no gradient."""
        assert self.partner_learner is not None
        images: dict[Part, Tensor] = {role: batch.image for role, batch in self.batches.items()}
        if not self.has_twin:
            images = {role: self._perturbed(image) for role, image in images.items()}
        return self.partner_learner.predict(images)

    def judge(self, role: Role) -> Pass:
        """The partner's pass over one set without the noise, which can be as strong as a vessel's contrast."""
        if self.has_twin:
            return self.partner
        assert self.partner_learner is not None
        if role not in self._judgements:
            self._judgements[role] = self.partner_learner.predict({role: self.batches[role].image})
        return self._judgements[role]

    def compare(self, prediction: Prediction, role: Role, with_offsets: bool = False) -> Comparison:
        """A prediction beside that set's labels, as they are. Clean labels get their cases' offsets in any case."""
        batch = self.batches[role]
        prediction = prediction.with_classes(batch.pool.classes)
        if self.offsets and (with_offsets or role is Role.CLEAN):
            prediction = self.offsets.applied_to(prediction, role, batch.cases)
        return Comparison(prediction, batch.target, batch.inside)

    @cached_property
    def mix_weight(self) -> float:
        return float(self.rng.beta(MIX_BETA, MIX_BETA))

    def mix(self, by_role: list[Tensor]) -> Tensor:
        """Blend the first half of the unsupervised patches with the second."""
        first, second = torch.cat(by_role).chunk(2)
        return torch.lerp(second, first, self.mix_weight)

    @cached_property
    def mixed_inside(self) -> Tensor:
        first, second = torch.cat([self.batches[role].inside for role in self.unsupervised]).chunk(2)
        return first * second

    @property
    def student_on_mix(self) -> list[Prediction]:
        return self.student.scales("mixed")

    def _perturbed(self, image: Tensor) -> Tensor:
        image = image.clone()
        intensities = image[:, : self.image_channels]
        noise = TEACHER_NOISE * torch.randn(intensities.shape, device=image.device)
        intensities += noise.clamp_(-TEACHER_NOISE_LIMIT, TEACHER_NOISE_LIMIT)
        return image
