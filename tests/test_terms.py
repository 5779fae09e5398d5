"""Each term on a case worked by hand, and where its gradient goes."""

import math
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from shapes import tube_case
from torch import nn

from hepatree.learning.learner import Learner, Role
from hepatree.learning.losses import Prediction
from hepatree.learning.methods import METHODS, Partner
from hepatree.learning.patches import Batch, Pool
from hepatree.learning.presets import PRESETS
from hepatree.learning.step import Step
from hepatree.learning.terms import consistency, correction, cross_consistency, evidence, pyramid, supervised
from hepatree.learning.trainer import Trainer
from hepatree.nets.network import Network
from hepatree.prepare.cache import store_case
from hepatree.team import SINGLE_PROCESS


class Lookup(nn.Module):
    """A head that gives fixed vessel probabilities, one for each voxel, whatever it sees."""

    def __init__(self, vessel):
        super().__init__()
        self.logits = torch.tensor([[1 - p for p in vessel], vessel]).log().view(1, 2, -1, 1, 1)

    def forward(self, features):
        return self.logits.expand(len(features), -1, -1, -1, -1)


class FourLevels(nn.Module):
    def forward(self, features):
        return features if isinstance(features, list) else [features] * 4


def learner(*scales, auxiliary=None):
    """Gives these probabilities at its one or four scales."""
    network = Network(FourLevels(), FourLevels, lambda level: Lookup(scales[level]))
    made = Learner(network, pyramid=len(scales) > 1, auxiliaries=3 if auxiliary else 0)
    made.auxiliary_heads = nn.ModuleList(Lookup(auxiliary) for _ in made.auxiliary_heads)
    return made


def step_of(student, partner=None, labels=(1, 0), written=None, twin=False):
    codes = torch.tensor(labels, dtype=torch.uint8).view(1, -1, 1, 1).repeat(2, 1, 1, 1)
    store = SimpleNamespace(write=lambda *correction: written.append(correction))
    indices = torch.arange(len(labels)).view(1, -1, 1, 1).repeat(2, 1, 1, 1)
    batch = Batch(
        codes[:, None].float(),
        codes,
        1 - 2.0 * codes,
        [0, 1],
        indices,
        SimpleNamespace(classes=2, labels=store, team=SINGLE_PROCESS),
    )
    return Step({Role.CLEAN: batch, Role.NOISY: batch}, student, partner, 1, np.random.default_rng(0), twin, mixes=True)


def near(value):
    return pytest.approx(value, abs=1e-4)


CROSS_ENTROPY = -(math.log(0.75) + math.log(0.5)) / 2  # Of (0.75, 0.5) against labels (1, 0).
FOCAL = -(0.25**2 * math.log(0.75) + 0.5**2 * math.log(0.5)) / 2
DICE = 1 - 2 * 0.75 / 2.25


@pytest.mark.parametrize(
    ("classes", "loss"), [(3, (math.log(4 / 3) + 3 * math.log(4) + 12 * math.log(2)) / 16), (2, 0)]
)
def test_right_tree_takes_each_scale_on_the_vessels_alone(classes, loss):
    """One voxel is portal and three hepatic. The finest scale says 3 to 1 for portal, and the others cannot tell."""
    student = learner(*[[0.5]] * 4)
    for head, size in zip([student.network.head, *student.coarse_heads], (8, 4, 2, 1), strict=True):
        head.logits = torch.tensor([50.0, 3 if size == 8 else 1, 1]).log().view(1, 3, 1, 1, 1).expand(1, 3, size, 1, 1)
    step = step_of(student, labels=(1, 0, 0, 2, 255, 0, 2, 2))
    step.batches[Role.CLEAN].pool.classes = classes
    assert supervised.right_tree(step) == near(loss)


@pytest.mark.parametrize("term", [supervised.supervised, supervised.uncorrected])
def test_supervised(term):
    boundary = (0.25 + 0.5) / 2
    assert term(step_of(learner([0.75, 0.5]))) == near(0.5 * CROSS_ENTROPY + 0.5 * DICE + FOCAL + 0.5 * boundary)


def test_weighted_dice():
    assert supervised.weighted_dice(step_of(learner([0.75, 0.5]))) == near(1 - 0.75 / (0.75 + 3 * (0.5 + 0.25)))


def test_supervised_at_all_scales_averages_scales_and_twins_but_no_teacher():
    right = [1 - 1e-7, 1e-7]
    student, partner = learner([0.75, 0.5], right, right, right), learner(right, right, right, right)
    assert supervised.supervised_at_all_scales(step_of(student, partner, twin=True)) == near((CROSS_ENTROPY + DICE) / 8)
    assert supervised.supervised_at_all_scales(step_of(student, partner)) == near((CROSS_ENTROPY + DICE) / 4)


def test_teacher_consistency():
    step = step_of(learner([0.75, 0.5]), learner([0.25, 0.4]))
    assert consistency.teacher_consistency(step) == near((0.5**2 + 0.1**2) / 2)


