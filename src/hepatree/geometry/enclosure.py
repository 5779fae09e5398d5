"""What a liver mask encloses. In a flattened label map, its vessels and tumours are holes in it."""

import numpy as np

from hepatree.geometry.volume import Volume
from hepatree.geometry.voxels import Array, bounding_box

# As wide as the widest vein within a liver.
_CHANNEL_MM = 20
# Fissures and the vena cava leave a hole in some slices. Vessels leave several in most.
_HOLES_PER_SLICE = 1.0
_SLICES_TO_COUNT = 16


def enclosed_by(liver: Volume) -> Array:
    """The mask with its holes, and with the channels that run through it."""
    from scipy import ndimage

    reach = np.ceil(_CHANNEL_MM / 2 / liver.grid.spacing_mm).astype(int).clip(max=50)
    padded = np.pad(liver.data > 0, reach[:, None] + 1).view(np.uint8)
    outside = ndimage.label(ndimage.grey_closing(padded, size=tuple(2 * reach + 1)) == 0)[0]
    return np.asarray(outside != outside[0, 0, 0])[tuple(slice(each + 1, -each - 1) for each in reach)]


def with_contents(liver: Volume, contents: Array) -> Volume:
    """The liver with those voxels of `contents`, an array on its grid, that it encloses."""
    box = bounding_box(liver.data)
    beside = (contents[box] > 0) & (liver.data[box] == 0)
    if not beside.any():
        return liver
    data = liver.data.copy(order="K")
    data[box] |= beside & enclosed_by(liver.crop(box))
    return Volume(data, liver.grid)


def without_vessel_holes(liver: Volume) -> Volume:
    """Fill the holes of a mask that is riddled with them. Any other mask stays as it is."""
    box, upward = bounding_box(liver.data), liver.grid.patient_axes[2]
    planes = np.moveaxis(liver.data[box], upward, 0)
    counted = planes[:: len(planes) // _SLICES_TO_COUNT + 1]
    if np.mean([_holes(plane)[1] for plane in counted]) < _HOLES_PER_SLICE:
        return liver
    data = liver.data.copy(order="K")
    # A vessel opens at the surface, so it is a hole only in the planes that cross it.
    for axis in 2 * liver.grid.patient_axes[::-1]:
        for plane in np.moveaxis(data[box], axis, 0):
            plane |= _holes(plane)[0]
    return Volume(data, liver.grid)


def _holes(plane: Array) -> tuple[Array, int]:
    from scipy import ndimage

    pieces, count = ndimage.label(np.pad(plane == 0, 1, constant_values=True))
    return pieces[1:-1, 1:-1] > 1, int(count) - 1
