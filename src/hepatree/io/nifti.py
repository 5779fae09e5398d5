"""NIfTI-1 and NIfTI-2."""

import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import nibabel
import numpy as np
from isal import igzip, isal_zlib
from nibabel.filebasedimages import ImageFileError
from nibabel.spatialimages import HeaderDataError

from hepatree.errors import InputError
from hepatree.geometry.conversions import grid_of_nibabel
from hepatree.geometry.volume import Volume

SUFFIXES = (".nii.gz", ".nii")

_MOST_COMPRESSION = 1032  # Of gzip.
_DAMAGE: tuple[Any, ...] = (zlib.error, isal_zlib.error, ImageFileError, HeaderDataError)


def read(path: Path) -> Volume:
    try:
        image = nibabel.load(path)
        if not isinstance(image, nibabel.Nifti1Image):
            raise InputError("this is not a NIfTI volume")
        grid = grid_of_nibabel(image)
        stored = image.dataobj
        assert isinstance(stored, nibabel.arrayproxy.ArrayProxy)
        if stored.dtype.kind not in "iuf":
            raise InputError(f"the voxels must be plain numbers, but they are {stored.dtype}")
        needed, held = np.prod(grid.shape, dtype=float) * stored.dtype.itemsize, path.stat().st_size
        if needed > held * (1 if path.suffix.lower() == ".nii" else _MOST_COMPRESSION):
            raise EOFError(f"its header claims {needed:,.0f} bytes, but it has {held:,}")
        with _opened(path, "rb") as file:
            file.seek(stored.offset)
            # A plane at a time, or gzip would hold a second copy of the whole.
            for plane in (data := np.empty(grid.shape, stored.dtype, order="F")).T:
                if file.readinto(plane.ravel().view(np.uint8)) < plane.nbytes:
                    raise EOFError("it ends before its last slice")
            file.read(1)  # gzip checks its checksum only at the end of the stream.
    except InputError:
        raise
    except (OSError, EOFError, ValueError, *_DAMAGE) as error:
        reason = " ".join(str(error).split())
        raise InputError(f"cannot be read as NIfTI; it may be empty, cut short or damaged ({reason})") from error
    if (stored.slope, stored.inter) != (1, 0):
        data = data.astype(np.float32)
        data *= stored.slope
        data += stored.inter
    return Volume(data.astype(data.dtype.newbyteorder("="), copy=False), grid)


def write(volume: Volume, path: Path) -> None:
    with _opened(path, "wb") as file:
        volume.to_nibabel().to_stream(file)


@contextmanager
def _opened(path: Path, mode: str) -> Iterator[Any]:
    """ISA-L is several times quicker than zlib. It is told no name and no time, which gzip would store."""
    with path.open(mode) as file:
        if path.suffix.lower() == ".gz":
            with igzip.IGzipFile("", mode, 1, file, mtime=0) as stream:  # type: ignore[no-untyped-call]
                yield stream
        else:
            yield file


def from_image(image: nibabel.spatialimages.SpatialImage) -> Volume:
    if not isinstance(image, nibabel.Nifti1Pair):
        raise InputError(f"a nibabel image must be NIfTI, but this is a {type(image).__name__}")
    image.update_header()
    grid, data = grid_of_nibabel(image), np.asanyarray(image.dataobj)
    if data.dtype.kind not in "biuf":
        raise InputError(f"the voxels must be plain numbers, but they are {data.dtype}")
    return Volume(data.reshape(grid.shape).astype(data.dtype.newbyteorder("="), copy=False), grid)
