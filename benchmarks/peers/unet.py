"""The papers' 2D U-Net. Its weights are in the order of hepatree's, so that one can take the other's."""

import torch
from torch import nn
from torch.nn import functional

WIDTHS, DROPOUT = (16, 32, 64, 128, 256), (0.05, 0.1, 0.2, 0.3, 0.5)


def block(inputs, outputs, dropout=0.0):
    return nn.Sequential(
        *(nn.Conv2d(inputs, outputs, 3, padding=1), nn.BatchNorm2d(outputs), nn.LeakyReLU(), nn.Dropout(dropout)),
        *(nn.Conv2d(outputs, outputs, 3, padding=1), nn.BatchNorm2d(outputs), nn.LeakyReLU()),
    )


class UNet(nn.Module):
    def __init__(self, scales=1):
        super().__init__()
        self.down = nn.ModuleList(map(block, (2, *WIDTHS), WIDTHS, DROPOUT))
        self.narrow = nn.ModuleList(nn.Conv2d(2 * width, width, 1) for width in WIDTHS[-2::-1])
        self.up = nn.ModuleList(block(2 * width, width) for width in WIDTHS[-2::-1])
        self.heads = nn.ModuleList(nn.Conv2d(width, 2, 3, padding=1) for width in WIDTHS[:scales])

    def forward(self, image):
        """The logits of each scale, at full size."""
        skips = [self.down[0](image)]
        for down in self.down[1:]:
            skips.append(down(functional.max_pool2d(skips[-1], 2)))
        levels = [skips.pop()]
        for narrow, up in zip(self.narrow, self.up, strict=True):
            wide = functional.interpolate(narrow(levels[0]), scale_factor=2, mode="bilinear", align_corners=True)
            levels.insert(0, up(torch.cat([skips.pop(), wide], dim=1)))
        finest, *coarse = (head(level).float() for head, level in zip(self.heads, levels, strict=False))
        return [finest, *(functional.interpolate(each, image.shape[2:], mode="bilinear") for each in coarse)]
