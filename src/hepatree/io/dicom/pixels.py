"""The stored values of DICOM frames.

The codecs are those of imagecodecs. Unlike GDCM's, they run in parallel threads, and on damaged data
they raise an error instead of ending the process.
"""

import io
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from pydicom import dcmread, uid
from pydicom.encaps import generate_frames
from pydicom.filereader import data_element_generator
from pydicom.pixels.utils import get_j2k_parameters

from hepatree.errors import InputError, quoted
from hepatree.geometry.voxels import Array
from hepatree.io.dicom.frames import DamagedFile, Frame, parsing

_END_OF_IMAGE = b"\xff\xd9"
_START_OF_FRAME = (0xC0, 0xC1, 0xC3, 0xF7)


def decoder_for(frame: Frame) -> Callable[[int], Array]:
    """Read the frame's file. The result decodes any frame of it, by index, to an array of rows."""
    stream = io.BytesIO(frame.file.read())
    with parsing(frame.file):
        if frame.syntax == uid.DeflatedExplicitVRLittleEndian:
            data = dcmread(stream).PixelData
        else:
            stream.seek(frame.pixels_at)
            implicit, little = frame.header.original_encoding
            data = next(data_element_generator(stream, bool(implicit), bool(little))).value
        if frame.get("SamplesPerPixel", 1) != 1:
            raise InputError(f"{quoted(frame.file.path)} is a colour picture")
        if not frame.syntax.is_transfer_syntax:
            raise _unknown(frame)
        if not frame.syntax.is_encapsulated:
            return partial(_decoded, frame, partial(_uncompressed, frame, data), None)
        streams = list(generate_frames(data, number_of_frames=int(frame.get("NumberOfFrames", 1))))
        return partial(
            _decoded, frame, lambda index: _decompressed(frame, streams[index]), _precision(frame, streams[0])
        )


def _precision(frame: Frame, stream: bytes) -> int | None:
    """The bits that a compressed stream says it has. With fewer than BitsStored, its own top bit is the sign."""
    if frame.syntax in uid.JPEG2000TransferSyntaxes:
        bits = get_j2k_parameters(stream).get("precision")
        return bits if isinstance(bits, int) else None
    at = 2
    while frame.syntax != uid.RLELossless and at + 4 < len(stream) and stream[at] == 0xFF:
        if stream[at + 1] in _START_OF_FRAME:
            return stream[at + 4]
        at += 2 + int.from_bytes(stream[at + 2 : at + 4])
    return None


def _decoded(frame: Frame, stored: Callable[[int], Array], precision: int | None, index: int) -> Array:
    try:
        values = stored(index).reshape(frame.size[::-1])
    except InputError:
        raise
    except (RuntimeError, ValueError, IndexError, TypeError) as error:
        raise DamagedFile(frame.file, f"its pixels cannot be decoded ({error})") from error
    signed, size = frame.get("PixelRepresentation") == 1, values.itemsize
    values = values.astype(values.dtype.newbyteorder("="), copy=False).view(f"{'i' if signed else 'u'}{size}")
    # The bits above those stored may hold anything, and need not repeat the sign.
    bits = min(frame.get("BitsStored", 8 * size), precision or 8 * size)
    unused, below = 8 * size - bits, 0 if precision else min(frame.get("HighBit", 0) + 1, 8 * size) - bits
    lowest = (values << unused) >> unused if unused > 0 else values
    # Some files state a HighBit that they do not keep to: their values fit the lowest bits, and use all of those.
    if below > 0 and not (np.array_equal(lowest, values) and (values & (1 << below) - 1).any()):
        return np.asarray((values << unused - below) >> unused)
    return lowest


def _uncompressed(frame: Frame, data: bytes, index: int) -> Array:
    count, bits = frame.size[0] * frame.size[1], frame.get("BitsAllocated")
    if bits == 1:
        # A frame of single bits need not begin on a byte.
        start, skipped = divmod(index * count, 8)
        packed = np.frombuffer(data, np.uint8)[start : start + count // 8 + 2]
        return np.unpackbits(packed, bitorder="little")[skipped : skipped + count]
    order = "<" if frame.syntax.is_little_endian else ">"
    return np.frombuffer(data, f"{order}u{bits // 8}", count, index * count * bits // 8)


def _decompressed(frame: Frame, stream: bytes) -> Array:
    import imagecodecs

    count, size = frame.size[0] * frame.size[1], max(frame.get("BitsAllocated") // 8, 1)
    if frame.syntax == uid.RLELossless:
        values = np.frombuffer(imagecodecs.dicomrle_decode(stream, f"u{size}"), f"u{size}")
        is_packed = frame.get("BitsAllocated") == 1 and len(values) < count
        return (np.unpackbits(values, bitorder="little") if is_packed else values)[:count]
    # The buffer's size stops a stream that claims more pixels than its header.
    buffer: Any = bytearray(count * size)
    if frame.syntax in uid.JPEG2000TransferSyntaxes:
        return imagecodecs.jpeg2k_decode(stream, out=buffer)
    if frame.syntax in uid.JPEGLSTransferSyntaxes:
        return imagecodecs.jpegls_decode(stream, out=buffer)
    if frame.syntax not in uid.JPEGTransferSyntaxes:
        raise _unknown(frame)
    # libjpeg would fill in what is missing.
    if _END_OF_IMAGE not in stream[len(stream) // 2 :]:
        raise DamagedFile(frame.file, "its JPEG data have no end")
    return imagecodecs.jpeg8_decode(stream, out=buffer)


def _unknown(frame: Frame) -> InputError:
    return InputError(f"{quoted(frame.file.path)} is compressed as {frame.syntax.name}. Export it uncompressed")
