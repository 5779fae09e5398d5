"""Drawing augmented patches from prepared cases, on the training device."""

from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path

import numpy as np
import torch
from scipy.spatial.transform import Rotation
from torch import Tensor

from hepatree.learning.labels import LabelStore
from hepatree.prepare.cache import DISTANCE_SCALE, OUTSIDE, PreparedCase
from hepatree.prepare.resample import sample_at, voxel_indices
from hepatree.prepare.views import Target, network_input
from hepatree.volume import Array


@dataclass(frozen=True)
class Augmentation:
    """The largest change of each kind. Intensities are in the network's units."""

    degrees: float = 0.0
    zoom: float = 1.0
    mirror: bool = False
    contrast: float = 1.0
    brightness: float = 0.0
    noise: float = 0.0
    thick_slices: bool = False
    saturate: bool = False
    # Of the position channels, in standard deviations of the liver.
    misplacement: float = 0.0


@dataclass(frozen=True)
class Batch:
    image: Tensor
    codes: Tensor  # See labels.py.
    distance: Tensor
    # Where each voxel came from, so that a correction can go back to the frame before augmentation.
    cases: list[int]
    flat_indices: Tensor
    pool: "Pool"

    @cached_property
    def inside(self) -> Tensor:
        return (self.codes != OUTSIDE).float()

    def write_back(self, codes: Tensor) -> None:
        for case, indices, old, new in zip(self.cases, self.flat_indices, self.codes, codes, strict=True):
            changed = (old != new).flatten().nonzero()[:, 0]
            if len(changed):
                where, what = indices.flatten()[changed], new.flatten()[changed]
                self.pool.labels.write(case, where.cpu().numpy(), what.cpu().numpy())


class Pool:
    """The cases of one data set."""

    def __init__(self, cases: list[PreparedCase], store: Path) -> None:
        self.cases = cases
        self.labels = LabelStore(cases, store)
        self.classes = 3 if any(case.has_trees for case in cases) else 2


@dataclass(frozen=True)
class Sampler:
    target: Target
    patch: tuple[int, ...]
    augmentation: Augmentation
    device: torch.device

    def draw(self, pool: Pool, count: int, rng: np.random.Generator) -> Batch:
        cases = rng.choice(len(pool.cases), count, replace=count > len(pool.cases)).tolist()
        patches = [self._patch(pool.cases[case], pool.labels.load(case), rng) for case in cases]
        image, codes, distance, flat_indices = (torch.stack(part) for part in zip(*patches, strict=True))
        return Batch(image, codes, distance, cases, flat_indices, pool)

    def _patch(self, case: PreparedCase, labels: Array, rng: np.random.Generator) -> tuple[Tensor, ...]:
        shape, half = np.array(labels.shape), np.array(self.patch) // 2
        centres = case.load("marked" if rng.random() < 0.5 else "anywhere")
        centre = centres[rng.integers(len(centres))] + rng.integers(-half // 2, half // 2 + 1)
        # A patch that hangs far over the edge would spend its time on nothing.
        room = np.minimum(half * 3 // 4, shape // 2)
        centre = centre.clip(room, shape - room)
        warp = self._random_warp(rng)

        reach = np.ceil(np.abs(warp) @ half).astype(int) + 1
        low, high = np.maximum(centre - reach, 0), np.minimum(centre + reach + 1, shape)
        box = tuple(map(slice, low, high))
        indices = _offsets(self.patch, self.device) @ self._tensor(warp.T) + self._tensor(centre - low)
        intensity = sample_at(torch.tensor(case.load("intensity")[box], device=self.device).float(), indices)

        nearest = indices.round().int().movedim(-1, 0).contiguous()
        in_box, in_case, beyond = 0 * nearest[0], 0 * nearest[0], nearest[0] < 0
        for axis, along in enumerate(nearest):
            kept = along.clamp(0, int(high[axis] - low[axis]) - 1)
            beyond |= kept != along
            in_box = in_box * int(high[axis] - low[axis]) + kept
            in_case = in_case * int(shape[axis]) + kept + int(low[axis])

        def pick(array: Array) -> Tensor:
            values = torch.tensor(array[box], device=self.device).flatten()
            return values.index_select(0, in_box.flatten()).view(self.patch)

        codes = pick(labels) | (beyond.to(torch.uint8) * OUTSIDE)
        # The position channels are those that the warped patient would have had.
        unwarp = np.linalg.inv(warp)
        spread = np.sqrt(unwarp**2 @ np.square(case.spread))
        middle = (
            half + unwarp @ (case.centre - centre) + rng.uniform(-1, 1, 3) * self.augmentation.misplacement * spread
        )
        image = network_input(self.target, self._vary(intensity, rng), codes != OUTSIDE, middle, spread)
        return image, codes, pick(case.load("distance")) / DISTANCE_SCALE, in_case

    def _random_warp(self, rng: np.random.Generator) -> Array:
        """From offsets in the patch to offsets in the case."""
        most = self.augmentation
        mirror = np.diag(rng.choice([-1.0, 1.0], 3) if most.mirror else np.ones(3))
        # Interpolation smooths the noise, so some patches stay as sharp as a scan is at inference.
        if rng.random() < 0.25:
            return mirror
        rotation = Rotation.from_rotvec(rng.uniform(-1, 1, 3) * most.degrees * [0.6, 0.6, 1], degrees=True)
        zoom = most.zoom ** (0.7 * rng.uniform(-1, 1) + 0.3 * rng.uniform(-1, 1, 3))
        return np.asarray(rotation.as_matrix() * zoom @ mirror)

    def _vary(self, intensity: Tensor, rng: np.random.Generator) -> Tensor:
        most = self.augmentation
        intensity.mul_(most.contrast ** rng.uniform(-1, 1)).add_(most.brightness * rng.uniform(-1, 1))
        intensity.add_(torch.randn_like(intensity), alpha=most.noise * rng.random() ** 2)
        if most.thick_slices and rng.random() < 0.3:
            along = np.arange(self.patch[2])
            blur = np.exp(-(((along[:, None] - along) / rng.uniform(0.8, 2.2)) ** 2))
            intensity = intensity @ self._tensor(blur / blur.sum(axis=0))
        if most.saturate and rng.random() < 0.2:
            intensity.clamp_(max=rng.uniform(0.6, 2))
        return intensity

    def _tensor(self, array: Array) -> Tensor:
        return torch.tensor(array, dtype=torch.float32, device=self.device)


@cache
def _offsets(patch: tuple[int, ...], device: torch.device) -> Tensor:
    return (voxel_indices(patch) - torch.tensor(patch) // 2).to(device)
