"""What must hold of a liver mask before a network sees the scan through it."""

from hepatree.errors import InputError
from hepatree.geometry.grid import Grid
from hepatree.geometry.volume import Volume
from hepatree.geometry.voxels import bounding_box, moments
from hepatree.planning.density import liver_median_hu

MAX_LIVER_MM = 450
MIN_LIVER_MM = 10
_PERIOD = 8


def crop_to_liver(ct: Volume, liver: Volume) -> tuple[Volume, Volume, float]:
    """The CT and the mask in the liver's box, and the liver's median. The mask is on the CT's grid or a crop of it."""
    liver = liver.crop(bounding_box(liver.data, margin=2))
    check_liver_size(liver.grid)
    ct = ct.crop(ct.grid.box_around(liver.grid))
    return ct, liver, liver_median_hu(ct, liver)


def grid_on_liver(liver: Volume, spacing_mm: float, margin_mm: float, multiple: int) -> Grid:
    """A network with strides answers a little differently at each offset, so for a whole pass (`multiple` above 1) the
    grid is tied to the liver's centre of mass. Its box would jump with the field of view and with single voxels.
    """
    if multiple == 1:
        return Grid.around(liver.grid.corners_mm, spacing_mm, margin_mm)
    centre_mm = liver.grid.to_mm(moments(liver.data)[0])
    return Grid.anchored(liver.grid.corners_mm, centre_mm, spacing_mm, margin_mm, multiple, _PERIOD)


def check_liver_size(box: Grid) -> None:
    if not MIN_LIVER_MM <= box.extent_mm.max() <= MAX_LIVER_MM:
        raise InputError(
            f"the liver mask spans {box.extent_mm.max():.3g} mm, but a liver spans {MIN_LIVER_MM} to "
            f"{MAX_LIVER_MM} mm. Check the mask and the spacing"
        )
