"""The liver with its surroundings, coarse enough for a network to see the roots and the branches together."""

from dataclasses import dataclass, replace

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor

from hepatree.geometry.grid import Grid
from hepatree.geometry.resample import resample
from hepatree.geometry.volume import Volume
from hepatree.geometry.voxels import Array
from hepatree.prepare.body_framing import BODY_WINDOW_HU
from hepatree.prepare.framing import HU_PER_UNIT, Framing, Target, View, write_places
from hepatree.prepare.liver_checks import crop_to_liver, grid_on_liver
from hepatree.structures import TRUNKS, VESSELS

# The network sees a little further than trunks are drawn, so that they do not taper at the end.
TRUNK_REACH_MM, _SEEN_MM = 20.0, 25.0
_DISTANCE_STEP_MM, _MM_PER_UNIT = 4.0, 12.0


@dataclass(frozen=True)
class TrunkFraming(Framing):
    kind = "trunks"
    target = Target.TRUNKS

    spacing_mm: float

    @property
    def channels(self) -> int:
        return 5

    @property
    def label_masks(self) -> list[str]:
        return [VESSELS, TRUNKS]

    def view(self, ct: Volume, liver: Volume | None, multiple: int = 1) -> View:
        """The second image is −1 in the liver, and grows with the distance from it."""
        assert liver is not None
        _, liver, median_hu = crop_to_liver(ct, liver)
        grid = grid_on_liver(liver, self.spacing_mm, TRUNK_REACH_MM, multiple)
        share = resample(liver, grid, fill=0)
        hu = resample(ct.crop(ct.grid.box_around(grid)), grid, fill=np.nan, window=BODY_WINDOW_HU)
        coarse = Grid.around(grid.corners_mm, _DISTANCE_STEP_MM)
        apart = ndimage.distance_transform_edt(resample(Volume(share, grid), coarse) < 0.4, _DISTANCE_STEP_MM)
        distance_mm = resample(Volume(np.float32(apart), coarse), grid, average=False)
        inside = (distance_mm < _SEEN_MM) & ~np.isnan(hu)
        images = np.stack(
            [np.nan_to_num(hu - min(median_hu, BODY_WINDOW_HU[1])) / HU_PER_UNIT, distance_mm / _MM_PER_UNIT - share]
        )
        whole = View.of(grid, images, share > 0.499)
        return replace(whole, inside=np.ascontiguousarray(inside))

    def network_input(
        self, images: Tensor, inside: Tensor, centre: Array, spread: Array, dtype: torch.dtype = torch.float32
    ) -> Tensor:
        channels = images.new_empty((self.channels, *inside.shape), dtype=dtype)
        channels[0] = images[0] * inside * 1.5
        channels[1] = images[1].where(inside, _SEEN_MM / _MM_PER_UNIT + 0.5)
        write_places(channels[2:], centre, spread)
        return channels


def within_reach(view: View) -> Array:
    return np.asarray(view.inside & (view.images[1] < TRUNK_REACH_MM / _MM_PER_UNIT))
