"""Does this look like a liver, the right way up, in a real CT, under this mask?"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import islice

import numpy as np
import torch
from scipy import ndimage

from hepatree.anatomy.liver_shape import MIRRORS, LiverShape
from hepatree.errors import InputError
from hepatree.geometry.grid import Grid
from hepatree.geometry.resample import resample
from hepatree.geometry.volume import Volume
from hepatree.geometry.voxels import bounding_box
from hepatree.inference.liver import LiverEvidence
from hepatree.nets.model import Model, bundled_model
from hepatree.prepare.framing import Target
from hepatree.prepare.hounsfield import sparse_sample
from hepatree.prepare.liver_checks import crop_to_liver

MIN_LIVER_ML = 150
# The finder's mean probability over a liver. It is less sure of what it takes for one in other scans.
MIN_CONFIDENCE, _USUAL_CONFIDENCE = 0.91, 0.945
# A mirror image must be a usual liver, and less odd by this much. A hundredth of confidence counts as 10.
MIN_MIRROR_GAIN, _USUAL_ODDNESS, _ODDNESS_PER_CONFIDENCE = 12.0, 45.0, 1000.0
_GAIN_BY_SHAPE_ALONE, _ODDNESS_BY_SHAPE_ALONE = 40.0, 20.0
# In standard deviations from real livers.
MAX_WIDTH_SCORE, HEIGHT_SCORES = 4.5, (-4.2, 6.0)
_CUT_FACE_SHARE = 0.25
# Of the mask's interior: what is fat or air, what the finder takes for liver, and what has one blank value.
MAX_DARK_SHARE, _SOME_DARK_SHARE, MIN_FOUND_SHARE, MAX_BLANK_SHARE = 0.15, 0.02, 0.8, 0.01
_DARK_HU, _DARK_BELOW_LIVER_HU, _BLANK_BELOW_HU = -25.0, 50.0, 20.0
_BLANK_SCAN_SHARE = 0.2
_SAMPLE_MM, _SURROUNDINGS_MM = 4.0, 70.0
_DIRECTIONS = ("left and right", "front and back", "head and feet")


def refuse(reason: str) -> None:
    raise InputError(reason)


def locate_liver(
    ct: Volume,
    given: Volume | None,
    device: torch.device,
    doubt: Callable[[str], None] = refuse,
    model: Model | None = None,
) -> Volume:
    """The given mask, or else the one found. A scan that shows no liver is refused, and `doubt` hears of the rest."""
    model = model or bundled_model(Target.LIVER)
    if given:
        checks = Plausibility(ct, given, None, model, device)
    else:
        evidence = LiverEvidence.of(ct, model, device)
        if (volume_ml := evidence.region.marked_ml) < MIN_LIVER_ML:
            sign = _mirror_sign(_better_mirror(evidence, model, device)[0]) or (
                f"no liver found: the most liver-like region is {volume_ml:.0f} ml, under {MIN_LIVER_ML} ml"
            )
            raise InputError(sign + _spacing_hint(ct.grid))
        checks = Plausibility(ct, evidence.refined(ct, model, device).mask_on(ct.grid), evidence, model, device)
    for sign in islice(checks.signs(), 1):
        doubt(sign)
    return checks.liver


@dataclass(frozen=True)
class Plausibility:
    ct: Volume
    liver: Volume
    found: LiverEvidence | None  # None where the mask was given.
    model: Model
    device: torch.device

    def signs(self) -> Iterator[str]:
        """What is wrong, the likeliest cause first. The finder is asked about a given mask only if it looks odd."""
        if self.blank_share > MAX_BLANK_SHARE:
            advice = " Give its mask with --liver" if self.found else " Check that the mask is this scan's"
            yield f"{self.blank_share:.0%} of the liver's mask has one blank value, so the CT was masked.{advice}"
        if not self.found and self.dark_share > _SOME_DARK_SHARE:
            if self.dark_share > MAX_DARK_SHARE:
                yield f"the liver mask does not fit this scan: {self.dark_share:.0%} of it lies on fat or air"
            if _is_usual(self.evidence) and (share := self.found_share) < MIN_FOUND_SHARE:
                yield f"the liver mask does not fit this scan: only {share:.0%} of it lies on the liver"
        if sign := _mirror_sign(self.mirror[0]):
            yield sign
        width, height = self.shape.proportion_scores
        if width > MAX_WIDTH_SCORE or height > HEIGHT_SCORES[1] or (height < HEIGHT_SCORES[0] and not self._is_cut):
            sides = " × ".join(f"{side:.0f}" for side in np.ptp(self._cropped[1].grid.corners_mm, axis=0))
            yield f"the liver measures {sides} mm, which no liver does. Check the spacing{_spacing_hint(self.ct.grid)}"
        if self.found and self.found.confidence < MIN_CONFIDENCE:
            advice = ". If the scan does show one, check its orientation, or give a mask with --liver"
            yield (
                f"no liver found: the most liver-like region has a probability of only {self.found.confidence:.2f}"
                + (_spacing_hint(self.ct.grid) or advice)
            )

    @cached_property
    def _cropped(self) -> tuple[Volume, Volume, float]:
        return crop_to_liver(self.ct, self.liver)

    @cached_property
    def shape(self) -> LiverShape:
        return LiverShape.of(self._cropped[1])

    @cached_property
    def _interior(self) -> Volume:
        liver = self._cropped[1]
        coarse = liver.labels_on(Grid.around(liver.grid.corners_mm, _SAMPLE_MM))
        inner = ndimage.binary_erosion(coarse.data)
        return Volume(inner if inner.any() else coarse.data >= 0, coarse.grid)

    @cached_property
    def dark_share(self) -> float:
        ct, _, liver_hu = self._cropped
        hu = resample(ct, self._interior.grid)[self._interior.data]
        return float(np.mean(hu < min(_DARK_HU, liver_hu - _DARK_BELOW_LIVER_HU)))

    @cached_property
    def blank_share(self) -> float:
        """Of the mask, on a value that fills much of the scan. Air, and the fat of a clipped export, are no sign."""
        sample = sparse_sample(self.ct.data)
        values, counts = np.unique(sample[(sample > _DARK_HU) & (sample < _BLANK_BELOW_HU)], return_counts=True)
        if counts.max(initial=0) < _BLANK_SCAN_SHARE * sample.size:
            return 0.0
        hu = self._cropped[0].labels_on(self._interior.grid).data[self._interior.data]
        return float(np.mean(hu == values[counts.argmax()]))

    @cached_property
    def evidence(self) -> LiverEvidence:
        if self.found:
            return self.found
        margin = np.ceil(_SURROUNDINGS_MM / self.ct.grid.spacing_mm).astype(int)
        return LiverEvidence.of(self.ct.crop(bounding_box(self.liver.data, margin)), self.model, self.device)

    @property
    def found_share(self) -> float:
        return float(self.evidence.region.labels_on(self._interior.grid).data[self._interior.data].mean())

    @cached_property
    def mirror(self) -> tuple[tuple[int, ...], float]:
        """The axes that seem to be reversed, if any, and by how much the best mirror image is less odd."""
        by_shape = min(MIRRORS[1:], key=self.shape.oddness)
        gain = self.shape.oddness() - self.shape.oddness(by_shape)
        is_odd = gain > -MIN_MIRROR_GAIN or self.shape.oddness() > _USUAL_ODDNESS
        is_unsure = self.found is not None and self.found.confidence < _USUAL_CONFIDENCE
        if not (is_odd or is_unsure) or (not self.found and self._cropped[1].marked_ml < MIN_LIVER_ML):
            return (), gain
        axes, by_finder = _better_mirror(self.evidence, self.model, self.device)
        if axes or _is_usual(self.evidence):
            return axes, by_finder
        is_clear = gain > _GAIN_BY_SHAPE_ALONE and self.shape.oddness(by_shape) < _ODDNESS_BY_SHAPE_ALONE
        return by_shape if is_clear else (), gain

    @property
    def _is_cut(self) -> bool:
        areas = np.count_nonzero(self._cropped[1].upright().data, axis=(0, 1))
        return bool(areas[areas > 0][[0, -1]].max() > _CUT_FACE_SHARE * areas.max())


def _oddness(evidence: LiverEvidence) -> float:
    if evidence.region.marked_ml < MIN_LIVER_ML:
        return np.inf
    return LiverShape.of(evidence.region).oddness() + _ODDNESS_PER_CONFIDENCE * (1 - evidence.confidence)


def _is_usual(evidence: LiverEvidence) -> bool:
    return _oddness(evidence) < _USUAL_ODDNESS + _ODDNESS_PER_CONFIDENCE * (1 - _USUAL_CONFIDENCE)


def _better_mirror(evidence: LiverEvidence, model: Model, device: torch.device) -> tuple[tuple[int, ...], float]:
    images = {axes: evidence.mirrored(axes, model, device) for axes in MIRRORS[1:]}
    best = min(images, key=lambda axes: _oddness(images[axes]))
    if not _is_usual(images[best]):
        return (), 0.0
    gain = _oddness(evidence) - _oddness(images[best])
    return best if gain > MIN_MIRROR_GAIN else (), gain


def _mirror_sign(axes: tuple[int, ...]) -> str | None:
    if not axes:
        return None
    how = "lies on the patient's left" if axes == (0,) else "is upside down" if 2 in axes else "faces backwards"
    return f"the liver {how}, so the header may have {', and '.join(_DIRECTIONS[axis] for axis in axes)} swapped"


def _spacing_hint(grid: Grid) -> str:
    is_default = np.allclose(grid.spacing_mm, 1, atol=1e-4)
    return ". Its spacing is 1 × 1 × 1 mm, which converters write when they lose the true one" * is_default
