"""What would remain after a resection. Nothing here imports torch."""

import math
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np

from hepatree import __version__
from hepatree.anatomy.liver_anatomy import SUMMARY_FILE, LiverAnatomy, read_summary
from hepatree.errors import InputError, naming
from hepatree.geometry.volume import Volume
from hepatree.io.files import PathLike, atomic_files, refuse_to_overwrite, write_json
from hepatree.io.volumes import write_volume
from hepatree.planning.removal import DEFAULT_MARGIN_MM, MAX_MARGIN_MM, Removal
from hepatree.planning.resection import (
    DISAGREEMENT_WARNING,
    MINIMUMS,
    MINIMUMS_SOURCE,
    Resection,
    leaves_liver,
    removed_cells,
    resect,
    standard_liver_ml,
    sufficient_operations,
)
from hepatree.planning.summary import origin_line
from hepatree.planning.tables import ResectionTables
from hepatree.planning.territories import Territories
from hepatree.report.plan_text import plan_lines
from hepatree.structures import SEGMENTS, TUMOURS
from hepatree.verbs.corrections import refuse_edited_slicer_file

PLAN_FILE, MASK_FILE = "plan.json", "plan.nii.gz"
_PARTS = {"remnant": 1, "removed": 2}
# Vauthey's formula is for adults.
_HEIGHT_CM, _WEIGHT_KG = (120, 250), (25, 350)
_EDITED = "The masks were edited after this result was measured. The figures follow the edits, and the warnings do not."


@dataclass(frozen=True, repr=False)
class Plan:
    remove: str | None
    resection: Resection | None  # None where nothing was named to remove.
    operations: dict[str, Resection]  # Then, the standard ones that take every lesion with the margin.
    standard_liver_ml: float | None
    context: dict[str, Any]

    def as_json(self) -> dict[str, Any]:
        if self.resection:
            return self._figures(self.remove, self.resection) | self.context
        return {"operations": [self._figures(*each) for each in self.operations.items()], **self.context}

    def _figures(self, remove: str | None, resection: Resection) -> dict[str, Any]:
        standardised = self.standard_liver_ml and round(resection.remnant_ml / self.standard_liver_ml, 6)
        return {"remove": remove, **asdict(resection), "standardised_share": standardised}

    def __repr__(self) -> str:
        return plan_lines(self.as_json())


def plan(
    result: Any,
    out: PathLike | None = None,
    *,
    remove: str | None = None,
    margin: float = DEFAULT_MARGIN_MM,
    height: float | None = None,
    weight: float | None = None,
) -> Plan:
    """Plan a resection in a result of `segment`, given as its folder or as a Segmentation.

    Without `remove`, list the standard operations that take every lesion with `margin` millimetres.
    `height` is in centimetres and `weight` in kilograms. `out` takes the plan's files.
    """
    removal, body_ml = Removal() if remove is None else Removal.parse(remove), _standard_liver_ml(height, weight)
    if not 0 <= margin <= MAX_MARGIN_MM:
        raise InputError(f"--margin is from 0 to {MAX_MARGIN_MM:.0f} mm, but it is {margin:g}")
    if out is not None:
        refuse_to_overwrite(Path(out), [PLAN_FILE, MASK_FILE, *(f"{name}.stl" for name in _PARTS)])
    anatomy, summary, warnings = _read(result)
    with naming(result if isinstance(result, str | Path) else "the result"):
        if not {SEGMENTS, TUMOURS} <= anatomy.masks.keys():
            raise InputError("it has no segments or lesions. To add them, run segment on its scan with --from")
        tables = ResectionTables.of(anatomy, Territories.portal(anatomy), removal, margin)
        if not leaves_liver(tables, removal):
            raise InputError(f"--remove {remove} leaves no liver")
    resection = None if remove is None else resect(tables, removal)
    if resection and resection.planes_and_territories_differ:
        warnings.insert(0, DISAGREEMENT_WARNING)
    context = {
        "margin_mm": margin,
        "liver_ml": round(float(tables.volumes_ml.sum()), 1),
        "liver_without_lesions_ml": round(float(tables.without_lesions_ml.sum()), 1),
        "lesions": len(anatomy.lesions),
        "vein_titles": {name: vein.title for name, vein in anatomy.veins.items()},
        "warnings": warnings,
        "lesion_caveat": summary[TUMOURS]["caveat"],
        "usual_minimums": {"shares": MINIMUMS, "source": MINIMUMS_SOURCE},
        "origin": origin_line(summary),
        "version": __version__,
    }
    planned = Plan(remove, resection, {} if resection else sufficient_operations(tables), body_ml, context)
    if out is not None:
        with atomic_files(Path(out), last=PLAN_FILE) as folder:
            write_json(planned.as_json(), folder / PLAN_FILE)
            if resection:
                _write_parts(anatomy, tables, removal, folder)
    return planned


def _standard_liver_ml(height: float | None, weight: float | None) -> float | None:
    if height is None and weight is None:
        return None
    if height is None or weight is None:
        raise InputError("give both --height and --weight, or neither")
    for option, value, (low, high), unit in (
        ("height", height, _HEIGHT_CM, "cm"),
        ("weight", weight, _WEIGHT_KG, "kg"),
    ):
        if not (math.isfinite(value) and low <= value <= high):
            raise InputError(f"--{option} is an adult's, from {low} to {high} {unit}, but it is {value:g}")
    return standard_liver_ml(height, weight)


def _read(result: Any) -> tuple[LiverAnatomy, dict[str, Any], list[str]]:
    """The anatomy, its summary, and what to beware of."""
    if hasattr(result, "current"):  # A Segmentation. Importing that class would bring in torch.
        anatomy, summary = result.current()
        return anatomy, summary, list(summary["warnings"])
    folder = Path(result)
    if not (folder / SUMMARY_FILE).is_file():
        cases = sorted(path.parent for path in folder.glob(f"[!.]*/{SUMMARY_FILE}"))
        hint = f". Give one of its cases, such as {cases[0]}" if cases else ""
        raise InputError(f"{folder}: this is not a result of segment, as it has no {SUMMARY_FILE}{hint}")
    summary, anatomy = read_summary(folder), LiverAnatomy.load(folder)
    refuse_edited_slicer_file(folder, anatomy, summary)
    return anatomy, summary, [*summary["warnings"], *[_EDITED] * bool(anatomy.edited_since(summary))]


def _write_parts(anatomy: LiverAnatomy, tables: ResectionTables, removal: Removal, folder: Path) -> None:
    from hepatree.export.meshes import write_stl
    from hepatree.export.scene import ENVELOPE_STEP_MM
    from hepatree.geometry.surfaces import surface_of

    values = np.where(removed_cells(tables, removal.keys), _PARTS["removed"], _PARTS["remnant"]).astype(np.uint8)
    values[0] = 0
    parts = Volume(values[tables.cells.labels.data], tables.cells.labels.grid)
    write_volume(parts.labels_on(anatomy.liver.grid), folder / MASK_FILE)
    for name, label in _PARTS.items():
        if surface := surface_of(Volume(parts.data == label, parts.grid), ENVELOPE_STEP_MM / 2):
            write_stl(surface, folder / f"{name}.stl")
