"""What a network sees of a scan. Training and inference both take it from here."""

from dataclasses import dataclass
from enum import StrEnum
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from hepatree.errors import InputError
from hepatree.prepare.resample import resample
from hepatree.prepare.sato import sato
from hepatree.volume import Array, Grid, Volume, bounding_box

MAX_LIVER_MM = 450
MIN_LIVER_MM = 10
LIVER_HU = (-30, 250)
_MEDIAN_SAMPLE_MM = 3.33

HU_PER_UNIT = 50.0
# Around the liver's median, in those units. Fat and bone lie beyond, and how far says nothing about veins.
LIVER_WINDOW = (-2.5, 4.0)
# Soft tissue only, which every export of an abdominal scan keeps.
BODY_WINDOW_HU = (-40.0, 160.0)
PAPER_WINDOW_HU = (-100.0, 250.0)
PAPER_SLICE = 320
PAPER_CHANNELS = {"i": [0], "p": [1], "c": [0, 1]}  # Of the image and its Sato map.


class Target(StrEnum):
    VESSELS = "vessels"
    LIVER = "liver"


@dataclass(frozen=True)
class View:
    grid: Grid
    images: Array  # The channel is the first axis.
    inside: Array  # Where labels count: the liver, or the scan.
    centre: Array  # Of `inside`, in voxels.
    spread: Array  # Its standard deviation along each axis.


@dataclass(frozen=True)
class Framing:
    """How a scan is laid out for a network. It is stored with the model."""

    target: Target
    spacing_mm: float | None = None  # Of an isotropic grid. None keeps the scan's own slices, as the papers do.
    paper_channels: str | None = None

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Self:
        return cls(Target(stored["target"]), stored["spacing_mm"], stored["paper_channels"])

    @property
    def in_slices(self) -> bool:
        return self.spacing_mm is None

    @property
    def channels(self) -> int:
        if self.paper_channels:
            return len(PAPER_CHANNELS[self.paper_channels])
        return 5 if self.target is Target.VESSELS else 1

    def view(self, ct: Volume, liver: Volume | None, multiple: int = 1) -> View:
        """`liver` is a mask on the CT's grid, or on a crop of it."""
        if self.target is Target.LIVER:
            assert self.spacing_mm
            return _body_view(ct, self.spacing_mm, multiple)
        assert liver is not None
        liver = liver.crop(bounding_box(liver.data, margin=2))
        check_liver_size(liver.grid)
        ct = ct.crop(ct.grid.box_around(liver.grid))
        median_hu = liver_median_hu(ct, liver)
        if self.spacing_mm:
            return _liver_view(ct, liver, median_hu, self.spacing_mm, multiple)
        return _paper_view(ct, liver, PAPER_CHANNELS[self.paper_channels or "c"])

    def network_input(
        self, images: Tensor, inside: Tensor, centre: Array, spread: Array, dtype: torch.dtype = torch.float32
    ) -> Tensor:
        """Stack the channels, for one patch or a whole view.

        The 3D vessel network also gets the liver mask and each voxel's place in the liver, since a
        portal branch and a hepatic one differ mainly in where they point.
        """
        if self.in_slices:
            return (images * inside).to(dtype)
        if self.target is Target.LIVER:
            return ((images - 2) * inside).to(dtype)
        channels = images.new_empty((5, *inside.shape), dtype=dtype)
        channels[1] = inside.view(torch.uint8)
        channels[0] = images[0]
        channels[0].clamp_(*LIVER_WINDOW).mul_(channels[1]).mul_(2)
        channels[1].sub_(1)
        for axis, size in enumerate(inside.shape):
            place = (torch.arange(size, device=images.device) - centre[axis]) / (2 * spread[axis])
            channels[2 + axis].movedim(axis, -1).copy_(place.to(dtype))
        return channels


