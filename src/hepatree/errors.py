"""The error that a user can fix, and ways to say where it arose."""

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path


class InputError(ValueError):
    """A file, volume or option cannot be used. The message names it and the cause."""


class ManyProblems(InputError):
    def __init__(self, messages: list[str]) -> None:
        super().__init__(messages)
        self.messages = messages

    def __str__(self) -> str:
        return "\n- ".join([f"{len(self.messages)} problems:", *self.messages])


@contextmanager
def naming(subject: object) -> Iterator[None]:
    """Put the file or case in front of an InputError raised by code that does not know it."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{subject}: {error}") from error


class Problems:
    """Gathers errors, so that one run lists all that need fixing."""

    def __init__(self) -> None:
        self.messages: list[str] = []

    @contextmanager
    def gather(self) -> Iterator[None]:
        try:
            yield
        except InputError as error:
            self.messages += error.messages if isinstance(error, ManyProblems) else [str(error)]

    def raise_all(self) -> None:
        if len(self.messages) > 1:
            raise ManyProblems(self.messages)
        if self.messages:
            raise InputError(self.messages[0])


def message_for(error: BaseException) -> str | None:
    """One line for a failure that a user can do something about. None for a fault of ours."""
    if isinstance(error, InputError | FloatingPointError):
        return str(error)
    # torch reports a failed allocation as a RuntimeError.
    if isinstance(error, MemoryError) or any(sign in str(error) for sign in ("allocate memory", "out of memory")):
        return "out of memory"
    if isinstance(error, OSError):
        return f"{error.filename}: {error.strerror}" if error.filename else str(error)
    return None


def without_paths(message: str, inputs: Iterable[object]) -> str:
    """For a file that may be passed on: the names of folders, files and series can identify a patient."""
    text = " ".join(line for line in message.splitlines() if not line.startswith("  "))
    for path in sorted((str(each) for each in inputs if isinstance(each, str | os.PathLike)), key=len, reverse=True):
        text = re.sub(rf"(?<![\w/]){re.escape(path)}(?!\w)", "the input", text)
    return re.sub("“.*?”", "one of its files", text)


def quoted(file: Path) -> str:
    """The name of a file within an input, marked so that `without_paths` finds it."""
    return f"“{file.name}”"
