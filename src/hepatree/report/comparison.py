"""A comparison of methods as Markdown, as CSV and as a plot."""

import csv
import math
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from hepatree.io.files import atomic_file
from hepatree.io.spreadsheet import inert
from hepatree.metrics.standings import METRICS, TREE_METRICS, Standing
from hepatree.report.text import SCORE_COLUMNS

TABLE_FILES = ("table.md", "table.csv", "plot.png")
_SHOWN = ("dice", "precision", "cldice", "asd_mm", "hd95_mm")


def markdown(rows: list[Standing]) -> str:
    titles = [SCORE_COLUMNS[metric][0] for metric in _SHOWN]
    trees = [metric for metric in TREE_METRICS if not all(math.isnan(row.trees[metric]) for row in rows)]
    titles += [metric.replace("_", " ").capitalize().replace("dice", "Dice") for metric in trees]
    lines = [["Method", titles[0], f"Against `{rows[0].method}` (95% interval)", "Seed sd", *titles[1:], "Steps"]]
    lines.append(["---"] * len(lines[0]))
    for row in rows:
        dice, *others = (_with_spread(row.mean[name], row.sd[name], SCORE_COLUMNS[name][1]) for name in _SHOWN)
        others += ["" if math.isnan(row.trees[metric]) else f"{row.trees[metric]:.3f}" for metric in trees]
        low, high = row.interval
        against = f"{row.difference:+.3f}" + ("" if math.isnan(low) else f" ({low:+.3f} to {high:+.3f})")
        seed_sd = "" if math.isnan(row.seed_sd) else f"{row.seed_sd:.3f}"
        lines.append([f"`{row.method}`", dice, "" if row is rows[0] else against, seed_sd, *others, f"{row.steps:.0f}"])
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _with_spread(mean: float, sd: float, digits: int) -> str:
    return f"{mean:.{digits}f}" + ("" if math.isnan(sd) else f" ± {sd:.{digits}f}")


def write_comparison(rows: list[Standing], folder: Path) -> None:
    text, table, plot = (folder / name for name in TABLE_FILES)
    with atomic_file(text) as partial:
        partial.write_text(markdown(rows) + "\n", encoding="utf-8")
    with atomic_file(table) as partial, partial.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file)
        spreads = [f"{metric}_{part}" for metric in METRICS for part in ("mean", "sd")]
        writer.writerow(
            [
                "method",
                *spreads,
                "dice_seed_sd",
                "dice_difference",
                "interval_low",
                "interval_high",
                "steps",
                *TREE_METRICS,
            ]
        )
        for row in rows:
            numbers = [part[metric] for metric in METRICS for part in (row.mean, row.sd)]
            numbers += [row.seed_sd, row.difference, *row.interval, row.steps, *row.trees.values()]
            writer.writerow(
                [inert(row.method), *("" if math.isnan(number) else round(number, 5) for number in numbers)]
            )
    with atomic_file(plot) as partial:
        _plot(rows).savefig(partial, dpi=110)


def _plot(rows: list[Standing]) -> Figure:
    figure = Figure(figsize=(10, 1.4 + 0.38 * len(rows)), layout="constrained")
    scores, gains = figure.subplots(1, 2, sharey=True)
    for height, row in enumerate(rows):
        scores.plot(row.dice_by_case, np.full(len(row.dice_by_case), height), "o", color="tab:blue", alpha=0.35)
        scores.plot(row.mean["dice"], height, "|", color="black", markersize=16, markeredgewidth=2)
        if height:
            gains.plot(row.interval, (height, height), color="tab:blue")
            gains.plot(row.difference, height, "o", color="black")
    gains.axvline(0, color="grey", linewidth=0.8)
    scores.set_yticks(range(len(rows)), [row.method for row in rows])
    scores.set(xlabel="Dice of each case, and the mean", ylim=(len(rows) - 0.5, -0.5))
    gains.set(xlabel=f"Dice against {rows[0].method}, paired, with its 95% interval")
    for panel in (scores, gains):
        panel.spines[["top", "right"]].set_visible(False)
    return figure
