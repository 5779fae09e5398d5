"""Running a 2D network over a whole scan."""

import math
from copy import deepcopy
from itertools import product

import numpy as np
import torch
from torch import Tensor, nn

from hepatree.nets.network import Network
from hepatree.prepare.slice_framing import PAPER_SLICE

SLICES_AT_ONCE = 4
_STATISTICS_SLICES = 16
_TILE_OVERLAP = 32


def predict_slices(network: Network, image: Tensor, liver_slices: Tensor, classes: int) -> Tensor:
    """The logits of an image of shape (channels, x, y, z). `liver_slices` lists the z at which it has liver."""
    tiles = list(product(*map(_tiles, image.shape[1:3])))

    def as_batch(part: Tensor) -> Tensor:
        return part.movedim(-1, 0)[..., None]

    spread_out = torch.linspace(0, len(liver_slices) - 1, _STATISTICS_SLICES).round().long()
    middle = [slice(start := (size - PAPER_SLICE) // 2, start + PAPER_SLICE) for size in image.shape[1:3]]
    network = _normalised_by(network, as_batch(image[:, middle[0], middle[1], liver_slices[spread_out]]))
    total = torch.zeros((classes, *image.shape[1:]), device=image.device)
    count = torch.zeros((*image.shape[1:3], 1), device=image.device)
    for x, y in tiles:
        logits = torch.cat([network(batch) for batch in as_batch(image[:, x, y]).split(SLICES_AT_ONCE)])
        total[:, x, y] += logits[..., 0].movedim(0, -1)
        count[x, y] += 1
    return total / count


def _normalised_by(network: Network, sample: Tensor) -> Network:
    """A copy whose batch norm holds the statistics of this sample.

    In training, batch norm takes out each batch's brightness. Its stored averages would not, and a
    liver darker than the training ones would get no vessels at all.
    """
    network = deepcopy(network)
    norms = [module for module in network.modules() if isinstance(module, nn.BatchNorm2d)]
    for norm in norms:
        norm.train().momentum = 1.0
    if norms:
        network(sample)
    return network.eval()


def _tiles(size: int) -> list[slice]:
    count = 1 + math.ceil((size - PAPER_SLICE) / (PAPER_SLICE - _TILE_OVERLAP))
    return [slice(start, start + PAPER_SLICE) for start in np.linspace(0, size - PAPER_SLICE, count).astype(int)]
