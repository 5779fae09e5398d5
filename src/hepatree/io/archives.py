"""The files below a path, those in zips too. A path may run through a zip as if it were a folder.

Nothing is unpacked to disk, so no copy of a patient's files is left behind.
"""

import errno
import io
import os
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import IO

from hepatree.errors import InputError, quoted

MAX_FILES = 200_000
MAX_ZIP_BYTES, MAX_MEMBER_BYTES = 20_000_000_000, 2_400_000_000
# A zip within a zip is held in memory.
MAX_INNER_ZIP_BYTES, MAX_ZIP_DEPTH = 1_000_000_000, 3


@dataclass(frozen=True)
class File:
    path: Path
    size: int
    member: tuple[zipfile.ZipFile, zipfile.ZipInfo] | None = field(default=None, repr=False)

    @contextmanager
    def open(self) -> Iterator[IO[bytes]]:
        with (
            _unzipping(self.path),
            self.member[0].open(self.member[1]) if self.member else self.path.open("rb") as file,
        ):
            yield file

    def read(self) -> bytes:
        with self.open() as file:
            return file.read()


def is_zip(path: Path) -> bool:
    return path.suffix.lower() == ".zip"


def on_disk(path: Path) -> Path | None:
    """The path itself, or the zip that it runs through. None if neither exists."""
    nearest = next((each for each in (path, *path.parents) if each.exists()), None)
    return nearest if nearest and (nearest == path or (is_zip(nearest) and nearest.is_file())) else None


def walk(root: Path, enter: Callable[[Path], bool] = lambda path: True) -> list[File]:
    """Hidden files are left out. A zip that `enter` declines is listed as a file, unless `root` lies within it."""
    start = on_disk(root)
    if start is None:
        raise InputError("no such file or folder")
    held = 0

    def expand(file: File, depth: int) -> Iterator[File]:
        nonlocal held
        if not (root.is_relative_to(file.path) or file.path.is_relative_to(root)):
            return
        if not (is_zip(file.path) and (file.path in root.parents or enter(file.path))):
            yield file
            return
        held += file.size if depth else 0
        if held > MAX_INNER_ZIP_BYTES or depth >= MAX_ZIP_DEPTH:
            raise InputError(
                f"the zips within zips are past the limit of {MAX_INNER_ZIP_BYTES / 1e9:g} GB or {MAX_ZIP_DEPTH} levels"
            )
        for member in _members(file):
            yield from expand(member, depth + 1)

    found: Iterator[File]
    if start.is_dir():
        found = (each for file in _below(start) for each in (expand(file, 0) if is_zip(file.path) else [file]))
    else:
        found = expand(File(start, start.stat().st_size), 0)
    files = list(islice(found, MAX_FILES + 1))
    if len(files) > MAX_FILES:
        raise InputError(f"it is past the limit of {MAX_FILES:,} files")
    return files


def _is_hidden(name: str) -> bool:
    return name.startswith((".", "__MACOSX")) and name != "."


def _below(folder: Path, above: tuple[Path, ...] = ()) -> Iterator[File]:
    if (real := folder.resolve()) in above:  # A link that leads in a circle.
        return
    for entry in sorted(os.scandir(folder), key=lambda entry: entry.name):
        if _is_hidden(entry.name):
            continue
        if entry.is_dir():
            yield from _below(folder / entry.name, (*above, real))
        elif entry.is_file():
            yield File(folder / entry.name, entry.stat().st_size)


def _members(file: File) -> Iterator[File]:
    with _unzipping(file.path):
        archive = zipfile.ZipFile(io.BytesIO(file.read()) if file.member else file.path)
    members = sorted((each for each in archive.infolist() if not each.is_dir()), key=lambda each: each.filename)
    sizes = [each.file_size for each in members]
    if sum(sizes) > MAX_ZIP_BYTES or max(sizes, default=0) > MAX_MEMBER_BYTES:
        raise InputError(
            f"{quoted(file.path)} would unpack to {sum(sizes) / 1e9:.1f} GB, past the limit of "
            f"{MAX_MEMBER_BYTES / 1e9:g} GB a file or {MAX_ZIP_BYTES / 1e9:g} GB in all"
        )
    for each in members:
        if each.flag_bits & 1:
            raise InputError(f"{quoted(file.path)} has a password. Unpack it first")
        parts = each.filename.replace("\\", "/").split("/")
        if not any(map(_is_hidden, parts)):
            yield File(file.path.joinpath(*parts), each.file_size, (archive, each))


@contextmanager
def _unzipping(path: Path) -> Iterator[None]:
    try:
        yield
    except (zipfile.BadZipFile, zlib.error, NotImplementedError, EOFError, OSError) as error:
        # A damaged offset makes zipfile seek to before the file's start.
        if isinstance(error, OSError) and error.errno != errno.EINVAL:
            raise
        raise InputError(
            f"{quoted(path)} cannot be unpacked; it may be empty, cut short or damaged ({error})"
        ) from error
