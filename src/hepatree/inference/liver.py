"""Finding the liver in a scan of any extent."""

import numpy as np
import torch
from scipy import ndimage

from hepatree.errors import InputError
from hepatree.nets.model import Model, bundled_model
from hepatree.prepare.resample import resample
from hepatree.prepare.views import Target
from hepatree.volume import Array, Grid, Volume, bounding_box

MIN_LIVER_ML = 150
# The mean probability over a liver. The finder is less sure of what it takes for one in other scans.
MIN_CONFIDENCE = 0.88
# A lobe that the coarse grid, or the scan's edge, parts from the rest.
_LOBE_SHARE, _LOBE_GAP_VOXELS = 0.03, 2
_SURE_LOGIT = 4.0


def find_liver(ct: Volume, device: torch.device, model: Model | None = None) -> Volume:
    """The liver's mask on the CT's grid. A scan that shows none is refused."""
    model = model or bundled_model(Target.LIVER)
    view = model.framing.view(ct, None, model.architecture.multiple)
    logits = model.logits(view, device).float()
    odds = np.where(view.inside, (logits[1] - logits[0]).cpu().numpy() - model.threshold_odds, -_SURE_LOGIT)
    liver = _main_body(odds > 0)
    volume_ml = np.count_nonzero(liver) * view.grid.voxel_ml
    if volume_ml < MIN_LIVER_ML:
        raise InputError(f"no liver found: the most liver-like region is {volume_ml:.0f} ml, under {MIN_LIVER_ML} ml")
    confidence = float(torch.from_numpy(odds[liver]).sigmoid().mean())
    if confidence < MIN_CONFIDENCE:
        raise InputError(
            f"no liver found: the most liver-like region has a probability of only {confidence:.2f}. "
            "If the scan does show one, check its orientation, or give a mask with --liver"
        )
    # At the scan's edge, the liver runs on: nothing is known beyond it.
    odds = np.where(liver == (odds > 0), odds, np.where(liver, _SURE_LOGIT, -_SURE_LOGIT))
    seen = bounding_box(view.inside)
    odds_in_scan = Volume(odds.clip(-_SURE_LOGIT, _SURE_LOGIT), view.grid).crop(seen)
    return _mask_on(odds_in_scan, view.grid.crop(bounding_box(liver, margin=2)), ct.grid)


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


def _mask_on(odds: Volume, region: Grid, grid: Grid) -> Volume:
    box = grid.box_around(region)
    mask = np.zeros(grid.shape, dtype=np.uint8, order="F")
    mask[box] = resample(odds, grid.crop(box), average=False) > 0
    return Volume(mask, grid)
