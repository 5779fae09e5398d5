"""The whole scan, upright and coarse, for finding the liver."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from hepatree.geometry.grid import Grid
from hepatree.geometry.resample import resample
from hepatree.geometry.volume import Volume
from hepatree.geometry.voxels import Array, bounding_box
from hepatree.prepare.framing import HU_PER_UNIT, Framing, Target, View
from hepatree.prepare.liver_checks import grid_on_liver

# Soft tissue only, which every export of an abdominal scan keeps.
BODY_WINDOW_HU = (-40.0, 160.0)
_SURROUNDINGS_MM = 45.0


@dataclass(frozen=True)
class BodyFraming(Framing):
    kind = "body"
    target = Target.LIVER

    spacing_mm: float

    def view(self, ct: Volume, liver: Volume | None, multiple: int = 1) -> View:
        """A second pass gives the `liver` that the first one found, and sees only its surroundings."""
        if liver is None or multiple == 1:
            grid = Grid.around(ct.grid.corners_mm, self.spacing_mm, multiple=multiple)
        else:
            grid = grid_on_liver(liver.crop(bounding_box(liver.data)), self.spacing_mm, _SURROUNDINGS_MM, multiple)
            ct = ct.crop(ct.grid.box_around(grid))
        low = BODY_WINDOW_HU[0]
        hu = resample(ct, grid, fill=np.nan, window=BODY_WINDOW_HU)
        return View.of(grid, (np.nan_to_num(hu, nan=low)[None] - low) / HU_PER_UNIT, ~np.isnan(hu))

    def network_input(
        self, images: Tensor, inside: Tensor, centre: Array, spread: Array, dtype: torch.dtype = torch.float32
    ) -> Tensor:
        return ((images - 2) * inside).to(dtype)
