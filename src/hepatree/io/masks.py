"""Masks, checked and put on their CT's grid."""

import re
from collections.abc import Mapping

import numpy as np

from hepatree.errors import InputError, naming
from hepatree.geometry.enclosure import without_vessel_holes
from hepatree.geometry.grid import Grid
from hepatree.geometry.volume import Volume
from hepatree.geometry.voxels import Array
from hepatree.io.ircadb import MASK_NAMES, TreeMasks
from hepatree.io.segments import Segments, SparseLabels
from hepatree.io.uneven import UnevenSlices
from hepatree.io.volumes import Labels, PickedLabels, Source, name_of, read_content
from hepatree.structures import BACKGROUND, HEPATIC, IGNORED_LABEL, LIVER, MAX_LABEL, PORTAL, VESSELS, structures_of

LABEL_TOLERANCE = 0.01


def load_mask(name: str, source: Labels, grid: Grid | None = None, meanings: Mapping[int, int] | None = None) -> Volume:
    """One of a result's masks, on `grid` if one is given."""
    if isinstance(source, PickedLabels):
        return load_mask(name, _picked(source), grid)
    if name == VESSELS:
        return load_vessels(source, grid, meanings)
    assert not isinstance(source, TreeMasks)
    if name == LIVER:
        return load_liver(source, grid)
    content = read_content(source, "mask")
    with naming(name_of(source, f"the {name} mask")):
        volume = content.mask(name) if isinstance(content, Segments) else content
        labels, top = _whole_numbers(volume.data)
        if top > max(MAX_LABEL if each.numbered else each.label for each in structures_of(name)):
            known = ", ".join(f"{each.label} ({each.title.lower()})" for each in structures_of(name))
            raise InputError(f"the {name} mask may hold {known}, but this holds {_listed(labels)}")
        return _placed(labels, volume, grid)


def load_liver(source: Source | PickedLabels, grid: Grid | None = None) -> Volume:
    """A mask of 0 and 1, on `grid` if one is given. Liver and tumour as 1 and 2 both count as liver."""
    content = _picked(source) if isinstance(source, PickedLabels) else read_content(source, "mask")
    with naming(name_of(source, "the liver mask")):
        volume = content.mask(LIVER) if isinstance(content, Segments) else content
        labels, top = _whole_numbers(volume.data)
        if top == 0:
            raise InputError("the liver mask is empty")
        if top > 2 and not _has_one_label(labels, top):
            raise InputError(f"a liver mask has one label, or 1 and 2, but this holds {_listed(labels)}")
        liver = Volume((labels if top == 1 else labels > 0).view(np.uint8), volume.grid)
        return _placed(without_vessel_holes(liver).data, volume, grid)


def load_vessels(source: Labels, grid: Grid | None = None, meanings: Mapping[int, int] | None = None) -> Volume:
    """Labels 0, 1 and 2, on `grid` if one is given. `meanings` translates a data set's own values."""
    volume = _vessel_file(source, meanings)
    with naming(name_of(source, "the vessel labels")):
        labels, top = _whole_numbers(volume.data)
        if meanings is not None:
            table = np.array([meanings.get(value, 255) for value in range(256)], dtype=np.uint8)
            table[table == IGNORED_LABEL] = BACKGROUND
            translated = table[labels]
            if translated.max() == 255:
                raise InputError(f"it holds the labels {_listed(labels)}, but dataset.json names {sorted(meanings)}")
            labels = translated
        elif top == 255 and _has_one_label(labels, top):
            labels = labels // 255
        elif top > 2:
            raise InputError(f"vessel labels are 0, 1 (portal) and 2 (hepatic), but this holds {_listed(labels)}")
        return _placed(labels, volume, grid)


def load_values(source: Labels, grid: Grid | None = None, meanings: Mapping[int, int] | None = None) -> Volume:
    """A label file's own values, whatever they mean, on its own grid. One that leaves out what is empty gets `grid`."""
    volume = _vessel_file(source, meanings)
    with naming(name_of(source, "the labels")):
        return _placed(_whole_numbers(volume.data)[0], volume, grid if isinstance(volume, SparseLabels) else None)


