"""Many patients from few: warped copies of whole scans, with other livers, lesions and fields of view."""

import numpy as np
import torch
from painted_lesions import carcinoma, draw_look, lobulated
from registration import matching_places, refined
from scipy import ndimage

from hepatree import Grid, Volume
from hepatree.geometry.resample import resample, sample_at, voxel_indices
from hepatree.geometry.voxels import bounding_box, moments, voxels_of
from hepatree.phantom.fields import cover, ellipsoid, lump, smooth_noise
from hepatree.phantom.lesions import draw_kind, paint_lesion

SPACING_MM = 3.0


def vary(ct, liver, shape, rng):
    """`shape` is the mask of another patient's liver."""
    near = bounding_box(liver.data, np.rint(rng.uniform(110, 190) / liver.grid.spacing_mm).astype(int))
    grid = Grid.around(ct.grid.crop(near).corners_mm, SPACING_MM)
    hu, share = resample(ct, grid).copy(), resample(liver, grid).copy()
    hu, share = reshape(hu, share, grid, shape) if rng.random() < 0.6 else warp(hu, share, grid, rng)
    change_enhancement(hu, share, grid, rng)
    if rng.random() < 0.3:
        hu, share = add_huge_tumour(hu, share, grid, rng)
    add_lesions(hu, share, grid, rng)
    for _ in range(rng.choice([0, 0, 1, 1, 2])):
        hu, share = add_mass(hu, share, grid, rng)
    ct, liver = Volume(hu, grid), Volume(share, grid)
    box = field_of_view(share > 0.5, rng)
    ct, liver = ct.crop(box), liver.crop(box)
    slices = Grid.around(ct.grid.corners_mm, (SPACING_MM, SPACING_MM, rng.choice([3, 3, 3, 4, 5, 7])))
    return Volume(resample(ct, slices).astype(np.int16), slices), Volume(resample(liver, slices) > 0.5, slices)


def reshape(hu, share, grid, shape):
    """Bend the whole scan until its liver has about that shape. Real left lobes vary more than a random warp does."""
    coarse = Grid.around(grid.corners_mm, 3 * SPACING_MM)
    shape = shape.moved(grid.to_mm(moments(share > 0.5)[0]) - shape.grid.to_mm(moments(shape.data)[0]))
    masks = resample(shape, coarse, fill=0), resample(Volume(share, grid), coarse)
    fixed, moving = (
        torch.from_numpy(np.stack([ndimage.gaussian_filter(mask, blur) for blur in (0.6, 2.5)])) for mask in masks
    )
    places = matching_places(fixed, moving, voxel_indices(coarse.shape), stiffness=0.06, steps=50)
    return moved(grid.to_index(refined(coarse.to_mm(places), coarse, grid)), hu, share)


def add_huge_tumour(hu, share, grid, rng):
    """It makes the liver bulge, and presses on its neighbours."""
    places, liver_hu = voxels_of(ndimage.minimum_filter(share > 0.5, 3)), np.median(hu[share > 0.5])
    centre, radius_mm = places[rng.integers(len(places))], rng.uniform(35, 80)
    hu, share = pushed_aside(centre, 0.85 * radius_mm, hu, share)
    box, depth = lobulated(grid, grid.to_mm(centre), radius_mm, rng)
    kind, contrast_hu = draw_look(rng)
    above, _ = (carcinoma if rng.random() < 0.6 else kind)(grid.crop(box), depth, contrast_hu, liver_hu, rng)
    lesion_hu = liver_hu + above + rng.normal(0, 3, depth.shape)
    hu[box] += cover(depth, SPACING_MM) * share[box] * (lesion_hu - hu[box])
    return hu, share


def pushed_aside(centre, radius_mm, *volumes):
    """Make room for a ball, so that each shell around it keeps its volume."""
    offsets = voxel_indices(volumes[0].shape).numpy() - centre.astype(np.float32)
    distance = np.linalg.norm(offsets, axis=-1, keepdims=True) + 1e-3
    source = centre + offsets / distance * np.cbrt(np.maximum(distance**3 - (radius_mm / SPACING_MM) ** 3, 0))
    return moved(source, *volumes)


