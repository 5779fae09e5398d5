"""Reading a DICOM SEG: binary, fractional or a label map. Frames are placed by position."""

from collections.abc import Mapping
from dataclasses import replace
from itertools import pairwise

import numpy as np

from hepatree.errors import InputError
from hepatree.geometry.voxels import Array
from hepatree.io.dicom.frames import Frame, parsing
from hepatree.io.dicom.geometry import mask_grid
from hepatree.io.dicom.pixels import decoder_for
from hepatree.io.dicom.stacks import parallel_sets
from hepatree.io.segments import Segments
from hepatree.io.uneven import FramelessPlanes

_MAX_GAP_MM = 10.0


def segments_of(frames: list[Frame]) -> Segments:
    if len(files := sorted({frame.file.path for frame in frames})) > 1:
        raise InputError(f"it holds {len(files)} segmentations. Give one of: {', '.join(each.name for each in files)}")
    stacks = list(parallel_sets(frames))
    if len(stacks) != 1 or len(stacks[0].frames) < len(frames):
        raise InputError("the frames of this segmentation do not all state their position, or are not parallel")
    stack, first = stacks[0], frames[0]
    grid, planes = mask_grid(stack)
    with parsing(first.file):
        names = {
            int(segment.SegmentNumber): [
                str(segment.get("SegmentLabel", "")),
                *(str(code.CodeMeaning) for code in segment.get("SegmentedPropertyTypeCodeSequence") or []),
            ]
            for segment in first.header.SegmentSequence
            if segment.SegmentNumber
        }
    kind = first.get("SegmentationType")
    least = first.get("MaximumFractionalValue", 255) / 2 if kind == "FRACTIONAL" else 1
    decode = decoder_for(first)

    def paint(values: Mapping[int, int]) -> Array:
        labels = np.zeros(grid.shape[::-1], dtype=np.uint8)
        table = np.zeros(1 << 16, dtype=np.uint8)
        table[list(values)] = list(values.values())
        for frame, plane in zip(stack.frames, planes, strict=True):
            if kind == "LABELMAP":
                labels[plane] = table[decode(frame.index)]
            elif value := table[frame.get("ReferencedSegmentNumber", 1)]:
                np.maximum(labels[plane], (decode(frame.index) >= least) * value, out=labels[plane])
        return labels.T

    numbers: dict[int, set[int]] = {}
    for frame, plane in zip(stack.frames, planes.tolist(), strict=True):
        numbers.setdefault(plane, set()).add(frame.get("ReferencedSegmentNumber", 1))
    frameless = np.zeros(grid.shape[2], dtype=bool)
    for below, above in pairwise(sorted(numbers)):
        if (above - below) * grid.spacing_mm[2] <= _MAX_GAP_MM and numbers[below] & numbers[above]:
            frameless[below + 1 : above] = True
    return Segments(replace(grid, header=FramelessPlanes(frameless)) if frameless.any() else grid, names, paint)
