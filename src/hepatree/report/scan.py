"""One scan's result as an offline page and a picture. No file name or header text reaches either."""

import io
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from hepatree.export.scene import Scene
from hepatree.geometry.grid import Grid
from hepatree.geometry.surfaces import Surface
from hepatree.geometry.volume import Volume
from hepatree.planning.summary import figures_of, liver_hu_of, origin_line
from hepatree.report.pages import as_text, render
from hepatree.report.picture import draw_preview, in_grey, richest_height, window_for

REPORT_FILE, PREVIEW_FILE = "report.html", "preview.png"
MAX_REPORT_BYTES = 10_000_000
_FINEST_MM = (0.8, 0.8, 1.5)
_MARGIN_MM = 12
_JPEG_QUALITY = 80


def write_report(ct: Volume, scene: Scene, summary: Mapping[str, Any], folder: Path) -> None:
    liver_hu = liver_hu_of(summary)
    parts = {
        structure.name: {
            "title": structure.title,
            "colour": structure.colour,
            "number": number,
            "envelope": structure.is_envelope,
            "given": structure.mask in scene.anatomy.given,
        }
        for number, structure in enumerate(scene.anatomy.structures, start=1)
    }
    with ThreadPoolExecutor(1) as helper:
        slices = helper.submit(_slices, ct, scene, liver_hu)
        preview = draw_preview(ct, scene, summary)
        shown = {
            "summary": summary,
            "origin": origin_line(summary),
            "parts": parts,
            "figures": {each.name: figures_of(summary, each) for each in scene.anatomy.structures},
            "window": window_for(liver_hu),
            "preview": _jpeg(preview),
        }
        saved = helper.submit(preview.save, folder / PREVIEW_FILE, compress_level=1)
        while True:
            surfaces = {each.name: _packed(surface) for each, surface in scene.surfaces.items()}
            data = {"parts": parts, "surfaces": surfaces, "slices": slices.result()}
            if len(page := render("scan.html", data=data, **shown).encode()) <= MAX_REPORT_BYTES:
                break
            scene = scene.coarser()
            slices = helper.submit(_slices, ct, scene, liver_hu)
        saved.result()
    (folder / REPORT_FILE).write_bytes(page)


def _packed(surface: Surface) -> dict[str, Any]:
    wide = len(surface.vertices_mm) >= 0xFFFF
    return {
        "vertices": as_text(surface.vertices_mm.astype("<f4").tobytes()),
        "normals": as_text((surface.normals * 127).astype(np.int8).tobytes()),
        "wide": wide,
        "faces": as_text(surface.faces.astype("<u4" if wide else "<u2").tobytes()),
    }


def _slices(ct: Volume, scene: Scene, liver_hu: float) -> dict[str, Any]:
    """The liver's surroundings, as axial pictures from the feet up, and their labels as runs."""
    spacing = np.maximum(ct.grid.spacing_mm[ct.grid.patient_axes], np.multiply(_FINEST_MM, scene.coarseness))
    upright = Grid.around(scene.corners_mm, spacing, margin_mm=_MARGIN_MM)
    # The axes are the pictures, their rows from the front, and their columns from the patient's right.
    low, high = upright.corners_mm[[0, -1]]
    affine = np.array(
        [[0, 0, -spacing[0], high[0]], [0, -spacing[1], 0, high[1]], [spacing[2], 0, 0, low[2]], [0, 0, 0, 1]]
    )
    grid = Grid(upright.shape[::-1], affine)
    labels = scene.numbers.labels_on(grid).data.ravel()
    starts = np.append(0, np.flatnonzero(labels[1:] != labels[:-1]) + 1)
    return {
        "size": upright.shape,
        "first": grid.to_mm([0, 0, 0]).tolist(),
        "step": (spacing * (-1, -1, 1)).tolist(),
        "start": round(float((richest_height(scene) - low[2]) / spacing[2])),
        "pictures": [_jpeg(Image.fromarray(plane)) for plane in in_grey(ct, grid, liver_hu)],
        "starts": as_text(starts.astype("<u4").tobytes()),
        "numbers": as_text(labels[starts].tobytes()),
    }


def _jpeg(picture: Image.Image) -> str:
    content = io.BytesIO()
    picture.save(content, "JPEG", quality=_JPEG_QUALITY)
    return as_text(content.getvalue())
