"""Finding lesions, and outlining one from a point in it."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from scipy import ndimage

from hepatree.anatomy.lesions import numbered_lesions
from hepatree.errors import InputError
from hepatree.geometry.grid import LPS, Grid
from hepatree.geometry.resample import resample
from hepatree.geometry.volume import Volume
from hepatree.geometry.voxels import Array, Box, label_boxes, widened
from hepatree.nets.model import Model
from hepatree.prepare.framing import View
from hepatree.structures import CAVA

_SURE_LOG_ODDS = 5.0
# A lesion is kept if it is this large, and the model is this sure of it somewhere.
MIN_LESION_ML, _MIN_PEAK_LOG_ODDS = 0.1, 3.7
_MAX_CAVA_SHARE = 0.25
_POINT_SLACK_MM, _FAINT_RADIUS_MM = 3.0, 5.0
_CLOSING_SHARE = 0.06  # Of the side of a cube of the lesion's volume.


@dataclass(frozen=True)
class LesionFinder:
    """The lesion model in one liver. It runs when it is first asked."""

    ct: Volume
    liver: Volume  # A mask on the CT's grid, as are the results.
    model: Model
    device: torch.device

    def find(self) -> Volume:
        view, (log_odds, pieces), lesions = self._view, self._unprompted, self.liver.blank()
        for piece, box in label_boxes(pieces).items():
            own = pieces[box := widened(box, 2, pieces.shape)] == piece
            if own.sum() * view.grid.voxel_ml >= MIN_LESION_ML and log_odds[box][own].max() >= _MIN_PEAK_LOG_ODDS:
                _draw(lesions, self.liver, view, box, own, log_odds[box])
        return numbered_lesions(lesions)

    def add_at(self, points_mm: Sequence[Array], lesions: Volume) -> Volume:
        """Add the lesion around each point. One that is there already can only grow."""
        view, lesions = self._view, Volume(lesions.data.copy(order="K"), lesions.grid)
        for point_mm in points_mm:
            voxel = _voxel_in_liver(point_mm, view)
            log_odds = self._log_odds(view.grid.to_index(point_mm))
            if log_odds[voxel] < _MIN_PEAK_LOG_ODDS:
                # The user's word goes first. What the model hardly sees is small, and must not run into a neighbour.
                reach_mm, others = _distances_mm(view.grid, point_mm), _others(self._unprompted[1], voxel)
                log_odds[(reach_mm > _FAINT_RADIUS_MM) & ndimage.maximum_filter(others, 5)] = -_SURE_LOG_ODDS
                log_odds = np.where(view.inside, np.maximum(log_odds, _FAINT_RADIUS_MM - reach_mm), log_odds)
            pieces = ndimage.label(log_odds > 0)[0]
            own = pieces == pieces[voxel]
            box = widened(label_boxes(own)[1], 2, own.shape)
            _draw(lesions, self.liver, view, box, own[box], log_odds[box])
        return lesions

    @cached_property
    def _view(self) -> View:
        return self.model.framing.view(self.ct, self.liver, self.model.architecture.multiple)

    @cached_property
    def _unprompted(self) -> tuple[Array, Array]:
        """The log odds without a point, and their pieces."""
        log_odds = self._log_odds()
        return log_odds, ndimage.label(log_odds > 0)[0]

    def _log_odds(self, point: Array | None = None) -> Array:
        background, lesion = self.model.logits(self._view, self.device, point)
        log_odds = (lesion.float() - background).cpu().numpy() - self.model.threshold_log_odds
        return np.where(self._view.inside, log_odds.clip(-_SURE_LOG_ODDS, _SURE_LOG_ODDS), -_SURE_LOG_ODDS)


def without_cava(lesions: Volume, trunks: Volume) -> Volume:
    """A vena cava that has no contrast agent yet looks like a lesion, where the liver's mask takes it in.

    The lesions are numbered, and are changed in place.
    """
    for number, box in label_boxes(lesions.data).items():
        own = lesions.data[box] == number
        if np.mean(trunks.data[box][own] == CAVA) > _MAX_CAVA_SHARE:
            lesions.data[box][own] = 0
    return lesions


def _voxel_in_liver(point_mm: Array, view: View) -> tuple[int, ...]:
    places_mm = view.grid.to_mm(voxels := np.argwhere(view.inside))

    def distances_mm(place_mm: Array) -> Array:
        return np.asarray(np.linalg.norm(places_mm - place_mm, axis=1))

    if (apart_mm := distances_mm(point_mm)).min() > _POINT_SLACK_MM:
        written = ",".join(f"{along:g}" for along in point_mm)
        hint = " It would lie in it as an LPS position, so change the signs of the first two numbers."
        raise InputError(
            f"--tumour-at {written} lies {apart_mm.min():.0f} mm outside the liver. It takes RAS+ millimetres."
            + hint * bool(distances_mm(point_mm * LPS).min() <= _POINT_SLACK_MM)
        )
    return tuple(voxels[apart_mm.argmin()].tolist())


def _distances_mm(grid: Grid, point_mm: Array) -> Array:
    x, y, z = ((np.arange(size) - at) ** 2 for size, at in zip(grid.shape, grid.to_index(point_mm), strict=True))
    return np.asarray(np.sqrt(x[:, None, None] + y[:, None] + z) * grid.spacing_mm[0])


def _others(pieces: Array, voxel: tuple[int, ...]) -> Array:
    return np.asarray((pieces > 0) & (pieces != pieces[voxel]))


def _draw(lesions: Volume, liver: Volume, view: View, box: Box, own: Array, log_odds: Array) -> None:
    """Interpolate one piece's log odds onto the CT's grid. A lesion at the liver's surface runs right up to it."""
    # Living parts of a large lesion can look like liver. What the lesion closes around is taken as part of it.
    reach = 2 * round(_CLOSING_SHARE * np.cbrt(own.sum())) + 1
    own = ndimage.binary_fill_holes(own | ndimage.grey_closing(own, reach, mode="constant"))
    field = np.where(own == (log_odds > 0), log_odds, np.where(own, 1, -_SURE_LOG_ODDS))
    field = np.where(view.inside[box], field, ndimage.maximum_filter(np.where(own, 1, -1), 3)).astype(np.float32)
    region = lesions.crop(within := lesions.grid.box_around(view.grid.crop(box)))
    drawn = (resample(Volume(field, view.grid.crop(box)), region.grid, average=False) > 0) & (liver.data[within] > 0)
    # Masking by the liver can leave crumbs, which would count as lesions of their own.
    pieces = ndimage.label(drawn.T, np.ones((3, 3, 3)))[0].T
    if drawn.any():
        drawn = pieces == np.bincount(pieces.T[drawn.T]).argmax()
        # It joins a lesion that it overlaps, under that one's label.
        known = region.data[drawn & (region.data > 0)]
        region.data[drawn & (region.data == 0)] = known.min() if len(known) else 1
