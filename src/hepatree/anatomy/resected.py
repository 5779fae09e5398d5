"""Whether a liver has lost its right half. The segment model would divide what is left into all eight segments."""

import numpy as np

from hepatree.anatomy.liver_anatomy import LiverAnatomy
from hepatree.anatomy.liver_shape import LiverShape, sample_points_mm
from hepatree.geometry.voxels import voxels_of
from hepatree.structures import LIVER, TRUNKS, structure_named

_BESIDE_MM = 20.0
# In whole livers, at least a sixth lies behind and to the right of either root.
_LEAST_SHARE, _USUAL_ODDNESS = 0.06, 30.0


def sign_of_right_resection(anatomy: LiverAnatomy) -> str | None:
    if TRUNKS not in anatomy.masks:
        return None
    places_mm = sample_points_mm(anatomy.cropped[LIVER])
    if LiverShape.of_points(places_mm).oddness() < _USUAL_ODDNESS:
        return None
    for root in map(structure_named, ("cava", "portal_trunk")):
        if (mask := anatomy.tight_mask_of(root)).data.any():
            x, y, _ = mask.grid.to_mm(voxels_of(mask.data).mean(axis=0))
            share = np.mean((places_mm[:, 0] > x + _BESIDE_MM) & (places_mm[:, 1] < y))
            sign = f"only {share:.0%} of the liver lies behind and to the right of the {root.title.lower()}"
            return sign if share < _LEAST_SHARE else None
    return None
