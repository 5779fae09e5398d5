"""Segmenting many scans: a bad one does not stop the others, and a rerun skips those that are done."""

import os
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from hepatree.anatomy.liver_anatomy import SUMMARY_FILE, LiverAnatomy, read_summary
from hepatree.errors import InputError, message_for, without_paths
from hepatree.io.datasets import Case, cases_in, find_cases, loose_volumes
from hepatree.io.files import PathLike, refuse_to_overwrite
from hepatree.io.volumes import IMAGE_SUFFIXES, Series, name_of, volume_stem
from hepatree.nets.device import choose_device
from hepatree.nets.model import ModelChoice, Models
from hepatree.report.measurements_csv import MEASUREMENTS_FILE, is_ours, write_measurements
from hepatree.report.text import Outcome
from hepatree.structures import LIVER
from hepatree.team import Team
from hepatree.verbs.result_files import outputs_for
from hepatree.verbs.segment import Options, Request, State, segment_one
from hepatree.verbs.segmentation import Segmentation

_LABELS_NOT_USED = "This case has labels of its own, and these figures are not from them. To measure them, give --from."


def segment_many(
    scans: PathLike | Sequence[PathLike | Case],
    out: PathLike,
    *,
    from_: PathLike | None = None,
    model: ModelChoice = None,
    series: Series | Mapping[Any, Series] = None,
    name: str | None = None,
    also: str | Iterable[str] = (),
    report: bool = True,
    force: bool = False,
    unchecked: bool = False,
    device: str | None = None,
    on_outcome: Callable[[Outcome], None] = lambda outcome: None,
) -> Iterator[tuple[str, Segmentation | InputError]]:
    """Segment scans and data sets into `out`/<case>, yielding each case's name and its result or its error.

    A case's own liver mask is used where it has one. `from_` holds results or labels by the cases' names.
    `series` may map a case's name to its series, and None to that of the others. measurements.csv is
    written after the last case. Under torchrun, each process takes its share of the cases.
    """
    folder, team = Path(out), Team.join()
    options = Options(Models.of(model), choose_device(device), outputs_for(also, report), name, force, unchecked)
    has_table = (folder / MEASUREMENTS_FILE).exists() and is_ours(folder / MEASUREMENTS_FILE)
    refuse_to_overwrite(folder, [] if has_table else [MEASUREMENTS_FILE])
    cases = _cases_of([scans] if isinstance(scans, str | os.PathLike) else scans, folder)
    choices: Mapping[Any, Series] = series if isinstance(series, Mapping) else {None: series}
    if unknown := sorted(each for each in choices.keys() - {case.name for case in cases} if each is not None):
        raise InputError(f"--series names the case {unknown[0]!r}, which is not among these scans")
    labelled = {} if from_ is None else {case.name: case for case in find_cases(from_)}
    outcomes = []
    for case in team.share(cases):
        result: Segmentation | InputError
        try:
            request = _request(case, choices.get(case.name, choices.get(None)), from_, labelled)
            state, result = segment_one(request, folder / case.name, options)
            outcomes.append(Outcome(case.name, state, result.summary))
        except Exception as error:
            # A new error, since this one's traceback holds on to the scan.
            subject = "" if isinstance(error, InputError) else f"{name_of(case.ct or '', case.name)}: "
            result = InputError(subject + (message_for(error) or f"hepatree failed with {error!r}"))
            reason = without_paths(str(result), [case.ct, *case.masks.values(), from_, folder / case.name])
            outcomes.append(Outcome(case.name, State.FAILED, None, reason))
        on_outcome(outcomes[-1])
        yield case.name, result
    outcomes = sorted((each for share in team.gather(outcomes) for each in share), key=lambda each: each.case)
    team.on_leader(lambda: write_measurements([*_other_results(folder, outcomes), *outcomes], folder))


def _request(case: Case, series: Series, from_: PathLike | None, labelled: Mapping[str, Case]) -> Request:
    if case.ct is None:
        raise InputError(f"case {case.name} has no CT")
    if from_ is None:
        notes = (_LABELS_NOT_USED,) if case.masks.keys() - {LIVER} else ()
        return Request(Case(case.name, case.ct, case.liver), series, notes=notes)
    if (Path(from_) / case.name / SUMMARY_FILE).exists():
        return Request(Case(case.name, case.ct), series, Path(from_) / case.name)
    if case.name not in labelled or not labelled[case.name].masks:
        raise InputError(f"{from_} has no masks for the case {case.name}")
    return Request(replace(labelled[case.name], ct=case.ct, liver=labelled[case.name].liver or case.liver), series)


def _other_results(folder: Path, outcomes: Sequence[Outcome]) -> Iterator[Outcome]:
    """Those that an earlier batch left in the folder keep their rows, as long as their masks are as they were."""
    done = {each.case for each in outcomes}
    for path in sorted(folder.glob(f"[!.]*/{SUMMARY_FILE}")):
        if path.parent.name not in done:
            with suppress(InputError):
                summary = read_summary(path.parent)
                if LiverAnatomy.load(path.parent).edited_since(summary):
                    yield Outcome(path.parent.name, State.FAILED, None, "its masks were edited. Segment it again")
                else:
                    yield Outcome(path.parent.name, "earlier", summary)


def is_data_set(path: Path) -> bool:
    return bool(_cases_with_scans(path))


def _cases_with_scans(path: Path) -> list[Case]:
    """An export may have a mask in it, or a folder that happens to be named ct. That makes it no data set."""
    cases = cases_in(path)
    loose = loose_volumes(path / "imagesTs" if cases else path)
    if clashes := loose.keys() & {case.name for case in cases}:
        raise InputError(f"{path}: the case {min(clashes)} is in both imagesTr and imagesTs")
    cases += [Case(name, ct) for name, ct in loose.items()]
    ct = cases[0].ct if len(cases) == 1 and not (cases[0].liver or cases[0].vessels) else None
    if isinstance(ct, Path) and ct.absolute().parent == path.absolute() and not volume_stem(ct, IMAGE_SUFFIXES):
        return []
    return cases if any(case.ct for case in cases) else []


def _cases_of(scans: Sequence[PathLike | Case], out: Path) -> list[Case]:
    cases = []
    for scan in scans:
        if isinstance(scan, Case):
            cases.append(scan)
            continue
        path = Path(scan)
        if len(scans) > 1 and path.resolve() == out.resolve():  # A rerun of `segment patients/* -o patients/out`.
            continue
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
