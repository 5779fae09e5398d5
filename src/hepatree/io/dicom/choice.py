"""Which of an export's stacks is meant. Between two that could both be, the user chooses."""

import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from hepatree.errors import InputError, quoted
from hepatree.io.archives import File
from hepatree.io.dicom.frames import PREAMBLE_BYTES, DamagedFile, Frame
from hepatree.io.dicom.stacks import SAME_SLICE_MM, Stack, grouped, stacks_of

_PLANES = ("sagittal", "coronal", "axial")
_MAX_LISTED = 40
_PROJECTIONS = frozenset({"MIP", "MINIP", "MIN IP", "MAX IP", "MAXIMUM", "MINIMUM", "VRT"})
# Those of dual-energy maps, and of other derived quantities.
_OTHER_UNITS = r".*(G/?(ML|CM3|CC)|Z_?EFF|PCT|%)|ED|OD"


class SeveralVolumes(InputError):
    def __init__(self, descriptions: Mapping[str, str], one_study: bool) -> None:
        super().__init__(descriptions, one_study)
        self.descriptions, self.one_study = descriptions, one_study

    def __str__(self) -> str:
        count = len(self.descriptions)
        return f"it holds {count} volumes. Keep one, or choose with --series:{_listing(self.descriptions)}"


def choose(frames: list[Frame], series: str | None, ct_only: bool) -> tuple[str, Stack]:
    """The chosen stack, with the key that --series knows it by."""
    from_ct = [frame for frame in frames if frame.get("Modality", "CT") == "CT"]
    if ct_only and not from_ct:
        raise InputError(f"this is {' and '.join(sorted({str(frame.get('Modality')) for frame in frames}))}, not CT")
    if ct_only:
        reasons = [_why_not_plain_ct(frame) for frame in from_ct]
        if all(reasons):
            raise InputError(f"its images are {' and '.join(sorted(set(reasons)))}, not plain CT slices in HU")
        from_ct = [frame for frame, reason in zip(from_ct, reasons, strict=True) if not reason]
    stacks = stacks_of(from_ct or frames)
    if not stacks:
        raise InputError("its images do not state their position, orientation and spacing")
    volumes = _numbered([stack for stack in stacks if stack.is_volume] or stacks[:1])
    if (
        len(by_uid := [key for key, each in volumes.items() if each.first.get("SeriesInstanceUID") == (series or "")])
        == 1
    ):
        series = by_uid[0]
    if series is not None and series not in volumes:
        raise InputError(f"it holds no volume {series}. Choose with --series from:{_listing(_descriptions(volumes))}")
    if series is None and len(volumes) > 1:
        studies = {tuple(map(each.first.get, ("PatientID", "StudyInstanceUID"))) for each in volumes.values()}
        raise SeveralVolumes(_descriptions(volumes), len(studies) == 1)
    chosen = volumes[key := series or next(iter(volumes))]
    if not chosen.is_volume and len(stacks) > 1:
        raise InputError(f"it holds {len(stacks)} scouts or single slices, but no two that make a volume together")
    _check_complete(chosen, frames, stacks)
    return key, chosen


def _why_not_plain_ct(frame: Frame) -> str:
    if frame.get("SamplesPerPixel", 1) != 1:
        return "colour pictures"
    if projections := _PROJECTIONS.intersection(np.atleast_1d(frame.get("ImageType", ())).tolist()):
        return f"projections ({min(projections)})"
    unit = str(frame.get("RescaleType", "HU")).upper()
    return f"in {unit}" if re.match(_OTHER_UNITS, unit) else ""


