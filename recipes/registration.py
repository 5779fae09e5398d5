"""Bending one liver into the shape of another."""

import numpy as np
import torch
from torch.nn import functional

from hepatree.geometry.resample import resample, sample_at
from hepatree.geometry.volume import Volume

CONTROL_VOXELS = 4


def matching_places(fixed, moving, start, stiffness, steps=40):
    """For each voxel of `fixed`, the index in `moving` that matches it, by gradient descent from `start`.

    Both have channels first, which should be smooth.
    """
    shape = fixed.shape[1:]
    control = torch.zeros(1, 3, *(size // CONTROL_VOXELS + 2 for size in shape), requires_grad=True)
    optimiser = torch.optim.Adam([control], 0.15)
    for _ in range(steps):
        places = start + functional.interpolate(control, shape, mode="trilinear", align_corners=True)[0].movedim(0, -1)
        roughness = sum(control.diff(dim=axis).square().mean() for axis in (2, 3, 4))
        loss = (sample_at(moving, places) - fixed).square().sum() / fixed.sum() + stiffness * roughness
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
    return places.detach().numpy()


def refined(places_mm, coarse, fine):
    """Positions that are given for each voxel of a coarse grid, for each of a fine one."""
    return np.stack([resample(Volume(np.float32(places_mm[..., n]), coarse), fine) for n in range(3)], axis=-1)
