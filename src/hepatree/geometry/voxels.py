"""The marked voxels of an array."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.spatial import KDTree

Array: TypeAlias = NDArray[Any]
Box: TypeAlias = tuple[slice, ...]


def memory_order(array: Array) -> list[int]:
    """The axes from slowest to fastest. Files and NumPy differ in this, and working along it is far quicker."""
    return sorted(range(array.ndim), key=lambda axis: -abs(array.strides[axis]))


def voxels_of(mask: Array) -> Array:
    """The indices of the non-zero voxels, one row each."""
    order = memory_order(mask)
    ordered = mask.transpose(order)
    flat = np.flatnonzero(ordered.astype(bool, copy=False))
    return np.stack(np.unravel_index(flat, ordered.shape), axis=1)[:, np.argsort(order)]


def bounding_box(mask: Array, margin: ArrayLike = 0) -> Box:
    """The smallest box around the non-zero voxels of a mask that has some, widened by `margin` voxels."""
    if (box := marked_box(mask)) is None:
        raise ValueError("the mask is empty")
    return widened(box, margin, mask.shape)


def marked_box(mask: Array) -> Box | None:
    """None for an empty mask. Most planes of a long scan are empty, and are read only once."""
    if backwards := tuple(axis for axis, stride in enumerate(mask.strides) if stride < 0):
        # NumPy is several times quicker in the direction of the memory.
        box = marked_box(np.flip(mask, backwards))
        return box and tuple(
            slice(size - side.stop, size - side.start) if axis in backwards else side
            for axis, (side, size) in enumerate(zip(box, mask.shape, strict=True))
        )
    ordered = mask.transpose(order := memory_order(mask))
    if not len(planes := np.flatnonzero(ordered.max(axis=(1, 2), initial=0))):
        return None
    shadow = ordered[planes[0] : planes[-1] + 1].max(axis=0)
    marked = [planes, np.flatnonzero(shadow.max(axis=1)), np.flatnonzero(shadow.max(axis=0))]
    return tuple(slice(int(marked[n][0]), int(marked[n][-1]) + 1) for n in np.argsort(order))


def moments(mask: Array) -> tuple[Array, Array]:
    """The mean and the standard deviation of the marked voxels' indices."""
    planes = mask.transpose(order := memory_order(mask))
    shadow = planes.sum(axis=0, dtype=np.int16)
    counts = [np.array([np.count_nonzero(plane) for plane in planes]), shadow.sum(axis=1), shadow.sum(axis=0)]
    profiles = [counts[order.index(axis)] for axis in range(3)]
    mean = np.array([np.average(np.arange(len(p)), weights=p) for p in profiles])
    square = np.array([np.average(np.arange(len(p)) ** 2, weights=p) for p in profiles])
    return mean, np.sqrt(np.maximum(square - mean**2, 1))


def point_index(points: Array, for_far_places: bool = False) -> "KDTree":
    """Tight nodes take longer to build, and pay where the places that are looked up lie far from the points."""
    return KDTree(points, leafsize=32 if for_far_places else 16, balanced_tree=False, compact_nodes=for_far_places)


def label_boxes(labels: Array) -> dict[int, Box]:
    """The smallest box around each label that occurs."""
    if (outer := marked_box(labels)) is None:
        return {}
    order = memory_order(labels)
    if (part := labels[outer]).max() == 1:
        return {1: outer}
    from scipy import ndimage

    boxes = {}
    for label, sides in enumerate(ndimage.find_objects(part.transpose(order)), start=1):
        if sides:
            inner = [sides[order.index(axis)] for axis in range(labels.ndim)]
            boxes[label] = tuple(slice(a.start + b.start, a.start + b.stop) for a, b in zip(outer, inner, strict=True))
    return boxes


def widened(box: Box, margin: ArrayLike, shape: tuple[int, ...]) -> Box:
    extras = np.broadcast_to(margin, 3).tolist()
    return tuple(
        slice(max(side.start - extra, 0), min(side.stop + extra, size))
        for side, extra, size in zip(box, extras, shape, strict=True)
    )


def borders(labels: Array) -> Array:
    """The voxels that share a face with another label. What lies beyond the array is 0."""
    border = np.zeros_like(labels, dtype=bool)
    for axis in range(labels.ndim):
        own, marks = np.moveaxis(labels, axis, 0), np.moveaxis(border, axis, 0)
        differs = own[1:] != own[:-1]
        marks[1:] |= differs
        marks[:-1] |= differs
        marks[0] = marks[-1] = True
    border &= labels.astype(bool, copy=False)
    return border
