"""NRRD, with 3D Slicer's .seg.nrrd, and MetaImage, through SimpleITK."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from hepatree.errors import InputError
from hepatree.io.segments import Segments
from hepatree.volume import MAX_VOXELS, Array, Grid, Volume

SUFFIXES = (".seg.nrrd", ".nrrd", ".nhdr", ".mha", ".mhd")


def read(path: Path) -> Volume | Segments:
    import SimpleITK

    is_nrrd = path.suffix.lower() in (".nrrd", ".nhdr")
    reader: Any = SimpleITK.ImageFileReader()
    reader.SetImageIO("NrrdImageIO" if is_nrrd else "MetaImageIO")
    reader.SetFileName(str(path))
    try:
        reader.ReadImageInformation()
        fields = {key: reader.GetMetaData(key) for key in reader.GetMetaDataKeys()}
        grid, layers = _grid_of(reader), reader.GetNumberOfComponents()
        if is_nrrd and "NRRD_space" not in fields:
            raise InputError("it names no space, so left and right are unknown. Export it with its orientation")
        segments = [key.removesuffix("Name") for key in fields if re.fullmatch(r"Segment\d+_Name", key)]
        if layers > 1 and not segments:
            raise InputError(f"a 3D volume is needed, but each voxel has {layers} values: it is 4D, or in colour")
        if layers * np.prod(grid.shape, dtype=float) > 4 * MAX_VOXELS:
            raise InputError(f"its {layers} layers are past the limit of {4 * MAX_VOXELS:,} voxels in all")
        data = SimpleITK.GetArrayFromImage(reader.Execute()).reshape(*grid.shape[::-1], layers).T
    except RuntimeError as error:
        if "allocate" in str(error):
            raise MemoryError from error
        beside = ", or its data file is missing" if path.suffix.lower() in (".nhdr", ".mhd") else ""
        raise InputError(f"cannot be read; it is empty, cut short or damaged{beside}") from error
    return _segments(data, grid, fields, segments) if segments else Volume(data[0], grid)


def _grid_of(reader: Any) -> Grid:
    shape, count = reader.GetSize(), reader.GetDimension()
    if count < 3 or any(size > 1 for size in shape[3:]):
        raise InputError(f"a 3D volume is needed, but the shape is {shape}")
    axes = np.reshape(reader.GetDirection(), (count, count)) * reader.GetSpacing()
    return Grid.from_lps(shape[:3], axes[:3, :3].T, reader.GetOrigin()[:3])


def _segments(layers: Array, grid: Grid, fields: dict[str, str], prefixes: list[str]) -> Segments:
    """Segments that overlap lie in different layers. Old files have a layer for each, and no label values."""
    prefixes.sort(key=lambda prefix: int(prefix[7:-1]))
    try:
        homes = [
            (int(fields.get(f"{prefix}Layer", n if len(layers) > 1 else 0)), int(fields.get(f"{prefix}LabelValue", 1)))
            for n, prefix in enumerate(prefixes)
        ]
        stored = [(layers[layer], value) for layer, value in homes]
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
