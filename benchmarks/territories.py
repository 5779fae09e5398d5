"""Portal territories against a phantom's truth, and the time of `plan`: python benchmarks/territories.py [RESULT...]

Each RESULT is a folder that segment wrote, in which `plan` is timed beside importing torch.
"""

import subprocess
import sys
import time

import numpy as np

import hepatree
from hepatree.geometry.voxels import voxels_of
from hepatree.metrics.overlap import overlap
from hepatree.phantom.anatomy import true_territory
from hepatree.phantom.scanner import make_phantom
from hepatree.planning.territories import Territories

PHANTOMS, SEED, LEAST_SHARE, LARGE_SHARE = 8, 77, 0.05, 0.2


def territory_scores(phantom, anatomy):
    """For each branch that supplies from a twentieth to three quarters of the liver, that share and its Dice."""
    portal, liver = Territories.portal(anatomy), anatomy.cropped["liver"]
    graph, voxels = portal.tree.graph, voxels_of(liver.data)[::23]
    stretches = portal.in_voxels(np.arange(len(portal.parents)))[tuple(voxels.T)]
    for branch in range(len(graph.branch_parents)):
        found = portal.stretches_below(branch)[stretches]
        if LEAST_SHARE <= found.mean() <= 0.75:
            middle_mm = graph.points_mm[(path := graph.path(branch))[len(path) // 2]]
            yield found.mean(), overlap(found, true_territory(phantom.portal, middle_mm, liver.grid.to_mm(voxels))).dice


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
    for number in range(0 if sys.argv[1:] else PHANTOMS):
        phantom = make_phantom(np.random.default_rng([SEED, number]))
        result = hepatree.segment(phantom.ct, liver=phantom.liver, unchecked=True)
        shares, scores = np.transpose(list(territory_scores(phantom, result.current()[0])))
        large = scores[shares >= LARGE_SHARE].mean()
        print(f"Slices of {phantom.look.slice_mm} mm: Dice {scores.mean():.3f}, and {large:.3f} for the large branches")
