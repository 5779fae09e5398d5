"""A network as it is trained: with the extra outputs that a method asks for, which the model then drops."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Literal, TypeAlias

import torch
from torch import Tensor, nn

from hepatree.learning.losses import Prediction
from hepatree.nets.device import mixed_precision
from hepatree.nets.network import Network

SCALES = 4


class Role(StrEnum):
    CLEAN = "clean"
    NOISY = "noisy"
    UNLABELLED = "unlabelled"


# A part of a batch: the patches of one set, or the mix of two that interpolation consistency adds.
Part: TypeAlias = Role | Literal["mixed"]


class Learner(nn.Module):
    def __init__(self, network: Network, pyramid: bool = False, auxiliaries: int = 0) -> None:
        super().__init__()
        self.network = network
        self.coarse_heads = nn.ModuleList(network.new_head(level) for level in range(1, SCALES if pyramid else 1))
        self.auxiliary_decoders = nn.ModuleList(network.new_decoder() for _ in range(auxiliaries))
        self.auxiliary_heads = nn.ModuleList(network.new_head(0) for _ in range(auxiliaries))

    def predict(self, images: Mapping[Part, Tensor]) -> "Pass":
        """One forward pass for all the sets together."""
        together = torch.cat(list(images.values()))
        with mixed_precision(together.device):
            skips = self.network.encoder(together)
            levels = self.network.decoder(skips)
        return Pass(self, {role: len(image) for role, image in images.items()}, together.shape[2:], skips, levels)


@dataclass
class Pass:
    """The outputs of one forward pass. Each head runs when it is first asked for."""

    learner: Learner
    counts: dict[Part, int]
    size: torch.Size
    skips: list[Tensor]
    levels: list[Tensor]
    _logits: dict[int, dict[Part, Tensor]] = field(default_factory=dict)
    _predictions: dict[tuple[Part, int], Prediction] = field(default_factory=dict)

    def logits(self, role: Part, scale: int) -> Tensor:
        """At the scale's own size."""
        if scale not in self._logits:
            head = self.learner.coarse_heads[scale - 1] if scale else self.learner.network.head
            with mixed_precision(self.levels[0].device):
                self._logits[scale] = self.by_role(head(self.levels[scale]).contiguous())
        return self._logits[scale][role]

    def __call__(self, role: Part, scale: int = 0) -> Prediction:
        """At full size, whatever the scale that predicted it."""
        if (role, scale) not in self._predictions:
            self._predictions[role, scale] = Prediction.of(upsample(self.logits(role, scale).float(), self.size))
        return self._predictions[role, scale]

    def scales(self, role: Part) -> list[Prediction]:
        return [self(role, scale) for scale in range(1 + len(self.learner.coarse_heads))]

    def by_role(self, batch: Tensor) -> dict[Part, Tensor]:
        return dict(zip(self.counts, batch.split(list(self.counts.values())), strict=True))


def upsample(logits: Tensor, size: torch.Size) -> Tensor:
    if logits.shape[2:] == size:
        return logits
    if size[-1] == 1:
        return nn.functional.interpolate(logits[..., 0], size[:-1], mode="bilinear")[..., None]
    return nn.functional.interpolate(logits, size, mode="trilinear")
