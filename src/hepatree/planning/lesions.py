"""Where each lesion lies: in which segments, and how far from which veins."""

from dataclasses import dataclass

import numpy as np

from hepatree.anatomy.couinaud import PARTS
from hepatree.anatomy.liver_anatomy import LiverAnatomy
from hepatree.geometry.volume import Volume
from hepatree.geometry.voxels import Array, label_boxes, point_index, voxels_of
from hepatree.planning.distances import Surroundings, VoxelGroups, longest_diameter_mm
from hepatree.structures import SEGMENTS, TUMOURS, Structure, structure_named
from hepatree.threads import in_threads

_LEAST_SHARE = 0.01


@dataclass(frozen=True)
class LesionMeasurements:
    number: int
    volume_ml: float
    longest_diameter_mm: float
    centre_mm: list[float]  # RAS+, and within the lesion.
    segments: dict[str, float]  # Its share in each, largest first.
    distances_mm: dict[str, float]  # To each named vein that was found, and to the vena cava.


@dataclass(frozen=True)
class SegmentMeasurements:
    volume_ml: float
    without_lesions_ml: float


def measure_lesions(anatomy: LiverAnatomy) -> list[LesionMeasurements]:
    if not anatomy.lesions:
        return []
    names, walls = _vein_voxels(anatomy)
    parts = anatomy.parts if SEGMENTS in anatomy.masks else None

    def measured(lesion: Structure) -> LesionMeasurements:
        mask = anatomy.tight_mask_of(lesion)
        gaps_mm = Surroundings(mask).gaps_mm(walls) if names else np.zeros(0)
        centre_mm = _middle_mm(mask)
        return LesionMeasurements(
            lesion.label,
            round(mask.marked_ml, 2),
            round(longest_diameter_mm(mask), 1),
            centre_mm.round(1).tolist(),
            _segments_of(mask, centre_mm, parts) if parts else {},
            {name: round(gap, 1) for name, gap in zip(names, gaps_mm.tolist(), strict=True) if gap < np.inf},
        )

    return in_threads(measured, anatomy.lesions)


def measure_segments(anatomy: LiverAnatomy) -> dict[str, SegmentMeasurements]:
    """Segment 4 is given whole, and as its two parts."""
    parts, boxes = anatomy.parts, label_boxes(anatomy.parts.data)
    counts = {}
    for name, label in PARTS.items():
        own = parts.data[box := boxes.get(label, (slice(0),) * 3)] == label
        in_lesions = anatomy.cropped[TUMOURS].data[box] * own if anatomy.lesions else 0
        counts[name] = np.count_nonzero(own) - np.array([0, np.count_nonzero(in_lesions)])
    counts["4"] = counts["4a"] + counts["4b"]
    return {
        name: SegmentMeasurements(*(counts[name] * parts.grid.voxel_ml).round(1).tolist()) for name in sorted(counts)
    }


def _middle_mm(mask: Volume) -> Array:
    """The voxel nearest to the centre of mass, which itself may lie outside a curved lesion."""
    step = 1 + mask.data.size // 500_000
    places_mm = mask.grid.to_mm(voxels_of(mask.data)[::step])
    return np.asarray(places_mm[np.square(places_mm - places_mm.mean(axis=0) - 1e-3).sum(axis=1).argmin()])


def _segments_of(mask: Volume, centre_mm: Array, parts: Volume) -> dict[str, float]:
    counts = np.bincount(parts.labels_on(mask.grid).data[mask.data], minlength=len(PARTS) + 1)
    if not counts[1:].any():  # A given lesion may lie beside a given liver.
        voxels = voxels_of(parts.data)[::20]
        counts[parts.data[tuple(voxels[point_index(parts.grid.to_mm(voxels)).query(centre_mm)[1]])]] = 1
    shares = {name: round(float(counts[label] / counts[1:].sum()), 2) for name, label in PARTS.items()}
    return {
        name: shares[name] for name in sorted(shares, key=lambda name: -shares[name]) if shares[name] >= _LEAST_SHARE
    }


def _vein_voxels(anatomy: LiverAnatomy) -> tuple[list[str], VoxelGroups]:
    """A voxel belongs to the vein of its nearest centreline point. The vena cava is taken as its mask has it."""
    voxels_mm = {
        name: vein.tree.voxels_mm[np.isin(vein.tree.point_of_voxel, vein.points)]
        for name, vein in anatomy.veins.items()
    }
    if (cava := structure_named("cava")) in anatomy.structures:
        mask = anatomy.tight_mask_of(cava)
        voxels_mm[cava.name] = mask.grid.to_mm(voxels_of(mask.data))
    groups = np.repeat(np.arange(len(voxels_mm)), list(map(len, voxels_mm.values())))
    return list(voxels_mm), VoxelGroups(np.concatenate([np.zeros((0, 3)), *voxels_mm.values()]), groups, len(voxels_mm))
