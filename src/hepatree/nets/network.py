"""What all networks have in common. Images are (batch, channels, x, y, z); a 2D network takes z = 1."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import StrEnum
from typing import Any, Self

from torch import Tensor, nn


class Family(StrEnum):
    COMPACT = "compact"
    PLAIN = "plain"
    SWIN = "swin"


@dataclass(frozen=True)
class Architecture:
    widths: tuple[int, ...]
    places: int = 0  # So many of the last input channels are positions, which vary too slowly to convolve.
    family: Family = Family.COMPACT

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Self:
        return cls(tuple(stored["widths"]), stored["places"], Family(stored["family"]))

    @property
    def multiple(self) -> int:
        """Each side of a 3D input must be a multiple of this."""
        return 1 << len(self.widths)

    def build(self, channels: int, classes: int) -> "Network":
        match self.family:
            case Family.COMPACT:
                from hepatree.nets.compact_unet import build
            case Family.PLAIN:
                from hepatree.nets.plain_unet import build
            case Family.SWIN:
                from hepatree.nets.swin_unet import build
        return build(self, channels, classes)


class Network(nn.Module):
    """An encoder and a decoder, which each give their features from fine to coarse, and a head on the finest.

    Some methods train further decoders and heads beside these, so the network keeps the means to make them.
    """

    def __init__(self, encoder: nn.Module, new_decoder: Callable[[], nn.Module], new_head: Callable[[int], nn.Module]):
        super().__init__()
        self.new_decoder, self.new_head = new_decoder, new_head
        self.encoder, self.decoder, self.head = encoder, new_decoder(), new_head(0)

    def forward(self, image: Tensor) -> Tensor:
        logits: Tensor = self.head(self.decoder(self.encoder(image))[0])
        return logits
