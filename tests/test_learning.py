"""Each family of methods learns from scratch, and corrects labels towards a phantom's truth."""

import math

import numpy as np
import pytest
import torch
from scipy import ndimage
from shapes import PLAIN_LOOK

import hepatree
from hepatree.inference.vessels import VesselEvidence
from hepatree.io.datasets import Case
from hepatree.learning.labels import classes_of
from hepatree.learning.learner import Role
from hepatree.learning.losses import Comparison, Prediction
from hepatree.learning.methods import METHODS
from hepatree.learning.offsets import LabelOffsets
from hepatree.learning.patches import Pool
from hepatree.learning.presets import PRESETS
from hepatree.learning.run import Checkpoint
from hepatree.learning.terms.correction import correct_labels
from hepatree.learning.trainer import Trainer
from hepatree.metrics.overlap import overlap
from hepatree.phantom.scanner import make_phantom
from hepatree.phantom.spoil import LabelNoise, spoil
from hepatree.prepare.cache import store_case

CPU = torch.device("cpu")
STEPS = 200


@pytest.fixture(scope="module")
def sets(phantom):
    """A clean phantom, a noisy one with its truth, and one to test."""
    clean, other = (make_phantom(np.random.default_rng(seed), look=PLAIN_LOOK, size=0.55) for seed in (1, 2))
    spoiled = spoil(other.vessels, other.liver, LabelNoise(missing=0.6, false=0.15), np.random.default_rng(0))
    return {
        "clean": [Case("clean", clean.ct, clean.liver, clean.vessels)],
        "noisy": [Case("noisy", other.ct, other.liver, spoiled)],
        "truth": other.vessels,
    }


def corrections_of(method, run, sets, scratch):
    """For each voxel that the partner adds to the noisy case, and each that it erases, whether it is right."""
    preset, noisy = PRESETS["fast"], sets["noisy"][0]
    view = preset.framing.view(noisy.ct, noisy.liver)
    pools = {Role.NOISY: Pool([store_case(view, noisy.vessels, scratch / "noisy")], scratch)}
    truth = store_case(view, sets["truth"], scratch / "truth")
    trainer = Trainer(METHODS[method], preset, {Role.CLEAN: Pool([truth], scratch), **pools}, 3, 0, CPU)
    trainer.load_state_dict({key: value for key, value in Checkpoint.load(run).state.items() if "_labels/" not in key})
    # A wall cannot be placed more finely than a voxel, so an addition may lie beside the true vessel.
    true_vessel = np.isin(truth.load("labels"), [1, 2])
    near_vessel, added, erased = ndimage.binary_dilation(true_vessel), [], []
    for number in range(6):
        step = trainer.draw(number)
        batch = step.batches[Role.NOISY]
        judges = [each.probabilities.detach() for each in step.judge(Role.NOISY).scales(Role.NOISY)]
        is_vessel, is_near = (torch.tensor(each.ravel()[batch.flat_indices]) for each in (true_vessel, near_vessel))
        before, after = (classes_of(codes) > 0 for codes in (batch.codes, correct_labels(batch.codes, judges)))
        added.append(is_near[after & ~before])
        erased.append(~is_vessel[before & ~after])
    return torch.cat(added).float(), torch.cat(erased).float()


@pytest.mark.usefixtures("tiny")
@pytest.mark.parametrize("method", ["mtcl", "dc-multi-cl", "auto", "cct"])
def test_a_family_learns_from_scratch_and_corrects_rightly(sets, phantom, tmp_path, method):
    model = hepatree.train(
        sets["clean"], tmp_path / "run", noisy=sets["noisy"], method=method, start="scratch", steps=STEPS, quiet=True
    )
    found = VesselEvidence.of(phantom.ct, phantom.liver, model, CPU).vessels.labels
    assert overlap(found.data, phantom.vessels.data).dice > 0.6
    if "cl" in method:
        added, erased = corrections_of(method, tmp_path / "run", sets, tmp_path)
        assert len(added) > 1000
        assert added.mean() > 0.7
        assert torch.cat([added, erased]).mean() > 0.5


def test_an_offset_absorbs_how_generously_a_case_is_labelled():
    offsets = LabelOffsets({Role.CLEAN: 2})
    optimiser = torch.optim.SGD(offsets.parameters(), 5)
    half = Prediction.of(torch.zeros(2, 2, 1, 1, 1))
    target = torch.tensor([[0.2, 0.8], [0.8, 0.2]]).view(2, 2, 1, 1, 1)
    for _ in range(100):
        optimiser.zero_grad()
        Comparison(
            offsets.applied_to(half, Role.CLEAN, [0, 1]), target, torch.ones(2, 1, 1, 1)
        ).cross_entropy().backward()
        optimiser.step()
    assert offsets.offsets.tolist() == pytest.approx([math.log(4), -math.log(4)], abs=0.01)
