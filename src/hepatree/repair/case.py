"""All the faults of one label."""

import numpy as np

from hepatree.anatomy.liver_anatomy import LiverAnatomy
from hepatree.errors import InputError
from hepatree.geometry.volume import Volume
from hepatree.geometry.voxels import voxels_of
from hepatree.inference.vessels import VesselEvidence
from hepatree.repair.faults import Fault, FaultKind, LabelStyle
from hepatree.repair.local import find_local_faults, repaired
from hepatree.repair.match import LabelMatch
from hepatree.repair.whole_case import find_misplacement, find_swap


def width_of(label: Volume, evidence: VesselEvidence) -> float | None:
    """The label's width against the model's, if the two have enough in common to say."""
    found = evidence.vessels
    if not (label.data.any() and found.labels.data.any()) or find_misplacement(label, found):
        return None
    return LabelMatch(label, evidence).width


def find_faults(
    ct: Volume, label: Volume, evidence: VesselEvidence, rooted: LiverAnatomy, style: LabelStyle
) -> list[Fault]:
    """A fault of the whole case comes alone and holds the whole repair, since all else depends on it."""
    found = evidence.vessels
    if not found.labels.data.any():
        raise InputError("the judge finds no vessel at all in this scan")
    if not label.data.any():
        voxels = voxels_of(rooted.vessels.data)
        classes = rooted.vessels.data[tuple(voxels.T)] if style.two_trees else np.ones(len(voxels), np.uint8)
        return [Fault(FaultKind.EMPTY, voxels, classes, 1.0, "the repaired label is the model's alone")]

    whole = find_misplacement(label, found)
    if whole is None and style.two_trees and evidence.two_trees:
        whole = find_swap(label, found)
    if whole is None:
        return find_local_faults(ct, label, evidence, rooted, style)
    mended = whole.restored
    if whole.kind is not FaultKind.UNRELATED:
        mended = repaired(mended, find_local_faults(ct, mended, evidence, rooted, style))
    voxels = voxels_of(mended.data != label.data)
    return [Fault(whole.kind, voxels, mended.data[tuple(voxels.T)], whole.confidence, whole.note)]
