"""The 2D U-Net of the two papers."""

from itertools import pairwise

import torch
from torch import Tensor, nn

from hepatree.nets.network import Network

_DROPOUT = (0.05, 0.1, 0.2, 0.3, 0.5)


def build(widths: tuple[int, ...], channels: int, classes: int) -> Network:
    return Network(
        Encoder(channels, widths),
        lambda: Decoder(widths),
        lambda level: nn.Sequential(nn.Conv2d(widths[level], classes, 3, padding=1), nn.Unflatten(-1, (-1, 1))),
    )


class Block(nn.Sequential):
    def __init__(self, inputs: int, outputs: int, dropout: float = 0.0) -> None:
        first, second = (
            [nn.Conv2d(width, outputs, 3, padding=1), nn.BatchNorm2d(outputs), nn.LeakyReLU(inplace=True)]
            for width in (inputs, outputs)
        )
        super().__init__(*first, nn.Dropout(dropout), *second)


class Encoder(nn.Module):
    def __init__(self, channels: int, widths: tuple[int, ...]) -> None:
        super().__init__()
        self.blocks = nn.ModuleList(
            Block(inputs, outputs, dropout)
            for (inputs, outputs), dropout in zip(pairwise((channels, *widths)), _DROPOUT, strict=False)
        )

    def forward(self, image: Tensor) -> list[Tensor]:
        skips = [self.blocks[0](image.squeeze(-1).contiguous(memory_format=torch.channels_last))]
        for block in self.blocks[1:]:
            skips.append(block(nn.functional.max_pool2d(skips[-1], 2)))
        return skips


class Decoder(nn.Module):
    def __init__(self, widths: tuple[int, ...]) -> None:
        super().__init__()
        self.expand = nn.ModuleList(
            nn.Sequential(nn.Conv2d(coarse, fine, 1), nn.Upsample(scale_factor=2, mode="bilinear", align_corners=True))
            for coarse, fine in pairwise(reversed(widths))
        )
        self.blocks = nn.ModuleList(Block(2 * width, width) for width in reversed(widths[:-1]))

    def forward(self, skips: list[Tensor]) -> list[Tensor]:
        levels = [skips[-1]]
        for expand, block, skip in zip(self.expand, self.blocks, reversed(skips[:-1]), strict=True):
            levels.append(block(torch.cat([skip, expand(levels[-1])], dim=1)))
        return levels[::-1]
