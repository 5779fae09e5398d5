"""How close real scans come to being refused: python benchmarks/plausibility.py SET... [--spoil SET]

Every case is checked with the liver that is found, and with its own mask if it has one. The cases of --spoil are
spoiled in each way that should be refused.
"""

import argparse
from pathlib import Path

import numpy as np
import torch
from scipy import ndimage

from hepatree import InputError, Volume, segment
from hepatree.inference.liver import LiverEvidence
from hepatree.inference.plausibility import Plausibility, locate_liver
from hepatree.io.datasets import find_cases, read_case
from hepatree.nets.model import bundled_model
from hepatree.prepare.framing import Target

CPU, FINDER = torch.device("cpu"), bundled_model(Target.LIVER)


def measures(case):
    ct, masks = read_case(case)
    found = LiverEvidence.of(ct, FINDER, CPU)
    sides = [(found.refined(ct, FINDER, CPU).mask_on(ct.grid), found), *((mask, None) for mask in masks.values())]
    for liver, evidence in sides:
        checks = Plausibility(ct, liver, evidence, FINDER, CPU)
        width, height = checks.shape.proportion_scores
        yield {
            "refused": any(checks.signs()),
            "confidence": evidence.confidence if evidence else np.nan,
            "mirror gain": checks.mirror[1],
            "width": width,
            "height": height,
            "dark share": np.nan if evidence else checks.dark_share,
            "blank share": checks.blank_share,
        }


def spoiled(case):
    ct, masks = read_case(case)
    ct, liver = ct.upright(), masks["liver"].upright()
    changes = {
        f"flipped {axes}": lambda each, axes=axes: Volume(np.flip(each.data, axes), each.grid)
        for axes in (0, 1, 2, (0, 1))
    }
    changes["1 mm spacing"] = lambda each: Volume(each.data, np.eye(4))
    for name, change in changes.items():
        yield name, change(ct), None
        yield f"{name}, liver given", change(ct), change(liver)
    for shift_mm in ((-45, 0, 0), (0, 40, 0), (0, 0, -40)):
        yield "mask moved", ct, liver.moved(shift_mm).labels_on(ct.grid)
    yield "0 outside the liver", Volume(ct.data * (liver.data > 0), ct.grid), None


def after_right_hepatectomy(case):
    """Fat takes the place of segments 5 to 8. A real remnant would also have grown."""
    ct, masks = read_case(case, ["segments"])
    segments = masks["segments"].data
    removed = ndimage.maximum_filter(segments > 4, 3) & ~np.isin(segments, (1, 2, 3, 4))
    return Volume(np.where(removed, np.random.default_rng(0).normal(-90, 15, removed.shape), ct.data), ct.grid)


def is_refused(check, *arguments):
    try:
        check(*arguments)
    except InputError:
        return True
    return False


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sets", type=Path, nargs="*")
    parser.add_argument("--spoil", type=Path)
    given = parser.parse_args()
    rows = [row for each in given.sets for case in find_cases(each) for row in measures(case)]
    for name in rows[0] if rows else []:
        values = [float(row[name]) for row in rows]
        print(f"{name}: {np.nanmin(values):.3f} to {np.nanmax(values):.3f} in {len(rows)} checks")
    verdicts = {}
    for case in find_cases(given.spoil) if given.spoil else []:
        for name, ct, liver in spoiled(case):
            verdicts.setdefault(name, []).append(is_refused(locate_liver, ct, liver, CPU))
        verdicts.setdefault("right hepatectomy", []).append(is_refused(segment, after_right_hepatectomy(case)))
    for name, each in verdicts.items():
        print(f"{name}: {sum(each)} of {len(each)} refused")
