"""A picture of a result: one slice, and the trees as seen from the front."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from scipy import ndimage

from hepatree.io.files import atomic
from hepatree.prepare.resample import resample
from hepatree.volume import HEPATIC, PORTAL, TREES, Array, Grid, Volume, bounding_box

COLOURS = {PORTAL: (0.95, 0.45, 0.7), HEPATIC: (0.25, 0.65, 1.0)}
_NAMES = {PORTAL: "portal vein", HEPATIC: "hepatic veins"}
_PIXEL_MM = 0.7
_WINDOW_HU = (-20, 240)


def draw_result(ct: Volume, liver: Volume, labels: Mapping[str, Volume], title: str, path: Path) -> None:
    """Each set of labels gets a panel. The first is also outlined on the slice that holds most of it."""
    grid = Grid.around(liver.grid.crop(bounding_box(liver.data)).corners_mm, _PIXEL_MM, margin_mm=4)
    trees = {
        name: {tree: _smooth(Volume(each.data == tree, each.grid), grid) for tree in TREES.values()}
        for name, each in labels.items()
    }
    figure = Figure(figsize=(4.4 * (1 + len(labels)), 4.6), layout="constrained", facecolor="black")
    slice_panel, *tree_panels = figure.subplots(1, 1 + len(labels))
    _draw_slice(slice_panel, ct, next(iter(trees.values())), grid)
    thickness = resample(liver, grid, fill=0).sum(axis=1)
    for panel, (name, masks) in zip(tree_panels, trees.items(), strict=True):
        panel.imshow(_from_the_front(masks, thickness)[::-1].transpose(1, 0, 2), origin="lower")
        panel.set_title(f"{name}, from the front", color="white")
    for panel in figure.axes:
        panel.set_axis_off()
    keys = [Patch(color=COLOURS[tree], label=_NAMES[tree]) for tree in COLOURS]
    figure.legend(handles=keys, loc="outside lower center", ncols=2, frameon=False, labelcolor="white")
    figure.suptitle(title, color="white")
    with atomic(path) as partial:
        figure.savefig(partial, dpi=100)


def _smooth(mask: Volume, grid: Grid) -> Array:
    return np.asarray(resample(mask, grid, fill=0) > 0.4)


def _draw_slice(panel: Axes, ct: Volume, masks: dict[int, Array], grid: Grid) -> None:
    height = int(np.prod([1 + mask.sum(axis=(0, 1)) for mask in masks.values()], axis=0).argmax())
    plane = grid.crop((slice(0, grid.shape[0]), slice(0, grid.shape[1]), slice(height, height + 1)))
    hu = resample(ct, plane, fill=_WINDOW_HU[0])[::-1, :, 0].T
    panel.imshow(hu, cmap="gray", vmin=_WINDOW_HU[0], vmax=_WINDOW_HU[1], origin="lower")
    for tree, mask in masks.items():
        if mask[..., height].any():
            panel.contour(mask[::-1, :, height].T, [0.5], colors=[COLOURS[tree]], linewidths=0.8)
    panel.set_title("CT", color="white")


def _from_the_front(masks: dict[int, Array], liver_thickness: Array) -> Array:
    """Colour by the nearest vessel, shaded by its depth and slope, over the liver's shadow."""
    image = np.sqrt(liver_thickness / liver_thickness.max())[..., None] * (0.3, 0.17, 0.13)
    size = next(iter(masks.values())).shape[1]
    depths = np.stack([np.where(mask.any(axis=1), mask[:, ::-1].argmax(axis=1), size) for mask in masks.values()])
    depth = depths.min(axis=0).astype(float)
    slope = np.hypot(*np.gradient(ndimage.gaussian_filter(depth, 0.6)))
    light = (1.15 - 0.7 * depth / size) * (0.55 + 0.45 / (1 + slope / 2))
    colours = np.array([COLOURS[tree] for tree in masks])[depths.argmin(axis=0)]
    return np.asarray(np.where((depth < size)[..., None], colours * light[..., None], image).clip(0, 1))
