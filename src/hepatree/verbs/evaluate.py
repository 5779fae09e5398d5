"""Scoring what was found against reference labels."""

import os
from collections.abc import Sequence
from dataclasses import asdict, astuple, dataclass, fields, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from hepatree.anatomy.liver_anatomy import mask_file
from hepatree.errors import InputError, Problems, naming
from hepatree.geometry.grid import Grid
from hepatree.geometry.volume import Volume
from hepatree.geometry.voxels import Array
from hepatree.io.archives import on_disk
from hepatree.io.dataset_json import read_meanings, read_values
from hepatree.io.datasets import Case, DataSet, cases_in, find_cases, has_trees, loose_volumes
from hepatree.io.ircadb import TreeMasks
from hepatree.io.masks import load_ignored, load_liver, load_mask, load_vessels
from hepatree.io.segments import SparseLabels
from hepatree.io.volumes import ImageLike, PickedLabels, Source, as_source, name_of, volume_stem
from hepatree.metrics.lesions import LesionScores, lesion_scores
from hepatree.metrics.overlap import centreline_dice, overlap
from hepatree.metrics.rooted import wholeness
from hepatree.metrics.segments import SegmentScores, segment_scores
from hepatree.metrics.surface import surface_distances
from hepatree.progress import track
from hepatree.structures import SEGMENTS, TREES, TRUNKS, TUMOURS, VESSELS, structures_of

if TYPE_CHECKING:
    from hepatree.verbs.segmentation import Segmentation

Region: TypeAlias = Source | PickedLabels
_OTHERS = (TUMOURS, SEGMENTS)


@dataclass(frozen=True)
class Scores:
    dice: float
    precision: float
    recall: float
    cldice: float
    asd_mm: float
    hd95_mm: float
    hd_mm: float


@dataclass(frozen=True)
class TreeScores(Scores):
    rooted_recall: float
    pieces: float
    largest_share: float


@dataclass(frozen=True)
class Result:
    """The scores of one case, or their means. Each is None unless both sides have what it scores."""

    vessels: Scores | None = None
    portal: TreeScores | None = None
    hepatic: TreeScores | None = None
    right_tree: float | None = None  # Of the vessel voxels on both sides, the share in the same tree.
    tumours: LesionScores | None = None
    segments: SegmentScores | None = None

    def as_json(self) -> dict[str, Any]:
        scores = {name: value for name, value in asdict(self).items() if value is not None}
        return {**scores.pop("vessels", {}), **scores}


@dataclass(frozen=True)
class Evaluation:
    cases: dict[str, Result]

    @property
    def mean(self) -> Result:
        return Result(*(_mean([getattr(each, field.name) for each in self.cases.values()]) for field in fields(Result)))

    def as_json(self) -> dict[str, Any]:
        cases = [{"case": name, **result.as_json()} for name, result in self.cases.items()]
        return {"cases": cases, "mean": self.mean.as_json()}


def evaluate(
    found: "ImageLike | DataSet | Segmentation",
    reference: "ImageLike | DataSet",
    *,
    within: "ImageLike | DataSet | None" = None,
    mask: str | None = None,
    quiet: bool = False,
) -> Evaluation:
    """Score two label volumes, or two data sets case by case, on the reference's grid.

    `within` limits the scoring to a mask or, if it is a data set, to each case's liver. `mask` says that
    plain volumes hold "tumours" or "segments", which a file named so does by itself.
    """
    if mask not in (None, VESSELS, TUMOURS, SEGMENTS):
        raise InputError(f"--mask takes {VESSELS}, {TUMOURS} or {SEGMENTS}, but not {mask!r}")
    stems = [volume_stem(Path(each)) for each in (found, reference) if isinstance(each, str | os.PathLike)]
    mask = mask or next((stem for stem in stems if stem in (TUMOURS, SEGMENTS)), None)
    founds, references = _Side.of(found, mask), _Side.of(reference, mask)
    regions = None if within is None else _Side.of(within)
    if founds.is_lone and len(references.cases) > 1:
        raise InputError(f"the reference has {len(references.cases)} cases, so the results must be a data set too")
    per_tree = has_trees(founds.cases) and has_trees(references.cases)
    problems = Problems()
    results = {}
    for case in track(references.cases, "Scoring", quiet or len(references.cases) == 1):
        with problems.gather():
            region = regions.partner(case, "mask").liver if regions else None
            if regions and region is None:
                raise InputError(f"case {case.name} has no liver mask to score within")
            results[case.name] = _score_case(founds.partner(case, "result"), case, region, per_tree, mask)
    problems.raise_all()
    return Evaluation(results)


