"""A liver's anatomy. Its centrelines, and all that is measured or drawn, follow from its masks alone."""

import hashlib
import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np

from hepatree.anatomy.rooted_tree import RootedTree
from hepatree.errors import InputError, naming
from hepatree.geometry.enclosure import with_contents
from hepatree.geometry.grid import Grid
from hepatree.geometry.volume import Volume
from hepatree.geometry.voxels import Box, bounding_box
from hepatree.io.files import write_json
from hepatree.io.masks import load_mask
from hepatree.io.volumes import write_volume
from hepatree.structures import HEPATIC, LIVER, VESSELS, Structure, mask_names, structures_of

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
        if VESSELS in masks and LIVER in masks:
            masks = {**masks, LIVER: with_contents(masks[LIVER], masks[VESSELS].data)}
        names = [name for name in mask_names() if name in masks]
        structures = tuple(each for name in names for each in structures_of(name, two_trees))
        return cls({name: masks[name] for name in names}, structures, frozenset(given))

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
        boxes = [bounding_box(mask.data, margin=1) for mask in self.masks.values() if mask.data.any()]
        return tuple(
            slice(min(s.start for s in sides), max(s.stop for s in sides)) for sides in zip(*boxes, strict=True)
        )

    @cached_property
    def cropped(self) -> dict[str, Volume]:
        """The masks in that box, and upright, so that nothing depends on how the scan was stored."""
        return {name: mask.crop(self.box).upright() for name, mask in self.masks.items()}

    def mask_of(self, structure: Structure) -> Volume:
        labels = self.cropped[structure.mask]
        return Volume(labels.data == structure.label, labels.grid)

    @cached_property
    def trees(self) -> dict[Structure, RootedTree]:
        return {
            tree: RootedTree.of({each: self.mask_of(each) for each in (tree, *self.trunks_of(tree))})
            for tree in self.structures
            if tree.is_tree
        }

    def trunks_of(self, tree: Structure) -> list[Structure]:
        return [each for each in self.structures if each.continues == tree.name]

    @cached_property
    def digests(self) -> dict[str, str]:
        """Each changes with any voxel of its mask, and not with the way that the mask is stored."""
        return {name: mask_digest(mask) for name, mask in self.masks.items()}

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
        for name, mask in self.masks.items():
            write_volume(mask, folder / mask_file(name))
        write_json({**(summary or {}), **self.describe()}, folder / SUMMARY_FILE)

    @classmethod
    def load(cls, folder: Path, grid: Grid | None = None) -> Self:
        """The masks as they are now, on `grid` or else on the liver's. One that has been edited counts as given."""
        summary = read_summary(folder)
        masks: dict[str, Volume] = {}
        for name in summary["masks"]:
            masks[name] = load_mask(name, folder / mask_file(name), grid)
            grid = masks[name].grid
        had_trees = VESSELS not in summary["masks"][VESSELS]["structures"]
        anatomy = cls.of(masks, had_trees or None)
        given = {name for name, stored in summary["masks"].items() if stored["given"]}
        return replace(anatomy, given=frozenset(given | anatomy.edited_since(summary)))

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
    if mask.data.any():
        box = bounding_box(mask.data)
        digest.update(repr(box).encode() + mask.data[box].astype(np.uint8, order="F").T.data)
    return digest.hexdigest()[:12]
