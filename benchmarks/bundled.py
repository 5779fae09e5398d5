"""The bundled models on 3D-IRCADb: python benchmarks/bundled.py IRCADB

IRCADB holds cases/, cropped around the liver and with vessel labels, and whole/, the uncropped scans.
"""

import argparse
from pathlib import Path

import numpy as np
import torch
from scipy import ndimage

import hepatree
from hepatree.inference.liver import find_liver
from hepatree.io.datasets import find_cases
from hepatree.io.masks import load_liver, load_vessels
from hepatree.io.volumes import load_ct
from hepatree.metrics.overlap import overlap
from hepatree.report.text import table

TUMOUR_HU, TUMOUR_ML = 230, 0.5


def bright_tumour(case):
    """Large pools, far brighter than any vein of patient 17, that the reference does not call vessel."""
    ct = load_ct(case.ct)
    bright = (ndimage.gaussian_filter(ct.data, 1) > TUMOUR_HU) & (load_liver(case.liver, ct.grid).data > 0)
    pools = ndimage.label(bright & ~ndimage.binary_dilation(load_vessels(case.vessels, ct.grid).data, iterations=2))[0]
    return (pools > 0) & (np.bincount(pools.ravel()) * ct.grid.voxel_ml > TUMOUR_ML)[pools]


def share_in_largest_pieces(vessels, count=3):
    """A liver mask cuts a tree's trunk off, and so parts its two or three main branches."""
    sizes = [np.bincount(ndimage.label(vessels.data == tree, np.ones((3, 3, 3)))[0].ravel())[1:] for tree in (1, 2)]
    return sum(np.sort(each)[-count:].sum() for each in sizes) / sum(each.sum() for each in sizes)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("ircadb", type=Path)
    parser.add_argument("--model", help="a vessel model in place of the bundled one")
    given = parser.parse_args()

    rows = {}
    for case in find_cases(given.ircadb / "cases"):
        given_liver = hepatree.segment(case.ct, liver=case.liver, model=given.model)
        alone = hepatree.segment(case.ct, model=given.model)
        first, second = (hepatree.evaluate(each.vessels, case.vessels).mean for each in (given_liver, alone))
        rows[case.name] = {
            "Dice": first.vessels.dice,
            "Precision": first.vessels.precision,
            "Recall": first.vessels.recall,
            "clDice": first.vessels.cldice,
            "Right tree": first.right_tree,
            "Connected": share_in_largest_pieces(given_liver.vessels),
            "Dice, CT alone": second.vessels.dice,
            "clDice, CT alone": second.vessels.cldice,
            "Right tree, CT alone": second.right_tree,
        }
        if case.name == "p17":
            tumour = bright_tumour(case)
            taken = [f"{(each.vessels.data[tumour] > 0).mean():.1%}" for each in (given_liver, alone)]
            size_ml = tumour.sum() * alone.vessels.grid.voxel_ml
            print(
                f"Of patient 17's bright tumour ({size_ml:.1f} ml), taken for vessel: {taken[0]}; CT alone {taken[1]}"
            )
    rows["mean"] = {title: np.mean([row[title] for row in rows.values()]) for title in rows[case.name]}
    print(
        table([["Case", *rows["mean"]], *([name, *(f"{v:.3f}" for v in row.values())] for name, row in rows.items())])
    )

    livers = {}
    for case in find_cases(given.ircadb / "whole"):
        ct = load_ct(case.ct)
        livers[case.name] = overlap(find_liver(ct, torch.device("cpu")).data, load_liver(case.liver, ct.grid).data).dice
    print("Liver Dice on whole scans:", ", ".join(f"{name} {dice:.3f}" for name, dice in livers.items()))
    print(f"mean {np.mean(list(livers.values())):.3f}, worst {min(livers.values()):.3f}")
