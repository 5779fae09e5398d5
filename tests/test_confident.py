import numpy as np
import pytest
import torch
from cleanlab.count import compute_confident_joint
from cleanlab.filter import find_label_issues

from hepatree.learning.confident import confident_joint, flag_label_errors
from hepatree.learning.labels import corrected, soft_targets
from hepatree.learning.terms.correction import correct_labels
from hepatree.prepare.cache import OUTSIDE


def noisy_problem(seed):
    rng = np.random.default_rng(seed)
    classes, count = 2 + seed % 3, rng.choice([40, 500, 6000])
    truth = rng.choice(classes, count, p=rng.dirichlet(np.arange(classes, 0, -1) ** 2))
    labels = np.where(rng.random(count) < rng.uniform(0.05, 0.5), rng.integers(classes, size=count), truth)
    labels[:classes] = range(classes)
    logits = rng.normal(size=(count, classes)) + rng.uniform(0, 4) * np.eye(classes)[truth]
    return labels, np.exp(logits) / np.exp(logits).sum(axis=1, keepdims=True)


@pytest.mark.filterwarnings("ignore:May not flag")
@pytest.mark.parametrize("seed", range(45))
def test_flags_and_joint_match_cleanlab(seed):
    labels, probabilities = noisy_problem(seed)
    ours = torch.tensor(labels), torch.tensor(probabilities.T)
    joint, expected = confident_joint(*ours).numpy(), compute_confident_joint(labels, probabilities)
    # Two remainders of exactly a half are a tie, which either side may take.
    assert np.abs(joint - expected).max() <= (len(labels) == 40)
    assert joint.sum(axis=1).tolist() == np.bincount(labels).tolist()
    flags = find_label_issues(labels, probabilities, filter_by="prune_by_class", n_jobs=1, confident_joint=joint)
    assert np.array_equal(flag_label_errors(*ours), flags)


def test_a_class_with_no_voxel_is_skipped():
    labels, probabilities = noisy_problem(1)
    labels[labels == 2] = 0
    ours = torch.tensor(labels), torch.tensor(probabilities.T)
    joint = confident_joint(*ours)
    assert joint[2].sum() == joint[:, 2].sum() == 0
    assert np.array_equal(
        flag_label_errors(*ours), find_label_issues(labels, probabilities, filter_by="prune_by_class", n_jobs=1)
    )


def judged(vessel_probabilities):
    vessel = torch.tensor(vessel_probabilities)
    return [torch.stack([1 - vessel, vessel])[None]]


def test_correction_adds_and_removes_vessel_softly_and_only_in_the_liver():
    codes = torch.tensor([[0, 0, 0, 0, 1, 1, 1, 1, OUTSIDE]], dtype=torch.uint8)
    new = correct_labels(codes, judged([0.1, 0.11, 0.12, 0.95, 0.9, 0.91, 0.92, 0.02, 0.99]))
    assert soft_targets(new, 2, 0.8)[0, 1].tolist() == pytest.approx([0, 0, 0, 0.8, 1, 1, 1, 0.2, 0])
    assert new[0, -1] == OUTSIDE


def test_a_batch_without_vessel_labels_is_left_alone():
    codes = torch.zeros((1, 4), dtype=torch.uint8)
    assert torch.equal(correct_labels(codes, judged([0.1, 0.2, 0.9, 0.99])), codes)


def test_with_two_trees_the_correction_moves_to_the_named_class():
    once = corrected(torch.tensor([[1]], dtype=torch.uint8), torch.tensor([[2]]))
    assert soft_targets(once, 3, 0.8).flatten().tolist() == pytest.approx([0, 0.2, 0.8])
    twice = corrected(once, torch.tensor([[0]]))
    assert soft_targets(twice, 3, 0.8).flatten().tolist() == pytest.approx([0.8, 0, 0.2])


def test_chunks_and_tied_probabilities_change_nothing(monkeypatch):
    labels, probabilities = noisy_problem(4)
    probabilities[::7] = 1 / probabilities.shape[1]
    ours = torch.tensor(labels), torch.tensor(probabilities.T).float()
    whole = flag_label_errors(*ours)
    monkeypatch.setattr("hepatree.learning.confident._CHUNK", 16)
    assert torch.equal(flag_label_errors(*ours), whole)
    assert np.abs(confident_joint(*ours).numpy() - compute_confident_joint(labels, probabilities)).max() <= 1
