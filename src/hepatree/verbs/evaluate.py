"""Scoring found vessels against reference labels."""

import os
from dataclasses import asdict, astuple, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from hepatree.anatomy.liver_anatomy import mask_file
from hepatree.errors import InputError, Problems, naming
from hepatree.geometry.grid import Grid
from hepatree.geometry.volume import Volume
from hepatree.geometry.voxels import Array
from hepatree.io.archives import on_disk
from hepatree.io.dataset_json import read_meanings
from hepatree.io.datasets import Case, DataSet, cases_in, find_cases, has_trees, loose_volumes
from hepatree.io.ircadb import TreeMasks
from hepatree.io.masks import load_liver, load_mask, load_vessels
from hepatree.io.segments import SparseLabels
from hepatree.io.volumes import ImageLike, Source, as_source, name_of, volume_stem
from hepatree.metrics.overlap import centreline_dice, overlap
from hepatree.metrics.rooted import wholeness
from hepatree.metrics.surface import surface_distances
from hepatree.progress import track
from hepatree.structures import TREES, TRUNKS, VESSELS, structures_of

if TYPE_CHECKING:
    from hepatree.verbs.segmentation import Segmentation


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


SomeScores = TypeVar("SomeScores", bound=Scores)


@dataclass(frozen=True)
class Result:
    """The scores of one case, or their means. The last three are None unless both sides have trees."""

    vessels: Scores
    portal: TreeScores | None = None
    hepatic: TreeScores | None = None
    right_tree: float | None = None  # Of the vessel voxels on both sides, the share in the same tree.

    def as_json(self) -> dict[str, Any]:
        fields = {name: value for name, value in asdict(self).items() if value is not None}
        return {**fields.pop("vessels"), **fields}


@dataclass(frozen=True)
class Evaluation:
    cases: dict[str, Result]

    @property
    def mean(self) -> Result:
        results = self.cases.values()
        vessels = _mean([result.vessels for result in results])
        portal, hepatic = [r.portal for r in results if r.portal], [r.hepatic for r in results if r.hepatic]
        if not portal:
            return Result(vessels)
        right_tree = np.mean([result.right_tree for result in results if result.right_tree is not None])
        return Result(vessels, _mean(portal), _mean(hepatic), float(right_tree))

    def as_json(self) -> dict[str, Any]:
        cases = [{"case": name, **result.as_json()} for name, result in self.cases.items()]
        return {"cases": cases, "mean": self.mean.as_json()}


def evaluate(
    found: "ImageLike | DataSet | Segmentation",
    reference: "ImageLike | DataSet",
    *,
    within: "ImageLike | DataSet | None" = None,
    quiet: bool = False,
) -> Evaluation:
    """Score two label volumes, or two data sets case by case, on the reference's grid.

    `within` limits the scoring to a mask or, if it is a data set, to each case's liver.
    """
    founds, references = _Side.of(found), _Side.of(reference)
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
            results[case.name] = _score_case(founds.partner(case, "result"), case, region, per_tree)
    problems.raise_all()
    return Evaluation(results)


@dataclass(frozen=True)
class _Side:
    cases: list[Case]
    is_lone: bool  # One volume or one case's folder, whose name does not matter.

    @classmethod
    def of(cls, given: Any) -> "_Side":
        if isinstance(given := as_source(given), Volume):
            return cls([Case("case", liver=given, vessels=given)], True)
        if hasattr(given, "summary"):  # A Segmentation. Importing that class would bring in torch.
            return cls([Case("case", None, given.liver, given.vessels, other_masks=given.other_masks)], True)
        if not isinstance(given, str | os.PathLike):
            return cls(find_cases(given), False)
        path = Path(given)
        if on_disk(path) is None:
            raise InputError(f"{path}: no such file or folder")
        if cases := cases_in(path):
            own = [file.parent for file in (cases[0].vessels, cases[0].liver) if isinstance(file, Path)]
            return cls(cases, path in own or (len(cases) == 1 and isinstance(cases[0].vessels, TreeMasks)))
        files = loose_volumes(path) or {volume_stem(path) or path.name: path}
        return cls([cls._file_as_case(*each) for each in files.items()], len(files) == 1)

    @staticmethod
    def _file_as_case(name: str, path: Path) -> Case:
        """The vessels of a result come with its trunks. A label file of MSD or nnU-Net comes with its meanings."""
        trunks, names = path.with_name(mask_file(TRUNKS)), path.absolute().parent.parent / "dataset.json"
        others = {TRUNKS: trunks} if path.name == mask_file(VESSELS) and trunks.exists() else {}
        meanings = (
            read_meanings(names) if path.absolute().parent.name in ("labelsTr", "labelsTs") and names.exists() else None
        )
        return Case(name, None, path, path, meanings, others)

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


def _score_case(found_case: Case, reference_case: Case, region: Source | None, per_tree: bool) -> Result:
    reference, found = _labels_of(reference_case, "reference"), _labels_of(found_case, "found")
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
    vessels = _score(ours > 0, theirs > 0, grid)
    if not per_tree:
        return Result(vessels)
    trunks = load_mask(TRUNKS, found_case.masks[TRUNKS], found.grid) if TRUNKS in found_case.masks else None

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


def _mean(scores: list[SomeScores]) -> SomeScores:
    return type(scores[0])(*np.mean([astuple(each) for each in scores], axis=0).tolist())
