"""Growing a portal and a hepatic tree that fill a liver and keep clear of each other."""

from dataclasses import dataclass, field

import numpy as np
from scipy.interpolate import CubicSpline
from scipy.spatial import KDTree

from hepatree.geometry.voxels import Array
from hepatree.phantom import trunks
from hepatree.phantom.shape import LiverShape

_STEP_MM = 2.0
_ML_PER_TWIG = 4.0
_CLEARANCE_MM = 1.5
_MIN_TWIG_MM = 6.0


@dataclass
class Tree:
    """Points about 2 mm apart, each after its parent."""

    points_mm: Array = field(default_factory=lambda: np.zeros((0, 3)))
    parents: Array = field(default_factory=lambda: np.zeros(0, dtype=int))
    path_mm: Array = field(default_factory=lambda: np.zeros(0))  # From the root.
    radii_mm: Array = field(default_factory=lambda: np.zeros(0))
    trunk_of_point: Array = field(default_factory=lambda: np.zeros(0, dtype=object))  # The one that it is or grew from.
    is_trunk: Array = field(default_factory=lambda: np.zeros(0, dtype=bool))
    stem: int = 0  # The first points are the main portal vein or the vena cava, which send out no twigs.

    def add(self, parent: int, points_mm: Array, radius_mm: float | Array, trunk: str | None = None) -> Array:
        new = len(self.parents) + np.arange(len(points_mm))
        start = self.path_mm[parent] if parent >= 0 else 0
        self.points_mm = np.concatenate([self.points_mm, points_mm])
        self.parents = np.concatenate([self.parents, [parent], new[:-1]])
        self.path_mm = np.concatenate([self.path_mm, start + _STEP_MM * (1 + np.arange(len(new)))])
        self.radii_mm = np.concatenate([self.radii_mm, np.broadcast_to(radius_mm, len(new))])
        self.trunk_of_point = np.append(self.trunk_of_point, [trunk or self.trunk_of_point[parent]] * len(new))
        self.is_trunk = np.append(self.is_trunk, np.full(len(new), trunk is not None))
        return new

    def course_mm(self, trunk: str) -> Array:
        return np.asarray(self.points_mm[self.is_trunk & (self.trunk_of_point == trunk)])

    def keep(self, kept: Array) -> None:
        """Drop the other points. The parent of a kept point must be kept."""
        self.parents = np.append(np.cumsum(kept) - 1, -1)[self.parents[kept]]
        self.points_mm, self.path_mm, self.radii_mm = self.points_mm[kept], self.path_mm[kept], self.radii_mm[kept]
        self.trunk_of_point, self.is_trunk = self.trunk_of_point[kept], self.is_trunk[kept]

    def balls(self, chosen: Array | None = None) -> tuple[Array, Array]:
        """Centres and radii close enough together to draw the tree, or its chosen points, as tubes."""
        ends = np.flatnonzero((self.parents >= 0) & (True if chosen is None else chosen))
        share = np.array([0, 0.25, 0.5, 0.75])[:, None]
        points = self.points_mm[ends, None] * (1 - share) + self.points_mm[self.parents[ends], None] * share
        return points.reshape(-1, 3), self.radii_mm[ends].repeat(len(share))


def grow_trees(
    shape: LiverShape, rng: np.random.Generator, more_veins: tuple[trunks.Trunk, ...] = ()
) -> tuple[Tree, Tree]:
    """The portal tree from the hilum, and the hepatic veins from the vena cava."""
    scale = min(shape.volume_ml / 1600, 1.15) ** (1 / 3)
    portal, hepatic = Tree(), Tree()
    hilum_shift = _lay_portal_stem(portal, shape, rng.uniform(5.3, 7.8) * scale, rng)
    cava_shift = _lay_vena_cava(hepatic, shape, rng.uniform(8.5, 12.5) * scale, rng)
    _lay_trunks(portal, trunks.PORTAL_TRUNKS, hepatic, shape, hilum_shift, scale, rng)
    _lay_trunks(hepatic, trunks.HEPATIC_TRUNKS + more_veins, portal, shape, cava_shift, scale, rng)

    count = max(round(shape.volume_ml / _ML_PER_TWIG * rng.uniform(0.8, 1.25)), 20)
    room = shape.points_between(2.0)
    targets = [_spread_out(room[rng.integers(len(room), size=8 * count)], count) for _ in range(2)]
    directness = rng.uniform(0.35, 0.6)
    for portal_target, hepatic_target in zip(*targets, strict=True):
        _sprout(portal, hepatic, portal_target, shape, directness, rng)
        _sprout(hepatic, portal, hepatic_target, shape, directness, rng)

    _set_radii(portal, portal.radii_mm[0], rng)
    _set_radii(hepatic, rng.uniform(6.0, 8.5) * scale, rng)
    _keep_apart(portal, hepatic)
    return portal, hepatic