def load_ignored(source: Labels | None, grid: Grid, meanings: Mapping[int, int] | None) -> Volume | None:
    """Where a label file says that nobody has looked. None if its data set has no such label."""
    values = [value for value, meaning in (meanings or {}).items() if meaning == IGNORED_LABEL]
    if source is None or not values:
        return None
    labels = load_values(source, grid, meanings)
    return Volume(np.isin(labels.data, values), labels.grid).labels_on(grid)


def _vessel_file(source: Labels, meanings: Mapping[int, int] | None) -> Volume:
    """Segments count by their names. With `meanings`, they come in the data set's values."""
    if isinstance(source, TreeMasks):
        return _merged(source)
    assert not isinstance(source, PickedLabels)
    content = read_content(source, "mask")
    if not isinstance(content, Segments):
        return content
    with naming(name_of(source, "the vessel labels")):
        if meanings is None:
            return content.mask(VESSELS)
        trees = {
            number: each for number, each in content.structures.items() if each.mask == VESSELS and not each.untold
        }
        if not trees:
            return content.by_number()
        value_of = {meaning: value for value, meaning in meanings.items() if meaning != IGNORED_LABEL}
        values = {number: number for number in content.names if not meanings.get(number)}
        values |= {number: value_of.get(tree.label) or value_of[max(value_of)] for number, tree in trees.items()}
        return SparseLabels(content.paint(values), content.grid)


def _merged(masks: TreeMasks) -> Volume:
    for role, pattern in MASK_NAMES.items():
        if not getattr(masks, role):
            raise InputError(f"{masks}: it has no mask named {' or '.join(re.findall('[a-z]{2,}', pattern))}")
    liver = load_liver(masks.liver[0])
    labels = np.zeros_like(liver.data)
    for label, paths in ((HEPATIC, masks.hepatic), (PORTAL, masks.portal)):
        for path in paths:
            labels[load_vessels(path, liver.grid).data > 0] = label
    return Volume(labels * liver.data, liver.grid)


def _picked(source: PickedLabels) -> Volume:
    first, *others = map(load_values, source.files)
    labels = np.maximum.reduce([first.data, *(each.matched_to(first.grid).data for each in others)])
    return Volume((np.isin(labels, source.values) if source.values else labels > 0).view(np.uint8), first.grid)


def _placed(labels: Array, read: Volume, grid: Grid | None) -> Volume:
    mask = SparseLabels(labels, read.grid) if isinstance(read, SparseLabels) else Volume(labels, read.grid)
    if grid is None:
        return mask
    matched = mask.matched_to(grid)
    if isinstance(mask, SparseLabels) and isinstance(grid.header, UnevenSlices):
        # It has frames only where the scan has slices, so the planes between them would be empty.
        return mask.labels_on(grid, grid.header.nearest_places(grid.shape[2]))
    return matched


def _whole_numbers(data: Array) -> tuple[Array, int]:
    """The labels as uint8, and the largest of them."""
    low, high = data.min(), data.max()
    if not (low >= -LABEL_TOLERANCE and high <= 255 + LABEL_TOLERANCE):
        raise InputError(f"a mask holds whole numbers from 0 to 255, but this runs from {low:g} to {high:g}")
    if data.dtype.kind == "f":
        rounded = np.rint(data)
        between = data[np.abs(data - rounded) > LABEL_TOLERANCE]
        if between.size:
            raise InputError(f"a mask holds whole numbers, but this holds {between[0]:g}. Was it interpolated?")
        data = rounded
    return data.astype(np.uint8, copy=False), round(float(high))


def _has_one_label(labels: Array, top: int) -> bool:
    return bool(np.count_nonzero(labels) == np.count_nonzero(labels == top))


def _listed(labels: Array) -> str:
    values = np.unique(labels).tolist()
    return ", ".join(map(str, values[:12])) + (" and more" if len(values) > 12 else "")
