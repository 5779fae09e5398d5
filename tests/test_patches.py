from dataclasses import replace

import numpy as np
import pytest
import torch
from shapes import tube_case

from hepatree.learning.labels import corrected
from hepatree.learning.patches import Augmentation, Pool, Sampler
from hepatree.prepare.cache import OUTSIDE, store_case
from hepatree.prepare.liver_framing import LiverFraming

FRAMING = LiverFraming(1.25)
WARPS = Augmentation(degrees=40, zoom=1.3)


@pytest.fixture
def case():
    ct, liver, vessels = tube_case(0)
    return FRAMING.view(ct, liver), vessels


@pytest.fixture
def pool(case, tmp_path):
    return Pool([store_case(*case, tmp_path / "case")], tmp_path / "store")


def draw(pool, seed, augmentation=WARPS):
    return Sampler(FRAMING, (32, 32, 32), augmentation, torch.device("cpu")).draw(pool, 2, np.random.default_rng(seed))


@pytest.mark.parametrize("seed", range(10))
def test_image_labels_and_distances_stay_aligned(pool, seed):
    batch = draw(pool, seed)
    inside = batch.codes != OUTSIDE
    vessel = inside & (batch.codes > 0)
    image = batch.image[:, 0]
    bright = image > image[vessel].median() * 0.55
    assert 2 * (bright & vessel).sum() / (bright.sum() + vessel.sum()) > 0.82
    assert torch.equal((batch.distance < 0) & inside, vessel)
    assert torch.equal(batch.image[:, 1] == 0, inside)


def test_an_unwarped_patch_is_a_piece_of_what_inference_sees(case, pool):
    view, batch = case[0], draw(pool, 0, Augmentation())
    whole = FRAMING.network_input(torch.tensor(view.images), torch.tensor(view.inside), view.centre, view.spread)
    inside = batch.codes[0] != OUTSIDE
    assert torch.allclose(batch.image[0][:, inside], whole.flatten(1)[:, batch.flat_indices[0][inside]], atol=0.01)


@pytest.mark.parametrize("seed", range(4))
def test_a_correction_returns_to_the_frame_before_augmentation(pool, seed):
    original = pool.cases[0].load("labels").copy()
    batch = draw(pool, seed, replace(WARPS, contrast=1.5))
    batch.write_back(torch.where(batch.codes == 1, corrected(batch.codes, torch.zeros_like(batch.codes)), batch.codes))
    changed = pool.labels.load(0) != original
    assert changed.sum() > 20
    assert (original[changed] == 1).all()
    assert np.array_equal(pool.cases[0].load("labels"), original)
    assert not (draw(pool, seed, replace(WARPS, contrast=1.5)).codes == 1).any()
