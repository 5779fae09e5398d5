"""A result as a DICOM SEG. It is the one output that holds the patient's details, which a PACS files it by."""

import warnings
from pathlib import Path
from typing import Any

import numpy as np
from pydicom import Dataset, uid

from hepatree import __version__
from hepatree.export.scene import COLOURS, TITLES, Scene
from hepatree.io.dicom.series import DicomVolume, SourceSlice
from hepatree.volume import LPS, Array

SEG_FILE = "vessels.dcm"
_SERIES_NUMBER = 900
# SNOMED CT.
_ANATOMICAL_STRUCTURE = ("91723000", "Anatomical Structure")
_CODES = {
    "liver": ("10200004", "Liver"),
    "portal": ("32764006", "Portal vein"),
    "hepatic": ("8993003", "Hepatic vein"),
    "vessels": ("29092000", "Vein"),
}
# The standard wants these, if only empty.
_REQUIRED = (
    *("PatientID", "PatientName", "PatientBirthDate", "PatientSex"),
    *("AccessionNumber", "StudyID", "StudyDate", "StudyTime", "ReferringPhysicianName"),
)
_OPTIONAL = (
    *("IssuerOfPatientID", "PatientIdentityRemoved", "DeidentificationMethod", "StudyDescription"),
    *("PositionReferenceIndicator", "LossyImageCompression", "LossyImageCompressionRatio"),
    "LossyImageCompressionMethod",
)


def write_seg(scene: Scene, ct: DicomVolume, liver_given: bool, folder: Path) -> None:
    """Segment 1 is the liver, and the trees follow in the order of their labels, even where one is empty."""
    import highdicom

    def mask_of(source: SourceSlice, segment: int) -> Array:
        plane = round(source.place)
        return np.asarray(
            scene.liver.data[..., plane] > 0 if segment == 1 else scene.vessels.data[..., plane] == segment - 1
        )

    slices = [each for each in ct.slices if mask_of(each, 1).any()] or ct.slices[:1]
    # highdicom learns only which frames there are. It would need gigabytes for the pixels of a long scan.
    masks = np.array([[[[mask_of(each, n).any() for n in range(1, len(scene.trees) + 2)]] * 8] for each in slices])
    names = ["liver", *scene.trees]
    with warnings.catch_warnings():
        # They are about the source's values, and quote them.
        warnings.filterwarnings("ignore", module="pydicom|highdicom")
        shared = _shared_tags(ct)
        seg = highdicom.seg.Segmentation(
            [_stand_in(shared, each, number) for number, each in enumerate(slices)],
            masks,
            "BINARY",
            [_described(number, name, liver_given and name == "liver") for number, name in enumerate(names, start=1)],
            series_instance_uid=uid.generate_uid(None),
            series_number=_SERIES_NUMBER,
            sop_instance_uid=uid.generate_uid(None),
            instance_number=1,
            manufacturer="hepatree",
            manufacturer_model_name="hepatree",
            software_versions=__version__,
            device_serial_number="0",
            content_label="LIVER_VESSELS",
            content_description="Model-labelled. Research software, not a medical device",
            series_description="hepatree liver and vessels (research only)",
            specific_character_set="ISO_IR 192",
        )
        # highdicom refuses some values that real scans have, and a PACS needs them exactly as they are.
        for keyword in _REQUIRED:
            setattr(seg, keyword, str(ct.header.get(keyword) or ""))
        seg.StudyInstanceUID = ct.header.get("StudyInstanceUID") or seg.StudyInstanceUID
        frames = _refer_to(seg, ct, slices)
        seg.Columns, seg.Rows = ct.grid.shape[:2]
        # Eight frames always end on a byte.
        bits = (np.stack([mask_of(*frame).T for frame in frames[n : n + 8]]) for n in range(0, len(frames), 8))
        seg.PixelData = b"".join(np.packbits(each, axis=None, bitorder="little").tobytes() for each in bits)
        seg.save_as(folder / SEG_FILE)


