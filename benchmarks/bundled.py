"""The bundled models on 3D-IRCADb: python benchmarks/bundled.py IRCADB [--steadiness] [--unlabelled SET]

IRCADB holds cases/, cropped around the liver and with vessel labels, and whole/, the uncropped scans.
Each case's vessels_whole.nii.gz also has the veins that the reference draws outside the liver.
"""

import argparse
from pathlib import Path

import numpy as np
import torch

import hepatree
from hepatree.errors import InputError
from hepatree.geometry.grid import Grid
from hepatree.geometry.resample import resample
from hepatree.geometry.volume import Volume
from hepatree.inference.plausibility import locate_liver
from hepatree.io.datasets import find_cases, read_case
from hepatree.metrics.overlap import overlap
from hepatree.report.text import table
from hepatree.structures import LIVER, PORTAL, TREES

UNCLIPPED = ("p17", "p19")


def show(rows, mean=True):
    titles = list(next(iter(rows.values())))
    if mean:
        rows["mean"] = {title: np.nanmean([row[title] for row in rows.values()]) for title in titles}
    print(table([["Case", *titles], *([name, *(f"{v:.3f}" for v in row.values())] for name, row in rows.items())]))


def accuracy(case, whole, model):
    alone, given_liver = (hepatree.segment(case.ct, liver=liver, model=model) for liver in (None, case.liver))
    scores = hepatree.evaluate(alone, case.vessels).mean
    liver = hepatree.read_volume(case.liver).data > 0
    trunk = (hepatree.read_volume(case.ct.with_name("vessels_whole.nii.gz")).data == PORTAL) & ~liver
    veins = alone.vessels.data + alone.trunks.data
    row = {
        "Rooted, portal": scores.portal.rooted_recall,
        "Rooted, hepatic": scores.hepatic.rooted_recall,
        "Right tree": scores.right_tree,
        "Largest piece": (scores.portal.largest_share + scores.hepatic.largest_share) / 2,
        "Portal outside": (veins[trunk] == PORTAL).mean(),
        "Dice": scores.vessels.dice,
        "Dice in its liver": overlap(alone.vessels.data * liver, hepatree.read_volume(case.vessels).data).dice,
        "Dice, liver given": hepatree.evaluate(given_liver, case.vessels).mean.vessels.dice,
        "Liver Dice": np.nan,
    }
    if (whole / case.name).exists():
        ct, masks = read_case(find_cases(whole / case.name)[0])
        row["Liver Dice"] = overlap(locate_liver(ct, None, torch.device("cpu")).data, masks[LIVER].data).dice
    return row


def steadiness(case, model):
    """Each change of the scan, against the result of the plain one."""
    ct = hepatree.read_volume(case.ct).upright()
    margin = np.array([[3, 5], [7, 2], [1, 2]])
    thick = Grid.around(ct.grid.corners_mm, (*ct.grid.spacing_mm[:2], 5))
    changed = {
        "padded": Volume(
            np.pad(ct.data, margin, mode="edge"),
            ct.grid.crop(tuple(map(slice, -margin[:, 0], ct.grid.shape + margin[:, 1]))),
        ),
        "20 HU of noise": Volume(ct.data + np.random.default_rng(0).normal(0, 20, ct.grid.shape), ct.grid),
        "5 mm slices": Volume(resample(ct, thick), thick),
    }
    plain = hepatree.segment(ct, model=model)
    for name, scan in changed.items():
        other = hepatree.segment(scan, model=model)
        scores = hepatree.evaluate(other.vessels, plain.vessels).mean
        ratios = [
            other.summary["trees"][tree]["volume_ml"] / plain.summary["trees"][tree]["volume_ml"] for tree in TREES
        ]
        row = {
            "Dice": scores.vessels.dice,
            "Same tree": scores.right_tree,
            "Volume change": np.abs(np.subtract(ratios, 1)).max(),
        }
        yield f"{case.name}, {name}", row


def unlabelled(cases, model):
    for case in cases:
        try:
            result = hepatree.segment(case.ct, model=model)
        except InputError as error:
            print(error)
            continue
        own = hepatree.evaluate(result, result.vessels).mean
        yield case.name, {f"Largest piece, {tree}": getattr(own, tree).largest_share for tree in TREES}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("ircadb", type=Path)
    parser.add_argument("--model", help="a vessel model in place of the bundled one")
    parser.add_argument("--steadiness", action="store_true", help="also change the two unclipped scans")
    parser.add_argument("--unlabelled", type=Path, help="also segment this data set")
    given = parser.parse_args()

    cases = find_cases(given.ircadb / "cases")
    show({case.name: accuracy(case, given.ircadb / "whole", given.model) for case in cases})
    if given.steadiness:
        show(dict(row for case in cases if case.name in UNCLIPPED for row in steadiness(case, given.model)), mean=False)
    if given.unlabelled:
        show(dict(unlabelled(find_cases(given.unlabelled), given.model)))
