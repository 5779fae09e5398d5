"""What a label means, from its name."""

import re
from collections.abc import Mapping, Sequence
from enum import Enum, auto

from hepatree.errors import InputError
from hepatree.volume import BACKGROUND, HEPATIC, PORTAL

_KNOWN_NAMES = '"portal vein", "hepatic vein", "vessel" and, for anything else, "background" or "other"'


class Structure(Enum):
    PORTAL = auto()
    HEPATIC = auto()
    EITHER_TREE = auto()
    LIVER = auto()
    LESION_OR_DUCT = auto()  # No vein, but it may lie in the liver.
    OTHER = auto()


_VESSEL_LABELS = {Structure.PORTAL: PORTAL, Structure.HEPATIC: HEPATIC, Structure.EITHER_TREE: PORTAL}
# The first match wins: "portal vein thrombus" is no vessel, and "liver vessel" is one.
_BY_NAME = (
    (r"background|other|aort|gall", Structure.OTHER),
    (r"tumou?r|lesion|cancer|cyst|metasta|thromb|arter|bil[ei]|duct|\bmass\b|neoplasm", Structure.LESION_OR_DUCT),
    (r"portal.*hepatic|hepatic.+(and|or|&|\+) portal", Structure.EITHER_TREE),
    (r"portal|\bpv\b", Structure.PORTAL),
    (r"(hepatic|liver) ?ve(in|n)|cava|venous ?system|\b(hv|ivc)\b|^hepatic$", Structure.HEPATIC),
    (r"vessel|vein|vascul", Structure.EITHER_TREE),
    (r"liver", Structure.LIVER),
    (r"parenchyma|spleen|kidney|pancreas|stomach|\bbg\b", Structure.OTHER),
)


def structure_of(names: Sequence[str]) -> Structure | None:
    """By the first of a label's names that is known."""
    words = [" ".join(re.sub(r"[_-]", " ", name.lower()).split()) for name in names]
    return next((structure for each in words for pattern, structure in _BY_NAME if re.search(pattern, each)), None)


def vessel_meanings(names: Mapping[int, Sequence[str]]) -> dict[int, int]:
    """Map each value to 0, 1 or 2. An unknown name is refused, since it could be a vessel."""
    structures = {}
    for value, each in names.items():
        if (structure := structure_of(each) if value else Structure.OTHER) is None:
            raise InputError(
                f"cannot tell whether the label {each[0]!r} is a vessel. Known names include {_KNOWN_NAMES}"
            )
        structures[value] = structure
    found, listed = _VESSEL_LABELS.keys() & structures.values(), ", ".join(each[0] for each in names.values())
    if not found:
        raise InputError(f"none of its labels is a vessel: {listed}")
    if Structure.EITHER_TREE in found and len(found) > 1:
        raise InputError(f"it names both a tree and vessels of unknown tree: {listed}")
    return {0: BACKGROUND} | {value: _VESSEL_LABELS.get(each, BACKGROUND) for value, each in structures.items()}
