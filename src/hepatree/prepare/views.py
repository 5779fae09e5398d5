"""What a network sees of a scan. Training and inference both take it from here."""

from dataclasses import dataclass
from enum import StrEnum

import numpy as np
import torch
from torch import Tensor

from hepatree.errors import InputError
from hepatree.prepare.resample import resample
from hepatree.volume import Array, Grid, Volume, bounding_box

MAX_LIVER_MM = 450
MIN_LIVER_MM = 10
LIVER_HU = (-30, 250)

HU_PER_UNIT = 50.0
# Around the liver's median, in those units. Fat and bone lie beyond, and how far says nothing about veins.
LIVER_WINDOW = (-2.5, 3.0)
# Soft tissue only, which every export of an abdominal scan keeps.
BODY_WINDOW_HU = (-40.0, 160.0)


class Target(StrEnum):
    VESSELS = "vessels"
    LIVER = "liver"


@dataclass(frozen=True)
class Framing:
    """How a scan is laid out for a network. It is stored with the model."""

    target: Target
    spacing_mm: float

    @property
    def channels(self) -> int:
        return 5 if self.target is Target.VESSELS else 1


@dataclass(frozen=True)
class View:
    grid: Grid
    intensity: Array
    zero_hu: float
    inside: Array  # Where labels count: the liver, or the scan.
    centre: Array  # Of `inside`, in voxels.
    spread: Array  # Its standard deviation along each axis.


def liver_view(ct: Volume, liver: Volume, spacing_mm: float, multiple: int = 1) -> View:
    """The liver alone, upright, with intensities relative to its median."""
    liver = liver.crop(bounding_box(liver.data, margin=2))
    check_liver_size(liver.grid)
    grid = Grid.around(liver.grid.corners_mm, spacing_mm, multiple=multiple)
    inside = resample(liver, grid, fill=0) > 0.499
    if not inside.any():
        raise InputError("the liver mask is only a few scattered voxels")
    intensity = resample(ct, grid)
    sample = intensity[inside]
    median_hu = float(np.median(sample[:: len(sample) // 100_000 + 1]))
    if not LIVER_HU[0] <= median_hu <= LIVER_HU[1]:
        raise InputError(
            f"the median inside the liver mask is {median_hu:.0f}, but a liver has {LIVER_HU[0]} to {LIVER_HU[1]} HU. "
            "The values are not Hounsfield units, or the mask is not this scan's liver"
        )
    intensity -= median_hu
    intensity /= HU_PER_UNIT
    return View(grid, intensity, median_hu, inside, *moments(inside))


def check_liver_size(box: Grid) -> None:
    if not MIN_LIVER_MM <= box.extent_mm.max() <= MAX_LIVER_MM:
        raise InputError(
            f"the liver mask spans {box.extent_mm.max():.3g} mm, but a liver spans {MIN_LIVER_MM} to "
            f"{MAX_LIVER_MM} mm. Check the mask and the spacing"
        )


def body_view(ct: Volume, spacing_mm: float, multiple: int = 1) -> View:
    """The whole scan, upright and coarse."""
    grid = Grid.around(ct.grid.corners_mm, spacing_mm, multiple=multiple)
    low = BODY_WINDOW_HU[0]
    hu = resample(ct, grid, fill=np.nan, window=BODY_WINDOW_HU)
    inside = ~np.isnan(hu)
    return View(grid, (np.nan_to_num(hu, nan=low) - low) / HU_PER_UNIT, low, inside, *moments(inside))


def moments(mask: Array) -> tuple[Array, Array]:
    """The mean and the standard deviation of the marked voxels' indices."""
    shadow = mask.sum(axis=0, dtype=np.int16)
    profiles = [np.array([np.count_nonzero(plane) for plane in mask]), shadow.sum(axis=1), shadow.sum(axis=0)]
    mean = np.array([np.average(np.arange(len(p)), weights=p) for p in profiles])
    square = np.array([np.average(np.arange(len(p)) ** 2, weights=p) for p in profiles])
    return mean, np.sqrt(np.maximum(square - mean**2, 1))


def network_input(
    target: Target, intensity: Tensor, inside: Tensor, centre: Array, spread: Array, dtype: torch.dtype = torch.float32
) -> Tensor:
    """Stack the channels, for one patch or a whole view.

    Vessel networks also get the liver mask and each voxel's place in the liver, since a portal
    branch and a hepatic one differ mainly in where they point.
    """
    if target is Target.LIVER:
        return ((intensity - 2) * inside).to(dtype)[None]
    channels = intensity.new_empty((5, *intensity.shape), dtype=dtype)
    channels[1] = inside
    channels[0] = intensity
    channels[0].clamp_(*LIVER_WINDOW).mul_(channels[1]).mul_(2)
    channels[1].sub_(1)
    for axis, size in enumerate(intensity.shape):
        place = (torch.arange(size, device=intensity.device) - centre[axis]) / (2 * spread[axis])
        channels[2 + axis].movedim(axis, -1).copy_(place)
    return channels
