"""How methods compare, from their scores on the same cases."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import stats

from hepatree.geometry.voxels import Array
from hepatree.structures import TREES

METRICS = ("dice", "precision", "recall", "cldice", "asd_mm", "hd95_mm", "hd_mm")
TREE_METRICS = (*(f"{tree}_dice" for tree in TREES), "right_tree")


@dataclass(frozen=True)
class Standing:
    """One method. A case's seeds are averaged first, since patients are what is sampled."""

    method: str
    dice_by_case: Array
    mean: dict[str, float]
    sd: dict[str, float]  # Between cases.
    seed_sd: float  # Of the mean Dice, between seeds.
    difference: float  # In Dice, from the first method.
    interval: tuple[float, float]  # Its paired 95% t interval.
    steps: float
    trees: dict[str, float]  # The means of TREE_METRICS, or NaN where either side does not tell the trees apart.


def standings(records: Sequence[dict[str, Any]]) -> list[Standing]:
    """Each record holds one method's scores for one case and seed. What one case or seed cannot give is NaN."""
    cases = list(dict.fromkeys(record["case"] for record in records))
    rows: list[Standing] = []
    for method in dict.fromkeys(record["method"] for record in records):
        own = [record for record in records if record["method"] == method]
        by_case = {metric: _means(own, metric, "case", cases) for metric in METRICS}
        differences = by_case["dice"] - (rows[0].dice_by_case if rows else by_case["dice"])
        middle = float(differences.mean())
        reach = float(stats.t.ppf(0.975, len(cases) - 1)) * _sd(differences) / math.sqrt(len(cases))
        rows.append(
            Standing(
                method,
                by_case["dice"],
                {metric: float(values.mean()) for metric, values in by_case.items()},
                {metric: _sd(values) for metric, values in by_case.items()},
                _sd(_means(own, "dice", "seed", sorted({record["seed"] for record in own}))),
                middle,
                (middle - reach, middle + reach),
                float(np.mean([record["steps"] for record in own])),
                {
                    metric: float(_means(list(map(_of_trees, own)), metric, "case", cases).mean())
                    for metric in TREE_METRICS
                },
            )
        )
    return rows


def _of_trees(record: dict[str, Any]) -> dict[str, Any]:
    dice = {f"{tree}_dice": record[tree]["dice"] for tree in TREES if tree in record}
    return dict.fromkeys(TREE_METRICS, math.nan) | record | dice


def _means(records: list[dict[str, Any]], metric: str, key: str, groups: list[Any]) -> Array:
    return np.array([np.mean([record[metric] for record in records if record[key] == group]) for group in groups])


def _sd(values: Array) -> float:
    return float(values.std(ddof=1)) if len(values) > 1 else math.nan
