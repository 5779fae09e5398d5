"""Repairs as changes to the user's own label file: on its grid, in its values, and each one reversible."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Self

import numpy as np

from hepatree.errors import InputError
from hepatree.geometry.grid import Grid
from hepatree.geometry.volume import Volume
from hepatree.geometry.voxels import Array, voxels_of
from hepatree.repair.faults import Fault
from hepatree.structures import BACKGROUND, TREES

EDITS_FILE = "edits.npz"


@dataclass(frozen=True)
class Edits:
    """One row for each voxel that changes."""

    voxels: Array
    fault: Array  # Its place in the case's list.
    old: Array
    new: Array
    # The grid that the voxels are indices of. Audits of version 0.2 did not store it.
    shape: Array | None = None
    affine: Array | None = None

    @classmethod
    def of(cls, faults: list[Fault], liver: Volume, original: Volume, meanings: Mapping[int, int] | None) -> Self:
        """The faults are on the grid of `liver`. Voxels of other structures, such as tumours, never change."""
        voxels, fault, classes = _moved_to(original.grid, faults, liver.grid)
        meanings = meanings or ({0: 0, 255: 1} if original.data.max() == 255 else {0: 0, 1: 1, 2: 2})
        uses = np.bincount(original.data[liver.labels_on(original.grid).data > 0], minlength=256)
        # The commonest value of each meaning. For the background that is 0, or the data set's own "liver".
        value_of = {meanings[value]: value for value in sorted(meanings, key=lambda value: (uses[value], -value))}
        old = original.data[tuple(voxels.T)]
        new = np.array([value_of.get(each, 0) for each in range(3)], dtype=np.uint8)[classes]
        free = np.isin(
            old, [0, value_of[BACKGROUND], *(value for value, meaning in meanings.items() if meaning in TREES.values())]
        )
        changes = free & (old != new)
        return cls(
            voxels[changes].astype(np.int32),
            fault[changes],
            old[changes],
            new[changes],
            np.array(original.grid.shape),
            original.grid.affine,
        )

    def applied_to(self, original: Volume) -> Volume:
        data = original.data.copy(order="K")
        data[tuple(self.voxels.T)] = self.new
        return Volume(data, original.grid)

    def undone_in(self, repaired: Volume, rejected: Array) -> Volume:
        """The voxels of rejected faults get their old values, unless someone has edited them since."""
        if self.shape is not None and self.affine is not None:
            grid = Grid(tuple(self.shape), self.affine)
            repaired = repaired if repaired.grid.same_as(grid) else repaired.matched_to(grid)
        elif (self.voxels >= repaired.grid.shape).any() or 2 * self._stand_in(repaired).sum() < len(self.new):
            raise InputError("its repaired labels were saved on another grid, so the repairs cannot be found in them")
        undone, data = np.isin(self.fault, rejected) & self._stand_in(repaired), repaired.data.copy(order="K")
        data[tuple(self.voxels[undone].T)] = self.old[undone]
        return Volume(data, repaired.grid)

    def _stand_in(self, labels: Volume) -> Array:
        return np.asarray(labels.data[tuple(self.voxels.T)] == self.new)

    def save(self, folder: Path) -> None:
        np.savez_compressed(folder / EDITS_FILE, **asdict(self))

    @classmethod
    def load(cls, folder: Path) -> Self:
        with np.load(folder / EDITS_FILE) as stored:
            return cls(**stored)


def _moved_to(target: Grid, faults: list[Fault], grid: Grid) -> tuple[Array, Array, Array]:
    voxels = np.concatenate([np.zeros((0, 3), dtype=int), *(fault.voxels for fault in faults)])
    codes = np.concatenate(
        [np.zeros(0, dtype=int), *(1 + 3 * n + each.classes.astype(int) for n, each in enumerate(faults))]
    )
    if len(voxels) and not target.same_as(grid):
        low = voxels.min(axis=0)
        region = grid.crop(tuple(map(slice, low - 1, voxels.max(axis=0) + 2)))
        painted = np.zeros(region.shape, dtype=np.int32)
        painted[tuple((voxels - low + 1).T)] = codes
        box = target.box_around(region)
        painted = Volume(painted, region).labels_on(target.crop(box)).data
        voxels = voxels_of(painted)
        voxels, codes = voxels + np.array([side.start for side in box]), painted[tuple(voxels.T)]
    return voxels, (codes - 1) // 3, (codes - 1) % 3
