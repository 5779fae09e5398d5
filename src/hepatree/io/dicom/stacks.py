"""Sorting the images of an export into stacks: the sets of parallel slices that could each be a volume."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import pairwise
from typing import TypeVar

import numpy as np

from hepatree.geometry.voxels import Array
from hepatree.io.dicom.frames import Frame
from hepatree.io.dicom.pixels import decoder_for

Item = TypeVar("Item")

SAME_SLICE_MM = 0.05
# No scanner's slices lie further apart, so a wider gap has too much missing to interpolate.
MAX_GAP_MM = 10.0
_SAME_STEP_MM = 1e-3
_IDENTITY = ("PatientID", "StudyInstanceUID", "SeriesInstanceUID", "Modality", "Rows", "Columns")
# What may differ between volumes that share a series, and how to say so.
_TRAITS = {
    "ImageType": "type",
    "FrameType": "type",
    "ConvolutionKernel": "kernel",
    "SliceThickness": "thickness",
    "KVP": "kV",
    "StackID": "stack",
    "TemporalPositionIndex": "time point",
    "TemporalPositionIdentifier": "time point",
    "AcquisitionNumber": "acquisition",
    "FrameAcquisitionNumber": "acquisition",
    "AcquisitionTime": "acquired at",
}


@dataclass(frozen=True)
class Stack:
    frames: list[Frame]  # Along the normal.
    marks: tuple[str, ...] = ()  # What tells it from the other stacks of its series.

    @classmethod
    def of(cls, frames: list[Frame]) -> "Stack":
        return cls(frames).part(np.argsort(cls(frames).heights, kind="stable").tolist())

    def part(self, indices: Iterable[int], *marks: str) -> "Stack":
        return Stack([self.frames[index] for index in indices], (*self.marks, *marks))

    @property
    def first(self) -> Frame:
        return self.frames[0]

    @cached_property
    def steps(self) -> Array:
        return np.asarray(self.first.steps)

    @cached_property
    def normal(self) -> Array:
        across = np.cross(*self.steps)
        return np.asarray(across / (np.linalg.norm(across) or 1))

    @cached_property
    def positions(self) -> Array:
        return np.array([frame.position for frame in self.frames])

    @cached_property
    def heights(self) -> Array:
        return np.asarray(self.positions @ self.normal)

    @cached_property
    def levels(self) -> Array:
        """A number for each frame, which frames in the same place share."""
        return np.append(0, np.cumsum(np.diff(self.heights) > SAME_SLICE_MM))

    @property
    def is_volume(self) -> bool:
        return len(self.frames) > 1 and "LOCALIZER" not in self.first.get("ImageType", ())


def parallel_sets(frames: list[Frame]) -> Iterator[Stack]:
    """The frames of one series that have the same size, spacing and orientation."""
    placed = [frame for frame in frames if frame.position is not None]
    for left in grouped(placed, lambda frame: tuple(map(frame.get, _IDENTITY))).values():
        while left:
            steps = np.array([frame.steps for frame in left])
            alike = np.abs(steps - steps[0]).max(axis=(1, 2)) < _SAME_STEP_MM
            yield Stack.of([left[index] for index in np.flatnonzero(alike)])
            left = [left[index] for index in np.flatnonzero(~alike)]


def stacks_of(frames: list[Frame]) -> list[Stack]:
    return [part for each in parallel_sets(frames) for one in _separated(each) for part in _between_gaps(one)]


def grouped(items: Iterable[Item], key: Callable[[Item], Hashable]) -> dict[Hashable, list[Item]]:
    groups: dict[Hashable, list[Item]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return groups


def _separated(stack: Stack) -> list[Stack]:
    """Part the volumes that cover the same stretch of the patient, such as two phases."""
    stack = _without_copies(stack)
    indices = range(len(stack.frames))
    for keyword, word in _TRAITS.items():
        groups = grouped(indices, [frame.get(keyword) for frame in stack.frames].__getitem__)
        if _are_rivals(stack, list(groups.values())):
            parts = [stack.part(members, f"{word} {_text(value)}") for value, members in groups.items()]
            return [each for part in parts for each in _separated(part)]
    if stack.levels[-1] + 1 == len(stack.frames):
        return [stack]
    return [stack.part(sorted(members), f"pass {n}") for n, members in enumerate(_passes(stack), start=1)]


def _are_rivals(stack: Stack, groups: list[list[int]]) -> bool:
    """They overlap, and are few. A scan that steps along the patient also numbers its acquisitions, but has many."""
    if sum(len(members) > 1 for members in groups) < 2:
        return False
    cover = np.zeros(stack.levels[-1] + 1, dtype=int)
    for members in groups:
        cover[stack.levels[members[0]] : stack.levels[members[-1]] + 1] += 1
    return bool(cover.max() > 1 and len(groups) <= 2 * cover.max())


def _without_copies(stack: Stack) -> Stack:
    """Drop repeated slices if each has the same pixels as the first in its place. Otherwise there are two volumes."""
    by_path = {frame.file.path: frame for frame in stack.frames}
    decoder = lru_cache(maxsize=4)(lambda path: decoder_for(by_path[path]))
    places = grouped(range(len(stack.frames)), stack.levels.item).values()
    for twins in (stack.part(members).frames for members in places if len(members) > 1):
        images = (decoder(frame.file.path)(frame.index) for frame in twins)
        if not all(np.array_equal(*pair) for pair in pairwise(images)):
            return stack
    return stack.part(members[0] for members in places)


def _passes(stack: Stack) -> list[list[int]]:
    """Where no tag parts them, the order of the images does: one volume after the other, or place by place."""
    numbers = [(int(frame.get("InstanceNumber", 0)), frame.index) for frame in stack.frames]
    order = sorted(range(len(numbers)), key=numbers.__getitem__)
    sweeps: list[dict[int, int]] = [{}]
    visits: Counter[int] = Counter()
    by_visit: dict[int, list[int]] = {}
    for index in order:
        level = stack.levels.item(index)
        if level in sweeps[-1]:
            sweeps.append({})
        sweeps[-1][level] = index
        by_visit.setdefault(visits[level], []).append(index)
        visits[level] += 1
    in_sweeps = len(sweeps) == len(by_visit) and len(by_visit[1]) > 1
    return [list(sweep.values()) for sweep in sweeps] if in_sweeps else list(by_visit.values())


def _between_gaps(stack: Stack) -> list[Stack]:
    gaps = np.diff(stack.heights)
    cuts = np.flatnonzero(gaps > max(MAX_GAP_MM, 1.5 * gaps.min(initial=np.inf)) + SAME_SLICE_MM)
    if not len(cuts):
        return [stack]
    mark = f"a gap of {gaps.max():.3g} mm parts it from the rest of its series"
    ends = pairwise([0, *(cuts + 1).tolist(), len(stack.frames)])
    return [stack.part(range(*each), mark) for each in ends]


def _text(value: object) -> str:
    return "/".join(map(str, value)) if isinstance(value, tuple) else str(value)
