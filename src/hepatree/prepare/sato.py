"""Sato's tubeness filter in 3D, for bright vessels. It matches scikit-image's."""

import math
from functools import lru_cache
from itertools import combinations_with_replacement

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor

from hepatree.geometry.resample import apply_along_axes
from hepatree.geometry.voxels import Array

_CHUNK_VOXELS = 1 << 16


def sato(image: Array, sigmas: tuple[float, ...] = (1, 2, 3)) -> Array:
    """Sigmas are in voxels."""
    tubeness = torch.zeros(image.size)
    for sigma in sigmas:
        hessian = []
        for first, second in combinations_with_replacement(range(3), 2):
            filters = [_two_passes(size, sigma, n == first, n == second) for n, size in enumerate(image.shape)]
            hessian.append(torch.from_numpy(apply_along_axes(image, filters)).flatten().split(_CHUNK_VOXELS))
        for best, *elements in zip(tubeness.split(_CHUNK_VOXELS), *hessian, strict=True):
            lowest, middle = _two_lowest_eigenvalues(*elements)
            torch.maximum(best, sigma**2 * (lowest.clamp(max=0) * middle.clamp(max=0)).sqrt(), out=best)
    return tubeness.view(image.shape).numpy()


@lru_cache(maxsize=64)
def _two_passes(size: int, sigma: float, derive_first: bool, derive_second: bool) -> Array:
    """Two Gaussians along one axis, each of them perhaps a derivative, as one matrix."""
    matrix = np.eye(size)
    for derive in (derive_first, derive_second):
        matrix = ndimage.gaussian_filter1d(matrix, sigma / math.sqrt(2), axis=0, order=1 if derive else 0, truncate=8)
    # The far tails would become subnormal numbers, on which a CPU is very slow.
    return np.where(np.abs(matrix) > 1e-10, matrix, 0).astype(np.float32)


def _two_lowest_eigenvalues(
    xx: Tensor, xy: Tensor, xz: Tensor, yy: Tensor, yz: Tensor, zz: Tensor
) -> tuple[Tensor, Tensor]:
    """The trigonometric solution for a symmetric 3 × 3 matrix (Smith 1961)."""
    mean = (xx + yy + zz) / 3
    xx, yy, zz = xx - mean, yy - mean, zz - mean
    spread = ((xx * xx + yy * yy + zz * zz) / 6 + (xy * xy + xz * xz + yz * yz) / 3 + 1e-20).sqrt()
    determinant = xx * (yy * zz - yz * yz) - xy * (xy * zz - yz * xz) + xz * (xy * yz - yy * xz)
    angle = (determinant / (2 * spread**3)).clamp(-1, 1).acos() / 3
    return mean + 2 * spread * (angle + 2 * math.pi / 3).cos(), mean + 2 * spread * (angle - 2 * math.pi / 3).cos()
