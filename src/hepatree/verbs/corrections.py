"""Taking a corrected result back: from its folder, its Slicer file or its SEG."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hepatree.anatomy.liver_anatomy import SUMMARY_FILE, LiverAnatomy, read_summary
from hepatree.errors import InputError, naming
from hepatree.export.slicer import SLICER_FILE
from hepatree.geometry.grid import Grid
from hepatree.geometry.volume import Volume, volume_digest
from hepatree.io.datasets import cases_in
from hepatree.io.masks import load_mask
from hepatree.io.segments import Segments
from hepatree.io.volumes import read_content
from hepatree.progress import notify
from hepatree.structures import TUMOURS


@dataclass(frozen=True)
class Corrections:
    masks: dict[str, Volume]
    two_trees: bool | None  # None where only the labels' values can tell.
    summary: Mapping[str, Any] | None = None  # Of the result that was corrected, where it is at hand.
    is_export: bool = False  # A file with named segments, which may be one of ours.

    @property
    def lesions_began_as_found(self) -> bool:
        if TUMOURS not in self.masks:
            return True
        return bool(self.summary[TUMOURS]["caveat"]) if self.summary else self.is_export


def read_corrections(source: Path, ct: Volume) -> Corrections:
    if (source / SUMMARY_FILE).exists():
        return _from_result(source, ct)
    if source.is_dir() and len(cases := cases_in(source)) == 1 and (case := cases[0]).masks:
        masks = {name: load_mask(name, each, ct.grid, case.meanings) for name, each in case.masks.items()}
        return Corrections(masks, None)
    content = read_content(source, "mask")
    with naming(source):
        if not isinstance(content, Segments) or not content.structures:
            raise InputError(
                "--from takes a result's folder, or a .seg.nrrd or SEG whose segments are named. "
                "Give a plain label map as --liver or --vessels"
            )
        for number in content.names.keys() - content.structures.keys():
            notify(f"{source}: the segment {content.names[number][0]!r} is not measured")
        return from_segments(content, ct.grid)


def from_segments(segments: Segments, grid: Grid) -> Corrections:
    structures = segments.structures.values()
    masks = {name: load_mask(name, segments.mask(name), grid) for name in segments.mask_names}
    return Corrections(
        masks, None if segments.are_unnamed else not any(each.untold for each in structures), is_export=True
    )


def _from_result(folder: Path, ct: Volume) -> Corrections:
    summary, anatomy = read_summary(folder), LiverAnatomy.load(folder, ct.grid)
    if (theirs := summary.get("scan", {}).get("digest")) not in (None, scan_digest(ct)):
        raise InputError(
            f"{folder} is the result of scan {theirs}, but this is scan {scan_digest(ct)}. "
            "To use its masks even so, give them as --liver and --vessels"
        )
    refuse_edited_slicer_file(folder, anatomy, summary)
    return Corrections(dict(anatomy.masks), anatomy.two_trees, summary)


def refuse_edited_slicer_file(folder: Path, anatomy: LiverAnatomy, summary: Mapping[str, Any]) -> None:
    """A folder stands for its NIfTI masks, so corrections in the Slicer file beside them would be passed over."""
    if not (path := folder / SLICER_FILE).exists():
        return
    drawn, has_further_segments = _read_slicer_file(path, anatomy)
    is_as_written = drawn.masks.keys() == anatomy.masks.keys() and not (
        drawn.edited_since(summary) or has_further_segments
    )
    if drawn.digests != anatomy.digests and not is_as_written:
        raise InputError(
            f"{path} has been edited, and the NIfTI masks beside it do not have those changes. "
            f"To use them, give --from {path}"
        )


def slicer_file_is_current(folder: Path, anatomy: LiverAnatomy) -> bool:
    """Such a file is never written again, since it may also have segments of the user's own."""
    with suppress(InputError):
        return _read_slicer_file(folder / SLICER_FILE, anatomy)[0].digests == anatomy.digests
    return False


def _read_slicer_file(path: Path, beside: LiverAnatomy) -> tuple[LiverAnatomy, bool]:
    content = read_content(path, "mask")
    with naming(path):
        if not isinstance(content, Segments):
            raise InputError("its segments have lost their names")
        masks = from_segments(content, beside.liver.grid).masks
    return LiverAnatomy.of(masks, beside.two_trees), len(content.names) > len(content.structures)


def scan_digest(ct: Volume) -> str:
    return volume_digest(ct, step=4)[:8]
