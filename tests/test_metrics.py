import numpy as np
import pytest
import torch
from monai import metrics as monai
from scipy import ndimage
from scipy.spatial.distance import cdist
from shapes import marker, restack, rod, tube_case

from hepatree import Case, Grid, InputError, Volume, evaluate
from hepatree.metrics.overlap import centreline_dice, overlap
from hepatree.metrics.surface import surface_distances


def test_overlap_worked_by_hand():
    found, reference = np.zeros((2, 1, 1, 10), bool)
    found[..., :4] = reference[..., 1:7] = True
    assert overlap(found, reference) == pytest.approx((0.6, 0.75, 0.5))


def test_hd95_is_the_larger_directed_percentile():
    grid = Grid.upright((100, 30, 3), 1.0)
    line = np.zeros(grid.shape, bool)
    line[:, 2, 1] = True
    extra = line.copy()
    extra[40:48, 22, 1] = True
    assert surface_distances(line, extra, grid) == pytest.approx((8 * 20 / 208, 20, 20))
    assert surface_distances(extra, line, grid) == pytest.approx((8 * 20 / 208, 20, 20))


def test_voxels_one_slice_apart_are_a_slice_thickness_apart():
    grid = Grid.upright((3, 3, 3), (0.7, 0.7, 5))
    low, high = np.zeros((2, 3, 3, 3), bool)
    low[1, 1, 0] = high[1, 1, 1] = True
    assert surface_distances(low, high, grid) == surface_distances(high, low, grid) == (5, 5, 5)


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize("seed", range(8))
def test_scores_match_monai(seed):
    rng = np.random.default_rng(seed)
    spacing = rng.uniform(0.5, 4, 3).tolist()
    found, reference = (ndimage.gaussian_filter(rng.normal(size=(24, 20, 16)), 2) > 0.04 for _ in range(2))
    pair = [torch.tensor(mask)[None, None] for mask in (found, reference)]
    expected = [
        monai.compute_average_surface_distance(*pair, include_background=True, symmetric=True, spacing=spacing),
        monai.compute_hausdorff_distance(*pair, include_background=True, percentile=95, spacing=spacing),
        monai.compute_hausdorff_distance(*pair, include_background=True, spacing=spacing),
    ]
    ours = surface_distances(found, reference, Grid.upright(found.shape, spacing))
    assert ours == pytest.approx([float(value) for value in expected], rel=1e-5)
    assert overlap(found, reference).dice == pytest.approx(float(monai.compute_dice(*pair)))


def test_cldice_ignores_width_and_counts_length():
    grid = Grid.upright((130, 15, 15), 1.0)
    thin, thick = (rod(grid, (5, 7, 7), (125, 7, 7), radius) for radius in (2, 4))
    assert centreline_dice(thin, thick) > 0.98
    assert centreline_dice(rod(grid, (5, 7, 7), (65, 7, 7), 2), thin) == pytest.approx(2 / 3, abs=0.03)


def test_an_empty_result_is_counted_and_makes_every_mean_worse():
    truth = tube_case(0)[2]
    near, nothing = truth.moved((0, 1.1, 0)), Volume(truth.data * 0, truth.grid)
    references = [Case(name, vessels=truth) for name in "ab"]
    good = evaluate([Case("a", vessels=near), Case("b", vessels=near)], references).mean.vessels
    missed = evaluate([Case("a", vessels=near), Case("b", vessels=nothing)], references).mean.vessels
    for score in ("dice", "precision", "recall", "cldice"):
        assert getattr(missed, score) == pytest.approx(getattr(good, score) / 2)
    for distance in ("asd_mm", "hd95_mm", "hd_mm"):
        assert getattr(missed, distance) > 10 * getattr(good, distance)


def test_two_empty_masks_agree():
    nothing = Volume(marker().data * 0, marker().grid)
    scores = evaluate(nothing, nothing).mean.vessels
    assert (scores.dice, scores.cldice, scores.hd_mm) == (1, 1, 0)


def test_scores_do_not_depend_on_how_either_side_is_stored():
    found, truth = tube_case(0)[2], tube_case(1)[2]
    plain = evaluate(found, truth).mean.as_json()
    other = evaluate(restack(found, (2, 0, 1), (1, 0, 1)), restack(truth, (1, 0, 2), (0, 1, 1))).mean.as_json()
    for key, value in plain.items():
        assert other[key] == pytest.approx(value)


def test_trees_are_scored_only_where_both_sides_have_them():
    truth = marker()
    swapped = Volume(np.array([0, 2, 1], np.uint8)[truth.data], truth.grid)
    result = evaluate(swapped, truth).mean
    assert (result.vessels.dice, result.portal.dice, result.hepatic.dice, result.right_tree) == (1, 0, 0, 0)
    assert "portal" not in evaluate(Volume(truth.data > 0, truth.grid), truth).as_json()["mean"]


def test_within_limits_the_scoring():
    truth = marker()
    portal_only = Volume(truth.data == 1, truth.grid)
    assert evaluate(portal_only, truth).mean.vessels.recall == pytest.approx(10 / 12)
    assert evaluate(portal_only, truth, within=portal_only).mean.vessels.recall == 1


def test_a_reference_case_without_a_result_is_an_error():
    with pytest.raises(InputError, match="case b of the reference has no result"):
        evaluate([Case("a", vessels=marker())], [Case(name, vessels=marker()) for name in "ab"])


@pytest.mark.parametrize("seed", range(8))
def test_distances_are_those_of_a_full_search_on_any_grid(seed):
    rng = np.random.default_rng(seed)
    affine = np.diag([*rng.uniform(0.5, 4, 3), 1])
    affine[:2, 2] = rng.uniform(-3, 3, 2) * (seed % 2)
    grid, masks = Grid((9, 8, 7), affine), rng.random((2, 9, 8, 7)) < 0.05
    apart = cdist(*(grid.to_mm(np.argwhere(mask)) for mask in masks))
    both = np.concatenate([apart.min(axis=0), apart.min(axis=1)])
    assert surface_distances(*masks, grid)[::2] == pytest.approx((both.mean(), both.max()))
