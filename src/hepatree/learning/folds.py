"""Splitting cases by patient, so that no method trains on a scan that it is scored on."""

from dataclasses import dataclass

from hepatree.errors import InputError, Problems
from hepatree.io.fingerprints import Fingerprinted
from hepatree.learning.learner import Role


@dataclass(frozen=True)
class Fold:
    training: dict[Role, list[Fingerprinted]]
    test: list[Fingerprinted]


def cross_validation(sets: dict[Role, list[Fingerprinted]], count: int) -> list[Fold]:
    """Each clean scan is tested once. While it is, its copies leave every training set."""
    scans = sorted({each.scan for each in sets[Role.CLEAN]})
    if not 2 <= count <= len(scans):
        raise InputError(f"--folds must be from 2 to the number of clean scans, {len(scans)}, but it is {count}")
    folds = []
    for number in range(count):
        held_out = scans[number::count]
        training = {role: [each for each in cases if each.scan not in held_out] for role, cases in sets.items()}
        test = [each for each in sets[Role.CLEAN] if each.scan in held_out]
        folds.append(Fold({role: cases for role, cases in training.items() if cases}, test))
    return folds


def fixed_test(sets: dict[Role, list[Fingerprinted]], test: list[Fingerprinted]) -> list[Fold]:
    problems = Problems()
    tested = {each.scan: each.case.name for each in test}
    for role, cases in sets.items():
        problems.messages += [
            f"the test case {tested[each.scan]} is the same scan as the {role} case {each.case.name}"
            for each in cases
            if each.scan in tested
        ]
    problems.raise_all()
    return [Fold(sets, test)]