def _lay_portal_stem(tree: Tree, shape: LiverShape, radius_mm: float, rng: np.random.Generator) -> Array:
    usual = shape.place(trunks.HILUM + rng.normal(0, 0.07, 3))
    hilum = trunks.nearest_at_depth(shape, usual, rng.uniform(-3, 6))
    source = shape.place(trunks.PORTAL_SOURCE + rng.normal(0, 0.15, 3))
    tree.stem = len(
        tree.add(-1, _curve(np.array([source, (source + hilum) / 2 + rng.normal(0, 2, 3), hilum])), radius_mm, "root")
    )
    return np.asarray(hilum - usual)


def _lay_vena_cava(tree: Tree, shape: LiverShape, radius_mm: float, rng: np.random.Generator) -> Array:
    """It lies in a groove at the liver's back. The points run upwards, to where the hepatic veins join."""
    usual = shape.place(np.array([trunks.CAVA_BOTTOM, trunks.CAVA_TOP]) + rng.normal(0, 0.06, (2, 3)))
    bottom, top = (
        trunks.nearest_at_depth(shape, place, radius_mm * rng.uniform(low, high), same_height=True)
        for place, low, high in zip(usual, (-1.1, -0.9), (-0.4, 0.1), strict=True)
    )
    bottom[2] = min(bottom[2], top[2] - shape.spread_mm[2])
    middle = trunks.nearest_at_depth(shape, (bottom + top) / 2, radius_mm * rng.uniform(-0.9, 0.1), same_height=True)
    middle = (2 * middle + bottom + top) / 4
    course = tree.add(-1, _curve(np.array([bottom, middle, top])), radius_mm, "root")
    for end, direction in ((course[0], -1), (course[-1], 1)):
        tree.add(end, tree.points_mm[end] + np.outer(np.arange(1, 30), (0, 0, direction * _STEP_MM)), radius_mm)
    tree.stem = len(tree.parents)
    return np.asarray(top - usual[1])


def _lay_trunks(
    tree: Tree,
    plan: tuple[trunks.Trunk, ...],
    other: Tree,
    shape: LiverShape,
    root_shift_mm: Array,
    scale: float,
    rng: np.random.Generator,
) -> None:
    # The stem's first stretch ends where the next point's parent is not the point before it.
    laid = {"root": np.arange(np.flatnonzero(np.diff(tree.parents, append=-2) != 1)[0] + 1)}
    root = tree.points_mm[laid["root"][-1]]
    for trunk in plan:
        if rng.random() > trunk.chance:
            continue
        along = laid[trunk.parent]
        start = along[round(min(trunk.leaves_at * rng.uniform(0.8, 1.25), 1) * (len(along) - 1))]
        course = shape.place(trunk.course + np.cumsum(rng.normal(0, 0.07, (len(trunk.course), 3)), axis=0))
        from_root = np.linalg.norm(course - root, axis=1)
        course += root_shift_mm * np.exp(-from_root / (50 * scale))[:, None]
        # Near its root a trunk may run along the surface; further on it is buried.
        for n, least in enumerate(np.minimum(from_root / 5, 8 * scale)):
            if shape.depth_at(course[n])[0] < least:
                course[n] = trunks.nearest_at_depth(shape, course[n], min(least, shape.depth.data.max() - 2))
        points = _curve(np.vstack([tree.points_mm[start], course]))
        radii = np.linspace(5.0, 2.5, len(points)) * scale
        points = _curve(_steer_clear(points, radii, other))[1:]
        laid[trunk.name] = tree.add(start, points, np.linspace(5.0, 2.5, len(points)) * scale, trunk.name)


def _curve(course: Array) -> Array:
    """Evenly spaced points on a smooth curve through these."""
    reached = np.concatenate([[0], np.cumsum(np.linalg.norm(np.diff(course, axis=0), axis=1) + 1e-3)])
    stops = np.linspace(0, reached[-1], max(round(reached[-1] / _STEP_MM), 2) + 1)
    return np.asarray(CubicSpline(reached, course, bc_type="natural")(stops))


