import numpy as np
import pytest
import torch
from scipy import ndimage
from shapes import restack, tube_case
from skimage import filters

from hepatree import Grid, Model, Volume
from hepatree.anatomy.connect import large_pieces
from hepatree.learning.patches import Pool, Sampler
from hepatree.learning.presets import PRESETS
from hepatree.nets.plain_unet import Block, Dropout
from hepatree.prepare.cache import OUTSIDE, store_case
from hepatree.prepare.sato import sato
from hepatree.prepare.views import Framing, Target
from hepatree.volume import voxels_of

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
    assert [PAPER.optimisation.rate_at(done) for done in (0, 0.5)] == pytest.approx([0.01, 0.01 * 0.5**0.9])


def test_slices_are_windowed_masked_and_padded_but_not_resampled():
    ct, liver, _ = tube_case(0)
    view = PAPER.framing.view(restack(ct, (2, 0, 1), (1, 1, 0)), restack(liver, (2, 0, 1), (1, 1, 0)))
    assert view.grid.shape[:2] == (320, 320)
    assert view.grid.spacing_mm == pytest.approx(ct.grid.spacing_mm)
    image, tubeness = (Volume(channel, view.grid).labels_on(ct.grid).data for channel in view.images)
    assert image == pytest.approx((ct.data.clip(-100, 250) + 100) / 350 * liver.data, abs=1e-6)
    assert tubeness.max() == 1
    for channels, expected in (("i", 0), ("p", 1)):
        alone = Framing(Target.VESSELS, paper_channels=channels).view(ct, liver).images
        assert np.allclose(alone, view.images[[expected]], atol=1e-5)


def test_image_sato_map_and_label_stay_aligned_under_every_augmentation(tmp_path):
    ct, liver, vessels = tube_case(0)
    pool = Pool([store_case(PAPER.framing.view(ct, liver), vessels, tmp_path / "case", in_slices=True)], tmp_path)
    batch = Sampler(PAPER.framing, PAPER.patch, PAPER.augmentation, CPU).draw(pool, 60, np.random.default_rng(0))
    checked = 0
    for (image, tubeness), codes in zip(batch.image, batch.codes, strict=True):
        vessel, rest = (codes > 0) & (codes != OUTSIDE), codes == 0
        if vessel.sum() > 150:
            checked += 1
            assert image[vessel].mean() - image[rest].mean() > 0.85 * 70 / 350
            # The small liver's rim is a ridge too, so the map is compared in its core.
            core = torch.tensor(ndimage.binary_erosion(codes[..., 0] != OUTSIDE, iterations=8))[..., None]
            assert tubeness[vessel & core].mean() > 2 * tubeness[rest & core].mean()
    assert checked > 10


def test_a_liver_wider_than_a_slice_is_tiled_and_never_cut_off():
    grid = Grid.upright((700, 330, 3), (0.4, 0.5, 5))
    ct = Volume(np.random.default_rng(0).integers(0, 200, grid.shape), grid)
    framing, network = Framing(Target.VESSELS, paper_channels="i"), torch.nn.Identity()
    view = framing.view(ct, Volume(np.ones(grid.shape, np.uint8), grid))
    logits = Model(network, PAPER.architecture, framing, 1, 0.5, "echo", {}).logits(view, CPU)
    assert np.abs(logits.numpy() - (ct.data + 100) / 350).max() < 0.005


def test_pieces_under_a_thousandth_of_the_vessels_are_dropped():
    mask = np.zeros((20, 30, 20), bool)
    mask[:, :10, :10] = mask[:2, 15, 15] = mask[:3, 25, 15] = True
    voxels = voxels_of(mask)
    kept = large_pieces(voxels, np.ones(len(voxels)))
    assert voxels[~kept].tolist() == [[0, 15, 15], [1, 15, 15]]


def test_dropout_drops_its_share_follows_the_seed_and_keeps_the_mean():
    ones, dropout = torch.ones(2, 16, 60, 60), Dropout(0.3)
    torch.manual_seed(0)
    first, second = dropout(ones), dropout(ones)
    torch.manual_seed(0)
    assert (torch.equal(dropout(ones), first), torch.equal(first, second)) == (True, False)
    assert [(first == 0).float().mean(), first.mean()] == pytest.approx([0.3, 1], abs=0.01)


def test_folding_the_normalisation_changes_no_prediction():
    block, image = Block(3, 8, 0.2), torch.randn(2, 3, 12, 12)
    for weight in block.parameters():
        torch.nn.init.normal_(weight)
    block(image + 1)
    torch.testing.assert_close(block.eval()(image), torch.nn.Sequential(*block)(image), atol=1e-3, rtol=1e-4)
