"""A liver's anatomy. Its centrelines, and all that is measured or drawn, follow from its masks alone."""

import hashlib
import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np

from hepatree.anatomy.couinaud import fitted_to_liver, with_segment_4_split
from hepatree.anatomy.lesions import covers_liver, numbered_lesions
from hepatree.anatomy.rooted_tree import RootedTree
from hepatree.anatomy.vein_names import Branching, Vein, name_veins
from hepatree.errors import InputError, naming
from hepatree.geometry.enclosure import with_contents
from hepatree.geometry.grid import Grid
from hepatree.geometry.volume import Volume
from hepatree.geometry.voxels import Array, Box, label_boxes, marked_box, widened
from hepatree.io.files import write_json
from hepatree.io.masks import load_mask
from hepatree.io.volumes import write_volume
from hepatree.structures import (
    HEPATIC,
    LIVER,
    SEGMENTS,
    TUMOURS,
    VESSELS,
    Structure,
    mask_names,
    structure_named,
    structures_of,
)
from hepatree.threads import in_threads

SUMMARY_FILE = "summary.json"
FORMAT_VERSION = 2


def mask_file(mask: str) -> str:
    return f"{mask}.nii.gz"


@dataclass(frozen=True, eq=False)
class LiverAnatomy:
    masks: Mapping[str, Volume]  # By name, all on the CT's grid. There is always a liver.
    structures: tuple[Structure, ...]  # What those masks can hold, even where it is empty.
    given: frozenset[str] = frozenset()  # The masks that no model made in this run.

    @classmethod
    def of(cls, masks: Mapping[str, Volume], two_trees: bool | None = None, given: Iterable[str] = ()) -> Self:
        """Unless `two_trees` says so, vessel labels tell the trees apart if they have a hepatic vein."""
        if two_trees is None:
            two_trees = VESSELS in masks and bool(masks[VESSELS].data.max() == HEPATIC)
        masks = {name: masks[name] for name in mask_names() if name in masks}
        if LIVER in masks:
            if TUMOURS in masks and covers_liver(masks[TUMOURS], masks[LIVER]):
                raise InputError("the tumour mask covers the whole liver. Give one that marks only the lesions")
            for name in masks.keys() & {VESSELS, TUMOURS}:
                masks[LIVER] = with_contents(masks[LIVER], masks[name].data)
            if SEGMENTS in masks:
                masks[SEGMENTS] = fitted_to_liver(masks[SEGMENTS], masks[LIVER])
        if TUMOURS in masks:
            masks[TUMOURS] = numbered_lesions(masks[TUMOURS])
        structures = [
            structure
            for name, mask in masks.items()
            for each in structures_of(name, two_trees)
            for structure in (map(each.number, range(1, int(mask.data.max()) + 1)) if each.numbered else [each])
        ]
        return cls(masks, tuple(structures), frozenset(given))

    def with_segments(self, segments: Volume) -> Self:
        """They must fit the liver already."""
        structures = (*self.structures, *structures_of(SEGMENTS))
        divided = replace(self, masks={**self.masks, SEGMENTS: segments}, structures=structures)
        # These take long to work out, and the segments change nothing in them.
        vars(divided).update(trees=self.trees, boxes=self.boxes | {SEGMENTS: label_boxes(segments.data)})
        return divided

    @property
    def liver(self) -> Volume:
        return self.masks[LIVER]

    @property
    def vessels(self) -> Volume:
        return self.masks[VESSELS]

    @property
    def two_trees(self) -> bool:
        return not any(each.untold for each in self.structures)

    @cached_property
    def box(self) -> Box:
        """Around all the structures."""
        boxes = [
            widened(box, 1, self.masks[name].grid.shape) for name, own in self.boxes.items() for box in own.values()
        ]
        return tuple(
            slice(min(s.start for s in sides), max(s.stop for s in sides)) for sides in zip(*boxes, strict=True)
        )

    @cached_property
    def boxes(self) -> dict[str, dict[int, Box]]:
        """Around each label of each mask."""
        return dict(zip(self.masks, in_threads(label_boxes, (mask.data for mask in self.masks.values())), strict=True))

    @cached_property
    def cropped(self) -> dict[str, Volume]:
        """The masks in that box, and upright, so that nothing depends on how the scan was stored."""
        return {name: mask.crop(self.box).upright() for name, mask in self.masks.items()}

    def mask_of(self, structure: Structure) -> Volume:
        labels = self.cropped[structure.mask]
        return Volume(labels.data == structure.label, labels.grid)

    def tight_mask_of(self, structure: Structure) -> Volume:
        """Upright, in a box of its own."""
        labels = self.masks[structure.mask]
        box = self.boxes[structure.mask].get(structure.label, (slice(0, 1),) * 3)
        part = labels.crop(widened(box, 1, labels.grid.shape)).upright()
        return Volume(part.data == structure.label, part.grid)

    @property
    def lesions(self) -> list[Structure]:
        return [each for each in self.structures if each.mask == TUMOURS]

    @cached_property
    def trees(self) -> dict[Structure, RootedTree]:
        masks = {
            tree: {each: self.mask_of(each) for each in (tree, *self.trunks_of(tree))}
            for tree in self.structures
            if tree.is_tree
        }
        return dict(zip(masks, in_threads(RootedTree.of, masks.values()), strict=True))

    def trunks_of(self, tree: Structure) -> list[Structure]:
        return [each for each in self.structures if each.continues == tree.name]

    @cached_property
    def branch_numbers(self) -> dict[RootedTree, Array]:
        """For each branch of each tree's graph, the number that users know it by. They run on from tree to tree."""
        numbers, count = {}, 0
        for tree in self.trees.values():
            # A lone point has no length, and is no branch.
            is_branch = tree.graph.branch_lengths_mm > 0
            numbers[tree] = (count + np.cumsum(is_branch)) * is_branch
            count += int(is_branch.sum())
        return numbers

    def vein_of_branch(self, tree: RootedTree) -> list[str]:
        """The name of the vein that most of each branch is part of, or an empty one."""
        branches = tree.graph.branch_of_point
        names, most = [""] * len(sizes := np.bincount(branches)), sizes / 2
        for name, vein in self.veins.items():
            counts = np.bincount(branches[vein.points], minlength=len(sizes)) if vein.tree is tree else 0 * sizes
            for branch in np.flatnonzero(counts > most).tolist():
                names[branch] = name
        return names

    def tree_named(self, name: str) -> RootedTree | None:
        return self.trees.get(structure_named(name))

    @cached_property
    def _named_veins(self) -> tuple[dict[str, Vein], Branching | None]:
        portal, hepatic = self.tree_named("portal"), self.tree_named("hepatic")
        if not (portal and hepatic and SEGMENTS in self.masks):
            return {}, None
        return name_veins(portal, hepatic, self.cropped[SEGMENTS])

    @property
    def veins(self) -> dict[str, Vein]:
        """The named veins that were found."""
        return self._named_veins[0]

    @property
    def portal_branching(self) -> Branching | None:
        return self._named_veins[1]

    @cached_property
    def parts(self) -> Volume:
        """The cropped segments, with 4a and 4b parted at the height of the left portal vein's outer half."""
        left = self.veins.get("left_portal")
        return with_segment_4_split(self.cropped[SEGMENTS], left.outer_height_mm if left else None)

    @cached_property
    def digests(self) -> dict[str, str]:
        """Each changes with any voxel of its mask, and not with the way that the mask is stored."""
        return dict(zip(self.masks, in_threads(mask_digest, self.masks.values()), strict=True))

    def describe(self) -> dict[str, Any]:
        """The part of summary.json that `load` reads."""
        masks = {
            name: {
                "given": name in self.given,
                "structures": [each.name for each in self.structures if each.mask == name],
                "digest": digest,
            }
            for name, digest in self.digests.items()
        }
        return {"masks": masks, "format_version": FORMAT_VERSION}

    def save(self, folder: Path, summary: Mapping[str, Any] | None = None) -> None:
        """`summary` is the whole of summary.json, with what `describe` gives."""
        in_threads(lambda name: write_volume(self.masks[name], folder / mask_file(name)), self.masks)
        write_json(summary or self.describe(), folder / SUMMARY_FILE)

    @classmethod
    def load(cls, folder: Path, grid: Grid | None = None) -> Self:
        """The masks as they are now, on `grid` or else on the liver's. One that has been edited counts as given."""
        summary = read_summary(folder)
        read = in_threads(lambda name: load_mask(name, folder / mask_file(name)), summary["masks"])
        masks = {}
        for name, mask in zip(summary["masks"], read, strict=True):
            with naming(folder / mask_file(name)):
                masks[name] = mask.matched_to(grid or read[0].grid)
        had_trees = VESSELS not in summary["masks"][VESSELS]["structures"]
        anatomy = cls.of(masks, had_trees or None)
        given = {name for name, stored in summary["masks"].items() if stored["given"]}
        loaded = replace(anatomy, given=frozenset(given | anatomy.edited_since(summary)))
        vars(loaded).update(digests=anatomy.digests)
        return loaded

    def edited_since(self, summary: Mapping[str, Any]) -> set[str]:
        """The masks that are not the ones that the summary describes."""
        if summary["format_version"] > 1:
            return {name for name, digest in self.digests.items() if summary["masks"][name]["digest"] != digest}
        # Format version 1 has no digests, so its volumes must tell.
        stated = {LIVER: (summary[LIVER], 1)} | {name: (facts, 2) for name, facts in summary["trees"].items()}
        return {
            each.mask
            for each in self.structures
            if each.name not in stated
            or round(self.mask_of(each).marked_ml, stated[each.name][1]) != stated[each.name][0]["volume_ml"]
        }


def read_summary(folder: Path) -> dict[str, Any]:
    """A stored result's summary, with what a later format added filled in."""
    with naming(folder / SUMMARY_FILE):
        try:
            summary: dict[str, Any] = json.loads((folder / SUMMARY_FILE).read_bytes())
            if summary.setdefault("format_version", 1) > FORMAT_VERSION:
                raise InputError(f"it has format version {summary['format_version']}. Upgrade hepatree")
            if "masks" not in summary:
                summary["masks"] = {
                    LIVER: {"given": summary[LIVER]["source"] == "given", "structures": [LIVER]},
                    VESSELS: {"given": False, "structures": list(summary["trees"])},
                }
        except InputError:
            raise
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise InputError("this is not the summary of a result of segment, or it is damaged") from error
    return summary


def mask_digest(mask: Volume) -> str:
    digest, mask = hashlib.sha256(), mask.upright()
    if box := marked_box(mask.data):
        digest.update(repr(box).encode() + mask.data[box].astype(np.uint8, order="F").T.data)
    return digest.hexdigest()[:12]
