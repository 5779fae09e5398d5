"""From a CT to the anatomy of its liver."""

import hashlib
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from enum import StrEnum
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np
import torch

from hepatree.anatomy.liver_anatomy import SUMMARY_FILE, LiverAnatomy, mask_digest, mask_file, read_summary
from hepatree.errors import InputError, naming
from hepatree.export.slicer import SLICER_FILE
from hepatree.geometry.volume import Volume
from hepatree.inference.analysis import analyse
from hepatree.inference.series_choice import read_portal_venous
from hepatree.io.datasets import Case, read_case
from hepatree.io.dicom.series import DicomVolume
from hepatree.io.files import PathLike, atomic_files, refuse_to_overwrite, write_json
from hepatree.io.identity import source_identity
from hepatree.io.masks import load_mask
from hepatree.io.volumes import ImageLike, Series, as_source, load_ct, name_of, write_volume
from hepatree.nets.device import choose_device
from hepatree.nets.model import ModelChoice, Models
from hepatree.planning.summary import Provenance, summarise
from hepatree.prepare.framing import Target
from hepatree.structures import LIVER, SEGMENTS, TUMOURS, VESSELS
from hepatree.verbs.corrections import (
    Corrections,
    read_corrections,
    refuse_edited_slicer_file,
    scan_digest,
    slicer_file_is_current,
)
from hepatree.verbs.result_files import (
    REPORT,
    check_possible,
    core_files,
    files_of,
    outputs_for,
    outputs_in,
    write_outputs,
)
from hepatree.verbs.segmentation import Segmentation

MAX_NAME_LENGTH = 200


@dataclass(frozen=True)
class Options:
    """What all the scans of a batch share."""

    models: Models
    device: torch.device
    outputs: frozenset[str]
    name: str | None = None
    force: bool = False
    unchecked: bool = False

    def __post_init__(self) -> None:
        if self.name is not None and not (self.name.isprintable() and len(self.name) <= MAX_NAME_LENGTH):
            raise InputError(f"--name takes one line of at most {MAX_NAME_LENGTH} characters")


@dataclass(frozen=True)
class Request:
    case: Case  # Its masks are the given ones.
    series: Series = None
    corrected: Path | None = None  # What --from names.
    notes: tuple[str, ...] = ()
    lesions_at: tuple[tuple[float, ...], ...] = ()

    def digest(self, models: Models) -> str | None:
        """It changes with the files' paths, sizes and times, the model or the series. Volumes in memory have none."""
        case = self.case
        further = [each for name, each in case.masks.items() if name != LIVER] + [self.corrected] * bool(self.corrected)
        if any(isinstance(each, Volume) for each in (case.ct, case.liver, *further)):
            return None
        series = None if self.series is None else str(self.series)
        facts = [source_identity(case.ct), source_identity(case.liver), models.digest, series, *self.lesions_at]
        return hashlib.sha256(repr([*facts, *map(source_identity, further)]).encode()).hexdigest()[:12]

    def read_ct(self) -> Volume:
        assert self.case.ct is not None
        return load_ct(self.case.ct, self.series)


class State(StrEnum):
    DONE = "done"
    UPDATED = "updated"  # An earlier result was measured again, or got further files.
    SKIPPED = "skipped"
    FAILED = "failed"