def _described(number: int, name: str, given: bool) -> Any:
    from highdicom import AlgorithmIdentificationSequence, color, seg, sr

    def coded(value: str, meaning: str, scheme: str = "SCT") -> Any:
        return sr.CodedConcept(value, scheme, meaning)

    return seg.SegmentDescription(
        number,
        TITLES[name],
        coded(*_ANATOMICAL_STRUCTURE),
        coded(*_CODES[name]),
        "SEMIAUTOMATIC" if given else "AUTOMATIC",
        AlgorithmIdentificationSequence(
            "a mask given to hepatree" if given else "hepatree",
            coded("123110", "Artificial Intelligence", "DCM"),
            __version__,
        ),
        display_color=color.CIELabColor.from_rgb(*COLOURS[name]),
    )


def _shared_tags(ct: DicomVolume) -> Dataset:
    shared = Dataset()
    for keyword in _REQUIRED:
        setattr(shared, keyword, "")
    for keyword in _OPTIONAL:
        if ct.header.get(keyword):
            setattr(shared, keyword, ct.header.get(keyword))
    shared.Modality, shared.SOPClassUID = "CT", uid.CTImageStorage
    shared.StudyInstanceUID = shared.SeriesInstanceUID = uid.generate_uid(None)
    # Frames can state their positions only within a frame of reference. A scan without one always gets the same.
    series = str(ct.header.get("SeriesInstanceUID") or shared.SeriesInstanceUID)
    shared.FrameOfReferenceUID = ct.header.get("FrameOfReferenceUID") or uid.generate_uid(entropy_srcs=[series])
    shared.Columns, shared.Rows = 8, 1
    spacing = ct.grid.spacing_mm
    directions = (ct.grid.affine[:3, :3] / spacing).T * LPS
    shared.ImageOrientationPatient = _decimals(directions[:2].ravel())
    shared.PixelSpacing = _decimals(spacing[1::-1])
    step = _decimals([1000 * ct.grid.voxel_ml / spacing[0] / spacing[1]])
    shared.SliceThickness = shared.SpacingBetweenSlices = step
    return shared


def _stand_in(shared: Dataset, source: SourceSlice, number: int) -> Dataset:
    """A classic CT image in the slice's place, so that enhanced files and faulty headers all take one path."""
    image = Dataset(dict(shared.items()))
    image.SOPInstanceUID, image.ImagePositionPatient = f"2.25.{number}", _decimals(source.position_lps, 10)
    return image


def _refer_to(seg: Dataset, ct: DicomVolume, slices: list[SourceSlice]) -> list[tuple[SourceSlice, int]]:
    """Put the real images in the place of their stand-ins. Returns each frame's slice and segment."""
    frames, references = [], []
    for groups in seg.PerFrameFunctionalGroupsSequence:
        references.append(groups.DerivationImageSequence[0].SourceImageSequence[0])
        source = slices[int(references[-1].ReferencedSOPInstanceUID.removeprefix("2.25."))]
        frames.append((source, groups.SegmentIdentificationSequence[0].ReferencedSegmentNumber))
    for reference, (source, _) in zip(references, frames, strict=True):
        reference.update(_reference(source))
        if source.frame_number:
            reference.ReferencedFrameNumber = source.frame_number
    series = seg.ReferencedSeriesSequence[0]
    series.SeriesInstanceUID = ct.header.get("SeriesInstanceUID") or series.SeriesInstanceUID
    series.ReferencedInstanceSequence = list({each.sop_instance: _reference(each) for each in ct.slices}.values())
    seg.pop("SourceImageSequence", None)
    return frames


def _reference(source: SourceSlice) -> Dataset:
    item = Dataset()
    item.ReferencedSOPClassUID, item.ReferencedSOPInstanceUID = source.sop_class, source.sop_instance
    return item


def _decimals(numbers: Any, digits: int = 7) -> list[str]:
    """A decimal string has at most 16 characters, and a grid has seven digits."""
    return [f"{number + 0.0:.{digits}g}" for number in numbers]
