"""The figures of one resection. report/plan.js adds up the same tables in the same way."""

from dataclasses import dataclass
from enum import StrEnum

import numpy as np

from hepatree.geometry.voxels import Array
from hepatree.planning.removal import OPERATIONS, Removal
from hepatree.planning.tables import ResectionTables, TreeTable

# The usual least shares of the liver that should remain.
MINIMUMS = {"a healthy liver": 0.2, "a liver after chemotherapy": 0.3, "cirrhosis": 0.4}
MINIMUMS_SOURCE = "Kishi, Shindoh and Azoulay et al., as tabled in J Surg Oncol 2019;119:594, doi:10.1002/jso.25430"
DISAGREEMENT = 0.05
DISAGREEMENT_WARNING = "The remnants by Couinaud's planes and by portal territories differ by more than 5 points."


class Fate(StrEnum):
    REMOVED = "removed"
    CUT_THROUGH = "cut through"
    LEFT = "left"


@dataclass(frozen=True)
class LesionOutcome:
    number: int
    removed: bool
    status: Fate
    margin_mm: float | None  # To the remnant. It is 0 where the cut goes through, and None where the lesion is left.


@dataclass(frozen=True)
class Resection:
    remnant_ml: float  # The liver that is kept, less its lesions.
    remnant_share: float  # Of the whole liver less all lesions.
    removed_ml: float  # With its lesions.
    # The same remnant, with the segments taken as portal territories. These two, and the next, need a portal tree.
    territory_remnant_ml: float | None
    territory_remnant_share: float | None
    ischaemic_ml: float | None  # Of the remnant, what loses its portal inflow.
    congested_ml: float | None  # What loses its drainage. None without hepatic veins.
    veins_divided: list[str]
    tumours: list[LesionOutcome]

    @property
    def planes_and_territories_differ(self) -> bool:
        by_territories = self.territory_remnant_share
        return by_territories is not None and abs(by_territories - self.remnant_share) > DISAGREEMENT


def removed_cells(tables: ResectionTables, keys: list[str]) -> Array:
    return np.asarray(sum((tables.cells.taken_by[key] for key in keys), np.zeros(tables.cells.count, dtype=bool)))


def resect(tables: ResectionTables, removal: Removal) -> Resection:
    removed, whole_ml = removed_cells(tables, removal.keys), tables.without_lesions_ml.sum()
    remnant_ml, by_territories_ml = tables.without_lesions_ml[~removed].sum(), None
    if portal := tables.portal:
        gone = removed_cells(tables, [key for key in removal.keys if key not in removal.segments])[portal.cells]
        gone |= np.isin(tables.segment_of_stretch, list(removal.segments))[portal.stretches]
        by_territories_ml = portal.volumes_ml[~gone].sum()
    tied = sum(tables.cells.stretches_of[key] for key in removal.keys if key in tables.cells.stretches_of)
    ischaemic_ml, portal_veins = _cut_off(tables.portal, removed, tied)
    congested_ml, hepatic_veins = _cut_off(tables.hepatic, removed, 0)

    lesions = []
    for number, lesion in enumerate(tables.lesions, start=1):
        own = removed[lesion.cells]
        fate = Fate.REMOVED if own.all() else Fate.CUT_THROUGH if own.any() else Fate.LEFT
        # A wedge has its margin by construction, which the voxels' corners would cut into.
        margin_mm = max(lesion.gaps_mm[~removed].min(), tables.margin_mm * (number in removal.wedges))
        lesions.append(
            LesionOutcome(number, fate is Fate.REMOVED, fate, None if fate is Fate.LEFT else float(margin_mm))
        )
    return Resection(
        round(float(remnant_ml), 3),
        round(float(remnant_ml / whole_ml), 6),
        round(float(tables.volumes_ml[removed].sum()), 3),
        None if by_territories_ml is None else round(float(by_territories_ml), 3),
        None if by_territories_ml is None else round(float(by_territories_ml / whole_ml), 6),
        ischaemic_ml,
        congested_ml,
        portal_veins + hepatic_veins,
        lesions,
    )


def _cut_off(tree: TreeTable | None, removed: Array, tied: Array | int) -> tuple[float | None, list[str]]:
    """How much of the remnant this tree no longer reaches, and the named veins that are divided."""
    if tree is None:
        return None, []
    is_lost, divided = [*(removed[tree.surroundings].all(axis=1) | np.asarray(tied, dtype=bool)).tolist(), False], []
    for stretch, parent in enumerate(tree.parents.tolist()):
        if is_lost[parent]:
            is_lost[stretch] = True
        elif is_lost[stretch] and tree.veins[stretch]:
            divided.append(tree.veins[stretch])
    lost = np.array(is_lost)[tree.stretches] & ~removed[tree.cells]
    return round(float(tree.volumes_ml[lost].sum()), 3), list(dict.fromkeys(divided))


def sufficient_operations(tables: ResectionTables) -> dict[str, Resection]:
    """The standard operations that take every lesion with the margin, largest remnant first.

    One that fails by itself is also tried with segment 1.
    """
    found = {}
    for name in OPERATIONS:
        for text in (name, f"{name}+1"):
            if not leaves_liver(tables, removal := Removal.parse(text)):
                break
            resection = resect(tables, removal)
            if all(each.removed and (each.margin_mm or 0) >= tables.margin_mm for each in resection.tumours):
                found[text] = resection
                break
    return dict(sorted(found.items(), key=lambda each: -each[1].remnant_ml))


def leaves_liver(tables: ResectionTables, removal: Removal) -> bool:
    return bool(tables.without_lesions_ml[~removed_cells(tables, removal.keys)].any())


def standard_liver_ml(height_cm: float, weight_kg: float) -> float:
    """Vauthey's estimate, from Mosteller's body surface."""
    return float(-794.41 + 1267.28 * (height_cm * weight_kg / 3600) ** 0.5)
