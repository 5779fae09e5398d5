"""The weights of linear interpolation along one axis. Nothing here imports torch."""

import numpy as np

from hepatree.geometry.voxels import Array


def axis_weights(indices: Array, size: int, average: bool) -> Array:
    """A row of triangle weights over the source's voxels for each target voxel.

    With `average`, targets that lie further apart than the voxels average those that they span.
    """
    reach = max(abs(indices[1] - indices[0]), 1.0) if average and len(indices) > 1 else 1.0
    weights = np.maximum(reach - np.abs(indices.clip(0, size - 1)[:, None] - np.arange(size)), 0)
    return np.asarray(weights / weights.sum(axis=1, keepdims=True), dtype=np.float32)
