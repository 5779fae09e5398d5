from dataclasses import replace

import numpy as np
import pytest
from scipy import ndimage, stats
from scipy.spatial import KDTree
from shapes import PLAIN_LOOK, marker, positions, restack, tube_case

from hepatree import Grid, InputError, Volume, phantoms, read_volume
from hepatree.metrics.overlap import overlap
from hepatree.phantom.fields import draw_tubes
from hepatree.phantom.scanner import make_phantom
from hepatree.phantom.shape import LiverShape, generate_mask
from hepatree.phantom.spoil import LabelNoise, spoil
from hepatree.phantom.trees import grow_trees


@pytest.mark.parametrize("seed", range(4))
def test_two_trees_fill_the_liver_without_crossing(seed):
    rng = np.random.default_rng(seed)
    shape = LiverShape.of(generate_mask(rng))
    portal, hepatic = grow_trees(shape, rng)
    assert 900 < shape.volume_ml < 2400
    distance, nearest = KDTree(hepatic.points_mm).query(portal.points_mm)
    assert (distance > portal.radii_mm + hepatic.radii_mm[nearest]).all()
    for tree in (portal, hepatic):
        assert (tree.parents < np.arange(len(tree.parents))).all()
        assert np.count_nonzero(tree.parents < 0) == 1
        assert np.quantile(KDTree(tree.points_mm).query(shape.points_between(3)[::20])[0], 0.95) < 16
        assert (shape.depth_at(tree.points_mm[tree.stem :]) > 0).mean() > 0.97
        assert np.median(tree.radii_mm) < 1.5 < 4 < tree.radii_mm.max()
    # The hepatic veins drain above and behind the hilum.
    outlet = hepatic.points_mm[hepatic.parents[hepatic.stem]] - portal.points_mm[portal.stem - 1]
    assert outlet[1] < 0 < outlet[2]


def test_a_tube_has_the_volume_of_its_cylinder():
    centres = np.linspace((5.2, 10.3, 9.6), (45.2, 10.3, 9.6), 81)
    filled = draw_tubes(Grid.upright((50, 20, 20), 1.0), centres, np.full(81, 3.0))
    assert filled[15:35].sum() == pytest.approx(20 * np.pi * 9, rel=0.03)


def test_a_phantom_shows_what_its_labels_say(phantom):
    ct, liver, vessels = phantom.ct.data, phantom.liver.data > 0, phantom.vessels.data
    assert not vessels[~liver].any()
    assert 0.015 < (vessels > 0).sum() / liver.sum() < 0.08
    assert np.median(ct[liver]) == pytest.approx(PLAIN_LOOK.liver_hu, abs=8)
    for tree in (1, 2):
        assert np.median(ct[vessels == tree]) > PLAIN_LOOK.liver_hu + 25
    core = ndimage.binary_erosion(liver & (vessels == 0), iterations=3)
    assert stats.median_abs_deviation(ct[core], scale="normal") == pytest.approx(PLAIN_LOOK.noise_hu, rel=0.35)


def test_a_phantom_grows_in_a_given_mask_however_it_is_stored(tmp_path):
    mask = generate_mask(np.random.default_rng(0), size=0.5)
    (case,) = phantoms(tmp_path / "a", 1, liver=restack(mask, (2, 1, 0), (1, 0, 1)), seed=3)
    liver = read_volume(case.liver)
    assert overlap(liver.data, mask.labels_on(liver.grid).data).dice > 0.88
    (again,) = phantoms(tmp_path / "b", 1, liver=restack(mask, (2, 1, 0), (1, 0, 1)), seed=3)
    assert np.array_equal(read_volume(again.ct).data, read_volume(case.ct).data)
    with pytest.raises(InputError, match="exists already"):
        phantoms(tmp_path / "a", 1)


@pytest.mark.parametrize("seed", range(3))
def test_even_a_ball_can_hold_two_trees(seed):
    grid = Grid.upright((40, 40, 40), 2.0, -39)
    ball = Volume(np.linalg.norm(positions(grid), axis=-1) < 25 + 5 * seed, grid)
    look = replace(PLAIN_LOOK, lesions=3, dilated_ducts=True)
    assert np.unique(make_phantom(np.random.default_rng(seed), ball, look).vessels.data).tolist() == [0, 1, 2]


def test_a_mask_too_small_for_vessels_is_refused(tmp_path):
    with pytest.raises(InputError, match="too small"):
        phantoms(tmp_path, 1, liver=marker())


def test_spoiling_drops_thin_branches_first_and_adds_blobs(phantom):
    truth = phantom.vessels.data > 0
    noisy = spoil(phantom.vessels, phantom.liver, LabelNoise(missing=0.6, false=0.1), np.random.default_rng(0)).data > 0
    scores = overlap(noisy, truth)
    assert (scores.recall, scores.precision) == pytest.approx((0.4, 0.9), abs=0.03)
    depth = ndimage.distance_transform_edt(truth, phantom.ct.grid.spacing_mm)
    assert depth[truth & noisy].mean() > 1.1 * depth[truth & ~noisy].mean()


def test_spoiling_thickens_and_shifts():
    _, liver, vessels = tube_case(0)
    rng = np.random.default_rng(0)
    thick = overlap(spoil(vessels, liver, LabelNoise(thicker_mm=1.2), rng).data, vessels.data)
    assert thick.recall == 1
    assert thick.precision < 0.75
    shifted = spoil(vessels, Volume(np.ones_like(liver.data), liver.grid), LabelNoise(shift_mm=4), rng)
    centres = [positions(liver.grid)[each.data > 0].mean(axis=0) for each in (shifted, vessels)]
    assert np.linalg.norm(centres[0] - centres[1]) == pytest.approx(4, abs=1)
