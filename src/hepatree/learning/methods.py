"""The methods: each is a row of loss terms, with weights that depend on the share of the run done."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from enum import Enum, auto
from typing import TypeAlias

from torch import Tensor

from hepatree.learning.step import Step
from hepatree.learning.terms.consistency import cross_pseudo_supervision, interpolation_consistency, teacher_consistency
from hepatree.learning.terms.correction import hard_self_denoising, multi_scale_denoising, self_denoising
from hepatree.learning.terms.cross_consistency import PERTURBATIONS, cross_consistency
from hepatree.learning.terms.evidence import label_as_evidence, label_as_ranking
from hepatree.learning.terms.pyramid import mixed_pyramid_consistency, pyramid_consistency
from hepatree.learning.terms.supervised import (
    coarse_scales,
    right_tree,
    supervised,
    supervised_at_all_scales,
    uncorrected,
    weighted_dice,
)
from hepatree.nets.architecture import Architecture, Family

Term: TypeAlias = Callable[[Step], Tensor]
Schedule: TypeAlias = Callable[[float], float]


def constant(weight: float) -> Schedule:
    return lambda done: weight


def after(share: float, weight: float) -> Schedule:
    return lambda done: weight if done >= share else 0.0


def gaussian_ramp(done: float) -> float:
    return 0.1 * math.exp(-5 * (1 - min(done / 0.75, 1)) ** 2)


class Partner(Enum):
    NONE = auto()
    TEACHER = auto()  # A moving average of the student.
    TWIN = auto()  # Initialised differently, and trained beside it.


class Needs(Enum):
    """What a method takes besides clean cases."""

    NOTHING = auto()
    SCANS = auto()  # Noisy or unlabelled. It reads no labels of theirs.
    NOISY_LABELS = auto()
    NOISY_LABELS_AND_SCANS = auto()  # Unlabelled scans are welcome too.
    WHATEVER_IS_GIVEN = auto()


@dataclass(frozen=True)
class Method:
    terms: dict[Term, Schedule]
    needs: Needs = Needs.NOTHING
    partner: Partner = Partner.NONE
    pyramid: bool = False
    auxiliaries: int = 0
    architecture: Architecture | None = None  # A 2D network in place of the preset's.
    # The model is a mean of the trained weights and the starting ones, which count as this many clean cases,
    # but never for more than half.
    start_counts_as_cases: float = 0

    @property
    def mixes(self) -> bool:
        return interpolation_consistency in self.terms

    def on_clean_cases(self) -> "Method":
        kept: list[Term] = [supervised, right_tree]
        terms = {term: schedule for term, schedule in self.terms.items() if term in kept}
        return replace(self, terms=terms, needs=Needs.NOTHING, partner=Partner.NONE)

    def without_trees(self) -> "Method":
        terms = {term: schedule for term, schedule in self.terms.items() if term is not right_tree}
        return replace(self, terms=terms, pyramid=self.pyramid and right_tree not in self.terms)

    def for_other_structures(self) -> "Method":
        """What is no vessel has no trees, so there the coarse levels learn the labels themselves."""
        terms = {coarse_scales if term is right_tree else term: schedule for term, schedule in self.terms.items()}
        return replace(self, terms=terms)


def _mean_teacher(noisy_term: Term | None = None) -> Method:
    terms: dict[Term, Schedule] = {supervised: constant(1), teacher_consistency: gaussian_ramp}
    if noisy_term is None:
        return Method(terms, Needs.SCANS, Partner.TEACHER)
    return Method(terms | {noisy_term: after(0.1, 0.5)}, Needs.NOISY_LABELS_AND_SCANS, Partner.TEACHER)


def _pyramid(name: str) -> Method:
    """DC-Multi-CL and its ablations, whose names list their parts."""
    parts = name.split("+")
    consistencies: dict[str, Term] = {
        "cps": cross_pseudo_supervision,
        "mean-teacher": teacher_consistency,
        "ict": interpolation_consistency,
        "urpc": mixed_pyramid_consistency if "ict" in parts else pyramid_consistency,
    }
    terms: dict[Term, Schedule] = {supervised_at_all_scales: constant(1)}
    terms |= {term: gaussian_ramp for part, term in consistencies.items() if part in parts}
    if "multi-cl" in parts:
        terms[multi_scale_denoising] = after(0.25, 0.5)
    partner = {"cps": Partner.TWIN, "mean-teacher": Partner.TEACHER}.get(parts[0], Partner.NONE)
    return Method(terms, Needs.NOISY_LABELS_AND_SCANS if "multi-cl" in parts else Needs.SCANS, partner, pyramid=True)


_ABLATIONS = (
    *("urpc", "cps", "cps+ict", "cps+multi-cl", "cps+urpc", "cps+ict+multi-cl", "cps+ict+urpc", "cps+multi-cl+urpc"),
    *("mean-teacher+urpc", "mean-teacher+ict+urpc", "mean-teacher+multi-cl+urpc", "mean-teacher+ict+multi-cl+urpc"),
)

METHODS = {
    "auto": Method(
        {
            supervised: constant(1),
            right_tree: constant(0.5),
            label_as_evidence: after(0.1, 0.5),
            label_as_ranking: after(0.1, 0.5),
        },
        Needs.WHATEVER_IS_GIVEN,
        Partner.TEACHER,
        pyramid=True,
        start_counts_as_cases=6,
    ),
    "supervised": Method({supervised: constant(1)}),
    "huang": Method({weighted_dice: constant(1)}),
    "swin-unet": Method({supervised: constant(1)}, architecture=Architecture((96, 192, 384, 768), family=Family.SWIN)),
    "mix": Method({supervised: constant(0.5), uncorrected: constant(0.5)}, Needs.NOISY_LABELS),
    "mean-teacher": _mean_teacher(),
    "mean-teacher+noisy": _mean_teacher(uncorrected),
    "mtcl-hard": _mean_teacher(hard_self_denoising),
    "mtcl": _mean_teacher(self_denoising),
    "cct": Method(
        {supervised: constant(1), cross_consistency: gaussian_ramp}, Needs.SCANS, auxiliaries=len(PERTURBATIONS)
    ),
    "dc-multi-cl": _pyramid("cps+ict+multi-cl+urpc"),
    **{name: _pyramid(name) for name in _ABLATIONS},
}
