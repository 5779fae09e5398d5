"""Tumours and cysts: what a vessel model must learn to leave alone."""

from enum import Enum, auto

import numpy as np

from hepatree.geometry.grid import Grid
from hepatree.geometry.voxels import Array, Box
from hepatree.phantom.fields import cover, lump, smooth_noise


class Lesion(Enum):
    DARK = auto()
    RIM = auto()
    BRIGHT = auto()
    PATCHY = auto()  # Bright pools in a darker mass: a haemangioma, calcification, or embolised tumour.
    CYST = auto()


def draw_kind(rng: np.random.Generator) -> Lesion:
    return list(Lesion)[rng.choice(len(Lesion), p=[0.25, 0.2, 0.2, 0.25, 0.1])]


def draw_radius_mm(rng: np.random.Generator) -> float:
    return float(np.exp(rng.uniform(np.log(5), np.log(38))))


def paint_lesion(
    grid: Grid, kind: Lesion, centre_mm: Array, radius_mm: float, liver_hu: float, rng: np.random.Generator
) -> tuple[Box, Array, Array]:
    """The box around the lesion and, in that box, the share of each voxel that it fills and its HU."""
    box, depth = lump(grid, centre_mm, radius_mm, rng)
    texture = smooth_noise(grid.crop(box), rng.uniform(4, 10), rng)
    dark = liver_hu - rng.uniform(20, 70) + rng.uniform(2, 12) * texture
    match kind:
        case Lesion.DARK:
            hu = dark
        case Lesion.RIM:
            rim = liver_hu + rng.uniform(10, 55) * (1 + 0.4 * texture)
            hu = rim + (dark - rim) * cover(depth - rng.uniform(1.5, 7), edge_mm=3)
        case Lesion.BRIGHT:
            hu = liver_hu + rng.uniform(15, 90) * (1 + rng.uniform(0.05, 0.5) * texture)
        case Lesion.PATCHY:
            pools = cover(texture - rng.uniform(0, 1.2) - rng.uniform(0, 0.15) * depth, edge_mm=0.7)
            hu = (
                liver_hu
                + (dark - liver_hu) * rng.uniform(0.2, 1)
                + pools * np.exp(rng.uniform(np.log(70), np.log(600)))
            )
        case Lesion.CYST:
            hu = np.full_like(depth, rng.uniform(0, 20))
    return box, cover(depth, edge_mm=1.0 if kind is Lesion.CYST else rng.uniform(1.5, 4)), hu
