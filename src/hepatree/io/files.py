"""Writing results whole or not at all, and never over another result."""

import json
import os
import shutil
import uuid
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, TypeAlias

from hepatree.errors import InputError

PathLike: TypeAlias = str | os.PathLike[str]


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yield a temporary path that takes the place of `path` once the block has succeeded."""
    partial = _partial(path)
    try:
        yield partial
        with partial.open("r+b") as file:
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


@contextmanager
def atomic_folder(path: Path) -> Iterator[Path]:
    """`atomic` for a new folder."""
    partial = _partial(path)
    partial.mkdir()
    try:
        yield partial
        partial.rename(path)
    finally:
        shutil.rmtree(partial, ignore_errors=True)


def _partial(path: Path) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    return path.with_name(f".partial-{uuid.uuid4().hex[:8]}-{path.name}")


@contextmanager
def together(folder: Path, names: Sequence[str]) -> Iterator[list[Path]]:
    """`atomic` for several new files: none appears until all are written."""
    refuse_to_overwrite(folder, names)
    with ExitStack() as stack:
        yield [stack.enter_context(atomic(folder / name)) for name in reversed(names)][::-1]


def write_json(content: Any, path: Path) -> None:
    with atomic(path) as partial:
        partial.write_text(json.dumps(content, indent=2, allow_nan=False) + "\n", encoding="utf-8")


def refuse_to_overwrite(folder: Path, names: Iterable[str]) -> None:
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder}: the output must be a folder, but this is a file")
    for name in names:
        if os.path.lexists(folder / name):
            raise InputError(f"{folder / name} exists already. Choose another output folder, or move it away")
