"""Segmenting many scans: a bad one does not stop the others, and a rerun skips those that are done."""

import json
import os
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

from hepatree.errors import InputError, in_words
from hepatree.io.datasets import Case, cases_in
from hepatree.io.files import PathLike, refuse_to_overwrite
from hepatree.io.volumes import IMAGE_SUFFIXES, Series, name_of, read_volume, volume_stem
from hepatree.nets.device import choose_device
from hepatree.nets.model import Model, vessel_model
from hepatree.team import Team
from hepatree.verbs.segment import (
    LIVER_FILE,
    SUMMARY_FILE,
    VESSELS_FILE,
    Segmentation,
    extras_in,
    inputs_digest,
    result_files,
    segment,
)
from hepatree.volume import Volume


class Earlier(Segmentation):
    """The result of an earlier run. Its masks are read when they are first used."""

    def __init__(self, folder: Path, summary: dict[str, Any]) -> None:
        object.__setattr__(self, "summary", summary)
        self._folder = folder

    @cached_property
    def vessels(self) -> Volume:
        return read_volume(self._folder / VESSELS_FILE)

    @cached_property
    def liver(self) -> Volume:
        return read_volume(self._folder / LIVER_FILE)


def segment_many(
    scans: PathLike | Sequence[PathLike | Case],
    out: PathLike,
    *,
    model: Model | PathLike | None = None,
    series: Series = None,
    also: str | Iterable[str] = (),
    report: bool = True,
    device: str | None = None,
) -> Iterator[tuple[str, Segmentation | InputError]]:
    """Segment scans and data sets into `out`/<case>, yielding each case's name and its result or its error.

    A case's own liver mask is used where it has one. Under torchrun, each process takes its share of the cases.
    """
    extras, loaded, team = extras_in(also), vessel_model(model), Team.join()
    choose_device(device)
    refuse_to_overwrite(Path(out), [])
    cases = _cases_of([scans] if isinstance(scans, str | os.PathLike) else scans)
    options: dict[str, Any] = {"model": loaded, "series": series, "also": extras, "report": report, "device": device}
    for case in team.share(cases):
        folder = Path(out) / case.name
        outcome: Segmentation | InputError
        try:
            if case.ct is None:
                raise InputError(f"case {case.name} has no CT")
            if (folder / SUMMARY_FILE).exists():
                outcome = _earlier(folder, inputs_digest(case.ct, case.liver, loaded, series), extras, report)
            else:
                outcome = segment(case.ct, folder, liver=case.liver, **options)
        except Exception as error:
            # A new error, since this one's traceback holds on to the scan.
            subject = "" if isinstance(error, InputError) else f"{name_of(case.ct or '', case.name)}: "
            outcome = InputError(subject + (in_words(error) or f"hepatree failed with {error!r}"))
        yield case.name, outcome


def _earlier(folder: Path, digest: str | None, extras: set[str], report: bool) -> Earlier:
    summary = json.loads((folder / SUMMARY_FILE).read_bytes())
    advice = "Choose another output folder, or move it away"
    if digest is None or summary.get("inputs") != digest:
        raise InputError(f"{folder} exists already, and was made from other files or by another model. {advice}")
    if missing := [name for name in result_files(extras, report) if not (folder / name).exists()]:
        raise InputError(f"{folder} exists already, but without {' and '.join(missing)}. {advice}")
    return Earlier(folder, summary)


def is_data_set(path: Path) -> bool:
    return bool(_cases_with_scans(path))


def _cases_with_scans(path: Path) -> list[Case]:
    """An export may have a mask in it, or a folder that happens to be named ct. That makes it no data set."""
    cases = cases_in(path)
    ct = cases[0].ct if len(cases) == 1 and not (cases[0].liver or cases[0].vessels) else None
    if isinstance(ct, Path) and ct.absolute().parent == path.absolute() and not volume_stem(ct, IMAGE_SUFFIXES):
        return []
    return cases if any(case.ct for case in cases) else []


def _cases_of(scans: Sequence[PathLike | Case]) -> list[Case]:
    cases = []
    for scan in scans:
        if isinstance(scan, Case):
            cases.append(scan)
            continue
        path = Path(scan)
        cases += _cases_with_scans(path) or [
            Case(volume_stem(path) or Path(os.path.normpath(path.absolute())).name, path)
        ]
    # p1/ct.nii.gz and p2/ct.nii.gz are told apart by their folders.
    uses = Counter(case.name for case in cases)
    cases = [
        replace(case, name=case.ct.absolute().parent.name)
        if uses[case.name] > 1 and isinstance(case.ct, Path)
        else case
        for case in cases
    ]
    if clashes := [name for name, count in Counter(case.name for case in cases).items() if count > 1]:
        raise InputError(f"several scans would be written to the folder {clashes[0]!r}. Rename them, or run them apart")
    return cases
