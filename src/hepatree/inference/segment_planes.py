"""The classical planes between the segments, and how the veins move them."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy import ndimage

from hepatree.anatomy.vein_names import Vein
from hepatree.geometry.grid import Grid
from hepatree.geometry.resample import resample
from hepatree.geometry.volume import Volume
from hepatree.geometry.voxels import Array, voxels_of

# The sectors as they follow each other around the vena cava, each as its lower and its upper segment.
_SECTORS = np.array([(6, 7), (5, 8), (4, 4), (3, 2)], dtype=np.uint8)
# The vein that marks each border between them, and by how many degrees it lay past that border in the LiTS livers.
_BORDER_VEINS = {"right_hepatic": -14.0, "middle_hepatic": 2.0, "left_portal": -11.0}
# A plane goes this share of the way to its vein, which counts as at most so far off.
# The right hepatic vein varies most, and the middle one defines its border.
_ANGLE_WEIGHTS, _MAX_DEGREES, _HEIGHT_WEIGHT, _MAX_HEIGHT_MM = (0.15, 0.8, 0.3), 25.0, 0.8, 20.0
# Angles run from the patient's right towards the front, and start behind the vena cava, where there is no liver.
_FIRST_DEGREES = -110.0
_VEIN_REACH_MM = (25.0, 80.0)


@dataclass(frozen=True)
class SegmentPlanes:
    """Upright borders between the sectors, a level one on each side, and the caudate lobe."""

    sectors: Volume  # Which of them lies at each place, seen from above: the shares are along the last axis.
    right_height_mm: float
    left_height_mm: float

    @classmethod
    def of(cls, shares: Array, inside: Array, grid: Grid) -> Self:
        """`shares` has each voxel's probabilities, for the segments from 1."""
        sectors = np.stack([(shares[np.unique(pair) - 1].sum(axis=0) * inside).sum(axis=2) for pair in _SECTORS], -1)
        beside = np.asarray(~inside.any(axis=2))
        nearest = ndimage.distance_transform_edt(beside, return_distances=False, return_indices=True)
        sectors = (sectors / (sectors.sum(axis=2, keepdims=True) + 1e-9))[tuple(np.asarray(nearest))]

        def height_mm(lower: Array, upper: Array) -> float:
            """That which leaves the lower segments their volume."""
            own, both = (
                (shares[each - 1].sum(axis=0) * inside).sum(axis=(0, 1)) for each in (lower, np.r_[lower, upper])
            )
            return float(grid.to_mm([0, 0, np.interp(own.sum(), np.cumsum(both), np.arange(len(both)) + 0.5)])[2])

        flat = Volume(sectors, Grid(sectors.shape, grid.affine))
        return cls(flat, height_mm(*_SECTORS[:2].T), height_mm(*_SECTORS[3:].T))

    def moved_towards(self, veins: Mapping[str, Vein], inside_mm: Array, cava_mm: Array) -> Self:
        grid, sector_of = self.sectors.grid, self.sectors.data.argmax(axis=2)
        in_sector = sector_of[grid.nearest_voxels(inside_mm)[:2]]
        angles = _degrees_around(cava_mm, inside_mm)
        borders = np.quantile(angles, [np.mean(in_sector <= n) for n in range(len(_BORDER_VEINS))])
        wanted = borders.copy()
        for n, (name, usual_degrees) in enumerate(_BORDER_VEINS.items()):
            course_mm = veins[name].points_mm if name in veins else np.zeros((0, 3))
            reach_mm = np.linalg.norm((course_mm - cava_mm)[:, :2], axis=1)
            if len(course_mm := course_mm[(reach_mm > _VEIN_REACH_MM[0]) & (reach_mm < _VEIN_REACH_MM[1])]):
                apart = np.median(_degrees_around(cava_mm, course_mm)) - usual_degrees - borders[n]
                wanted[n] += _ANGLE_WEIGHTS[n] * np.clip(apart, -_MAX_DEGREES, _MAX_DEGREES)
        # Turn each place of the map about the vena cava, by as much as the borders beside it.
        places_mm = grid.to_mm(voxels_of(np.ones((*grid.shape[:2], 1), dtype=bool)))
        turn = np.interp(_degrees_around(cava_mm, places_mm), np.sort(wanted), borders - wanted)
        turned = (places_mm - cava_mm)[:, :2] @ [1, 1j] * np.exp(1j * np.radians(turn))
        sources = grid.to_index(cava_mm + np.column_stack([turned.real, turned.imag, 0 * turn]))[:, :2].T
        layers = [ndimage.map_coordinates(each.T, sources, order=1, mode="nearest") for each in self.sectors.data.T]

        def height_mm(own_mm: float, veins_mm: list[float]) -> float:
            apart_mm = np.clip(np.mean(veins_mm) - own_mm, -_MAX_HEIGHT_MM, _MAX_HEIGHT_MM) if veins_mm else 0
            return float(own_mm + _HEIGHT_WEIGHT * apart_mm)

        forks = [
            veins[name].points_mm[0, 2] for name in veins.keys() & {"right_anterior_portal", "right_posterior_portal"}
        ]
        return replace(
            self,
            sectors=Volume(np.stack(layers, axis=-1).reshape(grid.shape), grid),
            right_height_mm=height_mm(self.right_height_mm, forks),
            left_height_mm=height_mm(
                self.left_height_mm, [veins[name].outer_height_mm for name in veins.keys() & {"left_portal"}]
            ),
        )

    def draw(self, grid: Grid) -> Array:
        """On any grid, through an upright one with about its spacing."""
        upright = Grid.around(grid.corners_mm, grid.spacing_mm[grid.patient_axes])
        own = self.sectors.grid
        spacing_mm, origin_mm = (*upright.spacing_mm[:2], own.spacing_mm[2]), (*upright.affine[:2, 3], own.affine[2, 3])
        flat = Grid.upright((*upright.shape[:2], len(_SECTORS)), spacing_mm, origin_mm)
        sectors = resample(self.sectors, flat, average=False).argmax(axis=2).T
        borders_mm = np.where(sectors < 2, self.right_height_mm, self.left_height_mm).astype(np.float32)
        heights_mm = upright.to_mm(np.outer(np.arange(upright.shape[2]), (0, 0, 1)))[:, 2].astype(np.float32)
        labels = np.where(heights_mm[:, None, None] < borders_mm, _SECTORS[sectors, 0], _SECTORS[sectors, 1]).T
        # A tilted grid's corners reach a little beyond the upright one.
        padded = Volume(np.pad(labels, 1, "edge"), upright.crop(tuple(slice(-1, size + 1) for size in upright.shape)))
        return padded.labels_on(grid).data


def _degrees_around(axis_mm: Array, places_mm: Array) -> Array:
    degrees = np.degrees(np.arctan2(places_mm[:, 1] - axis_mm[1], places_mm[:, 0] - axis_mm[0]))
    return np.asarray((degrees - _FIRST_DEGREES) % 360 + _FIRST_DEGREES)