def segment(
    ct: ImageLike,
    out: PathLike | None = None,
    *,
    liver: "ImageLike | None" = None,
    vessels: "ImageLike | None" = None,
    tumours: "ImageLike | None" = None,
    segments: "ImageLike | None" = None,
    from_: PathLike | None = None,
    tumour_at: Sequence[Any] = (),
    model: ModelChoice = None,
    series: Series = None,
    name: str | None = None,
    also: str | Iterable[str] = (),
    report: bool = True,
    force: bool = False,
    unchecked: bool = False,
    device: str | None = None,
) -> Segmentation:
    """Find the anatomy in one scan, and write it to the folder `out` if one is given.

    Masks that are given, singly or all at once as `from_`, are used as they are. `tumour_at` lists RAS+ points
    around which to outline a lesion. `series` chooses among the volumes of a DICOM export.
    `also` takes "slicer", "seg", "rtstruct", "mesh" and "centrelines".
    """
    outputs = outputs_for(also, report)
    if out is None and outputs - {REPORT}:
        raise InputError("`also` writes files, so it needs a folder to write them to")
    options = Options(Models.of(model), choose_device(device), outputs, name, force, unchecked)
    others = {name: mask for name, mask in ((TUMOURS, tumours), (SEGMENTS, segments)) if mask is not None}
    case = Case("scan", as_source(ct), as_source(liver), as_source(vessels), other_masks=others)
    request = Request(case, series, None if from_ is None else Path(from_), lesions_at=_points(tumour_at))
    return segment_one(request, None if out is None else Path(out), options)[1]


def _points(given: Any) -> tuple[tuple[float, ...], ...]:
    """One point or several, each as three numbers or as the text "R,A,S"."""
    listed = [given] if isinstance(given, str) or (len(given) and isinstance(given[0], Real)) else given
    points = []
    for point in listed:
        try:
            numbers = np.array(point.split(",") if isinstance(point, str) else point, dtype=float)
        except (ValueError, TypeError):
            numbers = np.zeros(0)
        if numbers.shape != (3,) or not np.isfinite(numbers).all():
            raise InputError(f"--tumour-at takes three numbers, as R,A,S in millimetres, but not {point!r}")
        points.append(tuple(numbers.tolist()))
    return tuple(points)


def segment_one(request: Request, folder: Path | None, options: Options) -> tuple[State, Segmentation]:
    if folder is None:
        anatomy, ct, summary = _analysed(request, options)
        return State.DONE, Segmentation.of(anatomy, summary, ct)
    earlier = read_summary(folder) if (folder / SUMMARY_FILE).exists() else None
    if earlier and not options.force:
        return _carried_on(request, folder, earlier, options)
    # With --force, files of the earlier result that were not asked for again would be stale.
    ours = [*core_files(), *files_of(outputs_in(folder, whole=False))] if earlier else []
    refuse_to_overwrite(folder, {*core_files(), *files_of(options.outputs)} - set(ours))
    with atomic_files(folder, replacing=ours, last=SUMMARY_FILE) as partial, ThreadPoolExecutor(1) as helper:
        anatomy, ct, summary = _analysed(request, options)
        outputs = options.outputs
        if earlier and VESSELS in anatomy.given and earlier.get("scan", {}).get("digest") == summary["scan"]["digest"]:
            # A correction in place stands for the result that it corrects, and keeps its name and its files.
            summary |= {
                "corrects": earlier.get("corrects", earlier["inputs"]),
                "name": summary["name"] or earlier["name"],
            }
            outputs |= outputs_in(folder, whole=False)
            if slicer_file_is_current(folder, anatomy):
                outputs -= {"slicer"}
                ours.remove(SLICER_FILE)
            check_possible(outputs, ct)
        saved = helper.submit(anatomy.save, partial, summary)
        write_outputs(outputs, anatomy, ct, summary, partial)
        saved.result()
    return State.DONE, Segmentation.of(anatomy, summary, ct)


