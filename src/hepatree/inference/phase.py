"""The phase of the contrast agent, from how bright the aorta is."""

from enum import StrEnum

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor, nn

from hepatree.geometry.grid import Grid
from hepatree.geometry.resample import resample, voxel_indices
from hepatree.geometry.volume import Volume
from hepatree.geometry.voxels import Array, bounding_box, voxels_of
from hepatree.inference.enhancement import MIN_CONTRAST_HU, MIN_VEIN_HU

_PIXEL_MM, _SLICE_MM = 2.0, 6.0
# Where the aorta may lie, in millimetres from the liver's centre: to the right, and to the front.
_SEARCH_MM = ((-135, -10), (-85, 35))
_RADII_MM = (8, 10.5, 13)
_WINDOW_HU = (-100.0, 1000.0)
# It must stand out from its surroundings by this much, less its own unevenness, along the whole liver.
_MIN_SALIENCE_HU = 25
_MIN_AORTA_HU = 85
ARTERIAL_ABOVE_LIVER_HU, ARTERIAL_ABOVE_VEINS_HU = 140, 70


class Phase(StrEnum):
    UNENHANCED = "unenhanced"
    ARTERIAL = "arterial"
    PORTAL_VENOUS = "portal venous"
    UNKNOWN = "unknown"


def phase_of(aorta_hu: float | None, liver_hu: float, veins_hu: float | None) -> Phase:
    """Before the portal phase, the aorta is far brighter than the liver and its veins."""
    veins_hu = liver_hu if veins_hu is None else veins_hu
    if aorta_hu and aorta_hu - liver_hu > ARTERIAL_ABOVE_LIVER_HU and aorta_hu - veins_hu > ARTERIAL_ABOVE_VEINS_HU:
        return Phase.ARTERIAL
    if veins_hu >= MIN_VEIN_HU and veins_hu - liver_hu >= MIN_CONTRAST_HU:
        return Phase.PORTAL_VENOUS
    return Phase.UNENHANCED if veins_hu < MIN_VEIN_HU and (aorta_hu or 0) < _MIN_AORTA_HU else Phase.UNKNOWN


def measure_aorta_hu(ct: Volume, liver: Volume) -> float | None:
    """Follow an even, bright disc up the scan beside the liver. None where the scan shows no such thing."""
    liver = liver.crop(bounding_box(liver.data))
    sparse = np.maximum(np.rint(5 / liver.grid.spacing_mm), 1).astype(int)
    places = liver.grid.to_mm(voxels_of(liver.data[tuple(slice(None, None, n) for n in sparse)]) * sparse)
    if not len(places):
        return None
    centre, (bottom, top) = places.mean(axis=0), np.quantile(places[:, 2], (0.15, 0.9))
    corners = np.array(
        [[*(centre[:2] + offset), z] for offset, z in zip(np.transpose(_SEARCH_MM), (bottom, top), strict=True)]
    )
    grid = Grid.around(corners, (_PIXEL_MM, _PIXEL_MM, _SLICE_MM), margin_mm=0)
    if not ct.grid.overlaps(grid):
        return None
    hu = resample(ct.crop(ct.grid.box_around(grid)), grid, window=_WINDOW_HU)
    planes = torch.from_numpy(np.ascontiguousarray(hu.transpose(2, 0, 1)))[:, None]
    offsets = torch.arange(-9.0, 10.0) * _PIXEL_MM
    distance = offsets[:, None].hypot(offsets)
    discs = [distance < radius - 1.5 for radius in _RADII_MM]
    rings = [(distance > radius + 1) & (distance < radius + 4.5) for radius in _RADII_MM]
    kernels = torch.stack([each / each.sum() for each in discs + rings])[:, None]

    def averages(values: Tensor) -> tuple[Tensor, ...]:
        return nn.functional.conv2d(nn.functional.pad(values, [9] * 4, "replicate"), kernels).chunk(2, dim=1)

    inner, outer = averages(planes)
    unevenness = (averages(planes.square())[0] - inner.square()).clamp(min=0).sqrt()
    salience, best = (inner - outer - 2 * unevenness).max(dim=1)
    # Beyond the scan its edge is repeated, and a vertebra that the edge cuts could pass for a disc.
    in_scan = torch.from_numpy(ct.grid.holds(grid.to_mm(voxel_indices(grid.shape).numpy()))).movedim(-1, 0)[:, None]
    salience[averages(in_scan.float())[0][:, 0] < 0.75] = 0
    path = brightest_path(salience.numpy())
    if np.median(salience.numpy()[path]) < _MIN_SALIENCE_HU:
        return None
    return float(np.median(inner.gather(1, best[:, None])[:, 0].numpy()[path]))


def brightest_path(scores: Array) -> tuple[Array, ...]:
    """The index of one pixel in each plane, at most one pixel from that of the plane before, with the highest sum."""
    totals = scores.copy()
    for plane in range(1, len(totals)):
        totals[plane] += ndimage.maximum_filter(totals[plane - 1], 3)
    path, low, near = [], np.zeros(2, dtype=int), (slice(None),) * 2
    for plane in range(len(totals) - 1, -1, -1):
        pixel = low + np.unravel_index(totals[plane][near].argmax(), totals[plane][near].shape)
        path.append((plane, *pixel))
        low = np.maximum(pixel - 1, 0)
        near = (slice(low[0], pixel[0] + 2), slice(low[1], pixel[1] + 2))
    return tuple(np.array(path[::-1]).T)
