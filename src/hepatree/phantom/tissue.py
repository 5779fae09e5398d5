"""The patient before the scanner: HU and true shares of each voxel, on a fine grid."""

from dataclasses import dataclass

import numpy as np

from hepatree.geometry.grid import Grid
from hepatree.geometry.resample import resample
from hepatree.geometry.volume import Volume
from hepatree.geometry.voxels import Array, Box
from hepatree.phantom import trunks
from hepatree.phantom.fields import cover, draw_tubes, ellipsoid, lump, smooth_noise
from hepatree.phantom.lesions import Lesion, draw_kind, draw_radius_mm, paint_lesion
from hepatree.phantom.look import Look
from hepatree.phantom.shape import LiverShape
from hepatree.phantom.trees import Tree

FINE_MM = 1.0
_MARGIN_MM = 9
_FOLLOW_POINTS = 4
_FAT_HU, _LUNG_HU, _BILE_HU = -95.0, -800.0, 12.0
# An outline follows the vessel's faint edge, not its half-way brightness.
_LABEL_MARGIN_MM = 0.2
_THINNEST_LABEL_MM = 1.35


@dataclass(frozen=True)
class Tissue:
    grid: Grid
    hu: Array
    mask: Array  # The liver as someone would outline it, faults and all.
    portal: Array
    hepatic: Array
    cava: Array
    lesions: Array


def build_tissue(shape: LiverShape, portal: Tree, hepatic: Tree, look: Look, rng: np.random.Generator) -> Tissue:
    grid = Grid.around(shape.points_between(0), FINE_MM, _MARGIN_MM)
    depth = resample(shape.depth, grid)
    hu = _surroundings(grid, shape, look, rng)
    parenchyma = _parenchyma(grid, shape, look, rng)
    _paint(hu, cover(depth), parenchyma)
    _paint_fissures(hu, grid, shape, portal, look, rng)
    lesions = _paint_lesions(hu, grid, shape, depth, (portal, hepatic), look, rng)

    unevenness = 1 + 0.1 * smooth_noise(grid, 35, rng)
    cava = draw_tubes(grid, *hepatic.balls(np.arange(len(hepatic.parents)) < hepatic.stem))
    # Unenhanced blood from the legs streams through the vena cava.
    cava_contrast = look.hepatic_contrast_hu * (rng.uniform(0.45, 1.15) + 0.2 * smooth_noise(grid, 14, rng))
    _paint(hu, cava, parenchyma + cava_contrast)
    labels = []
    for tree, contrast in ((portal, look.portal_contrast_hu), (hepatic, look.hepatic_contrast_hu)):
        # The vena cava is no hepatic vein. Only the veins' mouths within it are labelled.
        drawn = np.arange(len(tree.parents)) >= (tree.stem if tree is hepatic else 0)
        _paint(hu, draw_tubes(grid, *tree.balls(drawn)), (look.liver_hu + parenchyma) / 2 + contrast * unevenness)
        points, radii = tree.balls(labelled_points(tree, look.labelled_radius_mm(contrast)) & drawn)
        labels.append(draw_tubes(grid, points, np.maximum(radii + _LABEL_MARGIN_MM, _THINNEST_LABEL_MM)))
    return Tissue(grid, hu, _outline(grid, depth, cava, rng), labels[0], labels[1], cava, lesions)


def labelled_points(tree: Tree, finest_mm: float) -> Array:
    """The wide points, and all between them and the root."""
    chosen = tree.radii_mm >= finest_mm
    for point in range(len(chosen) - 1, 0, -1):
        chosen[tree.parents[point]] |= chosen[point]
    # Whoever starts on a branch follows it some way past where it is obvious.
    for _ in range(_FOLLOW_POINTS):
        chosen = chosen | (
            chosen[tree.parents] & (tree.radii_mm >= 0.8 * np.minimum(tree.radii_mm[tree.parents], finest_mm))
        )
    return chosen


