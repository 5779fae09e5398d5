"""How well `audit` repairs: python benchmarks/audit.py CASES OUT

CASES is as for methods.py. Run it again to carry on after an interruption.
"""

import argparse
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from cleanlab.filter import find_label_issues
from noise import NOISES, SEED, spoiled
from scipy import ndimage
from splits import SPLITS, compare_all, split

import hepatree
from hepatree.geometry.resample import resample
from hepatree.inference.vessels import VesselEvidence
from hepatree.io.datasets import find_cases
from hepatree.io.masks import load_liver, load_vessels
from hepatree.io.volumes import load_ct
from hepatree.metrics.overlap import overlap
from hepatree.phantom.spoil import LabelNoise
from hepatree.repair.edits import Edits
from hepatree.repair.records import Audit, CaseRecord
from hepatree.report.text import table
from hepatree.structures import TREES

CPU = torch.device("cpu")
TOP = 20


def audited(cases, out, **judge):
    if not (out / "findings.csv").exists():
        return hepatree.audit(cases, out, **judge)
    return Audit([CaseRecord.load(out / case.name) for case in cases], "")


def labels_of(case, folder=None):
    return load_vessels(folder / case.name / "vessels.nii.gz" if folder else case.vessels).data


def peers(case, model):
    """The model alone, its union with the label, and cleanlab's flips on the same probabilities."""
    ct, label = load_ct(case.ct), labels_of(case) > 0
    liver = load_liver(case.liver, ct.grid)
    found = VesselEvidence.of(ct, liver, model, CPU).vessels.labels.data > 0
    view = model.framing.view(ct, liver, model.architecture.multiple)
    background = hepatree.Volume(model.logits(view, CPU).float().softmax(0)[0].numpy(), view.grid)
    inside = liver.data > 0
    chances = resample(background, ct.grid, average=False)[inside].clip(0, 1)
    flipped = label.copy()
    flipped[inside] ^= find_label_issues(
        label[inside].astype(int), np.c_[chances, 1 - chances], filter_by="prune_by_class", n_jobs=1
    )
    return {"Model": found, "Union": found | label, "cleanlab": flipped}


def true_findings(result, out, noisy, truths):
    """Of the top findings: in how many the label was wrong at the position, and in how many at most voxels."""
    at_position = by_voxel = 0
    for finding in result.findings[:TOP]:
        number = next(n for n, case in enumerate(noisy) if case.name == finding.case)
        truth, edits = load_vessels(truths[number].vessels), Edits.load(out / finding.case)
        own = edits.fault == result.records[number].findings.index(finding)
        right = (truth.data[tuple(edits.voxels[own].T)] > 0) == (edits.new[own] > 0)
        distance = np.linalg.norm(truth.grid.to_mm(edits.voxels[own]) - finding.position_mm, axis=1)
        at_position += right[distance <= distance.min() + 2].mean() > 0.5
        by_voxel += right.mean() > 0.5
    return f"{at_position} and {by_voxel} of {min(TOP, len(result.findings))}"


def scores(result, out, noisy, truths):
    rows = []
    for record, case, truth in zip(result.records, noisy, map(labels_of, truths), strict=True):
        before, after = overlap(labels_of(case), truth), overlap(labels_of(case, out), truth)
        rows.append(
            {
                "Before": before.dice,
                "Repaired": after.dice,
                "Missing": 1 - before.recall,
                "Estimated": record.noise.missing,
            }
        )
    return rows


def show(rows):
    titles = list(next(iter(rows.values())))
    cells = (
        [name, *(value if isinstance(value, str) else f"{value:.3f}" for value in row.values())]
        for name, row in rows.items()
    )
    print(table([["", *titles], *cells]), end="\n\n", flush=True)


def mean_of(rows):
    return {title: np.mean([row[title] for row in rows]) for title in rows[0]}


