"""Files whose structures have names and may overlap: DICOM SEG and Slicer's .seg.nrrd."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from hepatree.errors import InputError
from hepatree.geometry.enclosure import with_contents
from hepatree.geometry.grid import Grid
from hepatree.geometry.volume import Volume
from hepatree.geometry.voxels import Array
from hepatree.io.label_names import Unlisted, structure_of, vessel_meanings
from hepatree.io.uneven import FramelessPlanes
from hepatree.structures import LIVER, MAX_LABEL, TUMOURS, VESSELS, Structure, structure_named

_DEFAULT_NAME = r"(segment|label)?[ _]?\d*"


class SparseLabels(Volume):
    """Labels whose file may leave out what is empty, so that all beyond their grid is background."""

    def unscanned_planes(self) -> Volume | None:
        """An uneven scan has no slice to label in some planes of its grid."""
        if not isinstance(self.grid.header, FramelessPlanes):
            return None
        return Volume(np.broadcast_to(self.grid.header.within_segments, self.grid.shape), self.grid)


@dataclass(frozen=True)
class Segments:
    grid: Grid
    names: dict[int, list[str]]  # By number: the label, then the meaning of its code.
    paint: Callable[[Mapping[int, int]], Array]  # From a value for each number. In an overlap the larger wins.

    def by_number(self) -> SparseLabels:
        if max(self.names, default=0) > 255:
            raise InputError(f"a mask holds whole numbers from 0 to 255, but this has the segment {max(self.names)}")
        return SparseLabels(self.paint({number: number for number in self.names}), self.grid)

    @property
    def are_unnamed(self) -> bool:
        return all(
            re.fullmatch(_DEFAULT_NAME, each[0], re.IGNORECASE) and not structure_of(each)
            for each in self.names.values()
        )

    @cached_property
    def structures(self) -> dict[int, Structure]:
        """Those of its segments that are in our table."""
        meanings = {number: structure_of(each) for number, each in self.names.items()}
        return {number: each for number, each in meanings.items() if isinstance(each, Structure)}

    def mask(self, name: str) -> SparseLabels:
        """The segments that belong in one of a result's masks, under our labels."""
        if self.are_unnamed:
            return self.by_number()
        if name == LIVER:
            return self._liver()
        if name == VESSELS:
            return SparseLabels(self.paint(vessel_meanings(self.names)), self.grid)
        own = {number: each for number, each in self.structures.items() if each.mask == name}
        if not own and name not in self.mask_names:
            if len(self.names) == 1 and not structure_of(*self.names.values()):
                return self.by_number()
            listed = ", ".join(each[0] for each in self.names.values())
            raise InputError(f"none of its segments is named as one of the {name}: {listed}")
        labels = {
            number: min(place, MAX_LABEL) if each.numbered else each.label
            for place, (number, each) in enumerate(own.items(), start=1)
        }
        return SparseLabels(self.paint(labels), self.grid)

    @property
    def mask_names(self) -> set[str]:
        """The masks that it holds. In a file that we wrote, having no lesion segment means that there are none."""
        is_ours = any(
            each.is_region and self.names[number][0] == each.title for number, each in self.structures.items()
        )
        return {each.mask for each in self.structures.values()} | ({TUMOURS} if is_ours else set())

    def _liver(self) -> SparseLabels:
        meanings = {number: structure_of(each) for number, each in self.names.items()}
        if list(meanings.values()) == [None]:
            return self.by_number()
        own = structure_named(LIVER)
        if own not in meanings.values():
            raise InputError(
                f"none of its segments is named liver: {', '.join(each[0] for each in self.names.values())}"
            )
        within = [
            number
            for number, each in meanings.items()
            if each is Unlisted.IN_LIVER or (isinstance(each, Structure) and each.in_liver)
        ]
        labels = self.paint({number: 2 if meanings[number] is own else 1 for number in within})
        liver = Volume((labels == 2).view(np.uint8), self.grid)
        # Where segments cannot overlap, vessels and tumours are holes in the liver's.
        return SparseLabels(with_contents(liver, labels).data if liver.data.any() else liver.data, self.grid)
