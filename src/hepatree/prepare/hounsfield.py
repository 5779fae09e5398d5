"""Telling Hounsfield units from what else a file may hold."""

import numpy as np

from hepatree.errors import InputError
from hepatree.geometry.volume import Volume
from hepatree.geometry.voxels import Array

_SAMPLE_VOXELS = 100_000
# Every abdomen has fat or air below this, even in an export clipped to a soft-tissue window.
_DARKEST_AT_MOST_HU = -10
_SOFT_TISSUE_HU = (20, 200)
_MIN_SOFT_TISSUE_SHARE = 0.002
_STORAGE_OFFSET = 1000


def sparse_sample(data: Array, voxels: int = _SAMPLE_VOXELS) -> Array:
    step = max(round((data.size / voxels) ** (1 / 3)), 1)
    return data[::step, ::step, ::step]


def check_hounsfield(ct: Volume) -> None:
    sample = sparse_sample(ct.data)
    low, high = float(sample.min()), float(sample.max())
    soft_tissue, offset_tissue = (
        np.mean((sample >= _SOFT_TISSUE_HU[0] + offset) & (sample <= _SOFT_TISSUE_HU[1] + offset))
        for offset in (0, _STORAGE_OFFSET)
    )
    if offset_tissue > soft_tissue:
        cause = f"soft tissue lies near {_STORAGE_OFFSET}. The rescale intercept may not have been applied"
    elif low > _DARKEST_AT_MOST_HU:
        cause = "nothing is as dark as fat or air. It may be MR, a mask, or windowed or normalised"
    elif soft_tissue < _MIN_SOFT_TISSUE_SHARE:
        cause = "almost nothing is as bright as soft tissue. It may be normalised or scaled, or show no patient"
    else:
        return
    raise InputError(
        f"the values are not Hounsfield units of a body: they run from {low:.4g} to {high:.4g}, and {cause}"
    )
