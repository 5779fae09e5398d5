"""One scan's result as an offline page and a picture. No file name or header text reaches either."""

from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from hepatree.export.scene import Scene
from hepatree.geometry.volume import Volume
from hepatree.planning.summary import liver_hu_of, origin_line
from hepatree.report.legend import Legend
from hepatree.report.pages import render, three_js
from hepatree.report.picture import draw_preview, richest_height
from hepatree.report.planner import Planner
from hepatree.report.slices import as_jpeg, pack_slices, picture_grid

REPORT_FILE, PREVIEW_FILE = "report.html", "preview.png"
MAX_REPORT_BYTES = 15_000_000


def write_report(ct: Volume, scene: Scene, summary: Mapping[str, Any], folder: Path) -> None:
    legend = Legend(scene.anatomy)
    with ThreadPoolExecutor(1) as helper:
        planning = helper.submit(Planner.of, scene.anatomy)
        preview = draw_preview(ct, scene, summary)
        preview.save(folder / PREVIEW_FILE, compress_level=1)
        planner, start_mm = planning.result(), [*scene.corners_mm.mean(axis=0)[:2], richest_height(scene)]
        layers = {"things": legend.labels, "cells": planner.cells}
        shown = {"summary": summary, "origin": origin_line(summary), "preview": as_jpeg(preview), "three": three_js()}
        while True:
            grid = picture_grid(ct.grid, scene.corners_mm, scene.coarseness)
            slices = helper.submit(pack_slices, ct, grid, liver_hu_of(summary), layers)
            data = {
                **legend.as_json(),
                "surfaces": legend.surfaces(scene, planner),
                "plan": planner.as_json(),
                "start": start_mm,
                "slices": slices.result(),
            }
            if len(page := render("scan.html", data=data, **shown).encode()) <= MAX_REPORT_BYTES:
                break
            scene = scene.coarser()
    (folder / REPORT_FILE).write_bytes(page)
