"""The methods: each is a row of loss terms, with weights that depend on the share of the run done."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeAlias

from torch import Tensor

from hepatree.learning.step import Step
from hepatree.learning.terms.consistency import teacher_consistency
from hepatree.learning.terms.correction import self_denoising
from hepatree.learning.terms.supervised import supervised, uncorrected

Term: TypeAlias = Callable[[Step], Tensor]
Schedule: TypeAlias = Callable[[float], float]


def constant(weight: float) -> Schedule:
    return lambda done: weight


def after(share: float, weight: float) -> Schedule:
    return lambda done: weight if done >= share else 0.0


def gaussian_ramp(done: float) -> float:
    return 0.1 * math.exp(-5 * (1 - min(done / 0.75, 1)) ** 2)


@dataclass(frozen=True)
class Method:
    terms: dict[Term, Schedule]
    has_teacher: bool = False
    reads_noisy_scans: bool = True
    reads_noisy_labels: bool = True


METHODS = {
    "supervised": Method({supervised: constant(1)}, reads_noisy_scans=False, reads_noisy_labels=False),
    "mix": Method({supervised: constant(0.5), uncorrected: constant(0.5)}),
    "mean-teacher": Method(
        {supervised: constant(1), teacher_consistency: gaussian_ramp}, has_teacher=True, reads_noisy_labels=False
    ),
    "mtcl": Method(
        {supervised: constant(1), teacher_consistency: gaussian_ramp, self_denoising: after(0.1, 0.5)}, has_teacher=True
    ),
}
