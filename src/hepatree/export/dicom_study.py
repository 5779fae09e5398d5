"""What the DICOM exports share. They are the only outputs with the patient's details, which a PACS files them by."""

import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from pydicom import Dataset, uid

from hepatree.io.dicom.series import DicomVolume
from hepatree.planning.summary import model_label
from hepatree.structures import Structure

RESEARCH_ONLY = "Research software, not a medical device"
# The standard wants these, if only empty.
PATIENT_AND_STUDY = (
    *("PatientID", "PatientName", "PatientBirthDate", "PatientSex"),
    *("AccessionNumber", "StudyID", "StudyDate", "StudyTime", "ReferringPhysicianName"),
)
_LONG_STRING_BYTES = 64


@contextmanager
def without_dicom_warnings() -> Iterator[None]:
    """They are about the source's values, and quote them."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="pydicom|highdicom")
        yield


def join_study(result: Dataset, ct: DicomVolume) -> None:
    """A PACS needs these exactly as the scan has them, even where they break the standard."""
    for keyword in PATIENT_AND_STUDY:
        setattr(result, keyword, str(ct.header.get(keyword) or ""))
    result.update(scan_uids(ct, "StudyInstanceUID", "FrameOfReferenceUID"))


def scan_uids(ct: DicomVolume, *keywords: str) -> dict[Any, Any]:
    """A scan that lacks one always gets the same."""
    source = str(ct.header.get("SeriesInstanceUID") or ct.header.get("SOPInstanceUID"))
    return {keyword: ct.header.get(keyword) or uid.generate_uid(entropy_srcs=[source, keyword]) for keyword in keywords}


def long_string(text: str) -> str:
    """A backslash would part it into several values."""
    return text.replace("\\", "/").encode()[:_LONG_STRING_BYTES].decode(errors="ignore")


def series_description(summary: Mapping[str, Any]) -> str:
    """What a PACS lists. It has room for 64 characters, so the name comes last."""
    scan = summary["scan"]
    parts = [f"hepatree {scan['digest']}", scan["series"] and f"#{scan['series']}", scan["phase"], summary["name"]]
    return long_string(" ".join(filter(None, parts)))


def algorithm_name(structure: Structure, summary: Mapping[str, Any]) -> str:
    if summary["masks"][structure.mask]["given"]:
        return "a mask given to hepatree"
    if model := summary["masks"][structure.mask].get("model"):
        return long_string(f"hepatree model {model}")
    return long_string(f"hepatree {model_label(summary)}")
