"""Finding and repairing the wrong labels of a data set."""

import hashlib
import json
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from filelock import FileLock

from hepatree.errors import InputError, Problems, about
from hepatree.inference.liver import find_liver
from hepatree.inference.summary import Measured, check_enhancement
from hepatree.inference.vessels import Evidence
from hepatree.io.dataset_json import write_meanings
from hepatree.io.datasets import Case, DataSet, find_cases, has_trees, read_case
from hepatree.io.files import PathLike, atomic_folder, refuse_to_overwrite, write_json
from hepatree.io.findings_csv import FINDINGS_FILE, write_findings
from hepatree.io.identity import source_identity
from hepatree.io.masks import load_values
from hepatree.io.volumes import link_volume, name_of, write_volume
from hepatree.learning.folds import identify
from hepatree.learning.plan import new_settings
from hepatree.nets.device import choose_device
from hepatree.nets.model import Model, vessel_model
from hepatree.prepare.hounsfield import check_hounsfield
from hepatree.progress import track
from hepatree.repair.case import find_faults, width_of
from hepatree.repair.edits import Edits
from hepatree.repair.faults import Fault, Kind, Style
from hepatree.repair.judges import Judges
from hepatree.repair.local import repaired
from hepatree.repair.records import RECORD_FILE, SUMMARY_FILE, Audit, CaseRecord, Finding, Noise
from hepatree.report.audit import PICTURES, PICTURES_PER_CASE, write_report
from hepatree.report.snapshots import snapshot
from hepatree.team import Team
from hepatree.verbs.train import train_or_resume
from hepatree.volume import Volume

_STATE_FILE, _REPORT_FILE = ".audit.json", "report.html"
_FORMAT_VERSION = 1
_DEFAULT_MINUTES = 1.0
_STYLE_CASES = 12


def audit(
    noisy: DataSet,
    out: PathLike,
    *,
    clean: DataSet | None = None,
    model: Model | PathLike | None = None,
    minutes: float | None = None,
    device: str | None = None,
    quiet: bool = False,
) -> Audit:
    """Write repaired labels, findings.csv and report.html to `out`. Called again, it carries on where it stopped.

    The judge is trained on `clean` for `minutes`, or is `model`, or else is the bundled model.
    """
    folder, team, where = Path(out), Team.join(), choose_device(device)
    quiet = quiet or not team.leads
    if clean is not None and model is not None:
        raise InputError("give either --clean or --model, not both")
    if minutes is not None and clean is None:
        raise InputError("--minutes is the time to train on --clean, which was not given")
    minutes = new_settings({"minutes": _DEFAULT_MINUTES if minutes is None else minutes}).minutes
    # It is written last, and may hold a reviewer's work by now.
    refuse_to_overwrite(folder, [FINDINGS_FILE])
    cases = find_cases(noisy)
    trusted = [] if clean is None else identify(find_cases(clean), True, quiet)

    def train_judge(on: list[Case], name: str) -> Model:
        (folder / ".judges").mkdir(parents=True, exist_ok=True)
        # Under torchrun, the first process to need a judge trains it.
        with FileLock(folder / ".judges" / f"{name}.lock"):
            return train_or_resume(on, folder / ".judges" / name, minutes=minutes, device=device, quiet=quiet)

    judges = Judges(vessel_model(model), trusted, train_judge)
    settings = {
        "model": judges.fallback.digest,
        "clean": [[each.scan, each.labels] for each in trusted],
        "minutes": minutes,
    }
    auditor = _Auditor(folder, judges, where)
    style = team.lead(lambda: auditor.style_of(cases, settings))
    records = team.share_out(
        lambda share: [auditor.record_of(case, style) for case in track(share, "Auditing", quiet)], cases
    )
    if not any(record.noise for record in records):
        problems = Problems()
        problems.messages = [record.findings[0].note for record in records]
        problems.raise_all()

    result = Audit(
        records, f"a model trained on {len(trusted)} clean cases" if trusted else f"the model {judges.fallback.name}"
    )
    team.lead(lambda: _write_results(result, cases[0].meanings, folder))
    return result


def _write_results(result: Audit, meanings: Mapping[int, int] | None, folder: Path) -> None:
    if meanings:
        write_meanings(meanings, folder)
    write_json(result.as_json(), folder / SUMMARY_FILE)
    write_report(result, folder, folder / _REPORT_FILE)
    write_findings(map(_row, result.findings), folder / FINDINGS_FILE)


