"""What the label values of an MSD or nnU-Net data set mean, from their names in dataset.json."""

import json
import re
from collections.abc import Mapping
from pathlib import Path

from hepatree.errors import InputError, about
from hepatree.io.files import write_json
from hepatree.volume import BACKGROUND, HEPATIC, PORTAL

_EITHER_TREE = -1
_KNOWN_NAMES = '"portal vein", "hepatic vein", "vessel" and, for anything else, "background" or "other"'

# The first match wins: "portal vein thrombus" is no vessel, and "liver vessel" is one.
_MEANING_BY_NAME = (
    (r"background|other|tumou?r|lesion|cancer|cyst|metasta|thromb|arter|aort|bil[ei]|duct|gall", BACKGROUND),
    (r"portal.*hepatic|hepatic.+(and|or|&|\+) portal", _EITHER_TREE),
    (r"portal|\bpv\b", PORTAL),
    (r"(hepatic|liver) ?ve(in|n)|cava|venous ?system|\b(hv|ivc)\b|^hepatic$", HEPATIC),
    (r"vessel|vein|vascul", _EITHER_TREE),
    (r"liver|parenchyma|spleen|kidney|pancreas|stomach|\bbg\b", BACKGROUND),
)


def read_meanings(path: Path) -> dict[int, int]:
    """Map each label value to 0, 1 or 2."""
    with about(path):
        names = _read_names(path)
        meanings = {value: _meaning_of(name) if value else BACKGROUND for value, name in names.items()}
        found = set(meanings.values()) - {BACKGROUND}
        if not found:
            raise InputError(f"none of its labels is a vessel: {', '.join(names.values())}")
        if _EITHER_TREE in found and len(found) > 1:
            raise InputError(f"it names both a tree and vessels of unknown tree: {', '.join(names.values())}")
    return {0: BACKGROUND} | {value: abs(meaning) for value, meaning in meanings.items()}


def write_meanings(meanings: Mapping[int, int], folder: Path) -> None:
    two_trees = HEPATIC in meanings.values()
    names = {BACKGROUND: "other", PORTAL: "portal vein" if two_trees else "vessel", HEPATIC: "hepatic veins"}
    labels = {str(value): names[meaning] if value else "background" for value, meaning in meanings.items()}
    write_json({"labels": labels}, folder / "dataset.json")


def _read_names(path: Path) -> dict[int, str]:
    if not path.is_file():
        raise InputError("no such file, and it is needed to tell vessels from tumours")
    try:
        content = json.loads(path.read_bytes())
    except ValueError as error:
        raise InputError(f"this is not valid JSON ({error})") from error
    labels = content.get("labels") if isinstance(content, dict) else None
    if not isinstance(labels, dict):
        raise InputError('it has no "labels" table')
    names = {}
    for key, entry in labels.items():
        # MSD writes {"1": "Vessel"}, nnU-Net v2 {"vessel": 1}.
        value, name = (key, entry) if key.strip().isdecimal() else (entry, key)
        if not str(value).strip().isdecimal() or int(value) > 255:
            raise InputError(f"the label {name!r} must have one value from 0 to 255, but it has {value!r}")
        names[int(value)] = str(name)
    return names


def _meaning_of(name: str) -> int:
    words = " ".join(re.sub(r"[_-]", " ", name.lower()).split())
    for pattern, meaning in _MEANING_BY_NAME:
        if re.search(pattern, words):
            return meaning
    raise InputError(f"cannot tell whether the label {name!r} is a vessel. Known names include {_KNOWN_NAMES}")
