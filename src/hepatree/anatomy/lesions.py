"""Telling the lesions of a mask apart."""

import numpy as np
from scipy import ndimage

from hepatree.geometry.volume import Volume
from hepatree.geometry.voxels import bounding_box, label_boxes
from hepatree.structures import MAX_LABEL

_TOUCHING = np.ones((3, 3, 3), dtype=bool)


def numbered_lesions(mask: Volume) -> Volume:
    """Number each piece of each label, largest first. A mask that is numbered so already comes back itself.

    Past MAX_LABEL lesions, the smallest share the last number.
    """
    lesions = []
    for label, box in label_boxes(mask.data).items():
        pieces = ndimage.label((mask.data[box] == label).T, _TOUCHING)[0].T
        for piece, within in label_boxes(pieces).items():
            own = pieces[within] == piece
            place = tuple(slice(a.start + b.start, a.start + b.stop) for a, b in zip(box, within, strict=True))
            # Lesions of one size are ordered by their place in the patient, whichever way the axes are stored.
            middle_mm = mask.grid.to_mm([(side.start + side.stop - 1) / 2 for side in place]).round(1).tolist()
            lesions.append(((-np.count_nonzero(own), middle_mm), label, place, own))
    lesions.sort(key=lambda lesion: lesion[0])
    numbers = np.arange(1, len(lesions) + 1).clip(max=MAX_LABEL)
    if mask.data.dtype == np.uint8 and numbers.tolist() == [lesion[1] for lesion in lesions]:
        return mask
    numbered = mask.blank().data
    for number, (_, _, place, own) in zip(numbers, lesions, strict=True):
        numbered[place][own] = number
    return Volume(numbered, mask.grid)


def covers_liver(tumours: Volume, liver: Volume) -> bool:
    """Such a mask is a label map that also holds the liver, as those of LiTS do."""
    box = bounding_box(liver.data)
    inside = liver.data[box] > 0
    return bool(np.count_nonzero(inside & (tumours.data[box] > 0)) > 0.97 * np.count_nonzero(inside))
