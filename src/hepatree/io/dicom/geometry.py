"""From the positions and cosines of slices to a grid. No other tag counts, so a wrong tilt cannot mislead."""

import numpy as np

from hepatree.errors import InputError
from hepatree.geometry.grid import Grid
from hepatree.geometry.voxels import Array
from hepatree.io.dicom.stacks import SAME_SLICE_MM, Stack
from hepatree.io.uneven import UnevenSlices

# Some archives round positions to a tenth of a millimetre.
_ROUNDING_MM = 0.11


def image_grid(stack: Stack) -> tuple[Grid, Array]:
    """The grid, and each slice's index on its last axis. Uneven slices get the smallest step that is common."""
    heights, gaps = stack.heights - stack.heights[0], np.diff(stack.heights)
    if _are_multiples(heights, even := heights[-1] / max(len(gaps), 1), np.arange(len(heights))):
        return _grid(stack, len(heights), even), np.arange(len(heights), dtype=float)
    usual = np.quantile(gaps, 0.1, method="lower")
    planes = round(heights[-1] / np.mean(gaps[np.abs(gaps - usual) < _ROUNDING_MM])) + 1
    step = heights[-1] / (planes - 1)
    places = heights / step
    places = places.round() if _are_multiples(heights, step, places.round()) else places
    widest = int(gaps.argmax())
    note = (
        f"The slices are {gaps.min():.3g} to {gaps.max():.3g} mm apart, with the widest gap from "
        f"{stack.heights[widest]:.1f} to {stack.heights[widest + 1]:.1f} mm. They were placed by position, "
        f"and interpolated to steps of {step:.3g} mm."
    )
    return _grid(stack, planes, step, UnevenSlices(places, note)), places


def mask_grid(stack: Stack) -> tuple[Grid, Array]:
    """The same for a segmentation, which may repeat a place for each segment and leave out the empty ones."""
    heights, gaps = stack.heights - stack.heights[0], np.diff(stack.heights)
    stated = [abs(float(stack.first.get(keyword, 0))) for keyword in ("SpacingBetweenSlices", "SliceThickness")]
    # Slices may be thinner than they are apart, so the thickness counts only where the frames show no rhythm.
    stated = stated[:1] if np.count_nonzero(gaps > SAME_SLICE_MM) > 1 else stated
    least = gaps[gaps > SAME_SLICE_MM].min(initial=np.inf)
    fitting = [step for step in stated if step > 0 and _are_multiples(heights, step, (heights / step).round())]
    step = next(iter(fitting), least if least < np.inf else 1.0)
    # Rounding down the step keeps two frames from sharing a plane.
    planes = (round(heights[-1] / step) if fitting else int(np.ceil(heights[-1] / step - 0.1))) + 1
    step = heights[-1] / (planes - 1) if planes > 1 else step
    return _grid(stack, planes, step), (heights / step).round().astype(int)


def _are_multiples(heights: Array, step: float, counts: Array) -> bool:
    return bool(np.abs(heights - step * counts).max() <= min(_ROUNDING_MM, step / 4))


def _grid(stack: Stack, planes: int, step: float, header: UnevenSlices | None = None) -> Grid:
    offsets, heights = stack.positions - stack.positions[0], stack.heights - stack.heights[0]
    if planes == 1:
        along, step = stack.normal, step or float(stack.first.get("SliceThickness") or 1)
    else:
        along = offsets[-1] / heights[-1]
        astray = np.linalg.norm(offsets - np.outer(heights, along), axis=1).max()
        if astray > max(np.linalg.norm(stack.steps[0]) / 2, 2 * _ROUNDING_MM):
            raise InputError(f"its slices do not lie along one line: some are {astray:.3g} mm to the side")
        # A shear that is only rounding would cost the quick paths for upright grids.
        if np.linalg.norm(along - stack.normal) * heights[-1] < _ROUNDING_MM:
            along = stack.normal
    return Grid.from_lps(
        (*stack.first.size, planes), np.vstack([stack.steps, along * step]), stack.positions[0], header
    )
