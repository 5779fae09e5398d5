"""Prepared cases on disk. Training maps them a patch at a time, so memory does not grow with their number."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np
from scipy import ndimage

from hepatree.errors import InputError
from hepatree.geometry.resample import resample
from hepatree.geometry.skeleton import VoxelSet
from hepatree.geometry.volume import Volume
from hepatree.geometry.voxels import Array, point_index, voxels_of
from hepatree.io.files import atomic_file, write_json
from hepatree.prepare.framing import View
from hepatree.structures import IGNORED_LABEL

OUTSIDE = 255
DISTANCE_SCALE = 127
_CENTRES = 4000

Part = Literal["images", "labels", "distance", "marked", "anywhere"]


@dataclass(frozen=True)
class PreparedCase:
    folder: Path
    centre: list[float]
    spread: list[float]
    has_marks: bool
    classes: int
    inputs: str  # A digest of the volumes that it was made from.
    scan: str  # A digest of the CT alone.

    @classmethod
    def open(cls, folder: Path) -> "PreparedCase | None":
        description = folder / "case.json"
        return cls(folder, **json.loads(description.read_bytes())) if description.exists() else None

    def path(self, part: Part) -> Path:
        return self.folder / f"{part}.npy"

    def load(self, part: Part) -> Array:
        return np.asarray(np.load(self.path(part), mmap_mode="r"))


def store_case(
    view: View,
    labels: Volume | None,
    folder: Path,
    in_slices: bool = False,
    inputs: str = "",
    scan: str = "",
    by_piece: bool = False,
    ignored: Volume | None = None,
) -> PreparedCase:
    """Write a view and its labels, which are OUTSIDE where they do not count.

    With `by_piece`, patches are drawn about as often from a small piece of the labels as from a large one.
    What is `ignored` counts in no loss, but the network still sees it.
    """
    classes = np.zeros(view.grid.shape, np.uint8) if labels is None else _classes_on(view, labels)
    marked = classes > 0
    if in_slices:
        planes = (np.split(each, each.shape[2], axis=2) for each in (marked, np.ones_like(marked)))
        distance = np.concatenate(list(map(signed_distance, *planes)), axis=2)
    else:
        distance = signed_distance(marked, view.inside)
    if ignored is not None:
        classes[resample(ignored, view.grid, fill=0) > 0.25] = IGNORED_LABEL
    parts: dict[Part, Array] = {
        "images": view.images.astype(np.float16),
        "labels": np.where(view.inside, classes, OUTSIDE).astype(np.uint8),
        "distance": np.rint(distance * DISTANCE_SCALE).astype(np.int8),
        "marked": _some_voxels(marked, -distance if by_piece else None) if marked.any() else _some_voxels(view.inside),
        "anywhere": _some_voxels(view.inside),
    }
    for part, array in parts.items():
        with atomic_file(folder / f"{part}.npy") as partial:
            np.save(partial, np.ascontiguousarray(array))
    facts = {
        "centre": view.centre.tolist(),
        "spread": view.spread.tolist(),
        "has_marks": bool(marked.any()),
        "classes": max(2, 0 if labels is None else int(labels.data.max()) + 1),
        "inputs": inputs,
        "scan": scan,
    }
    write_json(facts, folder / "case.json")
    return PreparedCase(folder, **facts)


def _classes_on(view: View, labels: Volume) -> Array:
    share = resample(Volume(labels.data > 0, labels.grid), view.grid, fill=0)
    if labels.data.any() and not share[view.inside].any():
        raise InputError("none of the labels lies inside the liver")
    # Labels that divide the whole liver have no background, even in a voxel that the liver only partly fills.
    is_marked = view.inside & (share > (0 if (share[view.inside] > 0.25).all() else 0.499))
    others = [
        resample(Volume(labels.data == label, labels.grid), view.grid, fill=0)[is_marked]
        for label in range(2, int(labels.data.max()) + 1)
    ]
    classes = is_marked.astype(np.uint8)
    classes[is_marked] += np.argmax([share[is_marked] - sum(others), *others], axis=0).astype(np.uint8)
    return classes


def signed_distance(marked: Array, inside: Array) -> Array:
    """The distance to the label's edge: down to −1 within it, and up to 1 in the rest of `inside`."""
    if not (marked.any() and (inside & ~marked).any()):
        return np.where(marked, -1.0, 1.0)
    outward = np.asarray(ndimage.distance_transform_edt(~marked.squeeze())).reshape(marked.shape)
    # The marked voxels are few, so asking for each is quicker than a second transform.
    voxels, inward = voxels_of(marked), np.zeros(marked.shape)
    shell = VoxelSet(voxels).outer_shell()
    inward[tuple(voxels.T)] = point_index(shell[((shell >= 0) & (shell < marked.shape)).all(axis=1)]).query(voxels)[0]
    return np.asarray((outward / outward[inside].max() - inward / inward.max()).clip(-1, 1))


def _some_voxels(mask: Array, depth: Array | None = None) -> Array:
    """With `depth`, the voxels favour small pieces of the mask, and the middle of each."""
    voxels, chances = voxels_of(np.ascontiguousarray(mask)), None
    if depth is not None:
        pieces, weights = ndimage.label(mask)[0][tuple(voxels.T)], np.square(depth[tuple(voxels.T)])
        chances = weights / np.bincount(pieces, weights)[pieces] * np.bincount(pieces)[pieces] ** 0.25
        chances /= chances.sum()
    return np.asarray(np.random.default_rng(0).choice(voxels, _CENTRES, p=chances), dtype=np.int16)
