"""Auditing one case at a time into a folder, so that an interrupted audit carries on."""

from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch

from hepatree.anatomy.liver_anatomy import LiverAnatomy
from hepatree.errors import InputError, naming, without_paths
from hepatree.geometry.volume import Volume
from hepatree.inference.analysis import analyse
from hepatree.inference.vessels import VesselEvidence
from hepatree.io.datasets import Case, has_trees, read_case
from hepatree.io.files import atomic_folder, refuse_to_overwrite, write_json
from hepatree.io.identity import source_identity
from hepatree.io.masks import load_values
from hepatree.io.volumes import link_volume, name_of, write_volume
from hepatree.nets.model import Models
from hepatree.prepare.hounsfield import check_hounsfield
from hepatree.repair.case import find_faults, width_of
from hepatree.repair.edits import Edits
from hepatree.repair.faults import FaultKind, LabelStyle
from hepatree.repair.findings import finding_of, noise_between, short_digest
from hepatree.repair.judges import Judges
from hepatree.repair.local import repaired
from hepatree.repair.records import (
    AUDIT_FORMAT_VERSION,
    AUDIT_REPORT_FILE,
    AUDIT_SUMMARY_FILE,
    RECORD_FILE,
    STATE_FILE,
    CaseRecord,
    Finding,
    read_state,
)
from hepatree.structures import TRUNKS, TUMOURS, VESSELS

_STYLE_CASES = 12


@dataclass(frozen=True)
class Auditor:
    folder: Path
    judges: Judges
    device: torch.device
    draw_case: Callable[[Path, Mapping[int, int] | None, Volume], None]  # Into its folder, while its CT is at hand.

    def style_of(self, cases: list[Case], settings: dict[str, Any]) -> LabelStyle:
        """Measured once and stored, so that a resumed audit judges as the first part did."""
        path = self.folder / STATE_FILE
        state: dict[str, Any] = {"format_version": AUDIT_FORMAT_VERSION, "settings": settings}
        if not path.exists():
            refuse_to_overwrite(
                self.folder, [AUDIT_SUMMARY_FILE, AUDIT_REPORT_FILE, "dataset.json", *(case.name for case in cases)]
            )
            write_json(state, path)
        state = read_state(self.folder)
        if state["settings"] != settings:
            raise InputError(f"{self.folder} holds an audit by another judge. Choose another output folder")
        if "style" in state:
            return LabelStyle(**state["style"])
        widths = []
        for case in cases[:: (len(cases) - 1) // _STYLE_CASES + 1]:
            with suppress(InputError):  # The case's own record will say why.
                widths.append(width_of(*self._read(case)[1:3]))
        measured = [width for width in widths if width]
        style = LabelStyle(has_trees(cases), float(np.median(measured)) if measured else 1.0)
        if widths:
            write_json(state | {"style": asdict(style)}, path)
        return style

    def record_of(self, case: Case, style: LabelStyle) -> CaseRecord:
        files = [each for each in (case.ct, case.liver, case.vessels) if not isinstance(each, Volume)]
        source = short_digest(case.name, *map(source_identity, files))
        if (self.folder / case.name / RECORD_FILE).exists():
            record = CaseRecord.load(self.folder / case.name)
            if record.source != source:
                raise InputError(f"case {case.name} has changed since it was audited. Remove {self.folder / case.name}")
            return record
        refuse_to_overwrite(self.folder, [case.name])
        try:
            return self._audit(case, style, source)
        except InputError as error:
            note = without_paths(str(error), files)
            return CaseRecord(
                case.name, source, None, [Finding(f"N{source}", case.name, FaultKind.NOT_AUDITED, [], None, 0, 1, note)]
            )

    def _read(self, case: Case, wanted: Collection[str] = ()) -> tuple[Volume, Volume, VesselEvidence, LiverAnatomy]:
        ct, masks = read_case(case, [VESSELS])
        label = masks.pop(VESSELS)
        with naming(name_of(case.ct or "", "the CT")):
            check_hounsfield(ct)
            found = analyse(ct, masks, Models.of(self.judges.for_scan(ct)), self.device, wanted=wanted)
        assert found.evidence is not None
        return ct, label, found.evidence, found.anatomy

    def _audit(self, case: Case, style: LabelStyle, source: str) -> CaseRecord:
        ct, label, evidence, rooted = self._read(case, [TRUNKS, TUMOURS])
        assert case.ct is not None
        assert case.vessels is not None
        original = load_values(case.vessels, ct.grid, case.meanings)
        faults = sorted(
            find_faults(ct, label, evidence, rooted, style), key=lambda fault: -fault.confidence * len(fault.voxels)
        )
        # What falls on a tumour, or beyond the label's own grid, changes nothing and is no finding.
        sizes = np.bincount(Edits.of(faults, evidence.liver, original, case.meanings).fault, minlength=len(faults))
        faults = [fault for fault, size in zip(faults, sizes, strict=True) if size or fault.kind.is_whole_case]
        edits = Edits.of(faults, evidence.liver, original, case.meanings)
        # An id follows from the repair itself, so that one audit's review cannot be applied to another.
        findings = [
            finding_of(f"F{short_digest(source, n, fault.voxels.tobytes())}", case.name, fault, evidence)
            for n, fault in enumerate(faults)
        ]
        record = CaseRecord(case.name, source, noise_between(label, repaired(label, faults), evidence.liver), findings)
        with atomic_folder(self.folder / case.name) as folder:
            link_volume(case.ct, ct, folder, "ct")
            write_volume(evidence.liver, folder / "liver.nii.gz")
            write_volume(edits.applied_to(original), folder / "vessels.nii.gz")
            edits.save(folder)
            record.save(folder)
            self.draw_case(folder, case.meanings, ct)
        return record
