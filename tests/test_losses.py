import math

import numpy as np
import pytest
import torch

from hepatree.learning.losses import Comparison, Prediction
from hepatree.prepare.cache import signed_distance

LOSSES = ["cross_entropy", "focal", "dice", "squared_error"]


def both_classes(vessel):
    vessel = torch.as_tensor(vessel, dtype=torch.float32)
    return torch.stack([1 - vessel, vessel])[None]


def compare(predicted, target, inside=None):
    target = both_classes(target)
    inside = torch.ones_like(target[:, 0]) if inside is None else torch.tensor([inside])
    return Comparison(Prediction(both_classes(predicted).log()), target, inside)


def test_losses_worked_by_hand():
    fit = compare([0.75, 0.5, 0.99], [1, 0, 0], inside=[1.0, 1.0, 0.0])
    assert fit.cross_entropy() == pytest.approx(-(math.log(0.75) + math.log(0.5)) / 3)
    assert fit.focal() == pytest.approx(-(0.25**2 * math.log(0.75) + 0.5**2 * math.log(0.5)) / 3)
    assert fit.dice() == pytest.approx(1 - 2 * 0.75 / (1.25 + 1), abs=1e-5)
    assert fit.squared_error() == pytest.approx((0.25**2 + 0.5**2) / 3)
    assert fit.boundary(torch.tensor([[-1, 0.4, 1]])) == pytest.approx((0.25 + 0.5 * 0.4) / 3)


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("target", [0.2, 0.8])
def test_each_loss_is_lowest_at_a_soft_target(loss, target):
    guesses = np.linspace(0.02, 0.98, 49)
    values = [getattr(compare([guess] * 4, [target] * 4), loss)() for guess in guesses]
    assert guesses[np.argmin(values)] == pytest.approx(target)


@pytest.mark.parametrize("loss", [*LOSSES, "boundary"])
@pytest.mark.parametrize("target_has_tube", [True, False])
def test_a_misplaced_tube_costs_something_and_has_a_gradient(loss, target_has_tube):
    tube = np.zeros((12, 12, 12), bool)
    tube[2:5, 2:5] = True
    target = tube & target_has_tube
    logits = (4 * both_classes(np.roll(tube, 5, axis=0))).requires_grad_()
    fit = Comparison(Prediction(logits.log_softmax(1)), both_classes(target), torch.ones(1, 12, 12, 12))
    distance = torch.tensor(signed_distance(target, np.ones_like(tube)))[None]
    value = fit.boundary(distance) if loss == "boundary" else getattr(fit, loss)()
    value.backward()
    assert 0 < value < math.inf
    assert logits.grad.isfinite().all()
    assert logits.grad.abs().sum() > 0


@pytest.mark.parametrize("loss", LOSSES)
def test_a_patch_outside_the_liver_costs_nothing(loss):
    assert getattr(compare([0.3, 0.6], [1, 0], inside=[0.0, 0.0]), loss)() == 0


def test_binary_labels_say_nothing_about_which_tree():
    def loss(probabilities):
        merged = Prediction(torch.tensor(probabilities).log().view(1, 3, 1)).with_classes(2)
        return float(Comparison(merged, both_classes([1]), torch.ones(1, 1)).cross_entropy())

    assert loss([0.2, 0.7, 0.1]) == pytest.approx(-math.log(0.8))
    assert loss([0.2, 0.1, 0.7]) == pytest.approx(-math.log(0.8))


def test_signed_distance_runs_from_minus_one_to_one():
    marked = np.zeros((1, 1, 9), bool)
    marked[..., 2:5] = True
    expected = [0.5, 0.25, -0.5, -1, -0.5, 0.25, 0.5, 0.75, 1]
    assert signed_distance(marked, np.ones_like(marked)).ravel() == pytest.approx(expected)
