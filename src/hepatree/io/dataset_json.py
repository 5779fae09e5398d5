"""What the label values of an MSD or nnU-Net data set mean, from their names in dataset.json."""

import json
from collections.abc import Mapping
from pathlib import Path

from hepatree.errors import InputError, naming
from hepatree.io.files import write_json
from hepatree.io.label_names import vessel_meanings
from hepatree.structures import BACKGROUND, HEPATIC, PORTAL


def read_meanings(path: Path) -> dict[int, int]:
    """Map each label value to 0, 1 or 2."""
    with naming(path):
        return vessel_meanings({value: [name] for value, name in _read_names(path).items()})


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
