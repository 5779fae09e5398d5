"""A picture of a result: one slice, and the trees in their liver."""

from collections.abc import Mapping, Sequence
from itertools import product
from typing import Any

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from hepatree.export.scene import Scene
from hepatree.geometry.grid import Grid
from hepatree.geometry.resample import resample
from hepatree.geometry.surfaces import Surface
from hepatree.geometry.volume import Volume
from hepatree.geometry.voxels import Array
from hepatree.planning.summary import liver_hu_of
from hepatree.structures import Structure

# What points right in the picture, what points up, and what points at the viewer.
FRONT = np.array([[-1, 0, 0], [0, 0, 1], [0, 1, 0]], dtype=np.float32)
BELOW = np.array([[-1, 0, 0], [0, 1, 0], [0, 0, -1]], dtype=np.float32)

_SIDE, _BAND = 480, 44
_GROUND, _MARKS = (14, 17, 22), (245, 217, 138)
_LIGHT = np.array([-0.35, 0.45, 0.82], dtype=np.float32)
_BELOW_LIVER_HU, _ABOVE_LIVER_HU = 130, 170


def window_for(liver_hu: float) -> tuple[float, float]:
    return liver_hu - _BELOW_LIVER_HU, liver_hu + _ABOVE_LIVER_HU


def in_grey(ct: Volume, grid: Grid, window: tuple[float, float]) -> Array:
    low, high = window
    values = resample(ct, grid, fill=low, window=window)
    values -= low
    values *= 255 / (high - low)
    return values.astype(np.uint8)


def draw_result(ct: Volume, liver_hu: float, panels: Sequence[tuple[str, Scene, Array]], caption: str) -> Image.Image:
    """Each panel is a title, a scene and a view. The first scene is also outlined on a slice of the CT."""
    scene = panels[0][1]
    corners = scene.corners_mm
    middle, span_mm = corners.mean(axis=0), 1.08 * np.ptp(corners, axis=0).max()
    pictures = [("CT", _slice(ct, liver_hu, scene, middle, span_mm))]
    pictures += [(title, _rendered(each, view, middle, span_mm)) for title, each, view in panels]
    sheet = Image.new("RGB", (_SIDE * len(pictures), _SIDE + 2 * _BAND), _GROUND)
    pen, font = ImageDraw.Draw(sheet), ImageFont.load_default(17)
    for n, (title, picture) in enumerate(pictures):
        sheet.paste(picture, (n * _SIDE, _BAND))
        pen.text(((n + 0.5) * _SIDE, _BAND / 2), title, "white", font, anchor="mm")
        # Every view has the patient's right on the left.
        for letter, across in (("R", 14), ("L", _SIDE - 14)):
            pen.text(
                (n * _SIDE + across, _BAND + _SIDE / 2),
                letter,
                _MARKS,
                font,
                anchor="mm",
                stroke_width=2,
                stroke_fill=_GROUND,
            )
    left, height = 16.0, _SIDE + 1.5 * _BAND
    legend: dict[tuple[int, int, int], Structure] = {}
    for structure in _drawn(scene):
        legend.setdefault(structure.colour, structure)
    for structure in legend.values():
        title = f"{structure.snomed[1]}s" if structure.numbered else structure.title
        pen.ellipse((left, height - 6, left + 12, height + 6), structure.colour)
        pen.text((left + 20, height), title, "white", font, anchor="lm")
        left += 40 + font.getlength(title)
    pen.text((sheet.width - 16, height), caption, (160, 168, 180), font, anchor="rm")
    return sheet


def _drawn(scene: Scene) -> dict[Structure, Surface]:
    """Regions would hide the trees."""
    return {
        each: surface for each in scene.anatomy.structures if not each.is_region and (surface := scene.surface(each))
    }


def richest_height(scene: Scene) -> float:
    """The height in millimetres at which a slice shows most of all the trees."""
    edges = np.arange(scene.corners_mm[:, 2].min() - 1, scene.corners_mm[:, 2].max() + 4, 3.0)
    graphs = [tree.within(structure) for structure, tree in scene.anatomy.trees.items()]
    heights, weights = [graph.points_mm[:, 2] for graph in graphs], [graph.radii_mm**2 for graph in graphs]
    amounts = [1 + np.histogram(each, edges, weights=sizes)[0] for each, sizes in zip(heights, weights, strict=True)]
    return float(edges[np.prod(amounts, axis=0).argmax()] + 1.5)


