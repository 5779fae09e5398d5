"""Results as plain text for a terminal."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

SCORE_COLUMNS = {
    "dice": ("Dice", 3),
    "precision": ("Precision", 3),
    "recall": ("Recall", 3),
    "cldice": ("clDice", 3),
    "asd_mm": ("ASD mm", 2),
    "hd95_mm": ("HD95 mm", 2),
    "hd_mm": ("HD mm", 2),
}


def table(rows: Sequence[Sequence[str]]) -> str:
    """The first column to the left, the others to the right."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join(
        "  ".join([row[0].ljust(widths[0]), *(cell.rjust(n) for cell, n in zip(row[1:], widths[1:], strict=True))])
        for row in rows
    )


def score_table(evaluation: Mapping[str, Any]) -> str:
    rows = [["Case", *(title for title, _ in SCORE_COLUMNS.values())]]
    several = len(evaluation["cases"]) > 1
    for case in [*evaluation["cases"], *([{"case": "mean", **evaluation["mean"]}] if several else [])]:
        parts = [(case["case"], case), *((f"  {tree}", case[tree]) for tree in ("portal", "hepatic") if tree in case)]
        for name, scores in parts:
            rows.append([name, *(f"{scores[key]:.{digits}f}" for key, (_, digits) in SCORE_COLUMNS.items())])
    mean, lines = evaluation["mean"], [table(rows)]
    if "right_tree" in mean:
        lines.append(f"Found vessel voxels in the right tree: {mean['right_tree']:.1%}")
        for tree in ("portal", "hepatic"):
            lines.append(
                f"Rooted recall, {tree}: {mean[tree]['rooted_recall']:.3f}, in {mean[tree]['pieces']:.3g} pieces"
            )
    return "\n".join(lines)


def summary_lines(name: str, summary: Mapping[str, Any]) -> str:
    trees = [
        f"{tree} {facts['volume_ml']:.1f} ml in {facts['branches']} branches"
        for tree, facts in summary["trees"].items()
    ]
    measured = ", ".join([f"liver {summary['liver']['volume_ml']:.0f} ml", *trees])
    return "\n  ".join(
        [f"{name}: {measured}", *filter(None, [summary.get("scan", {}).get("chosen_because")]), *summary["warnings"]]
    )


class Outcome(NamedTuple):
    case: str
    state: str
    summary: Mapping[str, Any] | None
    error: str | None = None


def batch_table(outcomes: Sequence[Outcome]) -> str:
    trees = list(dict.fromkeys(tree for each in outcomes if each.summary for tree in each.summary["trees"]))
    rows = [["Case", "Result", "Liver ml", *(f"{tree.capitalize()} ml" for tree in trees), "Warnings"]]
    for case, state, summary, _ in outcomes:
        cells = ["-"] * (len(trees) + 2)
        if summary:
            volumes = [
                f"{summary['trees'][tree]['volume_ml']:.1f}" if tree in summary["trees"] else "-" for tree in trees
            ]
            cells = [f"{summary['liver']['volume_ml']:.0f}", *volumes, str(len(summary["warnings"]))]
        rows.append([case, state, *cells])
    return table(rows)
