"""Progress on standard error."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TypeVar

from rich import progress as rich_progress
from rich.console import Console

Item = TypeVar("Item")

LOG_EVERY_SECONDS = 30


def notify(message: str, quiet: bool = False) -> None:
    Console(stderr=True, quiet=quiet).print(message, markup=False, highlight=False, emoji=False, soft_wrap=True)


@contextmanager
def progress_bar(title: str, quiet: bool, done: float = 0.0) -> Iterator[Callable[[float, str], None]]:
    """Yield a function that takes the share done and a note."""
    console = Console(stderr=True, quiet=quiet)
    bar = rich_progress.Progress(
        rich_progress.TextColumn("{task.description}", markup=False),
        rich_progress.BarColumn(),
        rich_progress.TaskProgressColumn(),
        rich_progress.TimeRemainingColumn(),
        rich_progress.TextColumn("left  {task.fields[note]}", markup=False),
        console=console,
        disable=quiet,
        refresh_per_second=2,
        redirect_stdout=False,
    )
    task = bar.add_task(title, total=1.0, completed=done, note="")  # type: ignore[arg-type]
    logged = time.monotonic()

    def update(share: float, note: str) -> None:
        nonlocal logged
        bar.update(task, completed=share, note=note)
        # A log file cannot be redrawn, so it gets a line now and then.
        if not console.is_terminal and time.monotonic() - logged > LOG_EVERY_SECONDS:
            console.print(bar.get_renderable())
            logged = time.monotonic()

    with bar:
        yield update


def track(items: Sequence[Item], title: str, quiet: bool) -> Iterator[Item]:
    with progress_bar(title, quiet) as update:
        for count, item in enumerate(items, start=1):
            yield item
            update(count / len(items), f"{count} of {len(items)}")