def test_cross_pseudo_supervision():
    step = step_of(learner([0.75, 0.4]), learner([0.9, 0.8]))
    expected = -(math.log(0.75) + math.log(0.4)) / 2 - (math.log(0.9) + math.log(0.2)) / 2
    assert consistency.cross_pseudo_supervision(step) == near(expected)


def test_interpolation_consistency():
    step = step_of(learner(*[[0.5, 0.5]] * 4), learner([0.9, 0.5], [0.5, 0.3], [0.5, 0.5], [0.5, 0.5]))
    assert consistency.interpolation_consistency(step) == near((0.4**2 / 2 + 0.2**2 / 2) / 4)
    assert step.mix([torch.tensor([10.0, 20.0])]) == near(10 * step.mix_weight + 20 * (1 - step.mix_weight))


@pytest.mark.parametrize("term", [pyramid.pyramid_consistency, pyramid.mixed_pyramid_consistency])
def test_pyramid_consistency(term):
    # The scales disagree on the first voxel only, where their mean is 0.5.
    divergence = 0.8 * math.log(0.8 / 0.5) + 0.2 * math.log(0.2 / 0.5)
    weight = math.exp(-divergence)
    step = step_of(learner([0.8, 0.1], [0.8, 0.1], [0.2, 0.1], [0.2, 0.1]))
    assert term(step) == near(0.3**2 * weight / (weight + 1) / 4 + divergence / 2)


def test_cross_consistency():
    assert cross_consistency.cross_consistency(step_of(learner([0.75, 0.5], auxiliary=[0.25, 0.5]))) == near(0.5**2 / 2)


LABELS = (0, 0, 0, 0, 1, 1)
DOUBTS_VOXEL_3 = [0.1, 0.11, 0.12, 0.95, 0.9, 0.9]
AGREES = [0.1, 0.11, 0.12, 0.13, 0.9, 0.9]


def corrected_loss(target, share=1):
    """Cross-entropy plus focal loss of a student that says 0.6 everywhere, with voxel 3's label at `target`."""
    targets = np.array([0, 0, 0, target, 1, 1])
    surprise = -(targets * math.log(0.6) + (1 - targets) * math.log(0.4))
    return near(share * ((1 + (targets - 0.6) ** 2) * surprise).mean())


@pytest.mark.parametrize(("term", "target"), [(correction.self_denoising, 0.8), (correction.hard_self_denoising, 1)])
def test_self_denoising(term, target):
    written = []
    assert term(step_of(learner([0.6] * 6), learner(DOUBTS_VOXEL_3), LABELS, written)) == corrected_loss(target)
    assert [(case, where.tolist()) for case, where, _ in written] == [(0, [3]), (1, [3])]


@pytest.mark.parametrize(
    ("doubting", "target"), [((0,), 0), ((0, 3), 0.8), ((1, 2), 0.8), ((1, 3), 0), ((2, 3), 0), ((1, 2, 3), 0.8)]
)
def test_multi_scale_denoising_needs_half_the_votes(doubting, target):
    partner = learner(*[DOUBTS_VOXEL_3 if scale in doubting else AGREES for scale in range(4)])
    step = step_of(learner(*[[0.6] * 6] * 4), partner, LABELS)
    assert correction.multi_scale_denoising(step) == corrected_loss(target, share=0.5)


@pytest.mark.parametrize("term", [correction.self_denoising, correction.multi_scale_denoising])
def test_a_batch_without_a_vessel_label_teaches_nothing(term):
    assert term(step_of(learner(*[[0.6] * 6] * 4), learner(*[AGREES] * 4), (0,) * 6, [])) == 0


def test_a_vessel_that_the_trees_share_is_still_a_vessel():
    probabilities = torch.tensor([[0.4, 0.29, 0.31], [0.6, 0.3, 0.1], [0.1, 0.8, 0.1]])
    assert Prediction(probabilities.log()).hard_labels.tolist() == [2, 0, 1]


def test_the_teacher_judges_labels_on_the_image_as_it_is():
    teacher, seen = learner(AGREES), []
    teacher.network.encoder.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0]))
    step = step_of(learner([0.6] * 6), teacher, LABELS, [])
    correction.self_denoising(step)
    consistency.teacher_consistency(step)
    assert torch.equal(seen[0], step.batches[Role.NOISY].image)
    assert 0 < (seen[1][2:] - seen[0]).abs().max() <= 0.2 + 1e-6


@pytest.fixture(scope="module")
def pools(tmp_path_factory):
    folder = tmp_path_factory.mktemp("prepared")
    ct, liver, vessels = tube_case(0)
    case = store_case(PRESETS["fast"].framing.view(ct, liver), vessels, folder / "case")
    return {role: Pool([case], folder / role) for role in Role}


BOTH_NETWORKS = {supervised.supervised_at_all_scales, consistency.cross_pseudo_supervision}
# Each term once for each kind of partner that it meets.
USES = {
    (term, method.partner): name for name, method in METHODS.items() for term in method.terms if name != "swin-unet"
}


