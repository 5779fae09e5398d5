"""The scan's own slices, as the two papers see them: masked, with the liver in the middle of at least 320 × 320."""

from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor

from hepatree.geometry.volume import Volume
from hepatree.geometry.voxels import Array
from hepatree.prepare.framing import Framing, Target, View
from hepatree.prepare.liver_checks import crop_to_liver
from hepatree.prepare.sato import sato

PAPER_WINDOW_HU = (-100.0, 250.0)
PAPER_SLICE = 320
PAPER_CHANNELS = {"i": [0], "p": [1], "c": [0, 1]}  # Of the image and its Sato map.


@dataclass(frozen=True)
class SliceFraming(Framing):
    kind = "slices"
    target = Target.VESSELS
    in_slices = True

    paper_channels: str = "c"
    # Models of format version 1 learned from a Sato map that also saw the liver's surroundings.
    # It changes little of what the weights mean, so such a model can still start a new run.
    sato_sees_surroundings: bool = field(default=False, compare=False)

    @property
    def image_channels(self) -> int:
        return len(PAPER_CHANNELS[self.paper_channels])

    def view(self, ct: Volume, liver: Volume | None, multiple: int = 1) -> View:
        assert liver is not None
        ct, liver, _ = crop_to_liver(ct, liver)
        liver, channels = liver.upright(), PAPER_CHANNELS[self.paper_channels]
        shape = np.array(liver.grid.shape)
        padded = np.maximum(shape, (PAPER_SLICE, PAPER_SLICE, 1))
        low = -((padded - shape) // 2)
        grid = liver.grid.crop(tuple(map(slice, low, low + padded)))
        inside = liver.labels_on(grid).data > 0
        darkest, brightest = PAPER_WINDOW_HU
        image = (ct.labels_on(grid).data.astype(np.float32).clip(darkest, brightest) - darkest) / (brightest - darkest)
        images = [image * inside]
        if max(channels):
            if not self.sato_sees_surroundings:
                # Against fat or a black mask, the liver's rim would be the brightest ridge of all.
                image = np.where(inside, image, np.median(image[inside]))
            tubeness = sato(image) * inside
            images.append(tubeness / max(tubeness.max(), 1e-9))
        return View.of(grid, np.stack([images[channel] for channel in channels]), inside)

    def network_input(
        self, images: Tensor, inside: Tensor, centre: Array, spread: Array, dtype: torch.dtype = torch.float32
    ) -> Tensor:
        return (images * inside).to(dtype)
