"""The files of a result, and which option asks for which."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from hepatree.anatomy.liver_anatomy import SUMMARY_FILE, LiverAnatomy, mask_file
from hepatree.errors import InputError
from hepatree.export.centrelines import CSV_FILE, VTK_FILE, write_centrelines
from hepatree.export.meshes import GLB_FILE, stl_file, write_meshes
from hepatree.export.rtstruct import RTSTRUCT_FILE, write_rtstruct
from hepatree.export.scene import Scene
from hepatree.export.seg import SEG_FILE, write_seg
from hepatree.export.slicer import SLICER_FILE, write_slicer
from hepatree.geometry.volume import Volume
from hepatree.io.dicom.series import DicomVolume
from hepatree.report import scan
from hepatree.report.scan import PREVIEW_FILE, REPORT_FILE
from hepatree.structures import mask_names, possible_structures

REPORT = "report"
# What --also takes, and the files that each always writes.
EXTRAS = {
    "slicer": [SLICER_FILE],
    "seg": [SEG_FILE],
    "rtstruct": [RTSTRUCT_FILE],
    "mesh": [GLB_FILE],
    "centrelines": [VTK_FILE, CSV_FILE],
}
_FILES = {REPORT: [REPORT_FILE, PREVIEW_FILE], **EXTRAS}
_NEED_DICOM = {"seg", "rtstruct"}


def outputs_for(also: str | Iterable[str], report: bool) -> frozenset[str]:
    """`also` holds names, each of which may be a list with commas."""
    text = (also if isinstance(also, str) else ",".join(also)).lower().replace("centerline", "centreline")
    names = set(text.replace(",", " ").split())
    if unknown := sorted(names - set(EXTRAS)):
        raise InputError(f"--also takes {', '.join(EXTRAS)}, but not {unknown[0]!r}")
    return frozenset(names | ({REPORT} if report else set()))


def files_of(outputs: Iterable[str]) -> list[str]:
    """All that these outputs may write. An empty structure has no STL file."""
    files = [name for output in sorted(outputs) for name in _FILES[output]]
    return files + (list(map(stl_file, possible_structures())) if "mesh" in outputs else [])


def core_files() -> list[str]:
    return [*map(mask_file, mask_names()), SUMMARY_FILE]


def outputs_in(folder: Path, whole: bool) -> frozenset[str]:
    """Those of which the folder has every file or, without `whole`, any."""
    test = all if whole else any
    return frozenset(output for output, names in _FILES.items() if test((folder / name).exists() for name in names))


def check_possible(outputs: frozenset[str], ct: Volume) -> None:
    if (wanted := sorted(outputs & _NEED_DICOM)) and not isinstance(ct, DicomVolume):
        raise InputError(f"--also {wanted[0]} needs the CT as DICOM files, since it refers to them")


def write_outputs(
    outputs: frozenset[str], anatomy: LiverAnatomy, ct: Volume, summary: Mapping[str, Any], folder: Path
) -> None:
    scene = Scene(anatomy)
    if REPORT in outputs:
        scan.write_report(ct, scene, summary, folder)
    if "mesh" in outputs:
        write_meshes(scene, folder)
    if "centrelines" in outputs:
        write_centrelines(anatomy, folder)
    if "slicer" in outputs:
        write_slicer(anatomy, folder)
    if "seg" in outputs and isinstance(ct, DicomVolume):
        write_seg(anatomy, ct, summary, folder)
    if "rtstruct" in outputs and isinstance(ct, DicomVolume):
        write_rtstruct(anatomy, ct, summary, folder)
