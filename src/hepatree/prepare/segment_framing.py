"""The liver's shape and its veins, coarse enough for a network to see them whole."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from hepatree.geometry.grid import Grid
from hepatree.geometry.resample import resample
from hepatree.geometry.volume import Volume
from hepatree.geometry.voxels import Array, bounding_box
from hepatree.prepare.framing import Framing, Target, View, write_places
from hepatree.prepare.liver_checks import check_liver_size
from hepatree.structures import CAVA, HEPATIC, LIVER, PORTAL, TRUNKS, VESSELS

_MARGIN_MM = 12.0
_VEINS = (PORTAL, HEPATIC, CAVA)
# A main vein fills only part of so large a voxel.
_VEIN_GAIN = 4.0


@dataclass(frozen=True)
class SegmentFraming(Framing):
    kind = "segments"
    target = Target.SEGMENTS
    sees_veins = True

    spacing_mm: float

    @property
    def image_channels(self) -> int:
        return len(_VEINS)

    @property
    def channels(self) -> int:
        return len(_VEINS) + 4

    def view(self, ct: Volume, liver: Volume | None, multiple: int = 1) -> View:
        """In place of the CT come the labels of both trees and of the vena cava."""
        assert liver is not None
        liver = liver.crop(bounding_box(liver.data, margin=1))
        check_liver_size(liver.grid)
        grid = Grid.around(liver.grid.corners_mm, self.spacing_mm, _MARGIN_MM, multiple)
        veins = ct.crop(ct.grid.box_around(grid))
        shares = [resample(Volume((veins.data == each).view(np.uint8), veins.grid), grid, fill=0) for each in _VEINS]
        share = resample(liver, grid, fill=0)
        return View.of(grid, np.stack([*shares, share]), share > 0.3)

    def network_input(
        self, images: Tensor, inside: Tensor, centre: Array, spread: Array, dtype: torch.dtype = torch.float32
    ) -> Tensor:
        channels = images.new_empty((self.channels, *inside.shape), dtype=dtype)
        channels[: len(images)] = images
        channels[: len(_VEINS)].mul_(_VEIN_GAIN).clamp_(max=2)
        write_places(channels[len(images) :], centre, spread)
        return channels


def vein_labels(masks: Mapping[str, Volume]) -> Volume:
    """The vessels and the trunks in one volume, as far as these masks hold them."""
    labels = np.zeros_like(masks[LIVER].data)
    for name in masks.keys() & {VESSELS, TRUNKS}:
        np.maximum(labels, masks[name].data, out=labels)
    return Volume(labels, masks[LIVER].grid)