@pytest.mark.usefixtures("tiny")
@pytest.mark.parametrize(("term", "name"), [(term, name) for (term, _), name in USES.items()])
def test_a_gradient_reaches_the_right_network_only(pools, term, name):
    method = METHODS[name]
    trainer = Trainer(method, PRESETS["fast"], pools, 3, 0, torch.device("cpu"))

    def reached(module):
        return any(weight.grad is not None and weight.grad.any() for weight in module.parameters())

    loss = term(trainer.draw(0))
    loss.backward()
    assert loss > 0
    assert reached(trainer.student.network.encoder)
    assert reached(trainer.student.network.head) == (term is not cross_consistency.cross_consistency)
    if trainer.partner:
        assert reached(trainer.partner) == (method.partner is Partner.TWIN and term in BOTH_NETWORKS)


@pytest.mark.usefixtures("tiny")
def test_dc_multi_cl_passes_the_mixed_patch_with_the_main_batch(pools):
    two_sets = {role: pools[role] for role in (Role.CLEAN, Role.NOISY)}
    trainer = Trainer(METHODS["dc-multi-cl"], PRESETS["fast"], two_sets, 3, 0, torch.device("cpu"))
    passed = []
    for each in (trainer.student, trainer.partner):
        each.network.encoder.register_forward_pre_hook(lambda _, inputs: passed.append(len(inputs[0])))
    trainer.step(0, done=0.5)
    assert sorted(passed) == [4, 5]


def revised(teacher, label):
    """The vessel probabilities of many voxels after their labels."""
    teacher, label = (torch.tensor(each, dtype=torch.float32).repeat_interleave(10_000) for each in (teacher, label))
    prior, labels = (torch.stack([1 - each, each])[None] for each in (teacher, label))
    return evidence.posterior(prior, labels, torch.ones(1, len(label)))[0, 1, ::10_000].tolist()


def test_label_as_evidence_worked_by_hand():
    # The label marks 3/4 of the teacher's vessel and 1/4 of its background, so the odds go × 3 or × 1/3.
    assert revised([1, 0.5, 0.5, 0], [1, 1, 0, 0]) == pytest.approx([1, 0.75, 0.25, 0], abs=0.002)
    step = step_of(learner([0.75, 0.5]), learner([1 - 1e-7, 1e-7]))
    assert evidence.label_as_evidence(step) == near(0.5 * CROSS_ENTROPY + 0.5 * DICE + FOCAL)


@pytest.mark.parametrize("label", [[0, 0, 0, 0], [1, 1, 1, 1], [1, 0, 1, 0]])
def test_a_label_that_is_independent_of_the_teacher_changes_nothing(label):
    assert revised([0.9, 0.9, 0.2, 0.2], label) == pytest.approx([0.9, 0.9, 0.2, 0.2], abs=1e-4)


def test_a_label_drawn_too_thick_adds_no_volume():
    prior, labels = (
        torch.stack([1 - each, each])[None].repeat_interleave(1000, dim=2)
        for each in torch.tensor([[0.99, 0.6, 0.2, 0.02, 0.01, 0.01, 0.01], [1, 1, 1, 1, 0, 0, 0]])
    )
    inside = torch.ones(1, 7000)
    target = evidence.decided(evidence.posterior(prior, labels, inside), prior, inside)[0, 1, ::1000]
    assert target.tolist() == pytest.approx([1, 1, 0, 0, 0, 0, 0], abs=0.07)
    assert target.sum() == pytest.approx(2, abs=1e-3)


@pytest.mark.parametrize(("believed", "labels"), [(0.5, (1, 0)), (1e-7, (1, 0)), (0.5, (0, 0))])
def test_label_as_ranking_counts_as_far_as_the_teacher_agrees(believed, labels):
    trust = believed * sum(labels) / (sum(labels) + 100)
    loss = evidence.label_as_ranking(step_of(learner([0.75, 0.5]), learner([believed, 0.5]), labels))
    assert loss == pytest.approx(trust * (0.5 * CROSS_ENTROPY + 0.5 * DICE + FOCAL), rel=0.01, abs=1e-7)


def test_coarse_scales_answer_for_a_sample_of_the_labels():
    """The lesion is the upper half. One scale says 3 to 1 for it everywhere, and the last sees only a voxel of it."""
    student = learner(*[[0.5]] * 4)
    for head, size in zip(student.coarse_heads, (4, 2, 1), strict=True):
        head.logits = torch.tensor([1.0, 3 if size == 4 else 1]).log().view(1, 2, 1, 1, 1).expand(1, 2, *[size] * 3)
    codes = (torch.arange(8) >= 4).to(torch.uint8).expand(2, 8, 8, 8)
    batch = Batch(codes[:, None].float(), codes, codes, [0, 1], codes, SimpleNamespace(classes=2))
    step = Step({Role.CLEAN: batch}, student, None, 1, np.random.default_rng(0))
    cross_entropies, dices = (-math.log(0.75 * 0.25) / 2, math.log(2), math.log(2)), (0.75 / 1.25, 0.5, 1 / 1.5)
    assert supervised.coarse_scales(step) == near(1 + np.mean(cross_entropies) - np.mean(dices))
