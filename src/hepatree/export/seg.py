"""An anatomy as a binary DICOM SEG."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from pydicom import Dataset, uid

from hepatree import __version__
from hepatree.anatomy.liver_anatomy import LiverAnatomy
from hepatree.export.dicom_study import (
    PATIENT_AND_STUDY,
    algorithm_name,
    join_study,
    long_string,
    scan_uids,
    series_description,
    without_dicom_warnings,
)
from hepatree.geometry.voxels import Array, point_index
from hepatree.io.dicom.series import DicomVolume, SourceSlice
from hepatree.planning.summary import model_label
from hepatree.structures import Structure

SEG_FILE = "vessels.dcm"
_SERIES_NUMBER = 900


def write_seg(anatomy: LiverAnatomy, ct: DicomVolume, summary: Mapping[str, Any], folder: Path) -> None:
    """The segments are the anatomy's structures in their order, even where one is empty."""
    import highdicom

    heights = range(*anatomy.box[2].indices(ct.grid.shape[2]))
    slices = [each for each in ct.slices if round(each.place) in heights] or ct.slices[:1]

    def frame_of(source: SourceSlice, structure: Structure) -> Array:
        return np.asarray(structure.label == anatomy.masks[structure.mask].data[..., round(source.place)].T)

    def planes_with(structure: Structure) -> Array:
        held = np.zeros(ct.grid.shape[2], dtype=bool)
        if box := anatomy.boxes[structure.mask].get(structure.label):
            held[box[2]] = (anatomy.masks[structure.mask].data[box] == structure.label).any(axis=(0, 1))
        return held[[round(each.place) for each in slices]]

    # highdicom gets frames of one byte, which only say whether they are empty. With the pixels of a long
    # scan it would take gigabytes, and as long again as the whole command.
    masks = np.stack(list(map(planes_with, anatomy.structures)), axis=1)[:, None, None].repeat(8, axis=2)
    with without_dicom_warnings():
        spacing = ct.grid.spacing_mm
        step = f"{1000 * ct.grid.voxel_ml / spacing[0] / spacing[1]:.7g}"
        in_one_file = slices[0].frame_number is not None
        positions = [highdicom.PlanePositionSequence("PATIENT", each.position_lps.tolist()) for each in slices]
        seg = highdicom.seg.Segmentation(
            _acceptable(ct, slices),
            masks,
            "BINARY",
            [_described(number, each, summary) for number, each in enumerate(anatomy.structures, start=1)],
            plane_positions=positions if in_one_file else None,
            series_instance_uid=uid.generate_uid(None),
            series_number=_SERIES_NUMBER,
            sop_instance_uid=uid.generate_uid(None),
            instance_number=1,
            manufacturer="hepatree",
            manufacturer_model_name="hepatree",
            software_versions=__version__,
            device_serial_number="0",
            content_label="RESEARCH_ONLY",
            specific_character_set="ISO_IR 192",
        )
        # The source's own tags may be missing, or wrong.
        measures = seg.SharedFunctionalGroupsSequence[0].PixelMeasuresSequence[0]
        measures.SliceThickness = measures.SpacingBetweenSlices = step
        seg.SeriesDescription = series_description(summary)
        seg.ContentDescription = long_string(f"Research only. {model_label(summary)}")
        join_study(seg, ct)
        places = point_index(np.array([each.position_lps for each in slices]))
        frames = [
            (
                slices[int(places.query(list(map(float, groups.PlanePositionSequence[0].ImagePositionPatient)))[1])],
                anatomy.structures[groups.SegmentIdentificationSequence[0].ReferencedSegmentNumber - 1],
            )
            for groups in seg.PerFrameFunctionalGroupsSequence
        ]
        # Eight frames always end on a byte.
        bits = (np.stack([frame_of(*frame) for frame in frames[n : n + 8]]) for n in range(0, len(frames), 8))
        seg.Columns, seg.Rows = ct.grid.shape[:2]
        seg.PixelData = b"".join(np.packbits(each, axis=None, bitorder="little").tobytes() for each in bits)
        seg.save_as(folder / SEG_FILE)


def _acceptable(ct: DicomVolume, slices: list[SourceSlice]) -> list[Dataset]:
    """The slices' own headers, less the patient's values: highdicom refuses some that real scans have."""
    uids = scan_uids(ct, "StudyInstanceUID", "SeriesInstanceUID", "FrameOfReferenceUID")
    headers = [Dataset(dict(header.items())) for header in {id(each.header): each.header for each in slices}.values()]
    for header in headers:
        header.file_meta = ct.header.file_meta
        for keyword, value in (dict.fromkeys(PATIENT_AND_STUDY, "") | uids | {"Rows": 1, "Columns": 8}).items():
            header.pop(keyword, None)
            setattr(header, keyword, value)
        header.setdefault("SliceThickness", None)
    return headers


def _described(number: int, structure: Structure, summary: Mapping[str, Any]) -> Any:
    from highdicom import AlgorithmIdentificationSequence, color, seg, sr

    def coded(value: str, meaning: str, scheme: str = "SCT") -> Any:
        return sr.CodedConcept(value, scheme, meaning)

    return seg.SegmentDescription(
        number,
        structure.title,
        coded(*structure.category),
        coded(*structure.snomed),
        "SEMIAUTOMATIC" if summary["masks"][structure.mask]["given"] else "AUTOMATIC",
        AlgorithmIdentificationSequence(
            algorithm_name(structure, summary), coded("123110", "Artificial Intelligence", "DCM"), __version__
        ),
        display_color=color.CIELabColor.from_rgb(*structure.colour),
    )
