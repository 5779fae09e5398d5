"""findings.csv: written for a spreadsheet, and read back after one has saved it."""

import csv
import io
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path

from hepatree.errors import InputError, Problems
from hepatree.io.spreadsheet import write_spreadsheet

FINDINGS_FILE = "findings.csv"
COLUMNS = ("id", "rejected", "case", "kind", "x_mm", "y_mm", "z_mm", "slice", "size_ml", "confidence", "note")

_YES = {"x", "yes", "y", "true", "1", "reject", "rejected"}
_NO = {"", "no", "n", "false", "0"}


def write_findings(rows: Iterable[Sequence[object]], path: Path) -> None:
    write_spreadsheet([COLUMNS, *rows], path)


def read_rejected(path: Path, ids: Collection[str]) -> set[str]:
    """Only `id` and `rejected` are read, and neither is a number, so no locale can change what they say."""
    problems = Problems()
    marks: dict[str, bool] = {}
    known = {each.lower(): each for each in ids}
    for line, name, mark in _rows(path):
        with problems.gather():
            where = f"{path}, line {line}"
            if name not in known:
                raise InputError(f"{where}: this audit has no finding with the id {name!r}")
            if mark not in _YES | _NO:
                raise InputError(f"{where}: cannot tell whether {mark!r} rejects the finding. Put x, or leave it empty")
            if marks.setdefault(known[name], mark in _YES) != (mark in _YES):
                raise InputError(f"{where}: the finding {known[name]} is listed twice, once rejected and once not")
    problems.raise_all()
    if absent := [each for each in ids if each not in marks]:
        raise InputError(
            f"{path}: {len(absent)} findings have no row, such as {absent[0]}. A deleted row could mean either "
            "verdict, so keep every row and put x in the column rejected"
        )
    return {each for each, rejected in marks.items() if rejected}


def _rows(path: Path) -> list[tuple[int, str, str]]:
    # The two columns are ASCII, so they survive whichever code page the rest was saved in.
    text = path.read_text(encoding="utf-8-sig", errors="replace")
    for separator in ",;\t|":
        reader, columns, rows = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True), None, []
        try:
            for row in reader:
                cells = [cell.strip().lower() for cell in row]
                if "id" in cells and "rejected" in cells:
                    columns = cells.index("id"), cells.index("rejected")
                elif columns and any(cells):
                    name, mark = (cells[column] if column < len(cells) else "" for column in columns)
                    rows.append((reader.line_num, name, mark))
        except csv.Error as error:
            raise InputError(f"{path}, line {reader.line_num}: this is not CSV ({error})") from error
        if columns:
            return rows
    raise InputError(f"{path}: no row has the headings id and rejected. Keep them, and save the sheet as CSV in UTF-8")
