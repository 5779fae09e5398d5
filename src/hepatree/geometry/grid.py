"""Where voxels lie in the patient.

Array axis n belongs to column n of the affine, and positions are in RAS+ millimetres:
x grows to the patient's right, y to the front, z to the head.
"""

from dataclasses import dataclass, field
from itertools import product
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from hepatree.errors import InputError
from hepatree.geometry.voxels import Array, Box

SAME_PLACE_MM = 0.01
MAX_VOXELS = 600_000_000
MAX_EXTENT_MM = 2500
MAX_LITRES = 1500
# Multiplying by this turns RAS+ into the LPS of DICOM, ITK and mesh files, and back.
LPS = np.array([-1.0, -1.0, 1.0])


@dataclass(frozen=True, eq=False)
class Grid:
    """A shape, and the 4 × 4 affine from voxel indices to RAS+ millimetres."""

    shape: tuple[int, ...]
    affine: Array
    # How a file stated this geometry, so that results can state it the same way.
    header: Any = field(default=None, repr=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "shape", tuple(int(size) for size in self.shape))
        object.__setattr__(self, "affine", np.array(self.affine, dtype=np.float64))
        self.affine.flags.writeable = False
        if len(self.shape) != 3 or min(self.shape) < 1:
            raise InputError(f"a 3D volume is needed, but the shape is {self.shape}")
        if np.prod(self.shape, dtype=float) > MAX_VOXELS:
            raise InputError(f"the shape {self.shape} is past the limit of {MAX_VOXELS:,} voxels")
        if self.affine.shape != (4, 4) or not np.isfinite(self.affine).all() or self.voxel_ml < 1e-15:
            raise InputError(f"the affine is not a finite, invertible 4 × 4 matrix: {self.affine.tolist()}")

    def check_scan_size(self) -> None:
        if self.extent_mm.max() > MAX_EXTENT_MM or self.extent_mm.prod() > MAX_LITRES * 1e6:
            raise InputError(
                f"it spans over {MAX_EXTENT_MM} mm or {MAX_LITRES} litres, so its spacing is wrong: {self}"
            )

    @classmethod
    def upright(cls, shape: ArrayLike, spacing_mm: ArrayLike, origin_mm: ArrayLike = 0.0) -> Self:
        """A grid whose axes run right, forward and up."""
        affine = np.diag([*np.broadcast_to(spacing_mm, 3), 1.0])
        affine[:3, 3] = origin_mm
        return cls(tuple(np.asarray(shape)), affine)

    @classmethod
    def from_lps(cls, shape: tuple[int, ...], steps: Array, origin: ArrayLike, header: Any = None) -> Self:
        """`steps` has a row for each axis. Rounded as NIfTI would store it, so that both give the same results."""
        affine = np.eye(4, dtype=np.float32)
        affine[:3] = np.column_stack([*steps, origin]) * LPS[:, None]
        return cls(shape, affine, header)

    @classmethod
    def around(cls, points_mm: Array, spacing_mm: ArrayLike, margin_mm: float = 0.0, multiple: int = 1) -> Self:
        """The upright grid that is centred on the points and holds them, each side a multiple of `multiple`."""
        low, high = points_mm.min(axis=0), points_mm.max(axis=0)
        spacing = np.asarray(spacing_mm)
        # Without the slack, rounding in a file's header could change the shape.
        voxels = (high - low + 2 * margin_mm - SAME_PLACE_MM) / spacing + 1
        shape = np.ceil(voxels / multiple).astype(int) * multiple
        return cls.upright(shape, spacing, (low + high - (shape - 1) * spacing) / 2)

    @classmethod
    def anchored(
        cls, points_mm: Array, anchor_mm: Array, spacing_mm: float, margin_mm: float, multiple: int, period: int
    ) -> Self:
        """As `around`, but with a voxel on the anchor whose indices are multiples of `period`."""
        step_mm = period * spacing_mm
        low = anchor_mm - step_mm * np.ceil((anchor_mm - points_mm.min(axis=0) + margin_mm - SAME_PLACE_MM) / step_mm)
        voxels = (points_mm.max(axis=0) + margin_mm - low - SAME_PLACE_MM) / spacing_mm + 1
        return cls.upright(np.ceil(voxels / multiple).astype(int) * multiple, spacing_mm, low)

    @property
    def spacing_mm(self) -> Array:
        return np.asarray(np.linalg.norm(self.affine[:3, :3], axis=0))

    @property
    def patient_axes(self) -> list[int]:
        """For x, y and z, the array axis that runs nearest to it."""
        return [int(axis) for axis in np.abs(self.affine[:3, :3] / self.spacing_mm).argmax(axis=1)]

    @property
    def extent_mm(self) -> Array:
        return self.spacing_mm * self.shape

    @property
    def voxel_ml(self) -> float:
        return float(abs(np.linalg.det(self.affine[:3, :3]))) / 1000

    @property
    def corner_indices(self) -> Array:
        return np.array(list(product(*[(0, size - 1) for size in self.shape])))

    @property
    def corners_mm(self) -> Array:
        return self.to_mm(self.corner_indices)

    def to_mm(self, indices: ArrayLike) -> Array:
        return np.asarray(np.asarray(indices) @ self.affine[:3, :3].T + self.affine[:3, 3])

    def to_index(self, points_mm: ArrayLike) -> Array:
        return np.asarray((np.asarray(points_mm) - self.affine[:3, 3]) @ np.linalg.inv(self.affine[:3, :3]).T)

    def nearest_voxels(self, points_mm: Array) -> tuple[Array, ...]:
        """An index for the array. The nudge settles ties the same way in the patient, however the axes are stored."""
        indices = np.rint(self.to_index(points_mm + 1e-3)).astype(int)
        return tuple(indices.clip(0, np.array(self.shape) - 1).T)

    def holds(self, points_mm: Array) -> Array:
        indices = self.to_index(points_mm)
        return np.asarray(((indices >= -0.5) & (indices <= np.array(self.shape) - 0.5)).all(axis=-1))

    def overlaps(self, other: "Grid") -> bool:
        """Whether one holds the middle of the other."""
        return bool(self.holds(other.corners_mm.mean(axis=0)) or other.holds(self.corners_mm.mean(axis=0)))

    def same_as(self, other: "Grid") -> bool:
        apart_mm = np.linalg.norm(self.corners_mm - other.corners_mm, axis=1).max()
        return self.shape == other.shape and bool(apart_mm < SAME_PLACE_MM)

    def indices_in(self, other: "Grid") -> Array:
        """The 4 × 4 matrix from this grid's indices to those of the other."""
        return np.asarray(np.linalg.inv(other.affine) @ self.affine)

    def parallel_axes(self, other: "Grid") -> list[tuple[int, Array]] | None:
        """For each axis here, the parallel axis of `other` and our voxels' indices on it. None if oblique."""
        matrix = self.indices_in(other)
        axes = np.abs(matrix[:3, :3]).argmax(axis=0)
        drift = matrix[:3, :3].copy()
        drift[axes, range(3)] = 0
        if len(set(axes)) < 3 or (np.abs(drift) @ self.shape * other.spacing_mm).max() > SAME_PLACE_MM:
            return None
        return [
            (int(axis), matrix[axis, 3] + matrix[axis, n] * np.arange(self.shape[n])) for n, axis in enumerate(axes)
        ]

    def shares_lattice(self, other: "Grid") -> bool:
        """Whether each voxel here is one of the other's, or would be if that reached so far."""
        axes = self.parallel_axes(other)
        return axes is not None and all(
            np.abs(along - along.round()).max() < 0.02 and abs(np.ptp(along) - len(along) + 1) < 0.5
            for _, along in axes
        )

    def box_around(self, other: "Grid") -> Box:
        """The voxels here that an overlapping grid covers."""
        corners = self.to_index(other.corners_mm).round(3)
        low = np.floor(corners.min(axis=0)).astype(int).clip(0, np.array(self.shape) - 1)
        high = np.ceil(corners.max(axis=0) + 1).astype(int).clip(low + 1, self.shape)
        return tuple(map(slice, low.tolist(), high.tolist()))

    def extended_over(self, other: "Grid") -> "Grid":
        """The same lattice, grown until it holds the other grid too."""
        corners = np.concatenate([self.to_index(other.corners_mm).round().astype(int), self.corner_indices])
        return self.crop(tuple(map(slice, corners.min(axis=0), corners.max(axis=0) + 1)))

    def crop(self, box: Box) -> "Grid":
        affine = self.affine.copy()
        affine[:3, 3] = self.to_mm([side.start for side in box])
        return Grid(tuple(side.stop - side.start for side in box), affine)

    def __str__(self) -> str:
        low, high = self.corners_mm.min(axis=0), self.corners_mm.max(axis=0)
        spans = ", ".join(f"{axis} {a:.1f} to {b:.1f}" for axis, a, b in zip("xyz", low, high, strict=True))
        spacing = " × ".join(f"{value:.3g}" for value in self.spacing_mm)
        return f"{' × '.join(map(str, self.shape))} voxels of {spacing} mm at {spans} mm"
