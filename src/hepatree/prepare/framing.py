"""What a network sees of a scan. Training and inference both take it from here."""

from abc import ABC, abstractmethod
from dataclasses import asdict, dataclass
from enum import StrEnum
from typing import Any, ClassVar, Self

import numpy as np
import torch
from torch import Tensor

from hepatree.errors import InputError
from hepatree.geometry.grid import Grid
from hepatree.geometry.volume import Volume
from hepatree.geometry.voxels import Array, moments

HU_PER_UNIT = 50.0


class Target(StrEnum):
    VESSELS = "vessels"
    LIVER = "liver"
    TRUNKS = "trunks"
    TUMOURS = "tumours"
    SEGMENTS = "segments"


@dataclass(frozen=True)
class View:
    grid: Grid
    images: Array  # The channel is the first axis.
    inside: Array  # Where labels count: the liver, or the scan.
    centre: Array  # Of `inside`, in voxels.
    spread: Array  # Its standard deviation along each axis.

    @classmethod
    def of(cls, grid: Grid, images: Array, inside: Array) -> Self:
        if not inside.any():
            raise InputError("the liver mask is only a few scattered voxels")
        inside = np.ascontiguousarray(inside)
        return cls(grid, images, inside, *moments(inside))


@dataclass(frozen=True)
class Framing(ABC):
    """One way of laying a scan out for a network. It is stored with the model."""

    kind: ClassVar[str]
    target: ClassVar[Target]
    in_slices: ClassVar[bool] = False
    sees_veins: ClassVar[bool] = False  # Its image is the labels of the veins and their trunks, and not the CT.
    takes_points: ClassVar[bool] = False  # It can be told of a point that lies within what it should find.

    @property
    def image_channels(self) -> int:
        """These come first. Any further channels describe geometry."""
        return 1

    @property
    def channels(self) -> int:
        return self.image_channels

    @abstractmethod
    def view(self, ct: Volume, liver: Volume | None, multiple: int = 1) -> View:
        """`liver` is a mask on the CT's grid, or on a crop of it. A 3D view's sides are multiples of `multiple`."""

    @abstractmethod
    def network_input(
        self, images: Tensor, inside: Tensor, centre: Array, spread: Array, dtype: torch.dtype = torch.float32
    ) -> Tensor:
        """Stack the channels, for one patch or a whole view."""

    def mark_point(self, channels: Tensor, index: Array) -> None:
        """Write a point into the network's input."""
        raise NotImplementedError

    @property
    def label_masks(self) -> list[str]:
        """The masks that its labels come from. Where they overlap, the last one counts."""
        return [self.target]

    def as_json(self) -> dict[str, Any]:
        return {"kind": self.kind, **asdict(self)}


def write_places(channels: Tensor, centre: Array, spread: Array) -> None:
    """Fill three channels with each voxel's place in the liver: the two trees differ mainly in where they point."""
    for axis, channel in enumerate(channels):
        place = (torch.arange(channel.shape[axis], device=channel.device) - centre[axis]) / (2 * spread[axis])
        channel.movedim(axis, -1).copy_(place.to(channel.dtype))
