"""What must hold of a liver mask before a network sees the scan through it."""

from hepatree.errors import InputError
from hepatree.geometry.grid import Grid
from hepatree.geometry.volume import Volume
from hepatree.geometry.voxels import bounding_box
from hepatree.planning.density import liver_median_hu

MAX_LIVER_MM = 450
MIN_LIVER_MM = 10


def crop_to_liver(ct: Volume, liver: Volume) -> tuple[Volume, Volume, float]:
    """The CT and the mask in the liver's box, and the liver's median. The mask is on the CT's grid or a crop of it."""
    liver = liver.crop(bounding_box(liver.data, margin=2))
    check_liver_size(liver.grid)
    ct = ct.crop(ct.grid.box_around(liver.grid))
    return ct, liver, liver_median_hu(ct, liver)


def check_liver_size(box: Grid) -> None:
    if not MIN_LIVER_MM <= box.extent_mm.max() <= MAX_LIVER_MM:
        raise InputError(
            f"the liver mask spans {box.extent_mm.max():.3g} mm, but a liver spans {MIN_LIVER_MM} to "
            f"{MAX_LIVER_MM} mm. Check the mask and the spacing"
        )
