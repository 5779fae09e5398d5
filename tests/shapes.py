"""Small volumes whose right answers can be worked out by hand."""

from itertools import permutations, product

import numpy as np

from hepatree import Grid, Volume
from hepatree.phantom.look import Look

ORIENTATIONS = list(product(permutations(range(3)), product((False, True), repeat=3)))

PLAIN_LOOK = Look(
    liver_hu=105,
    portal_contrast_hu=70,
    hepatic_contrast_hu=65,
    noise_hu=14,
    pixel_mm=0.9,
    slice_mm=2.0,
    ceiling_hu=np.inf,
    finest_label_mm=1.1,
    lesions=0,
    dilated_ducts=False,
)


def restack(volume, order, flips):
    """The same patient, stored with the axes in another order and direction."""
    data, affine = volume.data.transpose(order), volume.grid.affine[:, [*order, 3]]
    for axis in np.flatnonzero(flips):
        data = np.flip(data, axis)
        affine[:, 3] += affine[:, axis] * (data.shape[axis] - 1)
        affine[:, axis] *= -1
    return Volume(data.copy(), Grid(data.shape, affine))


def positions(grid):
    return grid.to_mm(np.moveaxis(np.indices(grid.shape), 0, -1))


def rod(grid, start_mm, end_mm, radius_mm):
    start, along = np.array(start_mm), np.subtract(end_mm, start_mm)
    offsets = positions(grid) - start
    share = (offsets @ along / (along @ along)).clip(0, 1)
    return np.linalg.norm(offsets - share[..., None] * along, axis=-1) <= radius_mm


def marker():
    """An L with arms of three lengths, so that no flip or swap leaves it the same."""
    data = np.zeros((12, 10, 8), np.uint8)
    data[2:9, 2, 1] = data[2, 2:6, 1] = 1
    data[2, 2, 2:4] = 2
    return Volume(data, Grid.upright(data.shape, (0.7, 0.8, 2.5), (-31, 12, 140)))


def tube_case(seed):
    """A ball of liver in fat, with two portal rods below and two hepatic ones above."""
    rng = np.random.default_rng(seed)
    grid = Grid.upright((64, 60, 32), (1.0, 1.1, 2.0), (-31.5, -32.4, -31))
    liver = np.linalg.norm(positions(grid), axis=-1) < 28
    vessels = np.zeros(grid.shape, np.uint8)
    for label, height, side in ((1, -9, -10), (1, -9, 10), (2, 9, -10), (2, 9, 10)):
        start, end = (rng.normal((x, side, height), 1.5) for x in (-22, 22))
        vessels[rod(grid, start, end, rng.uniform(2, 3.5)) & liver] = label
    hu = np.where(liver, 100, -90) + 70 * (vessels > 0) + rng.normal(0, 10, grid.shape)
    return Volume(hu.astype(np.int16), grid), Volume(liver.astype(np.uint8), grid), Volume(vessels, grid)


def in_a_body(phantom):
    """The phantom's liver in a rough trunk: wall, fat, lungs, spine and aorta. Returns CT, liver and vessels."""
    middle = phantom.liver.grid.to_mm(np.argwhere(phantom.liver.data).mean(axis=0))
    grid = Grid.upright((230, 180, 110), (1.4, 1.4, 2.5), middle - (205, 125, 150))
    x, y, z = np.moveaxis(positions(grid) - middle + (45, 0, 0), -1, 0)
    trunk = np.hypot(x / 145, y / 110)
    hu = np.select([trunk > 1, trunk > 0.93, trunk > 0.86, z > 50], [-1000, -100, 55, -850], -90.0)
    hu[np.hypot(x + 5, y + 60) < 18] = 300
    hu[np.hypot(x + 25, y + 35) < 10] = 190
    liver = phantom.liver.labels_on(grid)
    hu = np.where(liver.data, phantom.ct.labels_on(grid).data, hu + np.random.default_rng(0).normal(0, 12, grid.shape))
    return Volume(hu.astype(np.int16), grid), liver, phantom.vessels.labels_on(grid)
