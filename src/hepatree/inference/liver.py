"""Finding the liver in a scan of any extent."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import torch
from scipy import ndimage

from hepatree.errors import InputError
from hepatree.geometry.grid import Grid
from hepatree.geometry.resample import resample
from hepatree.geometry.volume import Volume
from hepatree.geometry.voxels import Array, bounding_box
from hepatree.nets.model import Model, bundled_model
from hepatree.prepare.framing import Target, View

MIN_LIVER_ML = 150
# The mean probability over a liver. The finder is less sure of what it takes for one in other scans.
MIN_CONFIDENCE, _USUAL_CONFIDENCE, _CLEARLY_SURER = 0.91, 0.945, 0.02
# A lobe that the coarse grid, or the scan's edge, parts from the rest.
_LOBE_SHARE, _LOBE_GAP_VOXELS = 0.03, 2
_SURE_LOGIT = 4.0


def _refuse(reason: str) -> None:
    raise InputError(reason)


def find_liver(
    ct: Volume, device: torch.device, doubt: Callable[[str], None] = _refuse, model: Model | None = None
) -> Volume:
    """The liver's mask on the CT's grid. A scan that shows none is refused, and `doubt` hears of an unlikely one."""
    model = model or bundled_model(Target.LIVER)
    view = model.framing.view(ct, None, model.architecture.multiple)
    log_odds, liver, confidence = _best_region(view, model, device)
    if confidence < _USUAL_CONFIDENCE:
        mirrored = replace(view, images=view.images[:, ::-1].copy(), inside=view.inside[::-1].copy())
        if _best_region(mirrored, model, device)[2] >= max(_USUAL_CONFIDENCE, confidence + _CLEARLY_SURER):
            doubt("the liver lies on the patient's left, so the header may have left and right swapped")
    volume_ml = np.count_nonzero(liver) * view.grid.voxel_ml
    if volume_ml < MIN_LIVER_ML:
        raise InputError(f"no liver found: the most liver-like region is {volume_ml:.0f} ml, under {MIN_LIVER_ML} ml")
    if confidence < MIN_CONFIDENCE:
        doubt(
            f"no liver found: the most liver-like region has a probability of only {confidence:.2f}. "
            "If the scan does show one, check its orientation, or give a mask with --liver"
        )
    log_odds = np.where(liver == (log_odds > 0), log_odds, np.where(liver, _SURE_LOGIT, -_SURE_LOGIT))
    # Without the padding, so that a liver at the scan's edge runs on to it.
    log_odds_in_scan = Volume(log_odds.clip(-_SURE_LOGIT, _SURE_LOGIT), view.grid).crop(bounding_box(view.inside))
    return _mask_on(log_odds_in_scan, view.grid.crop(bounding_box(liver, margin=2)), ct.grid)


def _best_region(view: View, model: Model, device: torch.device) -> tuple[Array, Array, float]:
    """The log odds of liver, the region most like one, and its mean probability."""
    logits = model.logits(view, device).float()
    log_odds = np.where(view.inside, (logits[1] - logits[0]).cpu().numpy() - model.threshold_log_odds, -_SURE_LOGIT)
    liver = _main_body(log_odds > 0)
    return log_odds, liver, float(torch.from_numpy(log_odds[liver]).sigmoid().mean()) if liver.any() else 0.0


def _main_body(mask: Array) -> Array:
    if not mask.any():
        return mask
    box = bounding_box(mask, margin=1)
    pieces = ndimage.label(mask[box])[0]
    sizes = np.bincount(pieces[pieces > 0])
    kept = pieces == sizes.argmax()
    lobes = np.flatnonzero(sizes > _LOBE_SHARE * sizes.max())
    if len(lobes) > 1:
        near = ndimage.maximum_filter(kept, 2 * _LOBE_GAP_VOXELS + 1)
        kept = np.isin(pieces, np.intersect1d(lobes, pieces[near]))
    body = np.zeros_like(mask)
    body[box] = ndimage.binary_fill_holes(kept)
    return body


def _mask_on(log_odds: Volume, region: Grid, grid: Grid) -> Volume:
    box = grid.box_around(region)
    mask = np.zeros(grid.shape, dtype=np.uint8, order="F")
    mask[box] = resample(log_odds, grid.crop(box), average=False) > 0
    return Volume(mask, grid)
