"""Portal territories against a phantom's truth, and the time of `plan`: python benchmarks/territories.py [RESULT...]

Each RESULT is a folder that segment wrote, in which `plan` is timed beside importing torch.
"""

import subprocess
import sys
import time

import numpy as np

import hepatree
from hepatree.anatomy.branches import BranchGraph
from hepatree.geometry.voxels import point_index, voxels_of
from hepatree.metrics.overlap import overlap
from hepatree.phantom.anatomy import true_territory
from hepatree.phantom.scanner import make_phantom
from hepatree.phantom.tissue import labelled_points
from hepatree.planning.territories import Territories, is_peripheral

PHANTOMS, SEED, LEAST_SHARE, LARGE_SHARE = 8, 77, 0.05, 0.2


def mean_scores(phantom, graph, suppliers, places_mm):
    """Dice for the branches that supply from a twentieth to three quarters of the liver, and for the large ones.

    `suppliers` has the graph's point that supplies each place.
    """
    rows, supplied = [], graph.subtree_sums(np.bincount(suppliers, minlength=len(graph.parents))) / len(suppliers)
    for branch, start in enumerate(graph.branch_starts):
        if LEAST_SHARE <= supplied[start] <= 0.75:
            middle_mm = graph.points_mm[(path := graph.path(branch))[len(path) // 2]]
            true = true_territory(phantom.portal, middle_mm, places_mm)
            rows.append((supplied[start], overlap(graph.subtree(start)[suppliers], true).dice))
    shares, scores = np.transpose(rows)
    return scores.mean(), scores[shares >= LARGE_SHARE].mean()


def territory_scores(phantom):
    """From the tree that is found, and by the same rule from the true one: as far as the scan shows it, and whole."""
    anatomy = hepatree.segment(phantom.ct, liver=phantom.liver, unchecked=True).current()[0]
    portal, liver, tree = Territories.portal(anatomy), anatomy.cropped["liver"], phantom.portal
    voxels = voxels_of(liver.data)[::23]
    places_mm, whole = liver.grid.to_mm(voxels), BranchGraph(tree.points_mm, tree.radii_mm, tree.parents)
    yield mean_scores(phantom, portal.tree.graph, portal.in_voxels(portal.first_points)[tuple(voxels.T)], places_mm)
    visible = labelled_points(tree, phantom.look.labelled_radius_mm(phantom.look.portal_contrast_hu))
    for graph in (whole.only(visible), whole):
        sources = np.flatnonzero(is_peripheral(graph, np.ones(len(graph.parents), dtype=bool)))
        yield mean_scores(phantom, graph, sources[point_index(graph.points_mm[sources]).query(places_mm)[1]], places_mm)


def seconds(*arguments):
    started = time.perf_counter()
    subprocess.run([sys.executable, *arguments], check=True, capture_output=True)
    return time.perf_counter() - started


if __name__ == "__main__":
    for result in sys.argv[1:]:
        plan = ["-m", "hepatree", "plan", result]
        sides = [["-c", "import torch"], [*plan, "--remove", "right-hepatectomy"], plan]
        times = np.median([[seconds(*side) for side in sides] for _ in range(5)], axis=0)
        print(result, "import torch {:.2f} s, one resection {:.2f} s, all operations {:.2f} s".format(*times))
    if not sys.argv[1:]:
        phantoms = (make_phantom(np.random.default_rng([SEED, number])) for number in range(PHANTOMS))
        scores = np.array([list(territory_scores(phantom)) for phantom in phantoms])
        for name, own in zip(("Found", "True and visible", "True and whole"), scores.transpose(1, 2, 0), strict=True):
            every, large = (f"{each.mean():.3f} ({each.min():.2f} to {each.max():.2f})" for each in own)
            print(f"{name}: Dice {every}, and {large} for the large branches")
