"""The networks that a model may have."""

from dataclasses import dataclass, field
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
    # Of a compact network's coarse levels. Either kind can start a run of the same preset.
    normalised: bool = field(default=False, compare=False)

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Self:
        return cls(tuple(stored["widths"]), stored["places"], Family(stored["family"]), stored.get("normalised", False))

    @property
    def multiple(self) -> int:
        """Each side of a 3D input must be a multiple of this."""
        return 1 << len(self.widths)

    def build(self, channels: int, classes: int) -> Network:
        match self.family:
            case Family.COMPACT:
                return compact_unet.build(self.widths, channels, classes, self.places, self.normalised)
            case Family.PLAIN:
                return plain_unet.build(self.widths, channels, classes)
            case Family.SWIN:
                return swin_unet.build(self.widths, channels, classes)
