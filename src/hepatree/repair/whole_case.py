"""Faults of a whole label: it lies in the wrong place, or names the trees the wrong way round."""

from dataclasses import dataclass

import numpy as np
from scipy import fft

from hepatree.geometry.grid import Grid
from hepatree.geometry.volume import Volume
from hepatree.geometry.voxels import Array, voxels_of
from hepatree.inference.vessels import Vessels
from hepatree.repair.faults import FaultKind
from hepatree.structures import HEPATIC, PORTAL

_SEARCH_MM = 1.5
_MIN_SHIFT_MM = 2.0
# Of the label's voxels, the share on found vessels: below the first it fits nowhere, above the second it is in place.
_NO_FIT, _GOOD_FIT = 0.15, 0.8
_MIN_GAIN = 1.25
_SWAPPED_AGREEMENT = 0.3
_MIRRORS = {
    (0,): "left to right",
    (1,): "front to back",
    (2,): "head to feet",
    (0, 1): "left to right and front to back",
}


@dataclass(frozen=True)
class Misplacement:
    kind: FaultKind
    restored: Volume
    confidence: float
    note: str


def find_misplacement(label: Volume, found: Vessels) -> Misplacement | None:
    """`label` is on the CT's grid, and is not empty."""
    fit = _fit(label, found.labels)
    if fit < _GOOD_FIT:
        candidates = [*_mirror_images(label), *_best_shift(label, found)]
        best, kind, restored, note = max(((_fit(c[1], found.labels), *c) for c in candidates), key=lambda c: c[0])
        if best > max(_MIN_GAIN * fit, 2 * _NO_FIT):
            return Misplacement(
                kind, restored, best / (best + fit), f"{note}: {best:.0%} of it then lies on vessels, against {fit:.0%}"
            )
        if fit < _NO_FIT:
            return Misplacement(
                FaultKind.UNRELATED, label, 1 - fit, f"only {fit:.0%} of it lies on vessels; left as it is"
            )
    return None


def find_swap(label: Volume, found: Vessels) -> Misplacement | None:
    shared = (label.data > 0) & (found.labels.data > 0)
    ours, theirs = found.labels.data[shared], label.data[shared]
    agreements = [np.mean(ours[theirs == tree] == tree) for tree in (PORTAL, HEPATIC) if (theirs == tree).any()]
    if len(agreements) < 2 or max(agreements) > _SWAPPED_AGREEMENT:
        return None
    swapped = Volume(np.array([0, HEPATIC, PORTAL], dtype=np.uint8)[label.data], label.grid)
    return Misplacement(
        FaultKind.SWAPPED,
        swapped,
        float(np.mean(ours != theirs)),
        "the portal vein is labelled as the hepatic veins, and the other way round",
    )


def _fit(label: Volume, found: Volume) -> float:
    return np.count_nonzero(np.logical_and(label.data, found.data)) / max(int(np.count_nonzero(label.data)), 1)


def _mirror_images(label: Volume) -> list[tuple[FaultKind, Volume, str]]:
    """A converter that gets an axis wrong flips the array within its grid."""
    return [
        (
            FaultKind.MIRRORED,
            Volume(np.flip(label.data, tuple({label.grid.patient_axes[n] for n in axes})), label.grid),
            f"flipped {words}",
        )
        for axes, words in _MIRRORS.items()
    ]


def _best_shift(label: Volume, found: Vessels) -> list[tuple[FaultKind, Volume, str]]:
    grid = Grid.around(label.grid.crop(found.box).corners_mm, _SEARCH_MM, margin_mm=10, multiple=16)
    ours, theirs = (fft.rfftn((each.labels_on(grid).data > 0).astype(np.float32)) for each in (found.labels, label))
    match = fft.irfftn(ours * theirs.conj(), grid.shape)
    half = np.array(grid.shape) // 2
    shift_mm = ((np.unravel_index(match.argmax(), grid.shape) + half) % grid.shape - half) * _SEARCH_MM
    steps = _refine(
        voxels_of(label.data), found.labels.data, np.rint(np.linalg.solve(label.grid.affine[:3, :3], shift_mm))
    )
    shift_mm = label.grid.affine[:3, :3] @ steps
    if np.linalg.norm(shift_mm) < _MIN_SHIFT_MM:
        return []
    ways = (("left", "right"), ("back", "forward"), ("down", "up"))
    words = [f"{abs(mm):.1f} mm {way[bool(mm > 0)]}" for mm, way in zip(shift_mm, ways, strict=True) if abs(mm) > 0.05]
    return [(FaultKind.SHIFTED, label.moved(shift_mm).labels_on(label.grid), f"moved {', '.join(words)}")]


def _refine(voxels: Array, found: Array, steps: Array) -> Array:
    """The best whole number of voxels near a rough shift."""
    sample, last = voxels[:: len(voxels) // 10_000 + 1], np.array(found.shape) - 1
    nearby = steps.astype(int) + np.argwhere(np.ones((5, 5, 5))) - 2
    return np.asarray(max(nearby, key=lambda step: np.count_nonzero(found[tuple((sample + step).clip(0, last).T)])))
