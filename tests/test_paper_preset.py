from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy import ndimage
from shapes import restack, tube_case
from skimage import filters

import hepatree
from hepatree import Grid, Model, Volume
from hepatree.anatomy.connect import large_pieces
from hepatree.geometry.voxels import voxels_of
from hepatree.inference.vessels import VesselEvidence
from hepatree.io.datasets import Case
from hepatree.learning.patches import Pool, Sampler
from hepatree.learning.presets import PRESETS
from hepatree.metrics.overlap import overlap
from hepatree.nets.architecture import Architecture, Family
from hepatree.prepare.cache import store_case
from hepatree.prepare.sato import sato
from hepatree.prepare.slice_framing import SliceFraming

PAPER = PRESETS["paper"]
CPU = torch.device("cpu")


@pytest.mark.parametrize("seed", range(3))
def test_sato_matches_scikit_image(seed):
    image = ndimage.gaussian_filter(np.random.default_rng(seed).random((30, 26, 9 + 6 * seed)), seed * 0.6)
    image[10:13, 12:15] += 0.5
    image[20:] = 0.3
    expected = filters.sato(image, sigmas=(1, 2, 3), black_ridges=False)
    assert np.abs(sato(image) - expected).max() < 2e-3 * expected.max()


def test_the_network_has_the_papers_size():
    assert sum(weight.numel() for weight in PAPER.architecture.build(2, 2).parameters()) == pytest.approx(
        1.81e6, abs=5e3
    )


def test_the_rate_decays_as_in_the_papers():
    assert [PAPER.optimisation.rate * PAPER.optimisation.share_of_rate(done) for done in (0, 0.5)] == pytest.approx(
        [0.01, 0.01 * 0.5**0.9]
    )


def test_slices_are_windowed_masked_and_padded_but_not_resampled():
    ct, liver, _ = tube_case(0)
    view = PAPER.framing.view(restack(ct, (2, 0, 1), (1, 1, 0)), restack(liver, (2, 0, 1), (1, 1, 0)))
    assert view.grid.shape[:2] == (320, 320)
    assert view.grid.spacing_mm == pytest.approx(ct.grid.spacing_mm)
    image, tubeness = (Volume(channel, view.grid).labels_on(ct.grid).data for channel in view.images)
    assert image == pytest.approx((ct.data.clip(-100, 250) + 100) / 350 * liver.data, abs=1e-6)
    assert tubeness.max() == 1
    for channels, expected in (("i", 0), ("p", 1)):
        alone = SliceFraming(paper_channels=channels).view(ct, liver).images
        assert np.allclose(alone, view.images[[expected]], atol=1e-5)


def test_image_sato_map_and_label_stay_aligned_under_every_augmentation(tmp_path):
    ct, liver, vessels = tube_case(0)
    pool = Pool([store_case(PAPER.framing.view(ct, liver), vessels, tmp_path / "case", in_slices=True)], tmp_path)
    batch = Sampler(PAPER.framing, PAPER.patch, PAPER.augmentation, CPU).draw(pool, 60, np.random.default_rng(0))
    checked = 0
    for (image, tubeness), codes in zip(batch.image, batch.codes, strict=True):
        vessel, rest = codes > 0, (codes == 0) & (image > 0)
        if vessel.sum() > 150:
            checked += 1
            assert image[vessel].mean() - image[rest].mean() > 0.85 * 70 / 350
            # The small liver's rim is a ridge too, so the map is compared in its core.
            core = torch.tensor(ndimage.binary_erosion(image[..., 0] > 0, iterations=8))[..., None]
            assert tubeness[vessel & core].mean() > 2 * tubeness[rest & core].mean()
    assert checked > 10


def test_a_liver_wider_than_a_slice_is_tiled_and_never_cut_off():
    grid = Grid.upright((700, 330, 3), (0.4, 0.5, 5))
    ct = Volume(np.random.default_rng(0).integers(0, 200, grid.shape), grid)
    framing, network = SliceFraming(paper_channels="i"), torch.nn.Identity()
    view = framing.view(ct, Volume(np.ones(grid.shape, np.uint8), grid))
    logits = Model(network, PAPER.architecture, framing, 1, 0.5, "echo", {}).logits(view, CPU)
    assert np.abs(logits.numpy() - (ct.data + 100) / 350).max() < 0.005


def test_pieces_under_a_thousandth_of_the_vessels_are_dropped():
    mask = np.zeros((20, 30, 20), bool)
    mask[:, :10, :10] = mask[:2, 15, 15] = mask[:3, 25, 15] = True
    voxels = voxels_of(mask)
    kept = large_pieces(voxels, np.ones(len(voxels)))
    assert voxels[~kept].tolist() == [[0, 15, 15], [1, 15, 15]]


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        narrow = Architecture((8, 8, 16), family=Family.PLAIN)
        patch.setattr("hepatree.prepare.slice_framing.PAPER_SLICE", 64)
        patch.setattr("hepatree.nets.slices.PAPER_SLICE", 64)
        patch.setitem(PRESETS, "paper", replace(PAPER, architecture=narrow, patch=(64, 64, 1)))
        cases = [Case(str(seed), *tube_case(seed)) for seed in (0, 1)]
        yield hepatree.train(
            cases, tmp_path_factory.mktemp("paper"), method="supervised", preset="paper", steps=150, quiet=True
        )


def test_a_liver_60_hu_darker_scores_about_the_same(trained):
    ct, liver, vessels = tube_case(9)
    scans = [Volume(ct.data - darker * liver.data.astype(int), ct.grid) for darker in (0, 60)]
    found = [VesselEvidence.of(scan, liver, trained, CPU).vessels.labels.data for scan in scans]
    usual, dark = (overlap(each, vessels.data).dice for each in found)
    assert usual > 0.8
    assert dark == pytest.approx(usual, abs=0.05)


def test_a_slices_result_does_not_depend_on_its_batch(trained, monkeypatch):
    view = trained.framing.view(*tube_case(9)[:2])
    in_fours = trained.logits(view, CPU)
    monkeypatch.setattr("hepatree.nets.slices.SLICES_AT_ONCE", 1)
    torch.testing.assert_close(trained.logits(view, CPU), in_fours, atol=0.1, rtol=0.02)


def test_the_sato_map_is_brightest_on_vessels_and_not_on_the_livers_rim(phantom):
    view = PAPER.framing.view(phantom.ct, phantom.liver)
    top = view.images[1] > np.quantile(view.images[1][view.inside], 0.99)
    assert (phantom.vessels.labels_on(view.grid).data[top] > 0).mean() > 0.8
