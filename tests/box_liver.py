"""A liver that is a box, with boxes for segments and rods for veins, so that every figure can be worked out by hand.

In RAS+ millimetres it spans x from −80 to 80, y from −40 to 40 and z from −40 to 40, which is 1,024 ml.
"""

import numpy as np
from shapes import positions, rod

from hepatree import Grid, Volume

# Each rod is its two ends and its radius.
MAIN = ((0, -10, -56), (0, -10, 0), 5)
LEFT = [
    ((0, -10, 0), (-40, 10, 10), 3.5),
    *(((-40, 10, 10), end, 2) for end in [(-70, -25, 25), (-65, 25, -28), (-20, 30, -25)]),
]
ANTERIOR = [((40, 15, 0), (55, 28, 30), 2), ((40, 15, 0), (55, 28, -30), 2)]
POSTERIOR = [((50, -22, 0), (70, -28, 30), 2), ((50, -22, 0), (70, -28, -30), 2)]
HEPATIC = [
    ((0, -46, 44), (20, -24, 26), 3.5),
    ((20, -24, 26), (45, -12, 18), 3.5),
    ((45, -12, 18), (72, -10, -30), 3),
    ((0, -46, 44), (-8, -10, 30), 3),
    ((-8, -10, 30), (-8, 30, 15), 3),
    ((-8, 30, 15), (25, 30, -25), 2),
    ((0, -46, 44), (-35, -15, 32), 2.5),
    ((-35, -15, 32), (-72, 10, -5), 2.5),
]
BRANCHINGS = {
    "normal": [((0, -10, 0), (25, -5, 0), 4), ((25, -5, 0), (40, 15, 0), 3), ((25, -5, 0), (50, -22, 0), 3)],
    "trifurcation": [((0, -10, 0), (40, 15, 0), 3), ((0, -10, 0), (50, -22, 0), 3)],
    "right posterior first": [((0, -10, 0), (40, 15, 0), 3), ((0, -10, -28), (50, -22, 0), 3)],
}
# Centres and radii. The first lies in segment 8, 12 mm from the left liver, and the second in segment 3.
LESIONS = [((20, 14, 24), 8), ((-60, -20, -22), 5)]


def box_liver(spacing=(1, 1, 1), branching="normal", left=True):
    """The CT and the masks, by the names that `segment` takes. The voxels' faces lie on the boxes' borders."""
    spacing = np.array(spacing, dtype=float)
    shape = 2 * np.ceil(np.array([90, 64, 64]) / spacing).astype(int)
    grid = Grid.upright(shape, spacing, -(shape - 1) / 2 * spacing)
    x, y, z = np.moveaxis(places := positions(grid), -1, 0)
    liver = (np.abs(places) < (80, 40, 40)).all(axis=-1)
    right = np.where(y > 0, np.where(z > 0, 8, 5), np.where(z > 0, 7, 6))
    segments = np.select([(np.abs(x) < 20) & (y < -20), x > 0, x > -40, z > 0], [1, right, 4, 2], 3) * liver
    veins = np.zeros(grid.shape, np.uint8)
    for label, rods in ((2, HEPATIC), (1, [MAIN, *LEFT * left, *BRANCHINGS[branching], *ANTERIOR, *POSTERIOR])):
        for start, end, radius_mm in rods:
            box = grid.box_around(Grid.around(np.array([start, end]), 1, radius_mm + 1))
            veins[box][rod(grid.crop(box), start, end, radius_mm)] = label
    veins[(np.hypot(x, y + 50) < 8) & (np.abs(z) < 60)] = 3
    tumours = sum(np.linalg.norm(places - centre, axis=-1) < radius_mm for centre, radius_mm in LESIONS)
    hu = np.select([tumours > 0, veins > 0, liver], [50, 170, 100], -90) + np.random.default_rng(0).normal(
        0, 8, grid.shape
    )
    masks = {
        "liver": liver,
        "vessels": veins * liver,
        "trunks": veins * ~liver,
        "tumours": tumours,
        "segments": segments,
    }
    return Volume(hu.astype(np.int16), grid), {
        name: Volume(mask.astype(np.uint8), grid) for name, mask in masks.items()
    }