def _slice(ct: Volume, liver_hu: float, scene: Scene, middle: Array, span_mm: float) -> Image.Image:
    pixel_mm = span_mm / _SIDE
    corner = (*(middle[:2] + span_mm / 2), richest_height(scene))
    plane = Grid.upright((_SIDE, _SIDE, 1), (-pixel_mm, -pixel_mm, 1), corner)
    picture = (
        in_grey(ct.crop(ct.grid.box_around(plane)), plane, window_for(liver_hu))[..., 0].T[..., None].repeat(3, axis=2)
    )
    for structure in _drawn(scene):
        mask = scene.anatomy.tight_mask_of(structure)
        inside = np.pad(resample(mask.crop(mask.grid.box_around(plane)), plane, fill=0)[..., 0].T > 0.45, 1)
        around = inside[2:, 1:-1] | inside[:-2, 1:-1] | inside[1:-1, 2:] | inside[1:-1, :-2]
        picture[around & ~inside[1:-1, 1:-1]] = structure.colour
    return Image.fromarray(picture)


def _rendered(scene: Scene, view: Array, middle: Array, span_mm: float) -> Image.Image:
    sheet = Image.new("RGB", (_SIDE, _SIDE), _GROUND)
    glass, solid = [], []
    for structure, surface in _drawn(scene).items():
        places, normals = (surface.vertices_mm - middle.astype(np.float32)) @ view.T / span_mm, surface.normals @ view.T
        colour, turned = np.array(structure.colour, dtype=np.float32), Surface(places, surface.faces)
        if structure.is_envelope:
            opacity = 0.16 + 0.5 * (1 - np.abs(normals[:, 2])) ** 2
            glass.append((turned, np.column_stack([np.broadcast_to(colour, places.shape), 255 * opacity])))
        else:
            lit = (normals @ _LIGHT).clip(0, 1)
            shade = colour * ((0.3 + 0.7 * lit) * (0.95 + 0.6 * places[:, 2]))[:, None] + 60 * lit[:, None] ** 24
            solid.append((turned, np.column_stack([shade.clip(0, 255), np.full(len(lit), 255)])))
    for parts, side in ((glass, _SIDE // 2), (solid, _SIDE * 3 // 2)):
        if parts:
            layer = _painted(parts, side).resize(sheet.size, Image.Resampling.BILINEAR)
            sheet.paste(layer, mask=layer)
    return sheet


def _painted(parts: list[tuple[Surface, Array]], side: int) -> Image.Image:
    """Dot the faces that turn to the viewer, from the far ones to the near, closely enough to leave no gaps."""
    fronts = []
    for surface, colours in parts:
        x, y, depth = surface.vertices_mm.T
        corners = np.column_stack([(0.5 + x) * side, (0.5 - y) * side, depth, colours]).astype(np.float32)
        (ax, bx, cx), (ay, by, cy) = x.take(surface.faces.T), y.take(surface.faces.T)
        fronts.append(corners.take(surface.faces[(bx - ax) * (cy - ay) > (by - ay) * (cx - ax)], axis=0))
    faces = np.concatenate(fronts)
    faces = faces.take(faces[:, 0, 2].argsort(), axis=0)
    edges = np.abs(faces[:, 0, :2] - faces[:, 1, :2]).max(axis=1)
    count = int(np.clip(1.5 * np.quantile(edges, 0.95) + 1, 2, 16))
    weights = np.array([(a, b, count - a - b) for a, b in product(range(count + 1), repeat=2) if a + b <= count])
    weights = (weights.T / count).astype(np.float32)
    x, y = ((faces[..., axis] @ weights).astype(np.int32).clip(0, side - 1).ravel() for axis in (0, 1))
    # Of the dots on one pixel the last stays, and only that one's colour is worked out.
    last = np.full(side * side, -1, dtype=np.int32)
    last[y * side + x] = np.arange(len(x), dtype=np.int32)
    covered = np.flatnonzero(last >= 0)
    face, dot = np.divmod(last[covered], weights.shape[1])
    pixels = np.zeros((side * side, 4), dtype=np.uint8)
    pixels[covered] = np.einsum("nc,nck->nk", weights.T[dot], faces[face, :, 3:]).clip(0, 255)
    return Image.fromarray(pixels.reshape(side, side, 4))


def draw_preview(ct: Volume, scene: Scene, summary: Mapping[str, Any]) -> Image.Image:
    panels = [("From the front", scene, FRONT), ("From below", scene, BELOW)]
    caption = f"Scan {summary['scan']['digest']}. " if "scan" in summary else ""
    return draw_result(ct, liver_hu_of(summary), panels, f"{caption}Research software, not a medical device.")
