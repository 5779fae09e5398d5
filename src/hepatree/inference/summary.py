"""Measurements of a result, and whether the scan could support it."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from hepatree import __version__
from hepatree.errors import InputError
from hepatree.inference.vessels import Vessels, find_vessels
from hepatree.io.volumes import notes_on
from hepatree.nets.model import Model, bundled_model
from hepatree.prepare.views import Target, liver_median_hu
from hepatree.volume import TREES, Array, Volume

# Blood without contrast agent has 30 to 60 HU.
MIN_VEIN_HU = 80
MIN_CONTRAST_HU = 15
MIN_CLEAR_MM_PER_ML = 0.12
_CLEAR_ODDS = 5.0
WEAK_CONTRAST_HU = 25
# A tight crop grazes the liver. A cut leaves a face of at least this size.
_CUT_MM2 = 600
_SIDES = (("left", "right"), ("back", "front"), ("bottom", "top"))


@dataclass(frozen=True)
class Measured:
    """A result with the CT's values in it."""

    vessels: Vessels
    liver: Volume
    liver_ml: float
    liver_hu: float
    hu_of_point: Array

    @classmethod
    def of(cls, vessels: Vessels, ct: Volume, liver: Volume) -> "Measured":
        cropped = liver.crop(vessels.box)
        hu = ct.data[ct.grid.nearest_voxels(vessels.graph.points_mm)]
        return cls(vessels, liver, volume_ml(cropped), liver_median_hu(ct, cropped), hu)

    def vein_hu(self, points: Array) -> float | None:
        """The median along the widest quarter of the centrelines. Thin vessels are dimmed by their surroundings."""
        if not points.any():
            return None
        radii = self.vessels.graph.radii_mm[points]
        return float(np.median(self.hu_of_point[points][radii >= np.quantile(radii, 0.75) - 1e-3]))

    def contrast_hu(self, points: Array) -> float | None:
        vein_hu = self.vein_hu(points)
        return None if vein_hu is None else round(vein_hu - self.liver_hu, 1)


def volume_ml(mask: Volume) -> float:
    return int(np.count_nonzero(mask.data)) * mask.grid.voxel_ml


def check_enhancement(result: Measured, ct: Volume, model: Model, device: torch.device) -> None:
    sign = _sign_of_no_enhancement(result)
    # A user's model may find little because it is weak. That is no reason to blame the scan.
    if sign and model is not (bundled := bundled_model(Target.VESSELS)):
        sign = _sign_of_no_enhancement(Measured.of(find_vessels(ct, result.liver, bundled, device), ct, result.liver))
    if sign:
        raise InputError(f"the veins are not enhanced: {sign}. A scan in the portal venous phase is needed")


def _sign_of_no_enhancement(result: Measured) -> str | None:
    vessels = result.vessels
    vein_hu = result.vein_hu(vessels.tree_of_point > 0)
    # In noise alone a model finds many streaks, but is sure of none.
    clear_mm = vessels.graph.step_lengths_mm[vessels.odds_of_point > _CLEAR_ODDS].sum()
    if vein_hu is None or clear_mm < MIN_CLEAR_MM_PER_ML * result.liver_ml:
        return f"only {clear_mm:.0f} mm of vessel stand out clearly from a liver of {result.liver_hu:.0f} HU"
    if vein_hu < MIN_VEIN_HU or vein_hu - result.liver_hu < MIN_CONTRAST_HU:
        return f"they have {vein_hu:.0f} HU in a liver of {result.liver_hu:.0f} HU"
    return None


def summarise(result: Measured, model: Model, liver_model: Model | None) -> dict[str, Any]:
    """Nothing here comes from a file's name or its header's text, so it cannot identify a patient."""
    vessels = result.vessels
    labels = vessels.labels.crop(vessels.box)
    trees = {}
    for name, label in (TREES if model.classes == 3 else {"vessels": 1}).items():
        points = vessels.tree_of_point == label
        lengths_mm = vessels.graph.only(points).branch_lengths_mm
        trees[name] = {
            "label": label,
            "volume_ml": round(volume_ml(Volume(labels.data == label, labels.grid)), 2),
            "length_mm": round(float(lengths_mm.sum()), 1),
            "branches": int(np.count_nonzero(lengths_mm)),
            "contrast_hu": result.contrast_hu(points),
        }
    cut_sides = _cut_sides(result.liver)
    warnings = notes_on(result.liver.grid)
    warnings += [
        f"The liver is cut off by the scan's edge at the {side}, so volumes and lengths are too low."
        for side in cut_sides
    ]
    warnings += [
        f"Little or nothing of the tree '{name}' stands out from the liver, so expect branches to be missing."
        for name, tree in trees.items()
        if (tree["contrast_hu"] or 0) < WEAK_CONTRAST_HU
    ]
    return {
        "liver": {
            "volume_ml": round(result.liver_ml, 1),
            "median_hu": round(result.liver_hu, 1),
            "cut_off": bool(cut_sides),
            "cut_off_at": cut_sides,
            "source": liver_model.name if liver_model else "given",
        },
        "trees": trees,
        "vessel_contrast_hu": result.contrast_hu(vessels.tree_of_point > 0),
        "warnings": warnings,
        "model": model.name,
        "version": __version__,
    }


def _cut_sides(liver: Volume) -> list[str]:
    liver = liver.upright()
    face_mm2 = 1000 * liver.grid.voxel_ml / liver.grid.spacing_mm
    return [
        side
        for axis, sides in enumerate(_SIDES)
        for end, side in zip((0, -1), sides, strict=True)
        if np.count_nonzero(np.moveaxis(liver.data, axis, 0)[end]) * face_mm2[axis] > _CUT_MM2
    ]
