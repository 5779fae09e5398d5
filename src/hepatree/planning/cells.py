"""The liver in cells, such that each of the removals in question takes a cell whole or not at all."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from hepatree.anatomy.couinaud import PARTS
from hepatree.anatomy.liver_anatomy import LiverAnatomy
from hepatree.errors import InputError
from hepatree.geometry.volume import Volume
from hepatree.geometry.voxels import Array, Box, label_boxes, voxels_of, widened
from hepatree.planning.removal import Removal
from hepatree.planning.territories import Territories
from hepatree.structures import TUMOURS


@dataclass(frozen=True)
class Cells:
    labels: Volume  # On the grid of the cropped masks. 0 is what lies outside the liver.
    taken_by: Mapping[str, Array]  # For each key of the removal, which cells it takes.
    stretches_of: Mapping[str, Array]  # For each portal branch, its stretches and those below it.

    @property
    def count(self) -> int:
        return len(self.taken_by["1"])


def divide(anatomy: LiverAnatomy, portal: Territories | None, choices: Removal, margin_mm: float) -> Cells:
    """The cells are cut along all the segments, and along the branches and the wedges of `choices`."""
    parts, width = anatomy.parts, len(PARTS) + 1
    stretches = {f"branch:{number}": _stretches(anatomy, portal, number) for number in sorted(choices.branches)}
    labels, part_of_cell, taken = parts.data.astype(np.uint16, order="F"), np.arange(width), {}
    if portal and stretches:
        kinds, kind_of_stretch = np.unique(np.array(list(stretches.values())), axis=1, return_inverse=True)
        labels += portal.in_voxels(kind_of_stretch.ravel().astype(np.uint16) * np.uint16(width)) * (labels > 0)
        # Most pairs of a segment and a territory do not occur.
        is_used = np.zeros(kinds.shape[1] * width, dtype=bool)
        is_used[0] = is_used[labels.T[labels.T > 0]] = True
        labels, used = (np.cumsum(is_used) - 1).astype(np.uint16).take(labels.T).T, np.flatnonzero(is_used)
        part_of_cell = used % width
        taken = {key: own[used // width] & (used > 0) for key, own in zip(stretches, kinds, strict=True)}
    taken |= {name: part_of_cell == label for name, label in PARTS.items()}

    boxes = label_boxes(anatomy.cropped[TUMOURS].data) if choices.wedges and anatomy.lesions else {}
    for number in sorted(choices.wedges):
        if number not in boxes:
            raise InputError(f"there is no lesion {number}: this result has {len(anatomy.lesions) or 'none'}")
        box, wedge = _wedge(anatomy.cropped[TUMOURS], number, boxes[number], margin_mm)
        wedge &= labels[box] > 0
        (split, new), count = np.unique(labels[box][wedge], return_inverse=True), len(taken["1"])
        labels[box][wedge] = count + new
        taken = {key: np.append(own, own[split]) for key, own in taken.items()}
        taken[f"tumour:{number}"] = np.arange(count + len(split)) >= count
    return Cells(Volume(labels, parts.grid), taken, stretches)


def _stretches(anatomy: LiverAnatomy, portal: Territories | None, number: int) -> Array:
    if portal is None:
        raise InputError("this result has no portal tree, so it has no territories")
    numbers = anatomy.branch_numbers[portal.tree]
    if number < 1 or number not in numbers:
        raise InputError(f"there is no portal branch {number}: they are numbered 1 to {numbers.max()} in branches.csv")
    return portal.stretches_below(int(np.flatnonzero(numbers == number)[0]))


def _wedge(tumours: Volume, number: int, box: Box, margin_mm: float) -> tuple[Box, Array]:
    """All that lies within the margin of a lesion's wall, which is a little beyond its voxels' centres."""
    grid, reach_mm = tumours.grid, margin_mm + tumours.grid.spacing_mm.min() / 4
    steps_per_mm = np.linalg.norm(np.linalg.inv(grid.affine[:3, :3]), axis=1)
    box = widened(box, np.ceil(reach_mm * steps_per_mm).astype(int), grid.shape)
    wedge = tumours.data[box] == number
    nearest = ndimage.distance_transform_edt(
        ~wedge.T, grid.spacing_mm[::-1], return_distances=False, return_indices=True
    )
    others = tuple(voxels_of(~wedge).T)
    # Through the affine, since the slices may be tilted.
    offsets = np.stack([along.T[others] - own for along, own in zip(np.asarray(nearest)[::-1], others, strict=True)])
    wedge[others] = (
        np.square(grid.affine[:3, :3].astype(np.float32) @ offsets.astype(np.float32)).sum(axis=0) <= reach_mm**2
    )
    return box, wedge
