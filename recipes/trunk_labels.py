"""Model-labelled trunks and trees for real scans, from a few landmarks in each.

trunk_landmarks.json was read off axial slices by a vision-language model. Positions are RAS+ millimetres.
"cava" has an ellipse for each slice, as x, y, z, both radii, and the turn in degrees. "portal" has chains of
x, y, z and radius: the trunk from its outer end, and then each main branch from the bifurcation.
"""

import json
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

import numpy as np
import torch
from scipy import ndimage
from scipy.interpolate import PchipInterpolator
from skimage.graph import route_through_array

from hepatree.geometry.grid import Grid
from hepatree.geometry.resample import resample
from hepatree.geometry.volume import Volume
from hepatree.geometry.voxels import bounding_box
from hepatree.inference.trunks import TrunkEvidence, hang_from_roots
from hepatree.inference.vessels import VesselEvidence
from hepatree.nets.model import bundled_model
from hepatree.phantom.fields import draw_tubes
from hepatree.prepare.framing import Target
from hepatree.prepare.trunk_framing import TrunkFraming
from hepatree.structures import CAVA, HEPATIC, PORTAL, TRUNKS, VESSELS

LANDMARKS = json.loads(Path(__file__).with_name("trunk_landmarks.json").read_text())
GRID_MM = 1.25
HILUM_MM = 22


def label_scan(name, ct, liver, tumours, model=None):
    """The CT, the liver and the labels 1 to 3, on one isotropic grid."""
    grid = Grid.around(liver.grid.crop(bounding_box(liver.data)).corners_mm, GRID_MM, margin_mm=26)
    scanned = np.isfinite(resample(ct, grid, fill=np.nan))
    grid = grid.crop(bounding_box(scanned))
    ct, liver = Volume(resample(ct, grid), grid), Volume((resample(liver, grid, fill=0) > 0.5).view(np.uint8), grid)
    smooth = ndimage.gaussian_filter(ct.data, 1.0)
    liver_hu = np.median(smooth[liver.data > 0])
    drawn = draw_portal(smooth, grid, LANDMARKS[name]["portal"], liver_hu).astype(np.uint8)
    drawn[draw_cava(smooth, grid, LANDMARKS[name]["cava"], liver_hu)] = CAVA

    # With the hilum closed over, the vessel model also follows the branches outside the liver.
    reach = 2 * round(HILUM_MM / GRID_MM / 2) + 1
    closed = Volume(ndimage.grey_closing(liver.data, reach, mode="constant") | liver.data, grid)
    evidence = VesselEvidence.of(ct, closed, model or bundled_model(Target.VESSELS), torch.device("cpu"))
    places = evidence.view.grid.to_mm(evidence.voxels)
    if tumours is not None:
        in_tumour = ndimage.binary_erosion(tumours.labels_on(grid).data)[grid.nearest_voxels(places)]
        evidence = replace(
            evidence, log_odds=np.where(in_tumour, np.minimum(evidence.log_odds - 4, 1), evidence.log_odds)
        )
    view = TrunkFraming(GRID_MM).view(ct, liver)
    drawn_in_view = Volume(drawn, grid).labels_on(view.grid).data
    logits = np.stack(
        [12 * ndimage.gaussian_filter((drawn_in_view == label).astype(np.float32), 0.8) for label in range(4)]
    )
    found = hang_from_roots(ct, evidence, TrunkEvidence.from_logits(torch.from_numpy(logits), view))
    labels = found[VESSELS].data + found[TRUNKS].data
    # Beyond the hilum, bowel and arteries can pass for veins, so there only what joins a root counts.
    for tree, root in (([PORTAL], PORTAL), ([HEPATIC, CAVA], CAVA)):
        pieces = ndimage.label(np.isin(labels, tree), np.ones((3, 3, 3)))[0]
        labels[(pieces > 0) & ~np.isin(pieces, np.unique(pieces[drawn == root])) & (liver.data == 0)] = 0
    return ct, liver, np.where(drawn > 0, drawn, labels)


def draw_cava(smooth, grid, ellipses, liver_hu):
    ellipses = np.array(ellipses, dtype=float)[::-1]
    along = PchipInterpolator(ellipses[:, 2], ellipses)
    x, y, z = (grid.affine[n, 3] + GRID_MM * np.arange(size) for n, size in enumerate(grid.shape))
    cava = np.zeros(grid.shape, dtype=bool)
    for plane in np.flatnonzero((z > ellipses[0, 2] - 14) & (z < ellipses[-1, 2] + 4)):
        centre_x, centre_y, _, wide, deep, degrees = along(z[plane].clip(*ellipses[[0, -1], 2]))
        left, front, turn = centre_x - x[:, None], y - centre_y, np.radians(degrees)
        across, up = left * np.cos(turn) + front * np.sin(turn), front * np.cos(turn) - left * np.sin(turn)
        cava[..., plane] = np.hypot(across / wide, up / deep) < 1.05
    return ndimage.binary_opening(cava & (smooth > min(liver_hu - 45, 50)))


def draw_portal(smooth, grid, chains, liver_hu):
    """Between two landmarks, the vein is the path that stays as bright as they are."""
    stops = [np.array(grid.nearest_voxels(np.array(chain)[:, :3])).T for chain in chains]
    vein_hu = np.median(smooth[tuple(np.concatenate(stops).T)])
    bright = smooth > vein_hu - np.clip(0.6 * (vein_hu - liver_hu), 22, 45)
    places, radii = [], []
    for chain, voxels in zip(chains, stops, strict=True):
        for (start, end), (first, second) in zip(pairwise(voxels), pairwise(chain), strict=True):
            low = np.maximum(np.minimum(start, end) - 8, 0)
            box = tuple(map(slice, low, np.maximum(start, end) + 9))
            depth = ndimage.distance_transform_edt(bright[box]).clip(max=4)
            cost = 1 / (0.5 + depth) ** 2 + np.abs(smooth[box] - vein_hu) / 60
            path = low + route_through_array(cost, tuple(start - low), tuple(end - low))[0]
            places.append(grid.to_mm(path))
            radii.append(np.linspace(first[3], second[3], len(path)))
    places, radii = np.concatenate(places), np.concatenate(radii)
    return ((draw_tubes(grid, places, 1.2 * radii) > 0.5) & bright) | (draw_tubes(grid, places, 0.5 * radii) > 0.5)
