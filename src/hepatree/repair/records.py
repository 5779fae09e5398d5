"""What an audit says of each case, in the form that is stored and reported."""

import json
from collections.abc import Iterable
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np

from hepatree.errors import InputError
from hepatree.io.files import write_json
from hepatree.repair.faults import FaultKind

RECORD_FILE, AUDIT_SUMMARY_FILE = "audit.json", "summary.json"
STATE_FILE, AUDIT_REPORT_FILE = ".audit.json", "report.html"
# Version 2 stores the grid with each case's edits.
AUDIT_FORMAT_VERSION = 2


@dataclass(frozen=True)
class Finding:
    id: str
    case: str
    kind: FaultKind
    position_mm: list[float]  # RAS+. Empty where the fault has no place.
    slice: int | None  # From 0, along the CT's axis that runs nearest to head and feet.
    size_ml: float
    confidence: float
    note: str

    @property
    def urgency(self) -> tuple[bool, float]:
        # By the odds, so that a sure finding comes before a doubtful one of twice its size.
        return self.kind.is_whole_case, self.size_ml * self.confidence / max(1 - self.confidence, 0.05)

    def as_row(self) -> list[object]:
        """In the columns of findings.csv, with no verdict yet."""
        place = self.position_mm or ("", "", "")
        return [self.id, "", self.case, self.kind, *place, self.slice, self.size_ml, self.confidence, self.note]


@dataclass(frozen=True)
class Noise:
    """Millilitres of liver, by the given label (row) and the repaired one (column): background, then vessel."""

    joint_ml: list[list[float]]

    @classmethod
    def total(cls, parts: Iterable["Noise"]) -> Self:
        return cls(sum((np.array(part.joint_ml) for part in parts), np.zeros((2, 2))).tolist())

    @property
    def missing(self) -> float:
        """The share of the true vessels that the label lacks."""
        (_, added), (_, kept) = self.joint_ml
        return added / (added + kept) if added else 0.0

    @property
    def false(self) -> float:
        """The share of the label that is no vessel."""
        removed, kept = self.joint_ml[1]
        return removed / (removed + kept) if removed else 0.0

    @property
    def disagreement(self) -> float:
        """1 − Dice, between the label and its repair."""
        (_, added), (removed, kept) = self.joint_ml
        return (added + removed) / (added + removed + 2 * kept) if added + removed else 0.0

    def as_json(self) -> dict[str, Any]:
        joint = np.array(self.joint_ml) / (np.sum(self.joint_ml) or 1)
        return {"missing": round(self.missing, 4), "false": round(self.false, 4), "joint": joint.round(6).tolist()}

    def __str__(self) -> str:
        return f"{self.missing:.0%} missing, {self.false:.0%} false"


@dataclass(frozen=True)
class CaseRecord:
    case: str
    source: str  # A digest of the input files' identity, to notice when they change.
    noise: Noise | None
    findings: list[Finding]  # The most urgent first.

    @property
    def whole_case_fault(self) -> Finding | None:
        return next((finding for finding in self.findings if finding.kind.is_whole_case), None)

    def save(self, folder: Path) -> None:
        write_json(asdict(self), folder / RECORD_FILE)

    @classmethod
    def load(cls, folder: Path) -> Self:
        stored = json.loads((folder / RECORD_FILE).read_bytes())
        findings = [Finding(**finding | {"kind": FaultKind(finding["kind"])}) for finding in stored["findings"]]
        return cls(stored["case"], stored["source"], Noise(**stored["noise"]), findings)


@dataclass(frozen=True)
class Audit:
    records: list[CaseRecord]
    judge: str

    @property
    def cases(self) -> list[CaseRecord]:
        """The worst first."""
        return sorted(
            self.records,
            key=lambda record: (record.whole_case_fault is not None, record.noise.disagreement if record.noise else 1),
            reverse=True,
        )

    @property
    def findings(self) -> list[Finding]:
        """Faults of whole cases first, then by the volume that is likely wrong."""
        return sorted(
            (each for record in self.records for each in record.findings), key=lambda each: each.urgency, reverse=True
        )

    @property
    def noise(self) -> Noise:
        return Noise.total(record.noise for record in self.records if record.noise)

    def as_json(self) -> dict[str, Any]:
        cases = [
            {
                "case": record.case,
                **(record.noise.as_json() if record.noise else {}),
                "findings": len(record.findings),
                **({} if record.noise else {"not_audited": record.findings[0].id}),
                "whole_case_fault": record.whole_case_fault and record.whole_case_fault.kind,
            }
            for record in self.cases
        ]
        return {"judge": self.judge, "noise": self.noise.as_json(), "cases": cases}


def read_state(folder: Path) -> dict[str, Any]:
    """An audit's settings. A copy of the folder may lack this hidden file."""
    state: dict[str, Any] = json.loads((folder / STATE_FILE).read_bytes()) if (folder / STATE_FILE).exists() else {}
    if state.get("format_version", 1) > AUDIT_FORMAT_VERSION:
        raise InputError(f"{folder} holds an audit of format version {state['format_version']}. Upgrade hepatree")
    return state


def unaudited_ids(folder: Path) -> list[str]:
    """The findings that say why a case has no folder."""
    cases = json.loads((folder / AUDIT_SUMMARY_FILE).read_bytes())["cases"]
    return [case["not_audited"] for case in cases if "not_audited" in case]
