"""An audit as an offline page, in which it can be reviewed."""

import json
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path

import numpy as np

from hepatree.errors import InputError
from hepatree.geometry.volume import Volume
from hepatree.geometry.voxels import bounding_box
from hepatree.io.datasets import find_cases, read_case
from hepatree.io.files import atomic_file
from hepatree.io.findings_csv import COLUMNS
from hepatree.io.masks import load_liver, load_values
from hepatree.io.spreadsheet import as_line
from hepatree.planning.density import liver_median_hu
from hepatree.repair.edits import Edits
from hepatree.repair.findings import short_digest
from hepatree.repair.records import AUDIT_REPORT_FILE, Audit, read_state
from hepatree.report.pages import render
from hepatree.report.slices import pack_slices, picture_grid
from hepatree.structures import HEPATIC, VESSELS, structures_of

SLICES_FILE = "slices.js"
# The page holds the slices of the worst cases up to this size, and takes the others from their folders when asked.
MAX_INLINE_BYTES = 12_000_000
_COARSENESS = 1.2


def write_slices(folder: Path, meanings: Mapping[int, int] | None, ct: Volume | None = None) -> None:
    """An audited case's CT, with its label as it was given, and with the finding and the new class of each change."""
    case = find_cases(folder)[0]
    ct = ct or read_case(case)[0]
    assert case.liver is not None
    assert case.vessels is not None
    liver, edits, repaired = load_liver(case.liver, ct.grid), Edits.load(folder), load_values(case.vessels)
    classes = np.zeros(256, dtype=np.uint8)
    for value, meaning in (meanings or {1: 1, 2: 2, 255: 1}).items():
        classes[value] = meaning * (meaning <= HEPATIC)
    given = edits.undone_in(repaired, np.unique(edits.fault))
    changes = np.zeros_like(given.data, dtype=np.uint16)
    changes[tuple(edits.voxels.T)] = 1 + 3 * edits.fault + classes[edits.new]
    liver = liver.crop(bounding_box(liver.data))
    layers = {"given": Volume(classes.take(given.data.T).T, given.grid), "changes": Volume(changes, given.grid)}
    slices = pack_slices(
        ct, picture_grid(ct.grid, liver.grid.corners_mm, _COARSENESS), liver_median_hu(ct, liver), layers
    )
    with atomic_file(folder / SLICES_FILE) as partial:
        partial.write_text(f"document.currentScript.slices = {json.dumps(slices)};\n", encoding="ascii")


def write_report(audit: Audit, meanings: Mapping[int, int] | None, folder: Path) -> None:
    inline, room = {}, MAX_INLINE_BYTES
    for record in (each for each in audit.cases if each.noise):
        if not (path := folder / record.case / SLICES_FILE).exists():  # An earlier version audited it.
            with suppress(InputError):
                write_slices(path.parent, meanings)
        if path.exists() and (room := room - path.stat().st_size) > 0:
            inline[record.case] = path.read_text(encoding="ascii")
    places = {finding.id: n for record in audit.records for n, finding in enumerate(record.findings)}
    style = read_state(folder).get("style", {})
    data = {
        "key": short_digest(*places),
        "heading": as_line(COLUMNS),
        "findings": [
            # The page puts the id and the verdict in front of the rest of the row.
            asdict(each) | {"place": places[each.id], "row": as_line(each.as_row()[2:])}
            for each in audit.findings
        ],
        "audited": [record.case for record in audit.records if record.noise],
        "classes": [None, *map(asdict, structures_of(VESSELS, style.get("two_trees", True)))],
        "file": SLICES_FILE,
    }
    with atomic_file(folder / AUDIT_REPORT_FILE) as partial:
        partial.write_text(render("audit.html", audit=audit, data=data, inline=inline), "utf-8", errors="replace")