def change_enhancement(hu, share, grid, rng):
    """From fatty or unenhanced to very bright, and apart from how bright the other organs are."""
    liver_hu = np.median(hu[share > 0.5])
    wanted = rng.uniform(30, 70) if rng.random() < 0.15 else rng.uniform(80, 145)
    # The organs follow the liver part of the way, as with more or less contrast agent. Muscle stays.
    enhanced = np.interp(hu, (55, max(liver_hu, 75)), (0, 1)).astype(np.float32)
    hu += enhanced * (max(wanted, 65) - liver_hu) * rng.uniform(0, 1)
    hu += share * (wanted - np.median(hu[share > 0.5]) + rng.uniform(0, 7) * smooth_noise(grid, 70, rng))
    # Veins, from invisible to vivid.
    detail = hu - ndimage.gaussian_filter(hu, 1.5)
    hu += ndimage.binary_erosion(share > 0.5, iterations=2) * detail * rng.uniform(-0.5, 1.2)


def add_lesions(hu, share, grid, rng):
    places, liver_hu = voxels_of(share > 0.5), np.median(hu[share > 0.5])
    for _ in range(rng.choice([0, 0, 1, 2, 4, 10])):
        centre = grid.to_mm(places[rng.integers(len(places))])
        radius_mm = np.exp(rng.uniform(np.log(7), np.log(50)))
        box, filled, lesion_hu = paint_lesion(grid, draw_kind(rng), centre, radius_mm, liver_hu, rng)
        hu[box] += filled * share[box] * (lesion_hu - hu[box])


def add_mass(hu, share, grid, rng):
    """A mass that pushes the organs aside: mostly a neighbour's, which is not liver, or else one on the liver."""
    liver, liver_hu = share > 0.5, np.median(hu[share > 0.5])
    on_liver = rng.random() < 0.25
    # The neighbours lie on the liver's hollow side, below and behind it.
    rim = ndimage.maximum_filter(liver, 3 if on_liver else 9) & ~ndimage.maximum_filter(liver, 1 if on_liver else 5)
    places = voxels_of(rim)
    middle, spread = moments(liver)
    candidates = places[rng.integers(len(places), size=8)]
    centre = candidates[((candidates - middle) / spread @ (1, 0.4, 1)).argsort()[rng.integers(3)]]
    radius_mm = rng.uniform(20, 45 if on_liver else 60)
    box, depth = lump(grid, grid.to_mm(centre), radius_mm, rng)
    hu, share = pushed_aside(centre, radius_mm, hu, share)
    texture = smooth_noise(grid.crop(box), rng.uniform(6, 25), rng)
    if on_liver:
        mass_hu = liver_hu + rng.uniform(-15, 35) + rng.uniform(2, 8) * texture
    else:
        core = rng.uniform(0, max(liver_hu - 35, 20)) + rng.uniform(1, 14) * texture
        mass_hu = core + rng.uniform(0, 45) * cover(rng.uniform(1, 6) - depth, 3)
    filled = cover(depth, SPACING_MM)
    hu[box] += filled * (mass_hu + rng.normal(0, 4, depth.shape) - hu[box])
    share[box] += filled * (on_liver - share[box])
    return hu, share


def moved(source_indices, *volumes):
    indices = torch.from_numpy(source_indices).float()
    return [sample_at(torch.from_numpy(values)[None], indices)[0].numpy() for values in volumes]


def warp(hu, share, grid, rng):
    """A smooth warp of everything, and often a left lobe drawn out towards the spleen, as many people have."""
    moves = [rng.uniform(3, 11) * smooth_noise(grid, 150, rng) + 2.5 * smooth_noise(grid, 50, rng) for _ in range(3)]
    moves = np.stack(moves, axis=-1)
    if rng.random() < 0.5:
        centre, spread = moments(share > 0.5)
        tip = grid.to_mm(centre + spread * (-3, 0.3, 0.7))
        pull = np.exp(-(ellipsoid(grid, tip, np.array([85, 95, 80])) ** 2))
        moves += pull[..., None] * np.float32([rng.uniform(20, 80), rng.uniform(0, 60), rng.uniform(-15, 15)])
    return moved(voxel_indices(grid.shape).numpy() + moves / SPACING_MM, hu, share)


def field_of_view(liver, rng):
    """The whole scan, a short stack of slices that may cut the liver, or a tight crop."""
    choice = rng.random()
    whole = [slice(0, size) for size in liver.shape]
    if choice < 0.45:
        return tuple(whole)
    if choice < 0.8:
        height = bounding_box(liver)[2]
        return (
            *whole[:2],
            slice(
                max(height.start - rng.integers(-12, 15), 0), min(height.stop + rng.integers(-6, 10), liver.shape[2])
            ),
        )
    return bounding_box(liver, rng.integers(0, 8, 3))
