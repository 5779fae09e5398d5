"""Drawing augmented patches from prepared cases, on the training device."""

from dataclasses import dataclass
from functools import cache, cached_property
from itertools import chain
from pathlib import Path

import numpy as np
import torch
from scipy.spatial.transform import Rotation
from torch import Tensor

from hepatree.geometry.resample import sample_at, voxel_indices
from hepatree.geometry.voxels import Array
from hepatree.learning.labels import LabelStore, soft_targets
from hepatree.prepare.cache import DISTANCE_SCALE, OUTSIDE, PreparedCase
from hepatree.prepare.framing import Framing
from hepatree.structures import IGNORED_LABEL
from hepatree.team import SINGLE_PROCESS, Team

# Of the patches that are drawn around a labelled voxel, this share is told where that voxel is.
_POINT_CHANCE = 0.4


@dataclass(frozen=True)
class Augmentation:
    """The largest change of each kind. Intensities are in the network's units."""

    degrees: float = 0.0
    zoom: float = 1.0
    contrast: float = 1.0
    brightness: float = 0.0
    noise: float = 0.0
    artefacts: float = 0.0  # The chance of thicker slices, and that of a clipped export.
    # Of the position channels, in standard deviations of the liver.
    misplacement: float = 0.0


@dataclass(frozen=True)
class Batch:
    image: Tensor
    codes: Tensor  # See labels.py.
    distance: Tensor
    # Where each voxel came from, so that a correction can go back to the frame before augmentation.
    # The index is negative beyond the liver.
    cases: list[int]
    flat_indices: Tensor
    pool: "Pool"

    @cached_property
    def inside(self) -> Tensor:
        return (self.codes < IGNORED_LABEL).float()

    @cached_property
    def target(self) -> Tensor:
        return soft_targets(self.codes, self.pool.classes)

    def write_back(self, codes: Tensor) -> None:
        """Every process applies the corrections of all, in the order of their ranks, so their labels stay alike."""
        changes = []
        for case, indices, old, new in zip(self.cases, self.flat_indices, self.codes, codes, strict=True):
            changed = ((old != new) & (indices >= 0)).flatten().nonzero()[:, 0]
            if len(changed):
                changes.append((case, indices.flatten()[changed].cpu().numpy(), new.flatten()[changed].cpu().numpy()))
        for change in chain(*self.pool.team.gather(changes)):
            self.pool.labels.write(*change)


class Pool:
    """The cases of one data set."""

    def __init__(self, cases: list[PreparedCase], store: Path, team: Team = SINGLE_PROCESS) -> None:
        self.cases, self.team = cases, team
        self.labels = LabelStore(cases, store / str(team.rank))
        self.classes = max((case.classes for case in cases), default=2)


@dataclass(frozen=True)
class Sampler:
    framing: Framing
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
        if self.framing.in_slices:
            centre, warp = self._place_slice(case, shape, rng)
        else:
            # Half the patches lie around a labelled voxel.
            voxels = case.load("marked" if rng.random() < 0.5 else "anywhere")
            anchor = voxels[rng.integers(len(voxels))]
            centre, warp = self._place_block(anchor, shape, rng)
        reach = np.ceil(np.abs(warp) @ half).astype(int) + (half > 0)
        low, high = np.maximum(centre - reach, 0), np.minimum(centre + reach + 1, shape)
        box = tuple(map(slice, low, high))
        indices = _offsets(self.patch, self.device) @ self._tensor(warp.T) + self._tensor(centre - low)
        images = sample_at(torch.tensor(case.load("images")[:, *box], device=self.device).float(), indices)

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
        inside, intensities = codes != OUTSIDE, images[: self.framing.image_channels]
        intensities.copy_(self._vary(intensities, rng))
        image = self.framing.network_input(images, inside, middle, spread)
        if self.framing.takes_points and labels[tuple(anchor)] == 1 and rng.random() < _POINT_CHANCE:
            self.framing.mark_point(image, half + unwarp @ (anchor - centre))
        if self.framing.in_slices:
            # The papers' losses count the whole slice, and what is masked out is background.
            codes = codes * inside
        return (
            image,
            codes,
            pick(case.load("distance")) / DISTANCE_SCALE,
            in_case.masked_fill_(~inside | (codes == IGNORED_LABEL), -1),
        )

    def _place_block(self, anchor: Array, shape: Array, rng: np.random.Generator) -> tuple[Array, Array]:
        """A centre near the anchor, and the warp from offsets in the patch to those in the case.

        There is no mirroring: left and right are how the trees are told apart.
        """
        most, quarter = self.augmentation, np.array(self.patch) // 4
        centre = anchor + rng.integers(-quarter, quarter + 1)
        # A patch that hangs far over the edge would spend its time on nothing.
        room = np.minimum(quarter * 3 // 2, shape // 2)
        centre = centre.clip(room, shape - room)
        # Interpolation smooths the noise, so some patches stay as sharp as a scan is at inference.
        if rng.random() < 0.25:
            return centre, np.eye(3)
        rotation = Rotation.from_rotvec(rng.uniform(-1, 1, 3) * most.degrees * [0.6, 0.6, 1], degrees=True)
        return centre, rotation.as_matrix() * most.zoom ** (0.7 * rng.uniform(-1, 1) + 0.3 * rng.uniform(-1, 1, 3))

    def _place_slice(self, case: PreparedCase, shape: Array, rng: np.random.Generator) -> tuple[Array, Array]:
        """Any slice through the liver: flipped and turned by quarters, or else turned a little."""
        heights = case.load("anywhere")[:, 2]
        centre = np.array([*shape[:2] // 2, rng.integers(heights.min(), heights.max() + 1)])
        if rng.random() < 0.5:
            degrees = rng.uniform(-1, 1) * self.augmentation.degrees
            return centre, Rotation.from_euler("z", degrees, degrees=True).as_matrix()
        return centre, np.eye(3)[[*rng.permutation(2), 2]] * [*rng.choice([-1, 1], 2), 1]

    def _vary(self, images: Tensor, rng: np.random.Generator) -> Tensor:
        most = self.augmentation
        images.mul_(most.contrast ** rng.uniform(-1, 1)).add_(most.brightness * rng.uniform(-1, 1))
        if most.noise:
            images.add_(torch.randn_like(images), alpha=most.noise * rng.random() ** 2)
        if rng.random() < most.artefacts:
            along = np.arange(self.patch[2])
            blur = np.exp(-(((along[:, None] - along) / rng.uniform(0.8, 2.2)) ** 2))
            images = images @ self._tensor(blur / blur.sum(axis=0))
        if rng.random() < most.artefacts:
            images.clamp_(max=rng.uniform(0.6, 2))
        return images

    def _tensor(self, array: Array) -> Tensor:
        return torch.tensor(array, dtype=torch.float32, device=self.device)


@cache
def _offsets(patch: tuple[int, ...], device: torch.device) -> Tensor:
    return (voxel_indices(patch) - torch.tensor(patch) // 2).to(device)
