"""Lesions to paint into real livers: more lifelike than a phantom's, and given as HU above the liver's."""

import numpy as np
from scipy import ndimage

from hepatree.phantom.fields import cover, lump, smooth_noise


def lobulated(grid, centre_mm, radius_mm, rng):
    """The box around a lesion and, in it, the depth below its surface. Large ones are several nodules merged."""
    box, depth = lump(grid, centre_mm, radius_mm, rng)
    near = grid.crop(box)
    for _ in range(rng.integers(0, 6) if radius_mm > 9 else 0):
        direction = rng.normal(0, 1, 3)
        beside = centre_mm + direction / np.linalg.norm(direction) * radius_mm * rng.uniform(0.5, 0.9)
        part, lobe = lump(near, beside, radius_mm * rng.uniform(0.3, 0.55), rng)
        depth[part] = np.maximum(depth[part], np.where(lobe > -2, lobe, -99))
    return box, depth + rng.uniform(0, min(1.5, radius_mm / 12)) * smooth_noise(near, 7, rng)


def draw_look(rng):
    """What the lesions of one patient share."""
    kind = rng.choice([metastasis, cyst, carcinoma, bright_nodule, haemangioma], p=[0.55, 0.08, 0.17, 0.13, 0.07])
    return kind, np.exp(rng.uniform(np.log(13), np.log(65)))


def metastasis(grid, depth, contrast_hu, liver_hu, rng):
    radius_mm = max(depth.max(), 2)
    texture = smooth_noise(grid, rng.uniform(4, 6 + radius_mm / 2), rng)
    core = cover(depth / radius_mm - rng.uniform(0.2, 0.7) + 0.2 * texture, rng.uniform(0.2, 1))
    hu = -contrast_hu * (1 + rng.uniform(0, 0.3) * texture) - rng.uniform(-8, 28) * core
    if rng.random() < 0.2:
        hu += (contrast_hu + rng.uniform(0, 25)) * cover(rng.uniform(1, 4) - depth, 3) * (1 + 0.2 * texture)
    return np.maximum(hu, 10 - liver_hu), rng.uniform(2, 6.5)


def cyst(grid, depth, contrast_hu, liver_hu, rng):
    return np.full_like(depth, rng.uniform(0, 25) - liver_hu), rng.uniform(1.5, 3)


def carcinoma(grid, depth, contrast_hu, liver_hu, rng):
    """A mosaic of nodules, with dead parts, vessels, a capsule, and sometimes Lipiodol or calcium."""
    radius_mm = max(depth.max(), 2)
    mosaic, fine, dead = (
        smooth_noise(grid, scale, rng) for scale in (5 + radius_mm * rng.uniform(0.2, 0.6), 6, 6 + radius_mm / 2)
    )
    level = rng.uniform(-38, 20) if radius_mm > 15 else rng.choice([-1, -1, 1]) * rng.uniform(15, 40)
    hu = level + rng.uniform(4, 15) * np.tanh(mosaic * rng.uniform(1, 4)) + rng.uniform(2, 9) * fine
    necrosis = cover(dead + 0.3 * fine + depth / radius_mm - rng.uniform(0.8, 2.4), rng.uniform(0.4, 1.2))
    hu += necrosis * (rng.uniform(20, 55) - liver_hu - hu)
    hu += rng.uniform(-18, 22) * np.exp(-((depth / 2) ** 2))
    hu += rng.uniform(-15, 12) * np.exp(-((mosaic / 0.25) ** 2))
    if radius_mm > 15 and rng.random() < 0.6:
        # Where two smooth fields are both zero runs a winding tube.
        tubes = np.exp(-(dead**2 + mosaic**2) * (radius_mm / rng.uniform(4, 9)) ** 2)
        hu += rng.uniform(20, 80) * tubes
    if rng.random() < 0.25:
        specks = cover(smooth_noise(grid, rng.uniform(3, 6), rng) + 0.7 * mosaic - rng.uniform(0, 1.8), 1.2)
        hu += specks * np.exp(rng.uniform(np.log(60), np.log(400)))
    return hu, rng.uniform(1.5, 5)


def bright_nodule(grid, depth, contrast_hu, liver_hu, rng):
    texture = smooth_noise(grid, rng.uniform(4, 14), rng)
    scar = cover(depth / max(depth.max(), 2) + 0.2 * texture - rng.uniform(0.6, 1.3), 0.3)
    return min(contrast_hu, 50) * (1 + rng.uniform(0, 0.35) * texture) - rng.uniform(20, 70) * scar, rng.uniform(2, 5)


def haemangioma(grid, depth, contrast_hu, liver_hu, rng):
    pools = cover(smooth_noise(grid, rng.uniform(6, 12), rng) - depth / rng.uniform(3, 12) + rng.uniform(-0.3, 1), 0.6)
    dark = min(rng.uniform(35, 60) - liver_hu, -15)
    return dark + pools * (rng.uniform(20, 70) - dark), rng.uniform(1.5, 3)


def transplant(donor, grid, centre_mm, rng):
    """A real lesion, turned and scaled: the box around it, its share of each voxel, and its HU above the liver's."""
    above_liver, share = donor
    order, flips = [*rng.permutation(2), 2], np.flatnonzero(rng.random(3) < 0.5)
    zoom = min(np.exp(rng.uniform(-0.4, 0.6)), 110 / max(share.shape)) * rng.uniform(0.85, 1.15, 3)
    above_liver, share = (
        ndimage.zoom(np.flip(each.transpose(order), flips), zoom, order=1) for each in (above_liver, share)
    )
    low = np.rint(grid.to_index(centre_mm)).astype(int) - np.array(share.shape) // 2
    box = tuple(map(slice, np.maximum(low, 0), np.minimum(low + share.shape, grid.shape)))
    part = tuple(slice(side.start - start, side.stop - start) for side, start in zip(box, low, strict=True))
    return box, share[part], above_liver[part] * rng.uniform(0.7, 1.4)
