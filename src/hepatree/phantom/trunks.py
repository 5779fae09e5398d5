"""The named vessels, from which the two trees grow.

Places are in standard deviations of the liver about its centre: right, forward, up. They are
rounded from 24 patients of MSD Task08 (Simpson et al. 2019).
"""

from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from hepatree.geometry.voxels import Array
from hepatree.phantom.shape import LiverShape

Place: TypeAlias = tuple[float, float, float]

PORTAL_SOURCE: Place = (-1.3, 0.2, -1.2)
HILUM: Place = (-0.4, 0.05, -0.05)
CAVA_TOP: Place = (-0.6, -0.35, 1.3)
CAVA_BOTTOM: Place = (-0.55, -0.5, -0.5)
GALLBLADDER: Place = (0.0, 0.8, -0.9)
UMBILICAL_FISSURE: Place = (-0.75, 1.35, -0.25)


@dataclass(frozen=True)
class Trunk:
    name: str
    parent: str
    leaves_at: float  # The share of the way along its parent.
    course: tuple[Place, ...]
    chance: float = 1.0


PORTAL_TRUNKS = (
    Trunk("right", "root", 1, ((-0.15, 0.0, 0.0), (0.1, -0.08, 0.03))),
    Trunk("left", "root", 1, ((-0.6, 0.3, 0.3), (-0.75, 0.6, 0.45), (-0.75, 1.0, 0.25))),
    Trunk("anterior", "right", 1, ((0.3, 0.1, 0.35), (0.45, 0.05, 0.85))),
    Trunk("posterior", "right", 0.8, ((0.35, -0.5, -0.1), (0.45, -0.95, 0.1), (0.45, -1.35, 0.4))),
    Trunk("segment 2", "left", 0.6, ((-1.2, 0.55, 0.65), (-1.8, 0.55, 0.8))),
    Trunk("segment 3", "left", 1, ((-1.15, 1.2, 0.2), (-1.6, 1.3, 0.15))),
    Trunk("segment 4", "left", 0.95, ((-0.4, 1.1, 0.35), (-0.1, 1.2, 0.5))),
    Trunk("segment 5", "anterior", 0.4, ((0.65, 0.35, -0.1), (0.9, 0.5, -0.7))),
    Trunk("segment 6", "posterior", 0.35, ((0.7, -0.7, -0.7), (0.9, -0.8, -1.4))),
)
HEPATIC_TRUNKS = (
    Trunk("right", "root", 0.97, ((-0.15, -0.6, 1.1), (0.35, -0.7, 0.65), (0.75, -0.55, -0.1), (0.95, -0.35, -0.9))),
    Trunk("middle", "root", 1, ((-0.5, 0.05, 1.2), (-0.2, 0.4, 0.8), (0.1, 0.7, 0.25), (0.35, 0.9, -0.35))),
    Trunk("left", "middle", 0.12, ((-0.95, 0.3, 1.2), (-1.35, 0.75, 0.8), (-1.7, 1.0, 0.5))),
    Trunk("inferior right", "root", 0.3, ((0.0, -0.8, -0.2), (0.5, -1.1, -0.6)), chance=0.35),
)


def nearest_at_depth(shape: LiverShape, place_mm: Array, depth_mm: float, same_height: bool = False) -> Array:
    """The point nearest to a place among those at that depth in the liver."""
    candidates = shape.points_between(depth_mm - 1.3, depth_mm + 1.3)
    offsets = (candidates - place_mm) * (1, 1, 3 if same_height else 1)
    return np.asarray(candidates[np.linalg.norm(offsets, axis=1).argmin()])
