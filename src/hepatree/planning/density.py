"""The CT's values in the liver and in its veins."""

from collections.abc import Iterable

import numpy as np

from hepatree.anatomy.branches import BranchGraph
from hepatree.errors import InputError
from hepatree.geometry.volume import Volume

LIVER_HU = (-30, 250)
_MEDIAN_SAMPLE_MM = 3.33


def liver_median_hu(ct: Volume, liver: Volume) -> float:
    """From a sample that does not depend on how the scan is stored. `liver` is on a crop of the CT's grid."""
    ct, liver = ct.crop(ct.grid.box_around(liver.grid)).upright(), liver.upright()
    sparse = tuple(slice(None, None, max(int(_MEDIAN_SAMPLE_MM / spacing), 1)) for spacing in ct.grid.spacing_mm)
    sample = ct.data[sparse][liver.data[sparse] > 0]
    if not len(sample):
        raise InputError("the liver mask is only a few scattered voxels")
    median_hu = float(np.median(sample))
    if not LIVER_HU[0] <= median_hu <= LIVER_HU[1]:
        raise InputError(
            f"the median inside the liver mask is {median_hu:.0f}, but a liver has {LIVER_HU[0]} to {LIVER_HU[1]} HU. "
            "The values are not Hounsfield units, or the mask is not this scan's liver"
        )
    return median_hu


def vein_hu(ct: Volume, trees: Iterable[BranchGraph]) -> float | None:
    """The median along the widest quarter of the centrelines. Thin vessels are dimmed by their surroundings."""
    points, radii = np.zeros((0, 3)), np.zeros(0)
    for tree in trees:
        points, radii = np.concatenate([points, tree.points_mm]), np.append(radii, tree.radii_mm)
    if not len(points):
        return None
    return float(np.median(ct.data[ct.grid.nearest_voxels(points[radii >= np.quantile(radii, 0.75) - 1e-3])]))
