"""A plan as plain text for a terminal."""

from collections.abc import Iterator, Mapping
from typing import Any

from hepatree.report.text import table


def plan_lines(plan: Mapping[str, Any]) -> str:
    figures = _operations(plan) if "operations" in plan else _resection(plan)
    minimums = plan["usual_minimums"]
    listed = ", ".join(f"{share:.0%} in {liver}" for liver, share in minimums["shares"].items())
    closing = [
        plan["lesion_caveat"],
        f"The usual minimums for a remnant are {listed} ({minimums['source']}).",
        f"{plan['origin']}. Research software, not a medical device.",
    ]
    return "\n".join([*figures, "", *filter(None, closing)])


def _warnings(plan: Mapping[str, Any]) -> list[str]:
    return [f"  Warning: {each}" for each in plan["warnings"]]


def _resection(plan: Mapping[str, Any]) -> Iterator[str]:
    yield f"Remove {plan['remove']}: {plan['removed_ml']:.0f} ml"
    yield f"Remnant: {plan['remnant_ml']:.0f} ml, {plan['remnant_share']:.1%} of the liver less its lesions"
    if plan["standardised_share"] is not None:
        yield f"  Standardised to body size: {plan['standardised_share']:.1%}"
    if plan["territory_remnant_ml"] is not None:
        yield f"  By portal territories: {plan['territory_remnant_ml']:.0f} ml, {plan['territory_remnant_share']:.1%}"
    yield from _warnings(plan)
    for key, what in (("ischaemic_ml", "portal inflow"), ("congested_ml", "drainage")):
        yield f"  Loses its {what}: {'unknown' if plan[key] is None else f'{plan[key]:.0f} ml'}"
    divided = ", ".join(plan["vein_titles"][name].lower() for name in plan["veins_divided"])
    yield f"Named veins divided: {divided or 'none of those found'}"
    for lesion in plan["tumours"]:
        margin = f", with a margin of {lesion['margin_mm']:.1f} mm" if lesion["removed"] else ""
        yield f"Lesion {lesion['number']}: {lesion['status']}{margin}"


def _operations(plan: Mapping[str, Any]) -> Iterator[str]:
    aim = f"every lesion with a margin of {plan['margin_mm']:g} mm"
    if not plan["operations"]:
        yield f"No standard operation takes {aim}. Try a smaller --margin, or combine parts with --remove."
        yield from _warnings(plan)
        return
    yield f"Standard operations that take {aim}:" if plan["lesions"] else "This result has no lesion. All operations:"
    columns = {
        "remnant_ml": ("Remnant ml", "{:.0f}"),
        "remnant_share": ("Share", "{:.1%}"),
        "standardised_share": ("Standardised", "{:.1%}"),
        "territory_remnant_share": ("By territories", "{:.1%}"),
        "ischaemic_ml": ("No inflow ml", "{:.0f}"),
        "congested_ml": ("No drainage ml", "{:.0f}"),
        "least_margin_mm": ("Margin mm", "{:.1f}"),
    }
    rows = [
        each | {"least_margin_mm": min((lesion["margin_mm"] for lesion in each["tumours"]), default=None)}
        for each in plan["operations"]
    ]
    shown = {key: column for key, column in columns.items() if rows[0][key] is not None}
    cells = [[row["remove"], *(form.format(row[key]) for key, (_, form) in shown.items())] for row in rows]
    yield table([["Operation", *(title for title, _ in shown.values())], *cells])
    yield from _warnings(plan)
