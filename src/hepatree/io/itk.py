"""NRRD, with 3D Slicer's .seg.nrrd, and MetaImage, through SimpleITK."""

import re
from collections.abc import Mapping
from itertools import takewhile
from pathlib import Path
from typing import Any

import numpy as np

from hepatree import structures
from hepatree.errors import InputError
from hepatree.geometry.conversions import grid_of_simpleitk
from hepatree.geometry.grid import MAX_VOXELS, Grid
from hepatree.geometry.volume import Volume
from hepatree.geometry.voxels import Array
from hepatree.io.segments import Segments
from hepatree.structures import LIVER, Structure, mask_names, possible_structures, structures_of

SUFFIXES = (".seg.nrrd", ".nrrd", ".nhdr", ".mha", ".mhd")
_MM_PER_UNIT = {"": 1.0, "mm": 1.0, "millimeters": 1.0, "millimetres": 1.0, "cm": 10.0, "m": 1000.0, "um": 0.001}


def read(path: Path) -> Volume | Segments:
    import SimpleITK

    is_nrrd = path.suffix.lower() in (".nrrd", ".nhdr")
    reader: Any = SimpleITK.ImageFileReader()
    reader.SetImageIO("NrrdImageIO" if is_nrrd else "MetaImageIO")
    reader.SetFileName(str(path))
    try:
        reader.ReadImageInformation()
        fields = {key: reader.GetMetaData(key) for key in reader.GetMetaDataKeys()}
        grid, layers = grid_of_simpleitk(reader), reader.GetNumberOfComponents()
        if is_nrrd:
            if "superior" not in fields.get("NRRD_space", ""):
                raise InputError(
                    "it names no space in the patient, so left and right are unknown. Export it with its orientation"
                )
            grid = Grid(grid.shape, np.diag([*_mm_per_unit(path), 1]) @ grid.affine)
        segments = [key.removesuffix("Name") for key in fields if re.fullmatch(r"Segment\d+_Name", key)]
        if layers > 1 and not segments and layers != len(mask_names()):
            raise _not_one_value(layers)
        if layers * np.prod(grid.shape, dtype=float) > 4 * MAX_VOXELS:
            raise InputError(f"its {layers} layers are past the limit of {4 * MAX_VOXELS:,} voxels in all")
        data = SimpleITK.GetArrayFromImage(reader.Execute()).reshape(*grid.shape[::-1], layers).T
    except RuntimeError as error:
        if "allocate" in str(error):
            raise MemoryError from error
        beside = ", or its data file is missing" if path.suffix.lower() in (".nhdr", ".mhd") else ""
        raise InputError(f"cannot be read; it is empty, cut short or damaged{beside}") from error
    if segments:
        return _segments(data, grid, fields, segments)
    return Volume(data[0], grid) if layers == 1 else _our_layers(data, grid)


def _mm_per_unit(nrrd: Path) -> list[float]:
    """ITK passes over this field of the header."""
    with nrrd.open("rb") as file:
        stated = [line for line in takewhile(bytes.strip, file) if line.startswith(b"space units:")]
    units = re.findall(r'"(.*?)"', b"".join(stated).decode(errors="replace"))[:3] or [""] * 3
    if unknown := [unit for unit in units if unit.lower() not in _MM_PER_UNIT]:
        raise InputError(f"its space units are {unknown[0]!r}. Export it in millimetres")
    return [_MM_PER_UNIT[unit.lower()] for unit in units]


def from_image(image: Any) -> Volume:
    import SimpleITK

    if (layers := image.GetNumberOfComponentsPerPixel()) > 1:
        raise _not_one_value(layers)
    grid = grid_of_simpleitk(image)
    return Volume(SimpleITK.GetArrayFromImage(image).reshape(grid.shape[::-1]).T, grid)


def _not_one_value(layers: int) -> InputError:
    return InputError(f"a 3D volume is needed, but each voxel has {layers} values: it is 4D, or in colour")


def segment_fields(structure: Structure, place: int) -> dict[str, str]:
    """The name, layer and value of a structure in a Slicer file of ours, where it is segment number `place`."""
    prefix = f"Segment{place}_"
    layer, value = mask_names().index(structure.mask), slicer_value(structure)
    return {f"{prefix}Name": structure.title, f"{prefix}Layer": str(layer), f"{prefix}LabelValue": str(value)}


def slicer_value(structure: Structure) -> int:
    """Each lesion has a value of its own, and those come after all the others."""
    fixed = [each for each in structures.STRUCTURES if not each.numbered]
    return fixed.index(structure) + 1 if not structure.numbered else len(fixed) + structure.label


def _our_layers(layers: Array, grid: Grid) -> Segments:
    """ITK's filters drop the segments' names. Our own file is still known, as no value of it occurs in two layers."""
    fields: dict[str, str] = {}
    present: list[Structure] = []
    for layer, mask in zip(layers, mask_names(), strict=True):
        own = {slicer_value(each): each for each in possible_structures() if each.mask == mask}
        values = set(np.unique(layer[layer != 0]).tolist())
        if not values <= own.keys() or (mask == LIVER and not values):
            raise _not_one_value(len(layers))
        listed = structures_of(mask, told_apart=not any(own[value].untold for value in values))
        present += [each for each in listed if not each.numbered and (values or not each.is_region)]
        present += [own[value] for value in sorted(values) if own[value].numbered]
    for place, structure in enumerate(present):
        fields |= segment_fields(structure, place)
    return _segments(layers, grid, fields, [f"Segment{place}_" for place in range(len(present))])


def _segments(layers: Array, grid: Grid, fields: dict[str, str], prefixes: list[str]) -> Segments:
    """Segments that overlap lie in different layers. Old files have a layer for each, and no label values."""
    prefixes.sort(key=lambda prefix: int(prefix[7:-1]))
    try:
        homes = [
            (int(fields.get(f"{prefix}Layer", n if len(layers) > 1 else 0)), int(fields.get(f"{prefix}LabelValue", 1)))
            for n, prefix in enumerate(prefixes)
        ]
        stored = [(layers[layer], value) for layer, value in homes]
        if min(min(home) for home in homes) < 0:
            raise IndexError
    except (ValueError, IndexError) as error:
        raise InputError("the layers or label values of its segments are damaged") from error
    numbers = [value for _, value in homes] if len(layers) == 1 else range(1, len(homes) + 1)
    names = {
        # A terminology entry reads "context~category~type~...", each as "scheme^code^meaning".
        number: [
            fields[f"{prefix}Name"],
            *re.findall(r"Entry:[^~]*~[^~]*~[^~]*\^([^~]+)", fields.get(f"{prefix}Tags", "")),
        ]
        for number, prefix in zip(numbers, prefixes, strict=True)
    }

    def paint(values: Mapping[int, int]) -> Array:
        labels = np.zeros(grid.shape, dtype=np.uint8, order="F")
        for number, (layer, own) in zip(numbers, stored, strict=True):
            if value := values.get(number):
                np.maximum(labels, (layer == own) * np.uint8(value), out=labels)
        return labels

    return Segments(grid, names, paint)
