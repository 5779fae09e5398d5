"""Rebuild the segment model: python recipes/segments.py LIVERS SHAPES WORK

The arguments are those of tumours.py, and SHAPES also needs <case>/segments.nii.gz. Those livers have no CT, so each
borrows the veins of a real one, warped until the segments of the two agree.
"""

import numpy as np
import torch
from bundle import arguments, bundle
from real_variants import label_livers, write_case
from registration import matching_places, refined
from scipy import ndimage

from hepatree.geometry.grid import Grid
from hepatree.geometry.resample import resample, voxel_indices
from hepatree.geometry.volume import Volume
from hepatree.geometry.voxels import bounding_box, moments
from hepatree.io.datasets import find_cases, read_masks
from hepatree.phantom.fields import smooth_noise
from hepatree.prepare.segment_framing import vein_labels
from hepatree.structures import CAVA, HEPATIC, LIVER, PORTAL, SEGMENTS
from hepatree.verbs.train import train_or_resume

STEPS = 8000
DONORS_PER_SHAPE, VARIANTS_PER_LIVER = 3, 5
FINE_MM, COARSE_MM = 2.0, 8.0


class Liver:
    def __init__(self, case):
        masks = read_masks(case, case.masks)
        box = bounding_box(masks[LIVER].data)
        self.grid = Grid.around(masks[LIVER].grid.crop(box).corners_mm, FINE_MM, 14)
        self.segments, self.veins = masks[SEGMENTS].labels_on(self.grid), vein_labels(masks).labels_on(self.grid)
        self.coarse = Grid.around(self.grid.corners_mm, COARSE_MM)
        shares = [resample(Volume(self.segments.data == n, self.grid), self.coarse, fill=0) for n in range(1, 9)]
        self.shares = torch.from_numpy(ndimage.gaussian_filter(np.stack(shares), (0, 0.6, 0.6, 0.6)))
        self.centre, self.spread = (torch.tensor(each).float() for each in moments(sum(shares) > 0.5))


def borrowed_veins(liver, donor):
    """Scale the donor to this liver, and then bend it by gradient descent on the difference of their segments."""
    scaled = (voxel_indices(liver.coarse.shape) - liver.centre) * donor.spread / liver.spread + donor.centre
    places = matching_places(liver.shares, donor.shares, scaled, stiffness=0.03)
    fine_mm = refined(donor.coarse.to_mm(places), liver.coarse, liver.grid)
    return donor.veins.data[donor.grid.nearest_voxels(fine_mm.reshape(-1, 3))].reshape(liver.grid.shape)


def write_variant(folder, liver, veins, rng):
    """As a scan would show them: with a tree or a part missing, a branch in the wrong tree, and a rounder outline."""
    veins, grid, segments = veins.copy(), liver.grid, liver.segments.data
    for label, chance in ((PORTAL, 0.06), (HEPATIC, 0.15), (CAVA, 0.1)):
        veins[veins == label] *= rng.random() > chance
    if rng.random() < 0.5:
        veins[smooth_noise(grid, 70, rng) > rng.uniform(0.3, 1.5)] = 0
    if rng.random() < 0.3:
        swapped = (smooth_noise(grid, 40, rng) > rng.uniform(1.2, 2)) & np.isin(veins, (PORTAL, HEPATIC))
        veins[swapped] = PORTAL + HEPATIC - veins[swapped]
    if rng.random() < 0.06:
        veins[:] = 0
    if rng.random() < 0.5:
        share = ndimage.gaussian_filter(np.float32(segments > 0), rng.uniform(1, 2.5))
        outline = share + 0.1 * smooth_noise(grid, 40, rng).clip(-2, 2) > 0.5
        nearest = ndimage.distance_transform_edt(segments == 0, return_distances=False, return_indices=True)
        segments = segments[tuple(nearest)] * outline
    write_case(folder, grid, liver=segments > 0, segments=segments, trunks=veins)


def make_cases(labelled, shapes, out):
    donors = [Liver(case) for case in labelled]
    for number, case in enumerate([*labelled, *find_cases(shapes)]):
        is_real = number < len(donors)
        count = VARIANTS_PER_LIVER if is_real else DONORS_PER_SHAPE
        if not (out / f"{number:03}_{count - 1}").exists():
            liver = donors[number] if is_real else Liver(case)
            for variant in (each for each in range(count) if not (out / f"{number:03}_{each}").exists()):
                rng = np.random.default_rng([6, number, variant])
                veins = liver.veins.data if is_real else borrowed_veins(liver, donors[rng.integers(len(donors))])
                write_variant(out / f"{number:03}_{variant}", liver, veins, rng)


if __name__ == "__main__":
    livers, shapes, work = arguments(__doc__, "livers", "shapes", "work")
    make_cases(label_livers(livers, work / "labelled"), shapes, work / "segment_cases")
    settings = {"preset": "segments", "method": "auto", "start": "scratch", "steps": STEPS, "cache": work / "cache"}
    bundle(train_or_resume(work / "segment_cases", work / "segments", **settings), "segments-2")