def on_patients(cases, out):
    rows, kept = {}, {}
    for name in SPLITS:
        sets = split(cases, name)
        result = audited(sets["noisy"], out / name, clean=sets["clean"])
        judge = hepatree.Model.load(out / name / ".judges/all")
        for row, case, truth in zip(
            scores(result, out / name, sets["noisy"], sets["truth"]), sets["noisy"], sets["truth"], strict=True
        ):
            rows[case.name] = row | {
                peer: overlap(mask, labels_of(truth)).dice for peer, mask in peers(case, judge).items()
            }
        print(
            f"Split {name}: true findings, by position and by voxel:",
            true_findings(result, out / name, sets["noisy"], sets["truth"]),
        )
        audited(sets["truth"], out / f"{name}-true", model=judge)
        for case in sets["truth"]:
            truth, after = labels_of(case), labels_of(case, out / f"{name}-true")
            kept[case.name] = {
                "Kept": overlap(after, truth).recall,
                "In its tree": np.mean((after == truth)[truth > 0]),
            }
    show(rows | {"mean": mean_of(list(rows.values()))})
    show(kept | {"mean": mean_of(list(kept.values()))})


def wrong_trees(cases, out):
    """The 5 ml of one tree that lie farthest from its root, but at most 30% of it, are labelled as the other."""
    rows = {}
    for case in find_cases(cases):
        truth, rows[case.name] = load_vessels(case.vessels), {}
        for name, tree in TREES.items():
            voxels = np.argwhere(truth.data == tree)
            places_mm, depths = truth.grid.to_mm(voxels), ndimage.uniform_filter(1.0 * (truth.data == tree), 9)
            root_mm = truth.grid.to_mm(np.unravel_index(depths.argmax(), depths.shape))
            count = int(min(5 / truth.grid.voxel_ml, 0.3 * len(voxels)))
            outer = tuple(voxels[np.linalg.norm(places_mm - root_mm, axis=1).argsort()[-count:]].T)
            labels = truth.data.copy()
            labels[outer] = 3 - tree
            folder = out / f"{name}-{case.name}"
            audited([replace(case, vessels=hepatree.Volume(labels, truth.grid))], folder, quiet=True)
            rows[case.name][f"Given back, {name}"] = np.mean(labels_of(case, folder)[outer] == tree)
    show(rows | {"mean": mean_of(list(rows.values()))})


def on_phantoms(out):
    if not (out / "phantoms").exists():
        hepatree.phantoms(out / "phantoms", 4, seed=SEED + 1)
    truths, rows = find_cases(out / "phantoms"), {}
    noises = {"exact": LabelNoise(), "some missing, some false": LabelNoise(missing=0.25, false=0.15), **NOISES}
    for name, noise in noises.items():
        noisy = [spoiled(case, noise, out / "labels" / name) for case in truths]
        result = audited(noisy, out / name)
        each = scores(result, out / name, noisy, truths)
        least_gain = min(row["Repaired"] - row["Before"] for row in each)
        rows[name] = mean_of(each) | {
            "Least gain": least_gain,
            "True findings": true_findings(result, out / name, noisy, truths),
        }
    show(rows)


def training_on_repairs(cases, out, minutes, seeds, jobs):
    comparisons = {}
    for name in SPLITS:
        sets = split(cases, name)
        shared = {"clean": sets["clean"], "test": sets["test"], "methods": ["mix"], "minutes": minutes, "seeds": seeds}
        comparisons[name] = {**shared, "noisy": out / name, "out": out / f"{name}-mix"}
    records = [record for results in compare_all(comparisons.values(), jobs) for record in results]
    print("mix on the repaired labels; methods.py has it on the noisy ones")
    print(hepatree.Leaderboard(records).as_markdown())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--parts", default="patients,trees,phantoms,training")
    parser.add_argument("--minutes", type=float, default=1.5, help="for each run of mix")
    parser.add_argument("--seeds", type=int, default=2)
    parser.add_argument("--jobs", type=int, default=2, help="how many runs at a time")
    given = parser.parse_args()
    torch.set_num_threads(1)
    if "patients" in given.parts:
        on_patients(given.cases, given.out)
    if "trees" in given.parts:
        wrong_trees(given.cases, given.out)
    if "phantoms" in given.parts:
        on_phantoms(given.out)
    if "training" in given.parts:
        training_on_repairs(given.cases, given.out, given.minutes, given.seeds, given.jobs)
