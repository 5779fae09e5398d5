"""Labels that training may correct, and the run's own store of them.

A voxel is one byte: its class in the low two bits and, once corrected, its former class plus one
above them. A corrected voxel is a soft label, shared between the two. Labels of more than four
classes are never corrected.
"""

import shutil
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from hepatree.geometry.voxels import Array
from hepatree.prepare.cache import OUTSIDE, PreparedCase

_CLASS_BITS = 2


def classes_of(codes: Tensor) -> Tensor:
    return codes & 3


def corrected(codes: Tensor, new_classes: Tensor) -> Tensor:
    return new_classes.to(codes.dtype) | ((classes_of(codes) + 1) << _CLASS_BITS)


def soft_targets(codes: Tensor, classes: int, correction: float = 1.0) -> Tensor:
    """Class probabilities along a new axis 1. A correction moves `correction` to the new class."""
    table = torch.zeros(classes, OUTSIDE + 1)
    for label in range(classes):
        table[label, label] = 1
        for former in range(classes if classes <= 1 << _CLASS_BITS else 0):
            code = label | (former + 1) << _CLASS_BITS
            table[label, code] += correction
            table[former, code] += 1 - correction
    indices = codes.flatten().int()
    return torch.stack([row.index_select(0, indices).view(codes.shape) for row in table.to(codes.device)], dim=1)


class LabelStore:
    """The self-loop: a copy of a case's labels is made on its first correction, and read from then on."""

    def __init__(self, cases: list[PreparedCase], folder: Path) -> None:
        self._cases, self._folder = cases, folder
        self._copies: dict[int, Path] = {}

    def load(self, case: int) -> Array:
        return np.asarray(np.load(self._copies.get(case, self._cases[case].path("labels")), mmap_mode="r"))

    def write(self, case: int, flat_indices: Array, codes: Array) -> None:
        if case not in self._copies:
            self._folder.mkdir(parents=True, exist_ok=True)
            self._copies[case] = shutil.copyfile(self._cases[case].path("labels"), self._folder / f"{case}.npy")
        np.load(self._copies[case], mmap_mode="r+").reshape(-1)[flat_indices] = codes

    def state_dict(self) -> dict[str, Tensor]:
        """Only the corrected voxels."""
        state = {}
        for case in self._copies:
            codes = self.load(case).reshape(-1)
            changed = np.flatnonzero(codes != self._cases[case].load("labels").reshape(-1))
            state[f"{case}.where"] = torch.from_numpy(changed.astype(np.int32))
            state[f"{case}.codes"] = torch.from_numpy(codes[changed])
        return state

    def load_state_dict(self, state: dict[str, Tensor]) -> None:
        for case in range(len(self._cases)):
            if f"{case}.where" in state:
                self.write(case, state[f"{case}.where"].numpy(), state[f"{case}.codes"].numpy())
