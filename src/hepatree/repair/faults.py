"""The kinds of fault that an audit names."""

from dataclasses import dataclass
from enum import StrEnum

from hepatree.geometry.voxels import Array


class FaultKind(StrEnum):
    NOT_AUDITED = "not audited"
    EMPTY = "empty label"
    MIRRORED = "mirrored label"
    SHIFTED = "shifted label"
    SWAPPED = "trees swapped"
    UNRELATED = "label does not fit the scan"
    MISSING = "missing branch"
    GAP = "gap in a vessel"
    BLOB = "false blob"
    WRONG_TREE = "wrong tree"
    TOO_THICK = "drawn too thick"
    TOO_THIN = "drawn too thin"

    @property
    def is_whole_case(self) -> bool:
        return list(FaultKind).index(self) < list(FaultKind).index(FaultKind.MISSING)


@dataclass(frozen=True)
class Fault:
    """A fault and its repair: these voxels of the CT's grid should have these classes."""

    kind: FaultKind
    voxels: Array
    classes: Array
    confidence: float
    note: str = ""


@dataclass(frozen=True)
class LabelStyle:
    """What the labels of a data set have in common."""

    two_trees: bool
    width: float  # The median of their volume over the model's, on the vessels that both have.
