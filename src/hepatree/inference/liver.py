"""Finding the liver in a scan of any extent."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
from scipy import ndimage
from scipy.special import expit

from hepatree.geometry.grid import Grid
from hepatree.geometry.resample import mark_positive, resample
from hepatree.geometry.volume import Volume
from hepatree.geometry.voxels import Array, bounding_box
from hepatree.nets.model import Model
from hepatree.prepare.framing import View

# A lobe that the coarse grid, or the scan's edge, parts from the rest.
_LOBE_SHARE, _LOBE_GAP_VOXELS = 0.03, 2
_SURE_LOGIT = 4.0
_BRIGHTER_HU, _THICK_VOXELS, _MAX_SHARE_INSIDE = 55.0, 7, 0.5
_RIND_REACH_VOXELS = 3


@dataclass(frozen=True)
class LiverEvidence:
    """What the finder makes of a scan, on its own coarse grid."""

    view: View
    log_odds: Array
    region: Volume  # That which is most like a liver. It may be empty.
    confidence: float  # Its mean probability.

    @classmethod
    def of(cls, ct: Volume, model: Model, device: torch.device) -> Self:
        return cls._in_view(model.framing.view(ct, None, model.architecture.multiple), model, device)

    def refined(self, ct: Volume, model: Model, device: torch.device) -> Self:
        """Look again, on a grid that is tied to the liver and so does not depend on the scan's field of view."""
        again = self._in_view(model.framing.view(ct, self.region, model.architecture.multiple), model, device)
        if not again.region.data.any():
            return self
        neighbours = _with_rind(_bright_neighbours(ct, again.region), again.region.data)
        log_odds = np.where(neighbours, -_SURE_LOGIT, again.log_odds)
        return replace(again, log_odds=log_odds, region=Volume(_main_body(log_odds > 0), again.view.grid))

    def mirrored(self, axes: tuple[int, ...], model: Model, device: torch.device) -> Self:
        """What it makes of the scan's mirror image."""
        images, inside = np.flip(self.view.images, tuple(axis + 1 for axis in axes)), np.flip(self.view.inside, axes)
        return self._in_view(replace(self.view, images=images.copy(), inside=inside.copy()), model, device)

    @classmethod
    def _in_view(cls, view: View, model: Model, device: torch.device) -> Self:
        logits = model.logits(view, device).float()
        log_odds = np.where(view.inside, (logits[1] - logits[0]).cpu().numpy() - model.threshold_log_odds, -_SURE_LOGIT)
        liver = _main_body(log_odds > 0)
        confidence = float(expit(log_odds[liver]).mean()) if liver.any() else 0.0
        return cls(view, log_odds, Volume(liver, view.grid), confidence)

    def mask_on(self, grid: Grid) -> Volume:
        liver, own = self.region.data, self.view.grid
        log_odds = np.where(liver == (self.log_odds > 0), self.log_odds, np.where(liver, _SURE_LOGIT, -_SURE_LOGIT))
        # Without the padding, so that a liver at the scan's edge runs on to it.
        in_scan = Volume(log_odds.clip(-_SURE_LOGIT, _SURE_LOGIT), own).crop(bounding_box(self.view.inside))
        box = grid.box_around(own.crop(bounding_box(liver, margin=2)))
        mask = Volume(np.zeros(grid.shape, dtype=np.uint8, order="F"), grid)
        mark_positive(in_scan, mask.crop(box))
        return mask


def _bright_neighbours(ct: Volume, liver: Volume) -> Array:
    """A kidney, or a stomach full of contrast agent. Within the finder's window they can pass for a bright lesion.

    They are far brighter than the liver, thicker than any vein, and lie mostly outside it.
    """
    hu = resample(ct.crop(ct.grid.box_around(liver.grid)), liver.grid)
    bright = hu > np.median(hu[liver.data]) + _BRIGHTER_HU
    bright = ndimage.grey_closing(bright, (3, 3, 3)) | bright
    cores = ndimage.grey_opening(bright, (_THICK_VOXELS,) * 3)
    organs = ndimage.label(bright & ndimage.maximum_filter(cores, _THICK_VOXELS))[0]
    sizes = np.bincount(organs[organs > 0], minlength=1)
    is_neighbour = np.bincount(organs[liver.data], minlength=len(sizes)) < _MAX_SHARE_INSIDE * sizes
    return np.asarray(is_neighbour[organs])


def _with_rind(organs: Array, liver: Array) -> Array:
    """Where the finder took in such an organ, it also took its thin wall, which is not as bright."""
    if not (taken := organs & liver).any():
        return organs
    box, with_rind = bounding_box(taken, _RIND_REACH_VOXELS + 2), organs.copy()
    rest = liver[box] & ~organs[box]
    is_thin = rest & ~ndimage.grey_opening(rest, (3, 3, 3))
    with_rind[box] |= is_thin & ndimage.maximum_filter(taken[box], 2 * _RIND_REACH_VOXELS + 1)
    return with_rind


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