@dataclass(frozen=True)
class _Auditor:
    folder: Path
    judges: Judges
    device: torch.device

    def style_of(self, cases: list[Case], settings: dict[str, Any]) -> Style:
        """Measured once and stored, so that a resumed audit judges as the first part did."""
        path = self.folder / _STATE_FILE
        state: dict[str, Any] = {"format_version": _FORMAT_VERSION, "settings": settings}
        if not path.exists():
            refuse_to_overwrite(
                self.folder, [SUMMARY_FILE, _REPORT_FILE, "dataset.json", *(case.name for case in cases)]
            )
            write_json(state, path)
        state = json.loads(path.read_bytes())
        if state["format_version"] > _FORMAT_VERSION:
            raise InputError(
                f"{self.folder} holds an audit of format version {state['format_version']}. Upgrade hepatree"
            )
        if state["settings"] != settings:
            raise InputError(f"{self.folder} holds an audit by another judge. Choose another output folder")
        if "style" in state:
            return Style(**state["style"])
        widths = []
        for case in cases[:: (len(cases) - 1) // _STYLE_CASES + 1]:
            with suppress(InputError):  # The case's own record will say why.
                widths.append(width_of(*self._read(case)[1:]))
        measured = [width for width in widths if width]
        style = Style(has_trees(cases), float(np.median(measured)) if measured else 1.0)
        if widths:
            write_json(state | {"style": asdict(style)}, path)
        return style

    def record_of(self, case: Case, style: Style) -> CaseRecord:
        files = [each for each in (case.ct, case.liver, case.vessels) if not isinstance(each, Volume)]
        source = _digest(case.name, *map(source_identity, files))
        if (self.folder / case.name / RECORD_FILE).exists():
            record = CaseRecord.load(self.folder / case.name)
            if record.source != source:
                raise InputError(f"case {case.name} has changed since it was audited. Remove {self.folder / case.name}")
            return record
        refuse_to_overwrite(self.folder, [case.name])
        try:
            return self._audit(case, style, source)
        except InputError as error:
            # The report may be passed on, so it names the file, but not the folders above it or the series in it.
            note = " ".join(line for line in str(error).splitlines() if not line.startswith("  "))
            for file in map(str, filter(None, files)):
                note = note.replace(file, Path(file).name)
            return CaseRecord(
                case.name, source, None, [Finding(f"N{source}", case.name, Kind.NOT_AUDITED, [], None, 0, 1, note)]
            )

    def _read(self, case: Case) -> tuple[Volume, Volume, Evidence]:
        ct, liver, label = read_case(case, True)
        assert label is not None
        with about(name_of(case.ct or "", "the CT")):
            check_hounsfield(ct)
            judge = self.judges.for_scan(ct)
            evidence = Evidence.of(ct, liver or find_liver(ct, self.device), judge, self.device)
            check_enhancement(Measured.of(evidence.vessels, ct, evidence.liver), ct, judge, self.device)
        return ct, label, evidence

    def _audit(self, case: Case, style: Style, source: str) -> CaseRecord:
        ct, label, evidence = self._read(case)
        assert case.ct is not None
        assert case.vessels is not None
        original = load_values(case.vessels, ct.grid, case.meanings)
        faults = sorted(
            find_faults(ct, label, evidence, style), key=lambda fault: -fault.confidence * len(fault.voxels)
        )
        # What falls on a tumour, or beyond the label's own grid, changes nothing and is no finding.
        sizes = np.bincount(Edits.of(faults, evidence.liver, original, case.meanings).fault, minlength=len(faults))
        faults = [fault for fault, size in zip(faults, sizes, strict=True) if size or fault.kind.is_whole_case]
        edits = Edits.of(faults, evidence.liver, original, case.meanings)
        # An id follows from the repair itself, so that one audit's review cannot be applied to another.
        findings = [
            _finding(f"F{_digest(source, n, fault.voxels.tobytes())}", case, fault, evidence)
            for n, fault in enumerate(faults)
        ]
        record = CaseRecord(case.name, source, _noise(label, repaired(label, faults), evidence.liver), findings)
        with atomic_folder(self.folder / case.name) as folder:
            link_volume(case.ct, ct, folder, "ct")
            link_volume(case.liver or evidence.liver, evidence.liver, folder, "liver")
            write_volume(edits.applied_to(original), folder / "vessels.nii.gz")
            edits.save(folder)
            record.save(folder)
            (folder / PICTURES).mkdir()
            for fault, finding in zip(faults[:PICTURES_PER_CASE], findings, strict=False):
                picture = snapshot(ct, label, fault.voxels, fault.classes, np.array(finding.position_mm))
                (folder / PICTURES / f"{finding.id}.jpg").write_bytes(picture)
        return record


def _finding(name: str, case: Case, fault: Fault, evidence: Evidence) -> Finding:
    """Its position is a voxel of the fault: the one that the model is surest of, and among those the most central."""
    grid = evidence.liver.grid
    places = grid.to_mm(fault.voxels) if len(fault.voxels) else grid.corners_mm.mean(axis=0, keepdims=True)
    sureness = evidence.odds_at(places) * (np.where(fault.classes > 0, 1, -1) if len(fault.voxels) else 1)
    place = places[(sureness - 0.1 * np.linalg.norm(places - places.mean(axis=0), axis=1)).argmax()]
    size_ml, confidence = round(len(fault.voxels) * grid.voxel_ml, 3), round(float(fault.confidence), 3)
    slice_index = round(float(grid.to_index(place)[grid.patient_axes[2]]))
    return Finding(name, case.name, fault.kind, place.round(1).tolist(), slice_index, size_ml, confidence, fault.note)


def _noise(label: Volume, mended: Volume, liver: Volume) -> Noise:
    inside = liver.data > 0
    cells = np.bincount(2 * (label.data[inside] > 0) + (mended.data[inside] > 0), minlength=4)
    return Noise((cells.reshape(2, 2) * liver.grid.voxel_ml).round(3).tolist())


def _digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:10]


def _row(finding: Finding) -> list[object]:
    place = finding.position_mm or ("", "", "")
    return [
        finding.id,
        "",
        finding.case,
        finding.kind,
        *place,
        finding.slice,
        finding.size_ml,
        finding.confidence,
        finding.note,
    ]
