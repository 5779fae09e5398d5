"""What a label means, from its name."""

import re
from collections.abc import Mapping, Sequence
from enum import Enum

from hepatree import structures
from hepatree.errors import InputError
from hepatree.structures import BACKGROUND, IGNORED, LIVER, VESSELS, Structure, structure_named

_KNOWN_NAMES = '"portal vein", "hepatic vein", "vessel" and, for anything else, "background" or "other"'


class Unlisted(Enum):
    """What is known to be none of our structures."""

    IN_LIVER = "a thrombus, a duct or an artery"
    ELSEWHERE = "background, or another organ"
    NOT_LOOKED_AT = "to be ignored"


_ELSEWHERE = r"background|other|aort|gall|\b(non?|not) ?(ve|liver)"
_OTHER_VEINS = (
    r"^(?!.*portal).*\b(renal|pulmonary|splenic|mesenteric|iliac|azygos|gastric|brachiocephalic|superior vena)"
)
_IN_LIVER = r"thromb|arter|bil[ei]|duct"
_WHOLE_LIVER = r"^(whole )?liver \(?(with|without|incl\w*\.?|and|&|\+) (tumou?r|lesion)"
_BOTH_TREES = r"portal.*\bhepatic|\bhepatic.+(and|or|&|\+) portal"
_OTHER_ORGANS = r"parenchyma|spleen|kidney|pancreas|stomach|\bbg\b"


def structure_of(names: Sequence[str]) -> Structure | Unlisted | None:
    """By the first of a label's names that is known."""
    table = structures.STRUCTURES
    # The first match wins: "portal vein thrombus" is no vessel, and "liver vessel" is one.
    rules: list[tuple[str, Structure | Unlisted]] = [
        *((f"^{re.escape(_words(each.title))}$", each) for each in table),
        (f"^{IGNORED}d?$", Unlisted.NOT_LOOKED_AT),
        (f"{_ELSEWHERE}|{_OTHER_VEINS}", Unlisted.ELSEWHERE),
        (_WHOLE_LIVER, structure_named(LIVER)),
        (_IN_LIVER, Unlisted.IN_LIVER),
        *((each.known_as, each) for each in table if each.numbered or each.is_region),
        (_BOTH_TREES, structure_named(VESSELS)),
        *((each.known_as, each) for each in sorted(table, key=lambda each: each.is_envelope) if each.known_as),
        (_OTHER_ORGANS, Unlisted.ELSEWHERE),
    ]
    return next((meaning for name in names for pattern, meaning in rules if re.search(pattern, _words(name))), None)


def _words(name: str) -> str:
    return " ".join(re.sub(r"[_-]", " ", name.lower()).split())


def vessel_meanings(names: Mapping[int, Sequence[str]]) -> dict[int, int]:
    """Map each value to 0, 1 or 2. An unknown name is refused, since it could be a vessel."""
    vessels = {}
    for value, each in names.items():
        if (structure := structure_of(each) if value else Unlisted.ELSEWHERE) is None:
            raise InputError(
                f"cannot tell whether the label {each[0]!r} is a vessel. Known names include {_KNOWN_NAMES}"
            )
        if isinstance(structure, Structure) and structure.mask == VESSELS:
            vessels[value] = structure
    listed = ", ".join(each[0] for each in names.values())
    if not vessels:
        raise InputError(f"none of its labels is a vessel: {listed}")
    if len({each.untold for each in vessels.values()}) > 1:
        raise InputError(f"it names both a tree and vessels of unknown tree: {listed}")
    return {value: vessels[value].label if value in vessels else BACKGROUND for value in (0, *names)}
