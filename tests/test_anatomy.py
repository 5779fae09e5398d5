import numpy as np
import pytest
from scipy import ndimage
from shapes import rod
from skimage.measure import euler_number

from hepatree import Grid
from hepatree.anatomy.branches import BranchGraph
from hepatree.anatomy.connect import FAINT_LOG_ODDS, connect
from hepatree.anatomy.trees import assign_trees
from hepatree.geometry.skeleton import thin
from hepatree.geometry.voxels import voxels_of
from hepatree.structures import HEPATIC, PORTAL

GRID = Grid.upright((100, 80, 21), 1.0)


def skeleton_of(mask):
    voxels, skeleton = voxels_of(mask), np.zeros_like(mask)
    skeleton[tuple(voxels[thin(voxels)].T)] = True
    return skeleton


def count_pieces(mask):
    return ndimage.label(mask, np.ones((3, 3, 3)))[1]


@pytest.mark.parametrize("axis", range(3))
@pytest.mark.parametrize("section", [(1, 1), (2, 2), (4, 4), (3, 4), (6, 4)])
def test_a_bar_of_any_section_thins_to_a_line(axis, section):
    skeleton = skeleton_of(np.moveaxis(np.ones((40, *section), bool), 0, axis))
    per_plane = np.moveaxis(skeleton, axis, 0).sum(axis=(1, 2))
    assert (per_plane[4:-4] == 1).all()


@pytest.mark.parametrize("seed", range(10))
def test_thinning_keeps_the_topology(seed):
    mask = np.pad(ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=(22, 22, 22)), 1.2) > 0.04, 1)
    skeleton = skeleton_of(mask)
    assert skeleton.sum() < mask.sum() / 3
    assert count_pieces(skeleton) == count_pieces(mask)
    assert euler_number(skeleton, 3) == euler_number(mask, 3)


def fork():
    """A trunk of 40 mm and radius 4, with two branches of 50 mm and radius 2."""
    trunk = rod(GRID, (8, 40, 10), (48, 40, 10), 4)
    return trunk | rod(GRID, (48, 40, 10), (88, 10, 10), 2) | rod(GRID, (48, 40, 10), (88, 70, 10), 2)


def test_a_fork_has_three_branches_of_the_right_size():
    graph = BranchGraph.of(voxels_of(fork()), GRID)
    assert graph.branch_parents.tolist() == [-1, 0, 0]
    assert graph.branch_lengths_mm == pytest.approx([40, 50, 50], abs=5)
    assert graph.branch_radii_mm == pytest.approx([4, 2, 2], abs=0.4)
    assert (graph.parents < np.arange(len(graph.parents))).all()


def test_a_bump_on_a_wall_is_no_branch():
    bumpy = rod(GRID, (8, 40, 10), (88, 40, 10), 4) | rod(GRID, (40, 40, 10), (40, 45, 10), 1)
    assert len(BranchGraph.of(voxels_of(bumpy), GRID).branch_parents) == 1


def trees_of(mask, hepatic_log_odds):
    voxels = voxels_of(mask)
    graph = BranchGraph.of(voxels, GRID)
    points = graph.nearest_points(GRID.to_mm(voxels))
    return assign_trees(graph, points, hepatic_log_odds[tuple(voxels.T)], GRID.voxel_ml)[points], voxels


def test_no_branch_changes_tree_halfway():
    log_odds = np.full(GRID.shape, -2.0)
    log_odds[72:, :40] = 3
    assert (trees_of(fork(), log_odds)[0] == PORTAL).all()


def test_two_trees_that_touch_stay_two():
    mask = rod(GRID, (5, 40, 7), (95, 40, 7), 3) | rod(GRID, (50, 3, 13), (50, 77, 13), 3)
    trees, voxels = trees_of(mask, np.broadcast_to(np.where(np.arange(21) > 10, 2.0, -2.0), GRID.shape))
    assert (trees[np.abs(voxels[:, 0] - 50) > 8] == PORTAL).all()
    assert (trees[np.abs(voxels[:, 1] - 40) > 8] == HEPATIC).all()


@pytest.mark.parametrize(
    ("gap_mm", "gap_odds", "same_tree", "pieces"),
    [(5, -1, True, 1), (5, -1, False, 2), (5, -6, True, 2), (30, -1, True, 2)],
)
def test_a_gap_is_bridged_only_if_short_faint_and_within_a_tree(gap_mm, gap_odds, same_tree, pieces):
    log_odds = np.where(rod(GRID, (5, 40, 10), (95, 40, 10), 2), 3.0, -6.0)
    log_odds[40 : 40 + gap_mm] = np.minimum(log_odds[40 : 40 + gap_mm], gap_odds)
    log_odds[10, 10, 10] = 3  # A speck.
    voxels = voxels_of(log_odds > FAINT_LOG_ODDS)
    kept = connect(voxels, log_odds[tuple(voxels.T)], (voxels[:, 0] > 42) & (not same_tree), GRID)
    mask = np.zeros(GRID.shape, bool)
    mask[tuple(voxels[kept].T)] = True
    assert count_pieces(mask) == pieces
    assert mask.sum() - ((log_odds > 0).sum() - 1) == (gap_mm if pieces == 1 else 0)