def _check_complete(chosen: Stack, frames: list[Frame], stacks: list[Stack]) -> None:
    """Refuse where a slice of the series would be dropped without a word."""
    series = chosen.first.get("SeriesInstanceUID")
    for frame in frames:
        if frame.position is None and (frame.get("SeriesInstanceUID"), frame.size) == (series, chosen.first.size):
            raise InputError(f"{quoted(frame.file.path)} does not state its position, orientation and spacing")
    for stack in stacks:
        lone = stack.first
        is_sibling = all(lone.get(key) == chosen.first.get(key) for key in ("SeriesInstanceUID", "ImageType"))
        if stack is not chosen and len(stack.frames) == 1 and is_sibling and abs(stack.normal @ chosen.normal) > 0.9:
            is_alike = lone.size == chosen.first.size and np.allclose(stack.steps, chosen.steps, atol=1e-3)
            how = "has another size, spacing or orientation than the rest of its series"
            if is_alike:
                is_rival = np.abs(chosen.heights - stack.heights[0]).min() < SAME_SLICE_MM
                how = (
                    "lies in the place of another slice, but differs from it" if is_rival else "lies far from the rest"
                )
            raise InputError(f"{quoted(lone.file.path)} {how}. Remove it, or export the series again")


def check_neighbours(chosen: Sequence[Frame], damaged: list[DamagedFile], others: list[File]) -> None:
    """A broken file beside the chosen ones may be a slice of theirs. So may an empty one that is named like them."""
    folders = {frame.file.path.parent for frame in chosen}
    for error in damaged:
        if error.file.path.parent in folders:
            raise error
    strays = [file for file in others if file.path.parent in folders]
    names = {_without_numbers(frame.file.path) for frame in chosen} if strays else set()
    for file in strays:
        with file.open() as stream:
            # All that is left of a slice may be part of its preamble, or zeros.
            if _without_numbers(file.path) in names and not stream.read(PREAMBLE_BYTES).strip(b"\0DIC"):
                raise InputError(f"{quoted(file.path)} is empty, so a slice is missing. Export it again")


def _without_numbers(path: Path) -> str:
    return re.sub(r"\d+", "0", path.name)


def _numbered(stacks: list[Stack]) -> dict[str, Stack]:
    """By the series number that viewers show, or as 3.1 and 3.2 where volumes share it."""
    by_number = grouped(stacks, lambda stack: int(stack.first.get("SeriesNumber", 0)))
    return {
        f"{number}.{n}" if len(sharing) > 1 else str(number): stack
        for number, sharing in sorted(by_number.items(), key=lambda item: int(str(item[0])))
        for n, stack in enumerate(sharing, start=1)
    }


def _listing(descriptions: Mapping[str, str]) -> str:
    lines = [f"\n  {key}: {text}" for key, text in descriptions.items()]
    return "".join(lines[:_MAX_LISTED]) + ("\n  and more" if len(lines) > _MAX_LISTED else "")


def _descriptions(volumes: dict[str, Stack]) -> dict[str, str]:
    folders = {key: stack.first.file.path.absolute().parent for key, stack in volumes.items()}
    common = os.path.commonpath(list(folders.values()))
    patients = list(dict.fromkeys(stack.first.get("PatientID") for stack in volumes.values()))
    descriptions = {}
    for key, stack in volumes.items():
        first, heights = stack.first, stack.heights
        facts = [
            repr(str(first.header.get("SeriesDescription") or "no description")),
            f"{len(heights)} {_PLANES[np.abs(stack.normal).argmax()]} slices from {heights[0]:g} to {heights[-1]:g} mm",
            f"pixels of {np.linalg.norm(stack.steps[0]):.3g} mm",
            *stack.marks,
        ]
        if (time := re.match(r"(\d\d)(\d\d)(\d\d)", str(first.get("AcquisitionTime", "")))) is not None:
            facts.append(":".join(time.groups()))
        if len(patients) > 1:
            facts.append(f"patient {patients.index(first.get('PatientID')) + 1} of {len(patients)}")
        if str(folders[key]) != common:
            facts.append(f"in {folders[key].relative_to(common)}")
        descriptions[key] = ", ".join(facts)
    return descriptions
