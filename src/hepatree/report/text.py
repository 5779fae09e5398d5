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
_OTHER_COLUMNS = {
    ("tumours", "dice"): "Lesion Dice",
    ("tumours", "lesions"): "Lesions",
    ("tumours", "found"): "Found",
    ("tumours", "false"): "False",
    ("segments", "dice"): "Segment Dice",
    ("segments", "left_share_error"): "Error in the left share",
}


def table(rows: Sequence[Sequence[str]]) -> str:
    """The first column to the left, the others to the right."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join(
        "  ".join([row[0].ljust(widths[0]), *(cell.rjust(n) for cell, n in zip(row[1:], widths[1:], strict=True))])
        for row in rows
    )


def score_table(evaluation: Mapping[str, Any]) -> str:
    mean = evaluation["mean"]
    cases = [*evaluation["cases"], *([{"case": "mean", **mean}] if len(evaluation["cases"]) > 1 else [])]
    rows = [["Case", *(title for title, _ in SCORE_COLUMNS.values())]]
    for case in (case for case in cases if "dice" in case):
        parts = [(case["case"], case), *((f"  {tree}", case[tree]) for tree in ("portal", "hepatic") if tree in case)]
        for name, scores in parts:
            rows.append([name, *(f"{scores[key]:.{digits}f}" for key, (_, digits) in SCORE_COLUMNS.items())])
    lines = [table(rows)] if len(rows) > 1 else []
    if "right_tree" in mean:
        lines.append(f"Found vessel voxels in the right tree: {mean['right_tree']:.1%}")
        for tree in ("portal", "hepatic"):
            lines.append(
                f"Rooted recall, {tree}: {mean[tree]['rooted_recall']:.3f}, in {mean[tree]['pieces']:.3g} pieces"
            )
    if columns := {key: title for key, title in _OTHER_COLUMNS.items() if key[0] in mean}:
        rows = [["Case", *columns.values()]]
        for case in cases:
            values = [case.get(mask, {}).get(score) for mask, score in columns]
            rows.append([case["case"], *("-" if value is None else f"{value:.3g}" for value in values)])
        lines.append(table(rows))
    return "\n".join(lines)


def summary_lines(name: str, summary: Mapping[str, Any]) -> str:
    trees = [
        f"{tree} {facts['volume_ml']:.1f} ml in {facts['branches']} branches"
        for tree, facts in summary["trees"].items()
    ]
    measured = ", ".join([f"liver {summary['liver']['volume_ml']:.0f} ml", *trees])
    remarks = [_lesion_line(summary.get("tumours")), summary.get("scan", {}).get("chosen_because")]
    return "\n  ".join([f"{name}: {measured}", *filter(None, remarks), *summary["warnings"]])


def _lesion_line(tumours: Mapping[str, Any] | None) -> str | None:
    if not tumours:
        return None
    if not tumours["count"]:
        return "No lesion was detected, which does not rule one out." if tumours["caveat"] else "No lesion was given."
    largest, count = tumours["lesions"][0], tumours["count"]
    where = f" in segment{'s' * (len(largest['segments']) > 1)} {', '.join(largest['segments'])}" * bool(
        largest["segments"]
    )
    which = "1 lesion," if count == 1 else f"{count} lesions of {tumours['volume_ml']:.1f} ml in all, the largest"
    return f"{which} {largest['longest_diameter_mm']:.0f} mm across{where}."


class Outcome(NamedTuple):
    case: str
    state: str
    summary: Mapping[str, Any] | None
    error: str | None = None


def batch_table(outcomes: Sequence[Outcome]) -> str:
    trees = list(dict.fromkeys(tree for each in outcomes if each.summary for tree in each.summary["trees"]))
    rows = [["Case", "Result", "Liver ml", *(f"{tree.capitalize()} ml" for tree in trees), "Warnings", "Lesions"]]
    for case, state, summary, _ in outcomes:
        cells = ["-"] * (len(trees) + 3)
        if summary:
            volumes = [
                f"{summary['trees'][tree]['volume_ml']:.1f}" if tree in summary["trees"] else "-" for tree in trees
            ]
            cells = [f"{summary['liver']['volume_ml']:.0f}", *volumes, str(len(summary["warnings"]))]
            cells.append(str(summary.get("tumours", {}).get("count", "-")))
        rows.append([case, state, *cells])
    return table(rows)