def _paint(hu: Array, share: Array, value: Array | float, box: Box = ()) -> None:
    hu[box] += share * (value - hu[box])


def _parenchyma(grid: Grid, shape: LiverShape, look: Look, rng: np.random.Generator) -> Array:
    """Slow shading, fine mottle, and territories with more fat or more blood than the rest."""
    coarse = Grid.around(grid.corners_mm, 2.0)
    hu = look.liver_hu + rng.uniform(2, 8) * smooth_noise(coarse, rng.uniform(30, 120), rng)
    hu += rng.uniform(0, 4) * smooth_noise(coarse, rng.uniform(6, 16), rng)
    # Between the lungs the beam hardens less, so the dome is often brighter.
    height = (
        coarse.to_mm(np.outer(np.arange(coarse.shape[2]), (0, 0, 1)))[:, 2] - shape.centre_mm[2]
    ) / shape.spread_mm[2]
    hu += rng.uniform(-4, 20) * (height - rng.uniform(0.3, 1.2)).clip(0, 1).astype(np.float32)
    places = shape.points_between(0, 15)
    for _ in range(rng.poisson(1.5)):
        box, territory = lump(coarse, places[rng.integers(len(places))], rng.uniform(10, 50), rng)
        hu[box] += rng.uniform(-18, 22) * cover(territory, rng.uniform(3, 15))
    return np.asarray(resample(Volume(hu, coarse), grid) + rng.uniform(0, 3) * smooth_noise(grid, 4, rng))


def _surroundings(grid: Grid, shape: LiverShape, look: Look, rng: np.random.Generator) -> Array:
    """Fat, muscle, bowel, kidney, heart, ribs and lung, as patches of the right brightness."""
    coarse = Grid.around(grid.corners_mm, 2.0)
    depth = resample(shape.depth, coarse)
    hu = np.full(coarse.shape, _FAT_HU, dtype=np.float32)
    _paint(hu, cover(smooth_noise(coarse, 45, rng) + 0.3, 0.2), 50 + 15 * smooth_noise(coarse, 12, rng))
    dome = shape.place(np.array([0.3, -0.3, 2.2]))
    _paint(hu, (ellipsoid(coarse, dome, shape.spread_mm * (2, 2.5, 1.2)) < 1) * cover(-depth - 3), _LUNG_HU)
    beside = shape.points_between(-9, -4)
    organs = [(rng.uniform(12, 40), look.liver_hu + rng.uniform(-30, 110)) for _ in range(9)]
    ribs_and_small_vessels = [(rng.uniform(3, 8), rng.uniform(150, 500)) for _ in range(25)]
    for radius_mm, organ_hu in organs + ribs_and_small_vessels:
        box, organ = lump(coarse, beside[rng.integers(len(beside))], radius_mm, rng)
        _paint(hu, cover(organ, 2) * cover(-depth[box] - rng.uniform(-1, 3), 2), organ_hu, box)
    return resample(Volume(hu, coarse), grid)


