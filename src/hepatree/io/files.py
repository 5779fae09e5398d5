"""Writing results whole or not at all, and never over another result."""

import json
import os
import shutil
import uuid
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, TypeAlias

from filelock import FileLock, Timeout

from hepatree.errors import InputError

PathLike: TypeAlias = str | os.PathLike[str]

_PARTIAL = ".partial-"


@contextmanager
def atomic_file(path: Path) -> Iterator[Path]:
    """Yield a temporary path that takes the place of `path` once the block has succeeded."""
    partial = _partial(path)
    try:
        with _writing(path):
            yield partial
            _flush(partial)
            partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


@contextmanager
def atomic_folder(path: Path) -> Iterator[Path]:
    """`atomic_file` for a new folder."""
    with _staging(path, path) as partial:
        yield partial
        partial.rename(path)


@contextmanager
def atomic_files(folder: Path, replacing: Collection[str] = (), last: str = "") -> Iterator[Path]:
    """Yield a temporary folder for new files of `folder`: none appears until all are written.

    The files named in `replacing` are then overwritten or removed, and no others. `last` is moved last.
    """
    refuse_to_overwrite(folder, [])
    with _staging(folder / "files", folder) if folder.exists() else atomic_folder(folder) as partial:
        yield partial
        names = sorted((file.name for file in partial.iterdir()), key=lambda name: name == last)
        refuse_to_overwrite(folder, [name for name in names if name not in replacing])
        for file in filter(Path.is_file, partial.iterdir()):
            _flush(file)
        if partial.parent == folder:
            for name in set(replacing) - set(names):
                (folder / name).unlink(missing_ok=True)
            for name in names:
                (partial / name).replace(folder / name)


@contextmanager
def _staging(path: Path, result: Path) -> Iterator[Path]:
    """The name is always the same, so the next run clears what a killed one left."""
    partial = path.with_name(f"{_PARTIAL}{path.name}")
    lock = FileLock(partial.with_name(f"{partial.name}.lock"), timeout=0)
    with _writing(result):
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            lock.acquire()
        except Timeout:
            raise InputError(f"{result}: another process is writing this") from None
        try:
            shutil.rmtree(partial, ignore_errors=True)
            partial.mkdir()
            yield partial
        finally:
            shutil.rmtree(partial, ignore_errors=True)
            with suppress(OSError):
                Path(lock.lock_file).unlink()
            lock.release()


@contextmanager
def _writing(path: Path) -> Iterator[None]:
    """A full disk's error names no file, and others name the temporary one."""
    try:
        yield
    except OSError as error:
        if error.strerror and (error.filename is None or _PARTIAL in str(error.filename)):
            raise OSError(error.errno, error.strerror, str(path)) from error
        raise


def _flush(path: Path) -> None:
    with path.open("r+b") as file:
        os.fsync(file.fileno())


def _partial(path: Path) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    return path.with_name(f"{_PARTIAL}{uuid.uuid4().hex[:8]}-{path.name}")


def write_json(content: Any, path: Path) -> None:
    with atomic_file(path) as partial:
        partial.write_text(json.dumps(content, indent=2, allow_nan=False) + "\n", encoding="utf-8")


def refuse_to_overwrite(folder: Path, names: Iterable[str]) -> None:
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder}: the output must be a folder, but this is a file")
    for name in names:
        if os.path.lexists(folder / name):
            raise InputError(f"{folder / name} exists already. Choose another output folder, or move it away")
