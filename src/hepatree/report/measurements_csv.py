"""measurements.csv: a row for each case of a batch, with every figure, warning and reason for failure."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from hepatree.io.spreadsheet import write_spreadsheet
from hepatree.report.text import Outcome

MEASUREMENTS_FILE = "measurements.csv"
_FIRST, _LAST = ["case", "result"], ["warnings", "error"]
_LESION = "lesion_"
_NOT_FIGURES = {"label", "number", "title", "structures", "notes", "inputs", "corrects", "format_version"}


def write_measurements(outcomes: Sequence[Outcome], folder: Path) -> None:
    rows = [
        {"case": each.case, "result": each.state, **_flattened(each.summary or {}), "error": each.error}
        for each in outcomes
    ]
    found = sorted(dict.fromkeys(column for row in rows for column in row), key=lambda name: name.startswith(_LESION))
    columns = [*_FIRST, *(column for column in found if column not in _FIRST + _LAST), *_LAST]
    write_spreadsheet([columns, *([row.get(column) for column in columns] for row in rows)], folder / MEASUREMENTS_FILE)


def is_ours(path: Path) -> bool:
    """Whether a batch may replace this file. One that has been saved from a spreadsheet may hold someone's notes."""
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        columns = file.readline().strip().split(",")
    return columns[: len(_FIRST)] == _FIRST and columns[-len(_LAST) :] == _LAST


def _flattened(facts: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    cells: dict[str, Any] = {}
    for key, value in facts.items():
        if key in _NOT_FIGURES or (key == "digest" and prefix != "scan_"):
            continue
        if isinstance(value, Mapping):
            cells |= _flattened(value, prefix if key in ("trees", "masks") else f"{prefix}{key}_")
        elif key == "centre_mm":
            cells |= {f"{prefix}centre_{axis}_mm": along for axis, along in zip("ras", value, strict=True)}
        elif key == "lesions":
            for lesion in value:
                cells |= _flattened(lesion, f"{_LESION}{lesion['number']}_")
        elif key.endswith("digest") and value:
            # A spreadsheet would read a digest such as 12e45678 as a number.
            cells[prefix + key] = f"#{value}"
        else:
            cells[prefix + key] = " ".join(map(str, value)) if isinstance(value, list) else value
    return cells
