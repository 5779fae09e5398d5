"""Files whose structures have names and may overlap: DICOM SEG and Slicer's .seg.nrrd."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np

from hepatree.errors import InputError
from hepatree.io.label_names import Structure, structure_of, vessel_meanings
from hepatree.volume import Array, Grid, Volume, bounding_box

_DEFAULT_NAME = r"(segment|label)?[ _]?\d*"
# As wide as the widest vein within a liver.
_CHANNEL_MM = 20


@dataclass(frozen=True, eq=False)
class Sparse(Volume):
    """Labels whose file may leave out what is empty, so that all beyond their grid is background."""


@dataclass(frozen=True)
class Segments:
    grid: Grid
    names: dict[int, list[str]]  # By number: the label, then the meaning of its code.
    paint: Callable[[Mapping[int, int]], Array]  # From a value for each number. In an overlap the larger wins.

    def by_number(self) -> Sparse:
        if max(self.names, default=0) > 255:
            raise InputError(f"a mask holds whole numbers from 0 to 255, but this has the segment {max(self.names)}")
        return Sparse(self.paint({number: number for number in self.names}), self.grid)

    @property
    def _are_unnamed(self) -> bool:
        return all(
            re.fullmatch(_DEFAULT_NAME, each[0], re.IGNORECASE) and not structure_of(each)
            for each in self.names.values()
        )

    def vessels(self) -> Sparse:
        return self.by_number() if self._are_unnamed else Sparse(self.paint(vessel_meanings(self.names)), self.grid)

    def liver(self) -> Sparse:
        structures = {number: structure_of(each) for number, each in self.names.items()}
        if self._are_unnamed or list(structures.values()) == [None]:
            return self.by_number()
        if Structure.LIVER not in structures.values():
            raise InputError(
                f"none of its segments is named liver: {', '.join(each[0] for each in self.names.values())}"
            )
        near_liver = {number: each for number, each in structures.items() if each not in (None, Structure.OTHER)}
        labels = self.paint({number: 2 if each is Structure.LIVER else 1 for number, each in near_liver.items()})
        liver = labels == 2
        if liver.any() and (labels == 1).any():
            box = bounding_box(liver)
            liver[box] |= (labels[box] == 1) & self._enclosed_by(liver[box])
        return Sparse(liver.view(np.uint8), self.grid)

    def _enclosed_by(self, liver: Array) -> Array:
        """Where segments cannot overlap, vessels and tumours are holes in the liver's. They belong to it."""
        from scipy import ndimage

        reach = np.ceil(_CHANNEL_MM / 2 / self.grid.spacing_mm).astype(int).clip(max=50)
        closed = ndimage.grey_closing(np.pad(liver, reach[:, None]).view(np.uint8), size=tuple(2 * reach + 1))
        outside = ndimage.label(closed == 0)[0]
        return np.asarray(outside != outside[0, 0, 0])[tuple(slice(each, -each) for each in reach)]
