"""What the header of a DICOM file says of each image in it. A classic file has one, an enhanced file many."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache, lru_cache
from typing import IO, Any, TypeAlias

import numpy as np
from pydicom import Dataset, uid
from pydicom.dataelem import RawDataElement, convert_raw_data_element
from pydicom.filereader import read_partial
from pydicom.multival import MultiValue
from pydicom.tag import Tag

from hepatree.errors import InputError, quoted
from hepatree.geometry.grid import MAX_VOXELS
from hepatree.geometry.voxels import Array
from hepatree.io.archives import File

Tags: TypeAlias = dict[int, Any]

_PIXEL_DATA = 0x7FE00010
PREAMBLE_BYTES = 132
_FUNCTIONAL_GROUPS = (
    *("PlanePositionSequence", "PlaneOrientationSequence", "PixelMeasuresSequence", "FrameContentSequence"),
    *("PixelValueTransformationSequence", "CTImageFrameTypeSequence", "CTReconstructionSequence"),
    "SegmentIdentificationSequence",
)


class DamagedFile(InputError):
    def __init__(self, file: File, sign: str) -> None:
        super().__init__(f"{quoted(file.path)} is cut short or damaged: {sign}. Export it again")
        self.file = file


@dataclass(frozen=True, eq=False)
class Frame:
    file: File
    header: Dataset
    syntax: uid.UID
    pixels_at: int  # Where the element of the pixel data begins in the file.
    index: int  # Within the file.
    tags: Tags  # Those of the file, overlaid with the frame's own.
    # In DICOM's LPS millimetres: the first pixel, and the steps along a row and down a column. None if not stated.
    position: Array | None
    steps: Array | None

    def get(self, keyword: str, default: Any = None) -> Any:
        with parsing(self.file):
            return _value(self.tags, keyword, default)

    @property
    def size(self) -> tuple[int, int]:
        return self.get("Columns"), self.get("Rows")


@contextmanager
def parsing(file: File) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        # pydicom raises many kinds, and its words may quote the patient's details.
        raise DamagedFile(file, f"it cannot be parsed ({type(error).__name__})") from error


def frames_of(file: File) -> list[Frame]:
    """Read no pixels. A file that is not DICOM, or holds no image, has no frames."""
    with file.open() as stream:
        start = stream.read(PREAMBLE_BYTES)
        # Old archives leave out the preamble, and begin with group 2 or 8.
        if start[128:] != b"DICM" and not (start[:2] in (b"\2\0", b"\x08\0") and start[3:4] == b"\0"):
            return []
        stream.seek(0)
        with parsing(file):
            return _frames(file, stream)


def _frames(file: File, stream: IO[bytes]) -> list[Frame]:
    pixel_bytes = []

    def at_pixels(tag: int, _: str | None, length: int) -> bool:
        if int(tag) == _PIXEL_DATA:
            pixel_bytes.append(length)
        return bool(pixel_bytes)

    header = read_partial(stream, at_pixels, force=True)  # type: ignore[arg-type]
    meta, shared = _tags(header.file_meta), _tags(header)
    if not pixel_bytes:
        kind = uid.UID(_value(meta, "MediaStorageSOPClassUID") or _value(shared, "SOPClassUID", ""))
        if not shared or "Image Storage" in kind.name or kind == uid.SegmentationStorage:
            raise DamagedFile(file, "it ends before its pixels")
        return []
    at = stream.tell()
    plain = uid.ImplicitVRLittleEndian if header.original_encoding[0] else uid.ExplicitVRLittleEndian
    syntax, count = _value(meta, "TransferSyntaxUID", plain), int(_value(shared, "NumberOfFrames", 1))
    pixels = _value(shared, "Rows") * _value(shared, "Columns")
    # A segmentation has a frame for each segment in each slice, and is read a frame at a time.
    if pixels * (1 if _value(shared, "Modality") == "SEG" else count) > MAX_VOXELS:
        raise InputError(f"{quoted(file.path)} claims {pixels * count:,} voxels, past the limit of {MAX_VOXELS:,}")
    if syntax in (uid.ImplicitVRLittleEndian, uid.ExplicitVRLittleEndian, uid.ExplicitVRBigEndian):
        needed, held = pixels * count * _value(shared, "BitsAllocated") // 8, file.size - at
        if min(held, pixel_bytes[0]) < needed:
            raise DamagedFile(file, f"its pixels need {needed:,} bytes, but it holds {min(held, pixel_bytes[0]):,}")
    if _number("PerFrameFunctionalGroupsSequence") not in shared:
        return [Frame(file, header, syntax, at, 0, shared, *(_plane(shared) if count == 1 else (None, None)))]
    for groups in header.get("SharedFunctionalGroupsSequence") or []:
        shared |= _group_tags(groups)
    own = [shared | _group_tags(groups) for groups in header.PerFrameFunctionalGroupsSequence]
    if len(own) != count:
        raise DamagedFile(file, f"it has {count} frames, but describes {len(own)}")
    return [Frame(file, header, syntax, at, index, tags, *_plane(tags)) for index, tags in enumerate(own)]


def _plane(tags: Tags) -> tuple[Array | None, Array | None]:
    place, cosines, spacing = (
        _value(tags, keyword) for keyword in ("ImagePositionPatient", "ImageOrientationPatient", "PixelSpacing")
    )
    if not all(values and not {"", None}.intersection(values) for values in (place, cosines, spacing)):
        return None, None
    # PixelSpacing gives the distance between rows first.
    plane = np.array([*place, *cosines], dtype=float).reshape(3, 3) * [[1], [spacing[1]], [spacing[0]]]
    if not np.isfinite(plane).all():
        raise ValueError("the geometry is not finite")
    return plane[0], plane[1:]


def _tags(dataset: Dataset) -> Tags:
    return {int(tag): element for tag, element in dataset.items()}


def _group_tags(groups: Dataset) -> Tags:
    tags: Tags = {}
    for keyword in _FUNCTIONAL_GROUPS:
        for item in groups.get(keyword) or []:
            tags |= _tags(item)
    return tags


@cache
def _number(keyword: str) -> int:
    return int(Tag(keyword))


def _value(tags: Tags, keyword: str, default: Any = None) -> Any:
    element = tags.get(_number(keyword))
    if element is None:
        return default
    if isinstance(element, RawDataElement):
        value = _converted(_number(keyword), element.VR, element.value or b"", element.is_little_endian)
    else:
        value = _hashable(element.value)
    return default if value is None or value == "" else value


@lru_cache(maxsize=256)
def _converted(tag: int, kind: str | None, raw: bytes, little_endian: bool) -> Any:
    """Converting takes longer than reading a slice, and most values are the same in every slice."""
    element = RawDataElement(Tag(tag), kind, len(raw), raw, 0, kind is None, little_endian)
    return _hashable(convert_raw_data_element(element).value)


def _hashable(value: Any) -> Any:
    return tuple(value) if isinstance(value, MultiValue | list) else value
