"""An anatomy as a DICOM RT Structure Set. Its contours part the voxels' centres exactly as the masks do."""

from collections.abc import Iterator, Mapping
from datetime import datetime
from pathlib import Path
from typing import Any

import numpy as np
from pydicom import Dataset, FileMetaDataset, uid

from hepatree import __version__
from hepatree.anatomy.liver_anatomy import LiverAnatomy
from hepatree.export.dicom_study import (
    RESEARCH_ONLY,
    algorithm_name,
    join_study,
    scan_uids,
    series_description,
    without_dicom_warnings,
)
from hepatree.geometry.grid import LPS
from hepatree.geometry.voxels import Array, point_index
from hepatree.io.dicom.series import DicomVolume, SourceSlice
from hepatree.planning.summary import origin_line
from hepatree.structures import Structure

RTSTRUCT_FILE = "rtstruct.dcm"
_SERIES_NUMBER = 901
_DETACHED_STUDY_MANAGEMENT = "1.2.840.10008.3.1.2.3.1"


def write_rtstruct(anatomy: LiverAnatomy, ct: DicomVolume, summary: Mapping[str, Any], folder: Path) -> None:
    with without_dicom_warnings():
        now = datetime.now()
        result = _item(
            SpecificCharacterSet="ISO_IR 192",
            SOPClassUID=uid.RTStructureSetStorage,
            SOPInstanceUID=uid.generate_uid(None),
            SeriesInstanceUID=uid.generate_uid(None),
            Modality="RTSTRUCT",
            SeriesNumber=_SERIES_NUMBER,
            InstanceNumber=1,
            SeriesDescription=series_description(summary),
            OperatorsName="",
            PositionReferenceIndicator="",
            Manufacturer="hepatree",
            SoftwareVersions=__version__,
            StructureSetLabel="RESEARCH_ONLY",
            StructureSetDescription=f"{origin_line(summary)}. {RESEARCH_ONLY}",
            StructureSetDate=f"{now:%Y%m%d}",
            StructureSetTime=f"{now:%H%M%S}",
            ApprovalStatus="UNAPPROVED",
            StructureSetROISequence=[],
            ROIContourSequence=[],
            RTROIObservationsSequence=[],
        )
        join_study(result, ct)
        series = _item(**scan_uids(ct, "SeriesInstanceUID"), ContourImageSequence=list(map(_reference, ct.slices)))
        study = _item(
            ReferencedSOPClassUID=_DETACHED_STUDY_MANAGEMENT,
            ReferencedSOPInstanceUID=result.StudyInstanceUID,
            RTReferencedSeriesSequence=[series],
        )
        result.ReferencedFrameOfReferenceSequence = [
            _item(FrameOfReferenceUID=result.FrameOfReferenceUID, RTReferencedStudySequence=[study])
        ]
        for number, structure in enumerate(anatomy.structures, start=1):
            _add_structure(result, number, structure, summary, list(_contours(anatomy, structure, ct)))
        result.file_meta = FileMetaDataset()
        # With explicit VR, a contour could not be longer than 64 kB.
        result.file_meta.TransferSyntaxUID = uid.ImplicitVRLittleEndian
        result.save_as(folder / RTSTRUCT_FILE, enforce_file_format=True)


def _add_structure(
    result: Dataset, number: int, structure: Structure, summary: Mapping[str, Any], contours: list[Dataset]
) -> None:
    code, meaning = structure.snomed
    result.StructureSetROISequence.append(
        _item(
            ROINumber=number,
            ROIName=structure.title,
            ReferencedFrameOfReferenceUID=result.FrameOfReferenceUID,
            ROIGenerationAlgorithm="SEMIAUTOMATIC" if summary["masks"][structure.mask]["given"] else "AUTOMATIC",
            ROIGenerationDescription=algorithm_name(structure, summary),
        )
    )
    drawn = {"ContourSequence": contours} if contours else {}
    result.ROIContourSequence.append(_item(ReferencedROINumber=number, ROIDisplayColor=list(structure.colour), **drawn))
    result.RTROIObservationsSequence.append(
        _item(
            ObservationNumber=number,
            ReferencedROINumber=number,
            RTROIIdentificationCodeSequence=[_item(CodeValue=code, CodingSchemeDesignator="SCT", CodeMeaning=meaning)],
            RTROIInterpretedType="" if structure.numbered else "ORGAN",
            ROIInterpreter="",
        )
    )


def _contours(anatomy: LiverAnatomy, structure: Structure, ct: DicomVolume) -> Iterator[Dataset]:
    columns, rows, _ = anatomy.boxes[structure.mask].get(structure.label, (slice(0, 0),) * 3)
    steps_lps = ct.grid.affine[:3, :2].T * LPS
    for source in ct.slices:
        plane = anatomy.masks[structure.mask].data[columns, rows, round(source.place)] == structure.label
        for outline in outlines(plane) if plane.any() else []:
            points_lps = source.position_lps + np.add(outline, (columns.start, rows.start)) @ steps_lps
            contour = _item(
                ContourImageSequence=[_reference(source)],
                ContourGeometricType="CLOSED_PLANAR",
                NumberOfContourPoints=len(outline),
            )
            # As bytes, since pydicom would make an object of each number. Implicit VR does not store the "OB".
            text = "\\".join(map("{:.3f}".format, points_lps.ravel().tolist()))
            contour.add_new("ContourData", "OB", text.ljust(len(text) + len(text) % 2).encode())
            yield contour


def outlines(plane: Array) -> Iterator[Array]:
    """One polygon for each piece of a 2D mask, in its indices.

    Programs disagree on whether a contour within another is a hole. So each hole joins the outline
    through a channel of no width, which all of them read alike.
    """
    import contourpy

    generator = contourpy.contour_generator(z=np.pad(plane, 1).T.astype(float), fill_type="OuterOffset")
    pieces: Any = generator.filled(0.5, 2)
    for points, offsets in zip(*pieces, strict=True):
        outline, *holes = (_corners(ring[:-1]) for ring in np.split(points - 1, offsets[1:-1]))
        for hole in holes:
            distances, nearest = map(np.asarray, point_index(outline).query(hole))
            start = int(distances.argmin())
            door = nearest[start]
            outline = np.concatenate([outline[: door + 1], hole[start:], hole[: start + 1], outline[door:]])
        yield outline


def _corners(ring: Array) -> Array:
    steps = np.diff(ring, axis=0, prepend=ring[-1:], append=ring[:1])
    return np.asarray(ring[(steps[1:] != steps[:-1]).any(axis=1)])


def _reference(source: SourceSlice) -> Dataset:
    return _item(
        ReferencedSOPClassUID=source.header.get("SOPClassUID"),
        ReferencedSOPInstanceUID=source.header.get("SOPInstanceUID"),
        **({"ReferencedFrameNumber": source.frame_number} if source.frame_number else {}),
    )


def _item(**values: Any) -> Dataset:
    item = Dataset()
    for keyword, value in values.items():
        setattr(item, keyword, value)
    return item
