"""The liver alone, upright, with intensities relative to its median."""

from dataclasses import dataclass, field

import torch
from torch import Tensor

from hepatree.geometry.grid import Grid
from hepatree.geometry.resample import resample
from hepatree.geometry.volume import Volume
from hepatree.geometry.voxels import Array
from hepatree.prepare.framing import HU_PER_UNIT, Framing, Target, View, write_places
from hepatree.prepare.liver_checks import crop_to_liver, grid_on_liver

# Around the liver's median, in units of HU_PER_UNIT. Fat and bone lie beyond, and how far says nothing about veins.
LIVER_WINDOW = (-2.5, 4.0)


@dataclass(frozen=True)
class LiverFraming(Framing):
    kind = "liver"
    target = Target.VESSELS

    spacing_mm: float
    # So that a model of format version 1 finds what it found. Its weights can still start a new run.
    centred_on_box: bool = field(default=False, compare=False)

    @property
    def channels(self) -> int:
        return 5

    def view(self, ct: Volume, liver: Volume | None, multiple: int = 1) -> View:
        assert liver is not None
        ct, liver, median_hu = crop_to_liver(ct, liver)
        if self.centred_on_box:
            grid = Grid.around(liver.grid.corners_mm, self.spacing_mm, multiple=multiple)
        else:
            grid = grid_on_liver(liver, self.spacing_mm, 0, multiple)
        return view_of_liver(resample(ct, grid), median_hu, liver, grid)

    def network_input(
        self, images: Tensor, inside: Tensor, centre: Array, spread: Array, dtype: torch.dtype = torch.float32
    ) -> Tensor:
        """The image, the mask, and each voxel's place in the liver."""
        channels = images.new_empty((self.channels, *inside.shape), dtype=dtype)
        channels[1] = inside.view(torch.uint8)
        channels[0] = images[0]
        channels[0].clamp_(*LIVER_WINDOW).mul_(channels[1]).mul_(2)
        channels[1].sub_(1)
        write_places(channels[2:], centre, spread)
        return channels


def view_of_liver(hu: Array, median_hu: float, liver: Volume, grid: Grid) -> View:
    """`hu` is on the grid, and is overwritten."""
    hu -= median_hu
    hu /= HU_PER_UNIT
    return View.of(grid, hu[None], resample(liver, grid, fill=0) > 0.499)