@dataclass(frozen=True)
class _Side:
    cases: list[Case]
    is_lone: bool  # One volume or one case's folder, whose name does not matter.

    @classmethod
    def of(cls, given: Any, mask: str | None = None) -> "_Side":
        if isinstance(given := as_source(given), Volume):
            return cls([Case("case", None, given, given, other_masks={mask: given} if mask in _OTHERS else {})], True)
        if hasattr(given, "summary"):  # A Segmentation. Importing that class would bring in torch.
            return cls([Case("case", None, given.liver, given.vessels, other_masks=given.other_masks)], True)
        if not isinstance(given, str | os.PathLike):
            return cls(find_cases(given), False)
        path = Path(given)
        if on_disk(path) is None:
            raise InputError(f"{path}: no such file or folder")
        if cases := cases_in(path):
            own = [file.parent for file in cases[0].masks.values() if isinstance(file, Path)]
            return cls(cases, path in own or (len(cases) == 1 and isinstance(cases[0].vessels, TreeMasks)))
        files = loose_volumes(path) or {volume_stem(path) or path.name: path}
        return cls([cls._file_as_case(*each, mask) for each in files.items()], len(files) == 1)

    @staticmethod
    def _file_as_case(name: str, path: Path, mask: str | None) -> Case:
        """The vessels of a result come with its trunks. A label file of MSD or nnU-Net comes with its meanings."""
        trunks, names = path.with_name(mask_file(TRUNKS)), path.absolute().parent.parent / "dataset.json"
        is_listed = path.absolute().parent.name in ("labelsTr", "labelsTs") and names.exists()
        if mask in _OTHERS:
            values = read_values(names).get(mask) if is_listed and mask == TUMOURS else None
            return Case(name, other_masks={mask: PickedLabels((path,), values) if values else path})
        others = {TRUNKS: trunks} if path.name == mask_file(VESSELS) and trunks.exists() else {}
        return Case(name, None, path, path, read_meanings(names) if is_listed else None, others)

    def partner(self, reference: Case, what: str) -> Case:
        for case in self.cases:
            if self.is_lone or case.name == reference.name:
                return case
        names = ", ".join(case.name for case in self.cases[:10])
        raise InputError(f"case {reference.name} of the reference has no {what} of that name. There are: {names}")


def _labels_of(case: Case, side: str) -> Volume:
    if case.vessels is None:
        raise InputError(f"the {side} case {case.name} has no vessel labels")
    return load_vessels(case.vessels, meanings=case.meanings)


def _score_case(found: Case, reference: Case, region: Region | None, per_tree: bool, only: str | None) -> Result:
    shared = [name for name in _OTHERS if name in found.masks and name in reference.masks and only in (None, name)]
    if only in _OTHERS and not shared:
        side = "reference" if only in found.masks else "found"
        raise InputError(f"the {side} case {reference.name} has no {only} mask")
    with_vessels = not shared or (only is None and bool(found.vessels and reference.vessels))
    result = _score_vessels(found, reference, region, per_tree) if with_vessels else Result()
    for name in shared:
        theirs = load_mask(name, reference.masks[name])
        ours = load_mask(name, found.masks[name])
        if isinstance(theirs, SparseLabels) and theirs.grid.overlaps(ours.grid):
            theirs = theirs.labels_on(theirs.grid.extended_over(ours.grid))
        with naming(name_of(found.masks[name], f"the found {name}")):
            ours = ours.matched_to(theirs.grid)
        if region is not None:
            inside = load_liver(region, theirs.grid).data
            ours, theirs = (Volume(each.data * inside, each.grid) for each in (ours, theirs))
        if name == TUMOURS:
            result = replace(result, tumours=lesion_scores(ours, theirs))
        else:
            result = replace(result, segments=segment_scores(ours.data, theirs.data))
    return result


def _score_vessels(found_case: Case, reference_case: Case, region: Region | None, per_tree: bool) -> Result:
    reference, found = _labels_of(reference_case, "reference"), _labels_of(found_case, "found")
    unscanned = [each.unscanned_planes() for each in (reference, found) if isinstance(each, SparseLabels)]
    trunks = load_mask(TRUNKS, found_case.masks[TRUNKS], found.grid) if TRUNKS in found_case.masks else None
    found = found.reconciled_with(reference.grid)
    trunks = trunks and Volume(trunks.data, found.grid).upright()
    if isinstance(reference, SparseLabels) and reference.grid.overlaps(found.grid):
        # What was found beyond its frames is false, and must count.
        reference = reference.labels_on(reference.grid.extended_over(found.grid))
    # Thinning depends on the order of the axes, and a score should not.
    reference, found = reference.upright(), found.upright()
    grid = reference.grid
    with naming(name_of(found_case.vessels or "", "the found vessels")):
        ours, theirs = found.matched_to(grid).data, reference.data
    if region is not None:
        inside = load_liver(region, grid).data
        ours, theirs = ours * inside, theirs * inside
    ignored = load_ignored(reference_case.vessels, grid, reference_case.meanings)
    for unknown in filter(None, [ignored, *unscanned]):
        known = unknown.labels_on(grid).data == 0
        ours, theirs = ours * known, theirs * known
    vessels = _score(ours > 0, theirs > 0, grid)
    if not per_tree:
        return Result(vessels)

    def tree_scores(name: str, label: int) -> TreeScores:
        labels = [each.label for each in structures_of(TRUNKS) if each.continues == name]
        own_trunks = trunks and Volume(np.isin(trunks.data, labels), found.grid)
        whole = wholeness(Volume(found.data == label, found.grid), own_trunks, Volume(theirs == label, grid))
        return TreeScores(**asdict(_score(ours == label, theirs == label, grid)), **whole._asdict())

    portal, hepatic = (tree_scores(*each) for each in TREES.items())
    shared = (ours > 0) & (theirs > 0)
    return Result(vessels, portal, hepatic, float((ours == theirs)[shared].mean()) if shared.any() else vessels.dice)


def _score(found: Array, reference: Array, grid: Grid) -> Scores:
    return Scores(
        *overlap(found, reference), centreline_dice(found, reference), *surface_distances(found, reference, grid)
    )


def _mean(values: Sequence[Any]) -> Any:
    """Of numbers, or field by field of scores. What is None does not count."""
    known = [each for each in values if each is not None]
    if not known or isinstance(known[0], int | float):
        return float(np.mean(known)) if known else None
    return type(known[0])(*map(_mean, zip(*map(astuple, known), strict=True)))
