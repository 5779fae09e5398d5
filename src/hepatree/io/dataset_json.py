"""What the label values of an MSD or nnU-Net data set mean, from their names in dataset.json."""

import json
from collections.abc import Mapping
from pathlib import Path

from hepatree.errors import InputError, naming
from hepatree.io.files import write_json
from hepatree.io.label_names import Unlisted, structure_of, vessel_meanings
from hepatree.structures import BACKGROUND, HEPATIC, IGNORED, IGNORED_LABEL, LIVER, PORTAL, Structure, mask_names


def read_meanings(path: Path) -> dict[int, int]:
    """Map each label value to 0, 1, 2 or IGNORED_LABEL."""
    with naming(path):
        meanings = vessel_meanings({value: [name] for value, name in _read_names(path).items()})
    return meanings | dict.fromkeys(read_values(path).get(IGNORED, ()), IGNORED_LABEL)


def read_values(path: Path) -> dict[str, tuple[int, ...]]:
    """The label values that make up each of our masks. The liver, if it is labelled at all, takes in its contents."""
    with naming(path):
        meanings = {value: structure_of([name]) for value, name in _read_names(path).items() if value}
    known = {value: each for value, each in meanings.items() if isinstance(each, Structure)}
    values = {mask: tuple(value for value in known if known[value].mask == mask) for mask in mask_names()}
    values[IGNORED] = tuple(value for value, each in meanings.items() if each is Unlisted.NOT_LOOKED_AT)
    if values[LIVER]:
        values[LIVER] = tuple(value for value in known if known[value].in_liver)
    return {mask: own for mask, own in values.items() if own}


def write_meanings(meanings: Mapping[int, int], folder: Path) -> None:
    two_trees = HEPATIC in meanings.values()
    names = {BACKGROUND: "other", PORTAL: "portal vein" if two_trees else "vessel", HEPATIC: "hepatic veins"}
    names[IGNORED_LABEL] = IGNORED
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
