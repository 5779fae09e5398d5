"""Couinaud's segments as a division of the whole liver."""

import numpy as np
from scipy import ndimage

from hepatree.errors import InputError
from hepatree.geometry.volume import Volume
from hepatree.geometry.voxels import Array, borders, bounding_box, label_boxes, point_index, voxels_of, widened

# Figures and plans tell the upper part of segment 4 from the lower, which then gets the label 9.
PARTS = {"1": 1, "2": 2, "3": 3, "4a": 4, "4b": 9, "5": 5, "6": 6, "7": 7, "8": 8}
MIN_COVERED_SHARE = 0.7


def fitted_to_liver(segments: Volume, liver: Volume) -> Volume:
    """Nothing outside the liver, and the nearest segment wherever it has none. One that fits comes back itself."""
    box = bounding_box(liver.data)
    inside, labels = liver.data[box] > 0, segments.data[box]
    covered = np.count_nonzero(inside & (labels > 0))
    if covered == np.count_nonzero(inside) == np.count_nonzero(segments.data):
        return segments
    if (share := covered / np.count_nonzero(inside)) < MIN_COVERED_SHARE:
        raise InputError(f"the segments cover only {share:.0%} of the liver, but they must divide all of it")
    fitted, grid = segments.blank().data, liver.grid.crop(box)
    fitted[box] = labels * inside
    rim, bare = voxels_of(borders(labels > 0)), voxels_of(inside & (labels == 0))
    nearest = point_index(grid.to_mm(rim)).query(grid.to_mm(bare), workers=-1)[1]
    fitted[box][tuple(bare.T)] = labels[tuple(rim[nearest].T)]
    return Volume(fitted, segments.grid)


def join_strays(labels: Array) -> None:
    """Give all but the largest piece of each segment to the segment that it touches most."""
    strays = []
    for label, box in label_boxes(labels).items():
        box = widened(box, 1, labels.shape)
        pieces, count = ndimage.label((labels[box] == label).T)
        if count > 1:
            boxes = label_boxes(pieces := pieces.T)
            del boxes[max(boxes, key=lambda piece: np.count_nonzero(pieces[boxes[piece]] == piece))]
            for piece, within in boxes.items():
                within = widened(within, 1, pieces.shape)
                strays.append((labels[box][within], pieces[within] == piece))
    # Without this, two strays could trade their labels and both stay apart.
    before = [int(near[own][0]) for near, own in strays]
    for near, own in strays:
        near[own] = 0
    for (near, own), label in zip(strays, before, strict=True):
        around = near[ndimage.binary_dilation(own) & (near > 0)]
        near[own] = np.bincount(around).argmax() if len(around) else label


def with_segment_4_split(segments: Volume, height_mm: float | None) -> Volume:
    """Label what lies below the height as 4b. Without one, or with an unlikely one, segment 4 is halved."""
    if not (box := label_boxes(segments.data == PARTS["4a"]).get(1)):
        return segments
    parts = segments.data.copy(order="K")
    own, grid = parts[box] == PARTS["4a"], segments.grid.crop(box)
    x, y, z = (np.arange(size, dtype=np.float32) * grid.affine.item(2, axis) for axis, size in enumerate(own.shape))
    heights_mm = (z[:, None, None] + y[:, None] + x).T + grid.affine.item(2, 3)
    lowest, middle, highest = np.quantile(heights_mm.T[own.T][:: 1 + own.size // 50_000], (0.1, 0.5, 0.9))
    border_mm = middle if height_mm is None else np.clip(height_mm, lowest, highest)
    np.putmask(parts[box].T, (own & (heights_mm < border_mm)).T, PARTS["4b"])
    return Volume(parts, segments.grid)
