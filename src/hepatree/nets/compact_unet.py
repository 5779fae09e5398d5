"""The 3D U-Net of the fast preset, shaped for CPUs.

No layer works at the input's full size, where a CPU would wait for memory: the first convolution
has stride 2, and the head gives each voxel's eight children their own logits.

Statistics from a few small patches fit a whole liver badly, so there is no batch norm. The coarse levels
may normalise each voxel over its channels. Without that, their features tend to grow until the decoder's
ReLU shuts them all off. The network then loses its context, which on very few cases does it no harm.
"""

from collections.abc import Callable
from itertools import pairwise
from typing import TypeAlias

import torch
from torch import Tensor, nn

from hepatree.nets.network import Network

Activation: TypeAlias = Callable[[Tensor], Tensor]

# Vessels fill a few percent of a liver. Starting there saves the steps that would learn it.
_BACKGROUND_BIAS = 3.0
_FIRST_COARSE_LEVEL = 2


def build(widths: tuple[int, ...], channels: int, classes: int, places: int, normalised: bool) -> Network:
    activations: list[Activation] = [
        _normalised_relu if normalised and level >= _FIRST_COARSE_LEVEL else torch.relu_ for level in range(len(widths))
    ]
    return Network(
        Encoder(channels - places, places, widths, activations),
        lambda: Decoder(widths, activations),
        lambda level: Expand(widths[level], classes, bias=_BACKGROUND_BIAS * (torch.arange(classes) == 0)),
    )


def _normalised_relu(features: Tensor) -> Tensor:
    return nn.functional.layer_norm(features.movedim(1, -1), features.shape[1:2]).relu().movedim(-1, 1)


def _convolution(inputs: int, outputs: int, kernel: int = 3, stride: int = 1, gain: float = 1.0) -> nn.Conv3d:
    convolution = nn.Conv3d(inputs, outputs, kernel, stride, padding=(kernel - 1) // 2)
    nn.init.normal_(convolution.weight, std=gain / (inputs * kernel**3) ** 0.5)
    assert convolution.bias is not None
    nn.init.zeros_(convolution.bias)
    return convolution


class Residual(nn.Module):
    def __init__(self, width: int, activation: Activation) -> None:
        super().__init__()
        self.convolution, self.activation = _convolution(width, width, gain=0.5), activation

    def forward(self, features: Tensor) -> Tensor:
        return self.activation(self.convolution(features).add_(features))


class Expand(nn.Module):
    """Doubles each side: a transposed convolution, written as the pointwise one that CPUs run faster."""

    def __init__(self, inputs: int, outputs: int, bias: Tensor | None = None) -> None:
        super().__init__()
        # The eight children of a voxel start alike, so that no checkerboard has to be unlearned.
        self.weight = nn.Parameter((torch.randn(outputs, inputs) * 0.5 / inputs**0.5).repeat(8, 1))
        self.bias = nn.Parameter((torch.zeros(outputs) if bias is None else bias).repeat(8))

    def forward(self, features: Tensor) -> Tensor:
        batch, _, x, y, z = features.shape
        children = nn.functional.conv3d(features, self.weight[..., None, None, None], self.bias)
        children = children.movedim(1, -1).reshape(batch, x, y, z, 2, 2, -1).permute(0, 1, 4, 2, 5, 3, 6)
        return children.reshape(batch, 2 * x, 2 * y, 2 * z, -1).movedim(-1, 1)


class Encoder(nn.Module):
    def __init__(self, images: int, places: int, widths: tuple[int, ...], activations: list[Activation]) -> None:
        super().__init__()
        self.images, self.activations = images, activations
        self.stem = _convolution(images, widths[0], kernel=4, stride=2)
        self.place = (
            nn.Sequential(_convolution(places, 32, 1), nn.ReLU(), _convolution(32, widths[1], 1, gain=0.3))
            if places
            else None
        )
        self.shrink = nn.ModuleList(_convolution(fine, coarse, stride=2) for fine, coarse in pairwise(widths))
        self.down = nn.ModuleList(map(Residual, widths, activations))

    def forward(self, image: Tensor) -> list[Tensor]:
        features = self.stem(image[:, : self.images].contiguous(memory_format=torch.channels_last_3d))
        skips = [self.down[0](features.relu_())]
        for level, shrink in enumerate(self.shrink, start=1):
            features = shrink(skips[-1])
            if level == 1 and self.place is not None:
                places = image[:, self.images :, ::4, ::4, ::4].contiguous(memory_format=torch.channels_last_3d)
                features += self.place(places)
            skips.append(self.down[level](self.activations[level](features)))
        return skips


class Decoder(nn.Module):
    def __init__(self, widths: tuple[int, ...], activations: list[Activation]) -> None:
        super().__init__()
        self.expand = nn.ModuleList(Expand(coarse, fine) for coarse, fine in pairwise(reversed(widths)))
        self.up = nn.ModuleList(map(Residual, widths[-2::-1], activations[-2::-1]))

    def forward(self, skips: list[Tensor]) -> list[Tensor]:
        levels = [skips[-1]]
        for expand, up, skip in zip(self.expand, self.up, reversed(skips[:-1]), strict=True):
            levels.append(up(expand(levels[-1]).add_(skip)))
        return levels[::-1]
