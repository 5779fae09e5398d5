"""A part of a scan, with labels, as the pages' slice viewer takes it."""

import io
from collections.abc import Mapping
from typing import Any

import numpy as np
from PIL import Image

from hepatree.geometry.grid import Grid
from hepatree.geometry.volume import Volume
from hepatree.geometry.voxels import Array
from hepatree.report.pages import as_text, packed
from hepatree.report.picture import in_grey, window_for

_FINEST_MM = (0.8, 0.8, 1.5)
_MARGIN_MM = 12
# Around the liver's median. The viewer's window moves within this.
_STORED_HU = (-240, 270)
_JPEG_QUALITY = 86


def picture_grid(ct: Grid, corners_mm: Array, coarseness: float = 1.0) -> Grid:
    """Its axes are axial pictures from the feet up, their rows from the front, and their columns from the right."""
    spacing = np.maximum(ct.spacing_mm[ct.patient_axes], np.multiply(_FINEST_MM, coarseness))
    upright = Grid.around(corners_mm, spacing, margin_mm=_MARGIN_MM)
    low, high = upright.corners_mm[[0, -1]]
    affine = [[0, 0, -spacing[0], high[0]], [0, -spacing[1], 0, high[1]], [spacing[2], 0, 0, low[2]], [0, 0, 0, 1]]
    return Grid(upright.shape[::-1], np.array(affine))


def pack_slices(ct: Volume, grid: Grid, liver_hu: float, layers: Mapping[str, Volume]) -> dict[str, Any]:
    stored_hu = (liver_hu + _STORED_HU[0], liver_hu + _STORED_HU[1])
    return {
        "size": grid.shape[::-1],
        "first": grid.to_mm([0, 0, 0]).tolist(),
        "step": (grid.spacing_mm[::-1] * (-1, -1, 1)).tolist(),
        "stored": stored_hu,
        "window": window_for(liver_hu),
        "pictures": [as_jpeg(Image.fromarray(plane)) for plane in in_grey(ct, grid, stored_hu)],
        "layers": {name: _runs(labels.labels_on(grid).data.ravel()) for name, labels in layers.items()},
    }


def _runs(labels: Array) -> dict[str, Any]:
    starts = np.append(0, np.flatnonzero(labels[1:] != labels[:-1]) + 1)
    return {
        "lengths": packed(np.diff(starts, append=len(labels)), "Uint32"),
        "values": packed(labels[starts], "Uint16"),
    }


def as_jpeg(picture: Image.Image) -> str:
    content = io.BytesIO()
    picture.save(content, "JPEG", quality=_JPEG_QUALITY)
    return as_text(content.getvalue())
