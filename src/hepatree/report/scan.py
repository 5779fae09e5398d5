"""One scan's result as an offline page and a picture. No name or header text reaches either."""

import io
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from hepatree.export.scene import COLOURS, TITLES, Scene
from hepatree.export.surfaces import Surface
from hepatree.report.pages import as_text, render
from hepatree.report.picture import BELOW, FRONT, draw_result, in_grey, richest_height, window_for
from hepatree.volume import Grid, Volume

REPORT_FILE, PREVIEW_FILE = "report.html", "preview.png"
MAX_REPORT_BYTES = 10_000_000
_FINEST_MM = (0.8, 0.8, 1.5)
_MARGIN_MM = 12
_JPEG_QUALITY = 80


def write_report(ct: Volume, scene: Scene, summary: Mapping[str, Any], folder: Path) -> None:
    liver_hu = summary["liver"]["median_hu"]
    parts = {name: {"colour": COLOURS[name], "label": scene.trees.get(name, 0) + 1} for name in ("liver", *scene.trees)}
    with ThreadPoolExecutor(1) as helper:
        slices = helper.submit(_slices, ct, scene, liver_hu)
        panels = [("From the front", scene, FRONT), ("From below", scene, BELOW)]
        preview = draw_result(ct, liver_hu, panels, "Model-labelled. Research software, not a medical device.")
        shown = {"summary": summary, "titles": TITLES, "window": window_for(liver_hu), "preview": _jpeg(preview)}
        saved = helper.submit(preview.save, folder / PREVIEW_FILE, compress_level=1)
        while True:
            surfaces = {name: _packed(surface) for name, surface in scene.surfaces.items()}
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
    liver, vessels = scene.cropped
    spacing = np.maximum(ct.grid.spacing_mm[ct.grid.patient_axes], np.multiply(_FINEST_MM, scene.coarseness))
    upright = Grid.around(liver.grid.corners_mm, spacing, margin_mm=_MARGIN_MM)
    # The axes are the pictures, their rows from the front, and their columns from the patient's right.
    low, high = upright.corners_mm[[0, -1]]
    affine = np.array(
        [[0, 0, -spacing[0], high[0]], [0, -spacing[1], 0, high[1]], [spacing[2], 0, 0, low[2]], [0, 0, 0, 1]]
    )
    grid = Grid(upright.shape[::-1], affine)
    labels = Volume(liver.data + vessels.data, liver.grid).labels_on(grid).data.ravel()
    starts = np.append(0, np.flatnonzero(labels[1:] != labels[:-1]) + 1)
    return {
        "size": upright.shape,
        "first": grid.to_mm([0, 0, 0]).tolist(),
        "step": (spacing * (-1, -1, 1)).tolist(),
        "start": round(float((richest_height(scene) - low[2]) / spacing[2])),
        "pictures": [_jpeg(Image.fromarray(plane)) for plane in in_grey(ct, grid, liver_hu)],
        "runs": as_text((starts * 4 + labels[starts]).astype("<u4").tobytes()),
    }


def _jpeg(picture: Image.Image) -> str:
    content = io.BytesIO()
    picture.save(content, "JPEG", quality=_JPEG_QUALITY)
    return as_text(content.getvalue())
