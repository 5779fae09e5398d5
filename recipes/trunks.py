"""Rebuild the trunk model: python recipes/trunks.py LIVERS SHAPES WORK

LIVERS holds LiTS livers with their surroundings, as <case>/ct.nii.gz, liver.nii.gz and tumours.nii.gz. SHAPES is a
data set of liver masks that phantoms grow in. WORK takes the training data and the run.
"""

import argparse
from pathlib import Path

import numpy as np
from bundle import bundle
from liver_variants import moved
from scipy import ndimage
from trunk_labels import label_scan

from hepatree.geometry.grid import Grid
from hepatree.geometry.resample import resample, voxel_indices
from hepatree.geometry.volume import Volume
from hepatree.geometry.voxels import bounding_box, voxels_of
from hepatree.io.datasets import find_cases, read_case
from hepatree.io.files import atomic_folder
from hepatree.io.masks import load_liver
from hepatree.io.volumes import read_volume, write_volume
from hepatree.phantom.fields import cover, smooth_noise
from hepatree.phantom.lesions import draw_kind, paint_lesion
from hepatree.phantom.scanner import make_phantom
from hepatree.structures import CAVA, HEPATIC, LIVER, PORTAL, TRUNKS, VESSELS
from hepatree.verbs.train import train_or_resume

VARIANTS = 7
PHANTOMS = 40
SPACING_MM = 1.5


def write_case(folder, ct, liver, labels):
    in_liver = (liver.data > 0) & (labels != CAVA)
    masks = {"ct": ct.data.astype(np.int16), LIVER: liver.data, VESSELS: labels * in_liver, TRUNKS: labels * ~in_liver}
    with atomic_folder(folder) as partial:
        for name, data in masks.items():
            write_volume(Volume(data, ct.grid), partial / f"{name}.nii.gz")


def vary(ct, liver, labels, rng):
    """Another patient: warped, with other contrast in the veins, with tumours, and with another outline."""
    grid = Grid.around(ct.grid.corners_mm, SPACING_MM)
    shares = [resample(Volume(labels == label, ct.grid), grid).copy() for label in (PORTAL, HEPATIC, CAVA)]
    hu, share = resample(ct, grid).copy(), resample(liver, grid).copy()
    liver_hu = np.median(hu[share > 0.5])
    portal, hepatic, cava = shares
    hu += portal * rng.uniform(-5, 40) + hepatic * rng.uniform(-15, 35)
    # Blood from the legs, which has no contrast agent yet, streams through the vena cava.
    hu += cava * (rng.uniform(-35, 25) + rng.uniform(0, 18) * smooth_noise(grid, 16, rng))
    places = voxels_of(share > 0.5)
    for _ in range(rng.choice([0, 0, 1, 2, 5])):
        centre, radius_mm = grid.to_mm(places[rng.integers(len(places))]), np.exp(rng.uniform(np.log(8), np.log(65)))
        box, filled, lesion_hu = paint_lesion(grid, draw_kind(rng), centre, radius_mm, liver_hu, rng)
        # The widest veins run on past a tumour.
        filled *= share[box] * (1 - cover(ndimage.gaussian_filter(sum(shares)[box], 2) - 0.4, 0.2))
        hu[box] += filled * (lesion_hu - hu[box])
        for each in shares:
            each[box] *= 1 - filled
    if rng.random() < 0.35:
        share = np.maximum(share, cava * (ndimage.gaussian_filter(share, 6.5) > 0.4))
    share = ndimage.gaussian_filter(share, rng.uniform(0.9, 3.3)) + rng.uniform(0, 0.12) * smooth_noise(grid, 30, rng)
    moves = [rng.uniform(3, 10) * smooth_noise(grid, 140, rng) + 2 * smooth_noise(grid, 45, rng) for _ in range(3)]
    hu, share, *shares = moved(
        voxel_indices(grid.shape).numpy() + np.stack(moves, axis=-1) / SPACING_MM, hu, share, *shares
    )
    hu = ndimage.gaussian_filter1d(hu, rng.choice([0.1, 0.1, 0.7, 1.3]), axis=2)
    labels = ((1 + np.argmax(shares, axis=0)) * (sum(shares) > 0.45)).astype(np.uint8)
    box = bounding_box(share > 0.5, margin=rng.integers(2, 18, 3) if rng.random() < 0.3 else 18)
    return Volume(hu, grid).crop(box), Volume((share > 0.5).view(np.uint8), grid).crop(box), labels[box]


def label_livers(livers, out):
    for number, case in enumerate(find_cases(livers)):
        if not (out / f"{case.name}_{VARIANTS - 1}").exists():
            ct, masks = read_case(case)
            tumours = case.ct.with_name("tumours.nii.gz")
            labelled = label_scan(case.name, ct, masks[LIVER], read_volume(tumours) if tumours.exists() else None)
            for variant in range(VARIANTS):
                if not (folder := out / f"{case.name}_{variant}").exists():
                    write_case(
                        folder, *(vary(*labelled, np.random.default_rng([number, variant])) if variant else labelled)
                    )


def grow_phantoms(shapes, out):
    masks = find_cases(shapes)
    for number in range(PHANTOMS):
        if not (folder := out / f"phantom_{number:03}").exists():
            mask = load_liver(masks[number * len(masks) // PHANTOMS].liver)
            phantom = make_phantom(np.random.default_rng([3, number]), mask)
            write_case(folder, phantom.ct, phantom.liver, phantom.vessels.data + phantom.trunks.data)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("livers", "shapes", "work"):
        parser.add_argument(name, type=Path)
    given = parser.parse_args()
    label_livers(given.livers, given.work / "cases")
    grow_phantoms(given.shapes, given.work / "cases")
    bundle(
        train_or_resume(given.work / "cases", given.work / "run", preset="trunks", method="supervised", unchecked=True),
        "trunks-1",
    )
