"""The liver with a little of its surroundings, which tell a lesion at the surface from fat or the gallbladder."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from hepatree.geometry.resample import resample
from hepatree.geometry.volume import Volume
from hepatree.geometry.voxels import Array
from hepatree.prepare.framing import Framing, Target, View, write_places
from hepatree.prepare.liver_checks import crop_to_liver, grid_on_liver
from hepatree.prepare.liver_framing import view_of_liver

_WINDOW_HU = (-40.0, 240.0)
_MARGIN_MM = 2.0
_POINT_CHANNEL, _POINT_VOXELS, _POINT_HEIGHT = 2, 2.5, 4.0


@dataclass(frozen=True)
class TumourFraming(Framing):
    kind = "tumours"
    target = Target.TUMOURS
    takes_points = True

    spacing_mm: float

    @property
    def channels(self) -> int:
        return 6

    def view(self, ct: Volume, liver: Volume | None, multiple: int = 1) -> View:
        assert liver is not None
        _, liver, median_hu = crop_to_liver(ct, liver)
        grid = grid_on_liver(liver, self.spacing_mm, _MARGIN_MM, multiple)
        hu = resample(ct.crop(ct.grid.box_around(grid)), grid, window=_WINDOW_HU)
        return view_of_liver(hu, median_hu, liver, grid)

    def network_input(
        self, images: Tensor, inside: Tensor, centre: Array, spread: Array, dtype: torch.dtype = torch.float32
    ) -> Tensor:
        """The image, the mask, room for a point, and each voxel's place in the liver."""
        channels = images.new_empty((self.channels, *inside.shape), dtype=dtype)
        channels[0] = images[0]
        channels[0].mul_(2)
        channels[1] = inside.view(torch.uint8)
        channels[1].sub_(1)
        channels[_POINT_CHANNEL] = 0
        write_places(channels[3:], centre, spread)
        return channels

    def mark_point(self, channels: Tensor, index: Array) -> None:
        x, y, z = (
            torch.tensor(np.exp(-(((np.arange(size) - at) / _POINT_VOXELS) ** 2) / 2).round(4)).to(channels)
            for size, at in zip(channels.shape[1:], index, strict=True)
        )
        channels[_POINT_CHANNEL] += _POINT_HEIGHT * x[:, None, None] * y[:, None] * z
