"""CSV files that are safe to open in a spreadsheet."""

import csv
import io
from collections.abc import Iterable
from pathlib import Path

from hepatree.io.files import atomic_file


def write_spreadsheet(rows: Iterable[Iterable[object]], path: Path) -> None:
    # The byte-order mark is what tells Excel that the text is UTF-8.
    with atomic_file(path) as partial, partial.open("w", newline="", encoding="utf-8-sig", errors="replace") as file:
        csv.writer(file).writerows(map(inert, row) for row in rows)


def as_line(row: Iterable[object]) -> str:
    """One row as `write_spreadsheet` writes it."""
    csv.writer(line := io.StringIO()).writerow(map(inert, row))
    return line.getvalue()


def inert(cell: object) -> object:
    """A case's name must not run as a formula."""
    return f"'{cell}" if isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@")) else cell