def _steer_clear(points: Array, radii: Array, other: Tree) -> Array:
    obstacles = KDTree(other.points_mm)
    along = np.arange(len(points))
    spread = np.exp(-(((along[:, None] - along) / 6) ** 2)) * np.minimum(along / 5, 1)[:, None]
    for _ in range(12):
        distance, nearest = obstacles.query(points)
        overlap = np.maximum(radii + other.radii_mm[nearest] + 2 * _CLEARANCE_MM - distance, 0)
        points = points + spread @ ((points - other.points_mm[nearest]) * (overlap / (distance + 0.1))[:, None]) / 8
    return points


def _spread_out(points: Array, count: int) -> Array:
    """Each point is the farthest from those before it, so long branches grow first and twigs fill the gaps."""
    chosen, nearest = [0], np.full(len(points), np.inf)
    for _ in range(count - 1):
        offsets = points - points[chosen[-1]]
        np.minimum(nearest, np.einsum("ij,ij->i", offsets, offsets), out=nearest)
        chosen.append(int(nearest.argmax()))
    return points[chosen]


def _sprout(
    tree: Tree, other: Tree, target: Array, shape: LiverShape, directness: float, rng: np.random.Generator
) -> None:
    """Join the target by a short branch on a short way from the root. Weighing both gives acute forks."""
    distance = np.linalg.norm(tree.points_mm - target, axis=1)
    if (distance - tree.radii_mm).min() < _MIN_TWIG_MM / 2:
        return
    cost = distance + directness * tree.path_mm
    cost[: tree.stem] = np.inf
    for attempt in range(4):
        start = int((cost + attempt * rng.uniform(0, 3, len(cost))).argmin())
        origin, length = tree.points_mm[start], distance[start]
        if length < _MIN_TWIG_MM:
            return
        heading = origin - tree.points_mm[tree.parents[start]]
        share = np.linspace(0, 1, round(length / _STEP_MM) + 2)[1:, None]
        bow = heading * length * rng.uniform(0, 0.07) + rng.normal(0, 0.05 + 0.03 * attempt, 3) * length
        wave = rng.normal(0, 0.018, 3) * length * np.sin(2 * np.pi * share)
        points = origin + share * (target - origin) + 4 * share * (1 - share) ** 1.5 * bow + wave
        radii = 0.8 + length * (1 - share[:, 0]) / 35
        near = np.linalg.norm(other.points_mm - (origin + target) / 2, axis=1) < 0.6 * length + 15
        gaps = np.linalg.norm(points[:, None] - other.points_mm[near], axis=2) - other.radii_mm[near] - radii[:, None]
        if gaps.min(initial=np.inf) > _CLEARANCE_MM and shape.depth_at(points[3:]).min(initial=np.inf) > 1:
            tree.add(start, points, radii)
            return


def _set_radii(tree: Tree, root_mm: float, rng: np.random.Generator) -> None:
    """Murray's law, with each stretch of vessel feeding the tissue along it."""
    flow = np.ones(len(tree.parents))
    flow[: tree.stem] = 0
    for point in range(len(flow) - 1, 0, -1):
        flow[tree.parents[point]] += flow[point]
    tip_flow = 5
    radii = root_mm * ((flow + tip_flow) / flow[0]) ** (1 / rng.uniform(2.5, 3.0))
    # Real walls are not parallel.
    radii *= 1 + 0.07 * np.sin(tree.path_mm / rng.uniform(2, 5) + tree.points_mm @ rng.normal(0, 0.1, 3))
    tree.radii_mm[tree.stem :] = radii[tree.stem :]


def _keep_apart(portal: Tree, hepatic: Tree) -> None:
    """Narrow both vessels wherever the final radii would make them touch."""
    pairs = KDTree(portal.points_mm).sparse_distance_matrix(
        KDTree(hepatic.points_mm), portal.radii_mm.max() + hepatic.radii_mm.max() + _CLEARANCE_MM, output_type="ndarray"
    )
    fits = (pairs["v"] - _CLEARANCE_MM) / (portal.radii_mm[pairs["i"]] + hepatic.radii_mm[pairs["j"]])
    for tree, points in ((portal, pairs["i"]), (hepatic, pairs["j"])):
        np.minimum.at(tree.radii_mm, points, tree.radii_mm[points] * fits.clip(0.1, 1))
