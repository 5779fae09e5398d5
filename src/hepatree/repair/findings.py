"""From faults to what an audit records of them."""

import hashlib

import numpy as np

from hepatree.geometry.volume import Volume
from hepatree.inference.vessels import VesselEvidence
from hepatree.repair.faults import Fault
from hepatree.repair.records import Finding, Noise


def finding_of(name: str, case: str, fault: Fault, evidence: VesselEvidence) -> Finding:
    """Its position is a voxel of the fault: the one that the model is surest of, and among those the most central."""
    grid = evidence.liver.grid
    places = grid.to_mm(fault.voxels) if len(fault.voxels) else grid.corners_mm.mean(axis=0, keepdims=True)
    sureness = evidence.log_odds_at(places) * (np.where(fault.classes > 0, 1, -1) if len(fault.voxels) else 1)
    place = places[(sureness - 0.1 * np.linalg.norm(places - places.mean(axis=0), axis=1)).argmax()]
    size_ml, confidence = round(len(fault.voxels) * grid.voxel_ml, 3), round(float(fault.confidence), 3)
    slice_index = round(float(grid.to_index(place)[grid.patient_axes[2]]))
    return Finding(name, case, fault.kind, place.round(1).tolist(), slice_index, size_ml, confidence, fault.note)


def noise_between(label: Volume, mended: Volume, liver: Volume) -> Noise:
    inside = liver.data > 0
    cells = np.bincount(2 * (label.data[inside] > 0) + (mended.data[inside] > 0), minlength=4)
    return Noise((cells.reshape(2, 2) * liver.grid.voxel_ml).round(3).tolist())


def short_digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:10]
