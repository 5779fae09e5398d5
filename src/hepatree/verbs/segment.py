"""From a CT to its liver and vessel trees."""

import hashlib
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hepatree.errors import InputError, about
from hepatree.export.centrelines import CSV_FILE, VTK_FILE, write_centrelines
from hepatree.export.meshes import GLB_FILE, write_meshes
from hepatree.export.scene import TITLES, Scene
from hepatree.export.seg import SEG_FILE, write_seg
from hepatree.inference.liver import find_liver
from hepatree.inference.summary import Measured, check_enhancement, summarise
from hepatree.inference.vessels import find_vessels
from hepatree.io.dicom.series import DicomVolume
from hepatree.io.files import PathLike, refuse_to_overwrite, together, write_json
from hepatree.io.identity import source_identity
from hepatree.io.masks import load_liver
from hepatree.io.volumes import Series, Source, load_ct, name_of, write_volume
from hepatree.nets.device import choose_device
from hepatree.nets.model import Model, bundled_model, vessel_model
from hepatree.prepare.hounsfield import check_hounsfield
from hepatree.prepare.views import Target
from hepatree.report.scan import PREVIEW_FILE, REPORT_FILE, write_report
from hepatree.volume import Volume

VESSELS_FILE, LIVER_FILE, SUMMARY_FILE = "vessels.nii.gz", "liver.nii.gz", "summary.json"
_EXTRAS = {"seg": [SEG_FILE], "mesh": [GLB_FILE], "centrelines": [VTK_FILE, CSV_FILE]}


@dataclass(frozen=True)
class Segmentation:
    """Both masks are on the CT's own grid."""

    vessels: Volume
    liver: Volume
    summary: dict[str, Any]

    def save(self, out: PathLike) -> None:
        """Write the masks and the summary. For the other files, give `segment` a folder."""
        with together(Path(out)) as folder:
            self._write(folder)

    def _write(self, folder: Path) -> None:
        write_volume(self.vessels, folder / VESSELS_FILE)
        write_volume(self.liver, folder / LIVER_FILE)
        write_json(self.summary, folder / SUMMARY_FILE)


def segment(
    ct: Source,
    out: PathLike | None = None,
    *,
    liver: Source | None = None,
    model: Model | PathLike | None = None,
    series: Series = None,
    also: str | Iterable[str] = (),
    report: bool = True,
    device: str | None = None,
) -> Segmentation:
    """Find the vessel trees of one scan, and write them to the folder `out` if one is given.

    `series` chooses among the volumes of a DICOM export. `also` takes "seg", "mesh" and "centrelines".
    """
    extras = extras_in(also)
    if out is not None:
        meshes = [f"{name}.stl" for name in TITLES if "mesh" in extras]
        refuse_to_overwrite(Path(out), [*result_files(extras, report), *meshes])
    elif extras:
        raise InputError("`also` writes files, so it needs a folder to write them to")
    where, model = choose_device(device), vessel_model(model)
    scan = load_ct(ct, series)
    mask = None if liver is None else load_liver(liver, scan.grid)
    finder = None if mask else bundled_model(Target.LIVER)
    with about(name_of(ct, "the CT")):
        if "seg" in extras and not isinstance(scan, DicomVolume):
            raise InputError("--also seg needs the CT as DICOM files, since a SEG refers to them")
        check_hounsfield(scan)
        mask = mask or find_liver(scan, where)
        found = Measured.of(find_vessels(scan, mask, model, where), scan, mask)
        check_enhancement(found, scan, model, where)
    summary = summarise(found, model, finder)
    summary["inputs"] = inputs_digest(ct, liver, model, series)
    result = Segmentation(found.vessels.labels, mask, summary)
    if out is None:
        return result

    scene = Scene.of(mask, found.vessels, {name: tree["label"] for name, tree in summary["trees"].items()})
    with together(Path(out)) as folder, ThreadPoolExecutor(1) as helper:
        masks = helper.submit(result._write, folder)
        if report:
            write_report(scan, scene, summary, folder)
        if "mesh" in extras:
            write_meshes(scene, folder)
        if "centrelines" in extras:
            write_centrelines(scene, folder)
        if "seg" in extras and isinstance(scan, DicomVolume):
            write_seg(scene, scan, finder is None, folder)
        masks.result()
    return result


def inputs_digest(ct: Source, liver: Source | None, model: Model, series: Series) -> str | None:
    """It changes with the files' paths, sizes and times, the model or the series. Volumes in memory have none."""
    if isinstance(ct, Volume) or isinstance(liver, Volume):
        return None
    facts = [source_identity(ct), source_identity(liver), model.digest, None if series is None else str(series)]
    return hashlib.sha256(repr(facts).encode()).hexdigest()[:12]


def extras_in(also: str | Iterable[str]) -> set[str]:
    """Names, each of which may be a list with commas."""
    text = (also if isinstance(also, str) else ",".join(also)).lower().replace("centerline", "centreline")
    names = set(text.replace(",", " ").split())
    if unknown := sorted(names - set(_EXTRAS)):
        raise InputError(f"--also takes {', '.join(_EXTRAS)}, but not {unknown[0]!r}")
    return names


def result_files(extras: set[str], report: bool) -> list[str]:
    """Those that every such result has."""
    names = [VESSELS_FILE, LIVER_FILE, SUMMARY_FILE, *([REPORT_FILE, PREVIEW_FILE] if report else [])]
    return names + [name for extra in sorted(extras) for name in _EXTRAS[extra]]
