"""From a CT to its liver and vessel trees."""

import os
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from hepatree.errors import InputError, about
from hepatree.inference.liver import find_liver
from hepatree.inference.summary import Measured, check_enhancement, summarise
from hepatree.inference.vessels import find_vessels
from hepatree.io.datasets import Case, find_cases
from hepatree.io.files import PathLike, refuse_to_overwrite, together, write_json
from hepatree.io.volumes import Source, load_ct, load_liver, name_of, volume_stem, write_volume
from hepatree.nets.device import choose_device
from hepatree.nets.model import Model, bundled_model, vessel_model
from hepatree.prepare.hounsfield import check_hounsfield
from hepatree.prepare.views import Target
from hepatree.volume import Volume

_RESULT_FILES = ("vessels.nii.gz", "liver.nii.gz", "summary.json")


@dataclass(frozen=True)
class Segmentation:
    """Both masks are on the CT's own grid."""

    vessels: Volume
    liver: Volume
    summary: dict[str, Any]

    def save(self, out: PathLike) -> None:
        with together(Path(out), _RESULT_FILES) as (vessels, liver, summary):
            write_volume(self.vessels, vessels)
            write_volume(self.liver, liver)
            write_json(self.summary, summary)


def segment(
    ct: Source,
    out: PathLike | None = None,
    *,
    liver: Source | None = None,
    model: Model | PathLike | None = None,
    device: str | None = None,
) -> Segmentation:
    """Find the vessel trees of one scan, and write them to the folder `out` if one is given."""
    if out is not None:
        refuse_to_overwrite(Path(out), _RESULT_FILES)
    where, model = choose_device(device), vessel_model(model)
    scan = load_ct(ct)
    mask = None if liver is None else load_liver(liver, scan.grid)
    finder = None if mask else bundled_model(Target.LIVER)
    with about(name_of(ct, "the CT")):
        check_hounsfield(scan)
        mask = mask or find_liver(scan, where)
        found = Measured.of(find_vessels(scan, mask, model, where), scan, mask)
        check_enhancement(found, scan, model, where)
    result = Segmentation(found.vessels.labels, mask, summarise(found, model, finder))
    if out is not None:
        result.save(out)
    return result


def segment_many(
    scans: PathLike | Sequence[PathLike | Case],
    out: PathLike,
    *,
    model: Model | PathLike | None = None,
    device: str | None = None,
) -> Iterator[tuple[str, Segmentation | InputError]]:
    """Segment files and data sets into `out`/<case>, yielding each case's name and its result or its error.

    A case's own liver mask is used where it has one. A bad scan does not stop the others.
    """
    cases = _cases_of([scans] if isinstance(scans, str | os.PathLike) else scans)
    loaded = vessel_model(model)
    choose_device(device)
    for case in cases:
        try:
            if case.ct is None:
                raise InputError(f"case {case.name} has no CT")
            yield case.name, segment(case.ct, Path(out) / case.name, liver=case.liver, model=loaded, device=device)
        except InputError as error:
            yield case.name, error


def _cases_of(scans: Sequence[PathLike | Case]) -> list[Case]:
    cases = []
    for scan in scans:
        if isinstance(scan, Case):
            cases.append(scan)
        elif (path := Path(scan)).is_dir():
            cases += find_cases(path)
        else:
            cases.append(Case(volume_stem(path) or path.name, path))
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