def _analysed(request: Request, options: Options) -> tuple[LiverAnatomy, Volume, dict[str, Any]]:
    case, models, model = request.case, options.models, options.models[Target.VESSELS]
    ct, series_choice = read_portal_venous(case, request.series, options.device)
    ct, given = read_case(replace(case, ct=ct), case.masks)
    corrections = read_corrections(request.corrected, ct) if request.corrected else Corrections({}, None)
    two_trees = corrections.two_trees if VESSELS not in given else None
    with naming(name_of(case.ct or "", "the CT")):
        check_possible(options.outputs, ct)
        found = analyse(
            ct,
            corrections.masks | given,
            models,
            options.device,
            two_trees=two_trees,
            checked=not options.unchecked,
            lesions_at=list(map(np.array, request.lesions_at)),
        )
        origin = Provenance(
            scan_digest(ct),
            series=ct.series_key if isinstance(ct, DicomVolume) else None,
            phase=found.phase,
            name=options.name or (corrections.summary or {}).get("name"),
            liver_model=None if LIVER in found.anatomy.given else models[Target.LIVER].name,
            model=model.name if found.evidence else None,
            model_digest=model.digest if found.evidence else None,
            inputs=request.digest(models),
            unchecked=options.unchecked,
            series_choice=series_choice,
            notes=(
                *(f"It would have been refused, but for --unchecked: {each}." for each in found.doubts),
                *request.notes,
            ),
            lesions_began_as_found=TUMOURS not in given and corrections.lesions_began_as_found,
            mask_models={
                str(target): models[target].name
                for target in Target
                if target is not Target.VESSELS and target in found.anatomy.masks.keys() - found.anatomy.given
            },
        )
        return found.anatomy, ct, summarise(found.anatomy, ct, origin)


def _carried_on(
    request: Request, folder: Path, earlier: dict[str, Any], options: Options
) -> tuple[State, Segmentation]:
    """Bring an earlier result of the same request up to date. Its masks stay as they are."""
    digest = request.digest(options.models)
    if digest is None or digest not in (earlier.get("inputs"), earlier.get("corrects")):
        made = "from other files, by another model or with other masks" if digest else "earlier"
        raise InputError(
            f"{folder} exists already, and holds a result that was made {made}. "
            "Choose another output folder, or replace it with --force"
        )
    anatomy = LiverAnatomy.load(folder)
    request = replace(request, series=earlier.get("scan", {}).get("series") or request.series)
    refuse_edited_slicer_file(folder, anatomy, earlier)
    missing = options.outputs - outputs_in(folder, whole=True)
    is_renamed = options.name not in (None, earlier.get("name"))
    is_stale = anatomy.edited_since(earlier) or is_renamed or (missing and "scan" not in earlier)
    if not (is_stale or missing):
        return State.SKIPPED, Segmentation.of(anatomy, earlier, request.read_ct)

    ct, summary, outputs = request.read_ct(), earlier, missing
    anatomy = LiverAnatomy.load(folder, ct.grid)
    replaced = files_of(missing & outputs_in(folder, whole=False))
    if is_stale:
        # After an edit, lesions may have other numbers, and the segments follow the liver.
        derived = [name for name in (TUMOURS, SEGMENTS) if _differs_from_file(anatomy, name, folder)]
        origin = Provenance.from_summary(earlier, scan_digest(ct))
        summary = summarise(anatomy, ct, replace(origin, name=options.name or origin.name))
        summary |= {key: earlier[key] for key in ["corrects"] if key in earlier}
        stale = outputs_in(folder, whole=False) - ({"slicer"} if slicer_file_is_current(folder, anatomy) else set())
        outputs, replaced = outputs | stale, [SUMMARY_FILE, *files_of(stale), *map(mask_file, derived)]
    with naming(name_of(request.case.ct or "", "the CT")):
        check_possible(outputs, ct)
    with atomic_files(folder, replacing=replaced, last=SUMMARY_FILE) as partial:
        write_outputs(outputs, anatomy, ct, summary, partial)
        if is_stale:
            for name in derived:
                write_volume(anatomy.masks[name], partial / mask_file(name))
            write_json(summary, partial / SUMMARY_FILE)
    return State.UPDATED, Segmentation.of(anatomy, summary, ct)


def _differs_from_file(anatomy: LiverAnatomy, name: str, folder: Path) -> bool:
    return name in anatomy.masks and anatomy.digests[name] != mask_digest(
        load_mask(name, folder / mask_file(name), anatomy.liver.grid)
    )