def _paint_fissures(
    hu: Array, grid: Grid, shape: LiverShape, portal: Tree, look: Look, rng: np.random.Generator
) -> None:
    """The fat, bile ducts and artery that run beside the portal vein, the umbilical fissure and the gallbladder."""
    widest = portal.radii_mm.max()
    points, radii = portal.balls(portal.radii_mm > widest * rng.uniform(0.45, 0.8))
    sheath = draw_tubes(grid, points + rng.normal(0, 1.5, 3), radii * rng.uniform(1.0, 1.6))
    _paint(hu, sheath * cover(smooth_noise(grid, 14, rng) + 0.5, 1), rng.uniform(-70, 50))

    side = rng.normal(0, 1, 3)
    side /= np.linalg.norm(side)
    width = rng.uniform(0.5, 1.0) if look.dilated_ducts else rng.uniform(0.15, 0.35)
    points, radii = portal.balls(portal.radii_mm > (1.2 if look.dilated_ducts else 2.8))
    _paint(hu, draw_tubes(grid, points + np.outer(radii * (1 + width), side), radii * width), _BILE_HU)
    points, radii = portal.balls(portal.radii_mm > 0.55 * widest)
    artery = points + np.outer(radii + 2.5, np.cross(side, (0.6, 0.8, 0))) + 1.5 * np.sin(points[:, ::-1] / 5)
    _paint(hu, draw_tubes(grid, artery, radii * 0.27), look.liver_hu + look.portal_contrast_hu * rng.uniform(0.6, 1.2))

    cleft = shape.place(np.array(trunks.UMBILICAL_FISSURE) + rng.normal(0, 0.07, 3))
    radii = np.array([rng.uniform(1, 5), *shape.spread_mm[1:] * rng.uniform(0.4, 0.8)])
    _paint(hu, cover((1 - ellipsoid(grid, cleft, radii)) * radii[0]), rng.uniform(-80, 30))
    if rng.random() < 0.7:
        centre = trunks.nearest_at_depth(shape, shape.place(np.array(trunks.GALLBLADDER)), rng.uniform(-12, -3))
        box, bladder = lump(grid, centre, rng.uniform(0.3, 0.45) * shape.spread_mm.mean(), rng)
        _paint(hu, cover(bladder + 1.5), look.liver_hu + rng.uniform(-40, 15), box)
        _paint(hu, cover(bladder), _BILE_HU, box)


def _paint_lesions(
    hu: Array,
    grid: Grid,
    shape: LiverShape,
    depth: Array,
    trees: tuple[Tree, Tree],
    look: Look,
    rng: np.random.Generator,
) -> Array:
    """Lesions push vessels aside, so each goes where it meets the fewest. The twigs that it covers are gone."""
    room, filled = shape.points_between(4), np.zeros_like(hu)
    usual_kind = draw_kind(rng)
    for _ in range(look.lesions):
        kind = usual_kind if rng.random() < 0.6 else draw_kind(rng)
        radius_mm = draw_radius_mm(rng) * (0.6 if kind is Lesion.CYST else 1) * shape.spread_mm.mean() / 40
        large = np.concatenate([tree.points_mm[tree.radii_mm > 1.6] for tree in trees])
        candidates = room[rng.integers(len(room), size=8)]
        clear_mm = np.linalg.norm(candidates[:, None] - large, axis=2).min(axis=1, initial=np.inf)
        centre = candidates[np.minimum(clear_mm, radius_mm).argmax()]
        box, share, lesion_hu = paint_lesion(grid, kind, centre, radius_mm, look.liver_hu, rng)
        share = share * cover(depth[box])
        _paint(hu, share, lesion_hu, box)
        _paint(filled, share, 1.0, box)
        for tree in trees:
            _cut_twigs(tree, centre, radius_mm)
    return filled


def _cut_twigs(tree: Tree, centre_mm: Array, radius_mm: float) -> None:
    """Cut the twigs that enter a lesion. Wider vessels run on through it."""
    cut = (np.linalg.norm(tree.points_mm - centre_mm, axis=1) < radius_mm) & (tree.radii_mm < 2.2)
    cut[: tree.stem] = False
    for point in range(tree.stem, len(cut)):
        cut[point] |= cut[tree.parents[point]]
    tree.keep(~cut)


def _outline(grid: Grid, depth: Array, cava: Array, rng: np.random.Generator) -> Array:
    """Masks stray a few millimetres either way, and differ in whether they take in the vena cava."""
    mask = cover(depth + rng.uniform(-0.7, 1.5) + rng.uniform(0.3, 1.6) * smooth_noise(grid, 25, rng))
    choice = rng.random()
    if choice < 0.25:
        return np.asarray(np.maximum(mask, cava * cover(depth + rng.uniform(5, 20))))
    return np.minimum(mask, 1 - cava) if choice < 0.5 else mask
