"""Reading a DICOM file, folder or zip as one volume."""

import os
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
from pydicom import Dataset

from hepatree.errors import InputError
from hepatree.geometry.volume import Volume
from hepatree.geometry.voxels import Array
from hepatree.io.archives import walk
from hepatree.io.dicom.choice import check_neighbours, choose
from hepatree.io.dicom.frames import DamagedFile, Frame, frames_of
from hepatree.io.dicom.geometry import image_grid
from hepatree.io.dicom.pixels import decoder_for
from hepatree.io.dicom.seg import segments_of
from hepatree.io.dicom.stacks import Stack, grouped
from hepatree.io.segments import Segments
from hepatree.io.uneven import UnevenSlices

_INT16 = np.iinfo(np.int16)


class SourceSlice(NamedTuple):
    header: Dataset  # Of its file.
    frame_number: int | None  # From 1, in a file that has several.
    position_lps: Array
    place: float  # On the grid's last axis.


@dataclass(frozen=True, eq=False)
class DicomVolume(Volume):
    """A volume with what a segmentation needs to refer to it. The headers hold the patient's details."""

    slices: list[SourceSlice] = field(repr=False)
    series_key: str  # What --series takes.

    @property
    def header(self) -> Dataset:
        return self.slices[0].header


def read(path: Path, series: str | None = None, want: str | None = None) -> DicomVolume | Segments:
    """`want` is "ct" or "mask", which says what is meant in an export that has both."""
    with warnings.catch_warnings():
        # They are about tags that break the standard, as real exports do, and they quote the values.
        warnings.filterwarnings("ignore", module="pydicom")
        try:
            return _read(path.parent if path.name.upper() == "DICOMDIR" and path.is_file() else path, series, want)
        except InputError:
            raise
        except (TypeError, ValueError) as error:
            raise InputError("its headers are damaged: a tag that must be a number is not one") from error


def _read(path: Path, series: str | None, want: str | None) -> DicomVolume | Segments:
    frames, damaged, others = [], [], []
    for file in walk(path):
        try:
            frames += (found := frames_of(file))
            others += [] if found else [file]
        except DamagedFile as error:
            damaged.append(error)
    masks = [frame for frame in frames if frame.get("Modality") == "SEG"]
    if masks and want != "ct" and (want == "mask" or len(masks) == len(frames)):
        return segments_of(masks)
    # Several broken files may be a whole series, and the one that was meant.
    if damaged and (not frames or (len(damaged) > 1 and series is None)):
        raise damaged[0]
    if not frames:
        raise InputError(_no_images(path))
    try:
        key, stack = choose(frames, series, want == "ct")
    except InputError:
        check_neighbours(frames, damaged, others)
        raise
    check_neighbours(stack.frames, damaged, others)
    return _volume_of(stack, key, want == "mask")


def _no_images(path: Path) -> str:
    if path.is_file() and not path.stat().st_size:
        return "the file is empty"
    return "it holds no DICOM image, and its name does not end in .nii, .nii.gz, .nrrd, .nhdr, .mha or .mhd"


def _volume_of(stack: Stack, series_key: str, is_mask: bool) -> DicomVolume:
    grid, places = image_grid(stack)
    planes = _decoded(stack.frames)
    if isinstance(grid.header, UnevenSlices):
        planes = _evened(planes, places, grid.shape[2], is_mask)
    slices = [
        SourceSlice(
            frame.header,
            frame.index + 1 if int(frame.get("NumberOfFrames", 1)) > 1 else None,
            position,
            place,
        )
        for frame, position, place in zip(stack.frames, stack.positions, places.tolist(), strict=True)
    ]
    return DicomVolume(planes.T, grid, slices, series_key)


def _decoded(frames: list[Frame]) -> Array:
    """Each frame under its own rescale: as int16 where all fit in it, and otherwise as float32."""
    scales = [(float(frame.get("RescaleSlope", 1)), float(frame.get("RescaleIntercept", 0))) for frame in frames]
    whole = all(slope == 1 and intercept.is_integer() for slope, intercept in scales)
    shape = (len(frames), *frames[0].size[::-1])

    def fill(planes: Array, job: tuple[int, Callable[[], Array]]) -> bool:
        index, decode = job
        values, (slope, intercept) = decode(), scales[index]
        if planes.dtype == np.float32:
            planes[index] = values * np.float32(slope) + np.float32(intercept)
            return True
        if not all(_INT16.min <= int(end) + intercept <= _INT16.max for end in (0, values.min(), values.max())):
            return False
        # The sum fits, so it is exact even where a stored value wraps around.
        np.add(values, int(intercept), out=planes[index], dtype=np.int16, casting="unsafe")
        return True

    # Plain files are read faster than threads can take turns.
    is_packed = frames[0].file.member or not frames[0].syntax.is_transfer_syntax or frames[0].syntax.is_compressed
    with ThreadPoolExecutor(os.cpu_count() if is_packed else 1) as workers:
        for dtype in (np.int16, np.float32) if whole else (np.float32,):
            planes = np.empty(shape, dtype)
            if all(workers.map(partial(fill, planes), _jobs(frames))):
                break
    return planes


def _jobs(frames: list[Frame]) -> Iterator[tuple[int, Callable[[], Array]]]:
    for members in grouped(range(len(frames)), lambda n: id(frames[n].file)).values():
        first = frames[members[0]]
        # A file of many frames is read once, here. Any other is read by the worker that decodes it.
        decode = decoder_for(first) if len(members) > 1 else partial(_decode_one, first)
        yield from ((n, partial(decode, frames[n].index)) for n in members)


def _decode_one(frame: Frame, index: int) -> Array:
    return decoder_for(frame)(index)


def _evened(planes: Array, places: Array, count: int, is_mask: bool) -> Array:
    """Linear between the two slices around each plane. A mask takes the nearer."""
    even = np.empty((count, *planes.shape[1:]), planes.dtype)
    for plane, at in zip(even, np.interp(np.arange(count), places, np.arange(len(places))), strict=True):
        below, share = int(np.ceil(at - 0.5) if is_mask else at), 0 if is_mask else at % 1
        mixed = planes[below] * (1 - share) + planes[below + 1] * share if share else planes[below]
        plane[:] = mixed if planes.dtype.kind == "f" else np.rint(mixed)
    return even
