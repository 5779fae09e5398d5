"""A working folder that only one command at a time may have."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from hepatree.errors import InputError
from hepatree.team import Team

_SCRATCH = ".hepatree-scratch"


@contextmanager
def scratch_of(run: Path, team: Team) -> Iterator[Path]:
    """A folder for copies of the scans. It goes when the work ends, so a folder that is passed on holds no image."""
    is_new, scratch = not run.exists(), run / _SCRATCH
    lock = FileLock(scratch / "lock", timeout=0)

    def claim() -> None:
        scratch.mkdir(parents=True, exist_ok=True)
        try:
            lock.acquire()
        except Timeout:
            raise InputError(f"{run}: another process is working in this folder") from None

    team.on_leader(claim)
    try:
        yield scratch
    finally:
        if team.is_leader:
            lock.release()
            shutil.rmtree(scratch, ignore_errors=True)
            if is_new:
                with suppress(OSError):
                    run.rmdir()