def check_liver_size(box: Grid) -> None:
    if not MIN_LIVER_MM <= box.extent_mm.max() <= MAX_LIVER_MM:
        raise InputError(
            f"the liver mask spans {box.extent_mm.max():.3g} mm, but a liver spans {MIN_LIVER_MM} to "
            f"{MAX_LIVER_MM} mm. Check the mask and the spacing"
        )


def liver_median_hu(ct: Volume, liver: Volume) -> float:
    """From a sample that does not depend on how the scan is stored. `liver` is on a crop of the CT's grid."""
    ct, liver = ct.crop(ct.grid.box_around(liver.grid)).upright(), liver.upright()
    sparse = tuple(slice(None, None, max(int(_MEDIAN_SAMPLE_MM / spacing), 1)) for spacing in ct.grid.spacing_mm)
    sample = ct.data[sparse][liver.data[sparse] > 0]
    if not len(sample):
        raise InputError("the liver mask is only a few scattered voxels")
    median_hu = float(np.median(sample))
    if not LIVER_HU[0] <= median_hu <= LIVER_HU[1]:
        raise InputError(
            f"the median inside the liver mask is {median_hu:.0f}, but a liver has {LIVER_HU[0]} to {LIVER_HU[1]} HU. "
            "The values are not Hounsfield units, or the mask is not this scan's liver"
        )
    return median_hu


def _liver_view(ct: Volume, liver: Volume, median_hu: float, spacing_mm: float, multiple: int) -> View:
    """The liver alone, upright, with intensities relative to its median."""
    grid = Grid.around(liver.grid.corners_mm, spacing_mm, multiple=multiple)
    intensity = resample(ct, grid)
    intensity -= median_hu
    intensity /= HU_PER_UNIT
    return _view(grid, intensity[None], resample(liver, grid, fill=0) > 0.499)


def _paper_view(ct: Volume, liver: Volume, channels: list[int]) -> View:
    """The scan's own slices, masked, with the liver in the middle of at least 320 × 320."""
    liver = liver.upright()
    shape = np.array(liver.grid.shape)
    padded = np.maximum(shape, (PAPER_SLICE, PAPER_SLICE, 1))
    low = -((padded - shape) // 2)
    grid = liver.grid.crop(tuple(map(slice, low, low + padded)))
    inside = liver.labels_on(grid).data > 0
    darkest, brightest = PAPER_WINDOW_HU
    image = (ct.labels_on(grid).data.astype(np.float32).clip(darkest, brightest) - darkest) / (brightest - darkest)
    images = [image * inside]
    if max(channels):
        # Filtered before masking, or the liver's rim would be the brightest ridge of all.
        tubeness = sato(image) * inside
        images.append(tubeness / max(tubeness.max(), 1e-9))
    return _view(grid, np.stack([images[channel] for channel in channels]), inside)


def _body_view(ct: Volume, spacing_mm: float, multiple: int) -> View:
    """The whole scan, upright and coarse."""
    grid = Grid.around(ct.grid.corners_mm, spacing_mm, multiple=multiple)
    low = BODY_WINDOW_HU[0]
    hu = resample(ct, grid, fill=np.nan, window=BODY_WINDOW_HU)
    return _view(grid, (np.nan_to_num(hu, nan=low)[None] - low) / HU_PER_UNIT, ~np.isnan(hu))


def _view(grid: Grid, images: Array, inside: Array) -> View:
    if not inside.any():
        raise InputError("the liver mask is only a few scattered voxels")
    inside = np.ascontiguousarray(inside)
    return View(grid, images, inside, *moments(inside))


def moments(mask: Array) -> tuple[Array, Array]:
    """The mean and the standard deviation of the marked voxels' indices."""
    shadow = mask.sum(axis=0, dtype=np.int16)
    profiles = [np.array([np.count_nonzero(plane) for plane in mask]), shadow.sum(axis=1), shadow.sum(axis=0)]
    mean = np.array([np.average(np.arange(len(p)), weights=p) for p in profiles])
    square = np.array([np.average(np.arange(len(p)) ** 2, weights=p) for p in profiles])
    return mean, np.sqrt(np.maximum(square - mean**2, 1))
