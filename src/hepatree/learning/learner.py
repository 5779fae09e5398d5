"""A network as it is trained: with the extra outputs that a method asks for, which the model then drops."""

from dataclasses import dataclass, field
from enum import StrEnum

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


class Learner(nn.Module):
    def __init__(self, network: Network, pyramid: bool = False, auxiliaries: int = 0) -> None:
        super().__init__()
        self.network = network
        self.coarse_heads = nn.ModuleList(network.new_head(level) for level in range(1, SCALES if pyramid else 1))
        self.auxiliary_decoders = nn.ModuleList(network.new_decoder() for _ in range(auxiliaries))
        self.auxiliary_heads = nn.ModuleList(network.new_head(0) for _ in range(auxiliaries))

    def predict(self, images: dict[Role, Tensor]) -> "Pass":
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
    counts: dict[Role, int]
    size: torch.Size
    skips: list[Tensor]
    levels: list[Tensor]
    _logits: dict[int, dict[Role, Tensor]] = field(default_factory=dict)
    _predictions: dict[tuple[Role, int], Prediction] = field(default_factory=dict)

    def __call__(self, role: Role, scale: int = 0) -> Prediction:
        """At full size, whatever the scale that predicted it."""
        if scale not in self._logits:
            head = self.learner.coarse_heads[scale - 1] if scale else self.learner.network.head
            with mixed_precision(self.levels[0].device):
                self._logits[scale] = self.by_role(head(self.levels[scale]).contiguous())
        if (role, scale) not in self._predictions:
            self._predictions[role, scale] = Prediction.of(upsample(self._logits[scale][role].float(), self.size))
        return self._predictions[role, scale]

    def scales(self, role: Role) -> list[Prediction]:
        return [self(role, scale) for scale in range(1 + len(self.learner.coarse_heads))]

    def by_role(self, batch: Tensor) -> dict[Role, Tensor]:
        return dict(zip(self.counts, batch.split(list(self.counts.values())), strict=True))


def upsample(logits: Tensor, size: torch.Size) -> Tensor:
    """Linear interpolation, as a matrix along each axis: on a CPU its gradient is far quicker that way."""
    if size[-1] == 1:
        return upsample(logits[..., 0], size[:-1])[..., None]
    for axis in range(-1, -1 - len(size), -1):
        if (coarse := logits.shape[axis]) != size[axis]:
            weights = nn.functional.interpolate(
                torch.eye(coarse, device=logits.device)[None], size[axis], mode="linear"
            )[0]
            shape = list(logits.shape)
            shape[axis] = size[axis]
            logits = logits @ weights if axis == -1 else (weights.T @ logits.flatten(axis + 1)).view(shape)
    return logits
