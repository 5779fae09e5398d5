"""Finding and repairing the wrong labels of a data set."""

from collections.abc import Mapping
from pathlib import Path

from filelock import FileLock

from hepatree.errors import InputError, Problems
from hepatree.io.dataset_json import write_meanings
from hepatree.io.datasets import Case, DataSet, find_cases
from hepatree.io.files import PathLike, refuse_to_overwrite, write_json
from hepatree.io.findings_csv import FINDINGS_FILE, write_findings
from hepatree.io.fingerprints import fingerprint_cases
from hepatree.learning.plan import new_settings
from hepatree.nets.device import choose_device
from hepatree.nets.model import Model, vessel_model
from hepatree.progress import track
from hepatree.repair.auditor import Auditor
from hepatree.repair.judges import Judges
from hepatree.repair.records import (
    AUDIT_SUMMARY_FILE,
    Audit,
    Finding,
)
from hepatree.report.audit import write_report, write_slices
from hepatree.team import Team
from hepatree.verbs.train import train_or_resume

_DEFAULT_MINUTES = 1.0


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
    quiet = quiet or not team.is_leader
    if clean is not None and model is not None:
        raise InputError("give either --clean or --model, not both")
    if minutes is not None and clean is None:
        raise InputError("--minutes is the time to train on --clean, which was not given")
    minutes = new_settings({"minutes": _DEFAULT_MINUTES if minutes is None else minutes}).minutes
    # It is written last, and may hold a reviewer's work by now.
    refuse_to_overwrite(folder, [FINDINGS_FILE])
    cases = find_cases(noisy)
    trusted = [] if clean is None else fingerprint_cases(find_cases(clean), True, quiet)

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
    auditor = Auditor(folder, judges, where, write_slices)
    style = team.on_leader(lambda: auditor.style_of(cases, settings))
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
    team.on_leader(lambda: _write_results(result, cases[0].meanings, folder))
    return result


def _write_results(result: Audit, meanings: Mapping[int, int] | None, folder: Path) -> None:
    if meanings:
        write_meanings(meanings, folder)
    write_json(result.as_json(), folder / AUDIT_SUMMARY_FILE)
    write_report(result, meanings, folder)
    write_findings(map(Finding.as_row, result.findings), folder / FINDINGS_FILE)
