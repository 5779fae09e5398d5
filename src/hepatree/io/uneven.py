"""What a grid remembers of slices that were not evenly spaced."""

from dataclasses import dataclass

import numpy as np

from hepatree.geometry.voxels import Array


@dataclass(frozen=True)
class UnevenSlices:
    """The header of a grid that is more even than the slices behind it."""

    places: Array  # Of the real slices, as fractional indices along the last axis.
    note: str

    def nearest_places(self, planes: int) -> Array:
        return np.asarray(self.places[np.abs(np.arange(planes)[:, None] - self.places).argmin(axis=1)])


@dataclass(frozen=True)
class FramelessPlanes:
    """The header of a SEG's grid."""

    within_segments: Array  # For each plane, whether it has no frame although a segment has one close on each side.
