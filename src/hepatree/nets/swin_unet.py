"""Swin-Unet (Cao et al. 2021), on MONAI's Swin blocks."""

from importlib.util import find_spec
from itertools import pairwise

import torch
from torch import Tensor, nn

from hepatree.errors import InputError
from hepatree.nets.network import Network

_PATCH = 4
# The original's 7 suits images of 224. This divides every level of a slice of 320.
_WINDOW = 10
_WIDTH_PER_HEAD = 32


def build(widths: tuple[int, ...], channels: int, classes: int) -> Network:
    if not (find_spec("monai") and find_spec("einops")):
        raise InputError('Swin-Unet needs the swin extra. In the checkout, run: pip install ".[swin]"')
    return Network(
        Encoder(channels, widths),
        lambda: Decoder(widths),
        lambda level: nn.Sequential(
            _expand(widths[level], widths[0], _PATCH), nn.Conv2d(widths[0], classes, 1), nn.Unflatten(-1, (-1, 1))
        ),
    )


class ChannelNorm(nn.LayerNorm):
    def forward(self, input: Tensor) -> Tensor:
        return super().forward(input.movedim(1, -1)).movedim(-1, 1)


def _stage(width: int) -> nn.Module:
    from monai.networks.nets.swin_unetr import BasicLayer

    return BasicLayer(width, 2, width // _WIDTH_PER_HEAD, (_WINDOW, _WINDOW), drop_path=[0.1, 0.1], qkv_bias=True)


def _merge(inputs: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(nn.PixelUnshuffle(2), ChannelNorm(4 * inputs), nn.Conv2d(4 * inputs, outputs, 1, bias=False))


def _expand(inputs: int, outputs: int, factor: int) -> nn.Sequential:
    children = nn.Conv2d(inputs, factor**2 * outputs, 1, bias=False)
    return nn.Sequential(children, nn.PixelShuffle(factor), ChannelNorm(outputs))


class Encoder(nn.Module):
    def __init__(self, channels: int, widths: tuple[int, ...]) -> None:
        super().__init__()
        embed = nn.Sequential(nn.Conv2d(channels, widths[0], _PATCH, _PATCH), ChannelNorm(widths[0]))
        entries = [embed, *(_merge(fine, coarse) for fine, coarse in pairwise(widths))]
        self.stages = nn.ModuleList(nn.Sequential(entry, _stage(w)) for entry, w in zip(entries, widths, strict=True))

    def forward(self, image: Tensor) -> list[Tensor]:
        skips = [image.squeeze(-1)]
        for stage in self.stages:
            skips.append(stage(skips[-1]))
        return skips[1:]


class Decoder(nn.Module):
    def __init__(self, widths: tuple[int, ...]) -> None:
        super().__init__()
        self.expand = nn.ModuleList(
            nn.Sequential(ChannelNorm(coarse), _expand(coarse, fine, 2)) for coarse, fine in pairwise(reversed(widths))
        )
        self.stages = nn.ModuleList(nn.Sequential(nn.Conv2d(2 * w, w, 1), _stage(w)) for w in reversed(widths[:-1]))
        self.norm = ChannelNorm(widths[0])

    def forward(self, skips: list[Tensor]) -> list[Tensor]:
        levels = [skips[-1]]
        for expand, stage, skip in zip(self.expand, self.stages, reversed(skips[:-1]), strict=True):
            levels.append(stage(torch.cat([expand(levels[-1]), skip], dim=1)))
        return [self.norm(levels.pop()), *reversed(levels)]
