"""The bundled models on 3D-IRCADb: python benchmarks/bundled.py IRCADB [--parts A,B] [--unlabelled SET]

IRCADB holds cases/, cropped around the liver and with vessel labels, and whole/, the uncropped scans.
Each case's vessels_whole.nii.gz also has the veins that the reference draws outside the liver.
"""

import argparse
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
import torch
from scipy import ndimage

import hepatree
from hepatree.anatomy.lesions import numbered_lesions
from hepatree.errors import InputError
from hepatree.geometry.grid import Grid
from hepatree.geometry.resample import resample
from hepatree.geometry.volume import Volume
from hepatree.geometry.voxels import label_boxes, point_index, voxels_of
from hepatree.inference.plausibility import locate_liver
from hepatree.inference.tumours import LesionFinder
from hepatree.io.datasets import find_cases, read_case
from hepatree.metrics.lesions import COUNTED_ML
from hepatree.metrics.overlap import overlap
from hepatree.nets.model import Models
from hepatree.prepare.framing import Target
from hepatree.report.text import table
from hepatree.structures import LIVER, PORTAL, SEGMENTS, TREES, TUMOURS

UNCLIPPED = ("p17", "p19")


def show(rows, mean=True):
    titles = list(next(iter(rows.values())))
    if mean:
        rows["mean"] = {title: np.nanmean([row[title] for row in rows.values()]) for title in titles}
    print(table([["Case", *titles], *([name, *(f"{v:.3f}" for v in row.values())] for name, row in rows.items())]))


@cache
def result_of(ct, liver, model):
    return hepatree.segment(ct, liver=liver, model=model)


def named_anatomy(case, liver, model):
    result, masks = result_of(case.ct, liver, model), read_case(case, [TUMOURS, SEGMENTS])[1]
    scores, segments, veins = (
        hepatree.evaluate(result, [replace(case, vessels=None)]).mean,
        masks[SEGMENTS],
        result.current()[0].veins,
    )
    kept = (segments.data > 0) & (masks[TUMOURS].data == 0)
    plan = hepatree.plan(result, remove="right-hepatectomy").resection

    def share_in(names, own):
        """Of the length of these veins' subtrees in the reference's liver."""
        if not veins.keys() >= set(names):
            return 0
        tree = veins[names[0]].tree
        below, labels = (
            np.any([tree.graph.subtree(veins[name].points[0]) for name in names], axis=0),
            tree.labels_at_points(segments),
        )
        return np.average(np.isin(labels, own), weights=tree.graph.step_lengths_mm * below * (labels > 0))

    border = ndimage.binary_dilation(np.isin(segments.data, (2, 3, 4))) & (segments.data > 4)
    middle = (
        point_index(segments.grid.to_mm(voxels_of(border))).query(veins["middle_hepatic"].points_mm)[0]
        if "middle_hepatic" in veins
        else np.nan
    )
    return {
        "Segment Dice": scores.segments.dice,
        "Left share": scores.segments.left_share_error,
        "Remnant": abs(plan.remnant_share - np.mean(segments.data[kept] <= 4)),
        "Right in 5-8": share_in(["right_anterior_portal", "right_posterior_portal"], (5, 6, 7, 8)),
        "Left in 1-4": share_in(["left_portal"], (1, 2, 3, 4)),
        "Middle vein mm": np.median(middle),
        "Lesion Dice": np.nan if scores.tumours.dice is None else scores.tumours.dice,
        "Lesions": scores.tumours.lesions,
        "Found": scores.tumours.found,
        "False": scores.tumours.false,
    }


def from_points(case, model):
    """Dice for each lesion that counts, outlined by itself from its deepest point."""
    ct, masks = read_case(case, [TUMOURS])
    lesions, none = numbered_lesions(masks[TUMOURS]).data, Volume(0 * masks[LIVER].data, ct.grid)
    finder = LesionFinder(ct, masks[LIVER], Models.of(model)[Target.TUMOURS], torch.device("cpu"))
    for number, box in label_boxes(lesions).items():
        if (own := lesions == number).sum() * ct.grid.voxel_ml >= COUNTED_ML:
            depth = ndimage.distance_transform_edt(np.pad(own[box], 1), ct.grid.spacing_mm)
            point_mm = ct.grid.crop(box).to_mm(np.subtract(np.unravel_index(depth.argmax(), depth.shape), 1))
            yield overlap(finder.add_at([point_mm], none).data, own).dice


def accuracy(case, whole, model):
    alone, given_liver = (result_of(case.ct, liver, model) for liver in (None, case.liver))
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
        row["Liver Dice"] = overlap(
            locate_liver(ct, None, torch.device("cpu"), model=Models.of(model)[Target.LIVER]).data, masks[LIVER].data
        ).dice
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
    parser.add_argument("--model", action="append", default=[], help="a model in place of that bundled one")
    parser.add_argument("--parts", default="trees,names,points,steadiness")
    parser.add_argument("--unlabelled", type=Path, help="also segment this data set")
    given = parser.parse_args()

    cases, model = find_cases(given.ircadb / "cases"), tuple(map(hepatree.Model.load, given.model))
    if "trees" in given.parts:
        show({case.name: accuracy(case, given.ircadb / "whole", model) for case in cases})
    if "names" in given.parts:
        for title, with_liver in (("Liver given", True), ("From the CT alone", False)):
            print(title)
            show({case.name: named_anatomy(case, case.liver if with_liver else None, model) for case in cases})
    if "points" in given.parts:
        scores = [score for case in cases for score in from_points(case, model)]
        print(f"{len(scores)} lesions from a point: Dice {np.mean(scores):.3f}, lowest {np.sort(scores)[:5].round(2)}")
    if "steadiness" in given.parts:
        show(dict(row for case in cases if case.name in UNCLIPPED for row in steadiness(case, model)), mean=False)
    if given.unlabelled:
        show(dict(unlabelled(find_cases(given.unlabelled), model)))
