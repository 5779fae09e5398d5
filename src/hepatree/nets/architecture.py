"""The networks that a model may have."""

from dataclasses import dataclass
from enum import StrEnum
from typing import Any, Self

from hepatree.nets import compact_unet, plain_unet, swin_unet
from hepatree.nets.network import Network


class Family(StrEnum):
    COMPACT = "compact"
    PLAIN = "plain"
    SWIN = "swin"


@dataclass(frozen=True)
class Architecture:
    widths: tuple[int, ...]
    places: int = 0  # So many of the last input channels are positions, which vary too slowly to convolve.
    family: Family = Family.COMPACT
    extra_blocks: int = 0  # At each coarse level of a compact network.

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Self:
        return cls(tuple(stored["widths"]), stored["places"], Family(stored["family"]), stored.get("extra_blocks", 0))

    @property
    def multiple(self) -> int:
        """Each side of a 3D input must be a multiple of this."""
        return 1 << len(self.widths)

    def build(self, channels: int, classes: int) -> Network:
        match self.family:
            case Family.COMPACT:
                return compact_unet.build(self.widths, channels, classes, self.places, self.extra_blocks)
            case Family.PLAIN:
                return plain_unet.build(self.widths, channels, classes)
            case Family.SWIN:
                return swin_unet.build(self.widths, channels, classes)
