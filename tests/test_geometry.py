import numpy as np
import pytest
from scipy.spatial.transform import Rotation
from shapes import ORIENTATIONS, marker, positions, restack

from hepatree import Grid, InputError, Volume
from hepatree.geometry.resample import mark_positive, resample
from hepatree.geometry.voxels import bounding_box, voxels_of


def random_grid(rng, shape, oblique):
    affine = np.eye(4)
    turn = Rotation.random(None, rng).as_matrix() if oblique else np.eye(3)[rng.permutation(3)] * rng.choice([-1, 1], 3)
    affine[:3, :3] = turn * rng.uniform(0.7, 2.5, 3)
    affine[:3, 3] = -affine[:3, :3] @ (np.array(shape) - 1) / 2
    return Grid(shape, affine)


@pytest.mark.parametrize(("order", "flips"), ORIENTATIONS)
def test_a_mask_is_matched_by_position_in_every_orientation(order, flips):
    original = marker()
    stored = restack(original, order, flips)
    assert np.array_equal(stored.matched_to(original.grid).data, original.data)
    assert np.array_equal(stored.upright().data, original.data)
    assert stored.upright().grid.same_as(original.grid)


def test_a_cropped_mask_returns_to_its_place():
    original = marker()
    assert np.array_equal(original.crop(bounding_box(original.data)).matched_to(original.grid).data, original.data)


def test_rounding_in_a_header_is_the_same_grid_but_a_tenth_of_a_voxel_is_not():
    grid = marker().grid
    rounded = grid.affine.copy()
    rounded[0, 1] += 2e-8
    rounded[2, 2] += 2e-7
    assert grid.same_as(Grid(grid.shape, rounded))
    assert not grid.same_as(marker().moved((0.07, 0, 0)).grid)


@pytest.mark.parametrize("empty", [False, True])
def test_a_mask_far_from_its_image_is_refused_with_both_grids(empty):
    far = Volume(marker().data * (not empty), marker().grid).moved((500, 0, 0))
    with pytest.raises(InputError, match=r"Mask: .* x 469\.0 .* Image: .* x -31\.0"):
        far.matched_to(marker().grid)


@pytest.mark.parametrize("seed", range(12))
def test_resampling_reproduces_a_linear_ramp(seed):
    rng = np.random.default_rng(seed)
    source, target = random_grid(rng, (60, 64, 62), seed % 2), random_grid(rng, (7, 8, 6), seed % 3 == 0)
    slope = rng.normal(size=3)
    values = positions(source) @ slope
    ramp = Volume(np.asfortranarray(values) if seed % 4 < 2 else values, source)
    assert resample(ramp, target, average=False) == pytest.approx(positions(target) @ slope, abs=1e-3)
    assert resample(ramp, target) == pytest.approx(positions(target) @ slope, abs=0.3)


@pytest.mark.parametrize("oblique", [False, True])
def test_beyond_a_volume_lies_the_fill(oblique):
    source = random_grid(np.random.default_rng(0), (6, 7, 8), oblique)
    target = Grid.upright((30, 30, 30), 1.0, -14.3)
    ones = Volume(np.ones(source.shape, np.uint8), source)
    assert np.array_equal(resample(ones, target, fill=0) > 0.5, source.holds(positions(target)))
    assert np.array_equal(ones.labels_on(target).data, source.holds(positions(target)))


def test_a_coarser_grid_averages_noise_away():
    noise = Volume(np.random.default_rng(0).normal(size=(60, 60, 60)), Grid.upright((60, 60, 60), 1.0))
    assert resample(noise, Grid.upright((18, 18, 18), 3.0, 3.0)).std() < 0.15


@pytest.mark.parametrize("order", ["C", "F"])
def test_voxel_lists_and_boxes_do_not_depend_on_memory_order(order):
    data = np.array(marker().data, order=order)
    assert sorted(map(tuple, voxels_of(data))) == sorted(map(tuple, np.argwhere(data)))
    assert bounding_box(data, margin=2) == (slice(0, 11), slice(0, 8), slice(0, 6))


@pytest.mark.parametrize(
    ("shape", "affine", "cause"),
    [
        ((4, 4), np.eye(4), "3D"),
        ((4, 4, 4), np.diag([1, 1, 0, 1]), "invertible"),
        ((4, 4, 4), np.full((4, 4), np.nan), "finite"),
        ((2000, 2000, 2000), np.eye(4), "limit"),
        ((200, 200, 200), np.diag([10, 10, 10, 1]), "spacing is wrong"),
        ((512, 512, 100), np.diag([700, 700, 1000, 1]), "spacing is wrong"),
    ],
)
def test_an_impossible_grid_is_refused(shape, affine, cause):
    with pytest.raises(InputError, match=cause):
        Grid(shape, affine).check_scan_size()


@pytest.mark.parametrize(("order", "flips"), ORIENTATIONS)
def test_a_box_is_found_in_any_view_of_the_memory(order, flips):
    data = np.flip(marker().data.transpose(order), np.flatnonzero(flips))
    voxels = np.argwhere(data)
    assert bounding_box(data) == tuple(map(slice, voxels.min(axis=0), voxels.max(axis=0) + 1))


@pytest.mark.parametrize("order", ["C", "F"])
def test_a_ramp_is_marked_where_it_is_positive_across_slabs(order, monkeypatch):
    monkeypatch.setattr("hepatree.geometry.resample._MARKED_VOXELS", 1000)
    coarse, fine = Grid.upright((12, 12, 12), 2.0), Grid.upright((21, 20, 19), 1.0)
    mask = Volume(np.full(fine.shape, 7, np.uint8, order), fine)
    mark_positive(Volume(2.0 * np.indices(coarse.shape).sum(axis=0) - 25.5, coarse), mask)
    assert (mask.data == (np.indices(fine.shape).sum(axis=0) > 25)).all()
