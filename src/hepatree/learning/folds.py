"""Splitting cases by patient, so that no method trains on a scan that it is scored on."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from hepatree.errors import InputError, Problems
from hepatree.io.datasets import Case, read_case
from hepatree.learning.learner import Role
from hepatree.progress import track
from hepatree.team import Team
from hepatree.volume import Volume


@dataclass(frozen=True)
class Scanned:
    """A case, with digests that know its scan under any name, in any file and any order of axes."""

    case: Case
    scan: str
    labels: str


@dataclass(frozen=True)
class Fold:
    training: dict[Role, list[Scanned]]
    test: list[Scanned]


def scan_digest(volume: Volume) -> str:
    digest = hashlib.sha256()
    for plane in np.moveaxis(volume.upright().data, 2, 0):
        digest.update(np.rint(plane).astype(np.int16).tobytes())
    return digest.hexdigest()[:16]


def identify(cases: list[Case], labelled: bool, quiet: bool) -> list[Scanned]:
    def check(share: Sequence[Case]) -> list[Scanned]:
        scanned, problems = [], Problems()
        for case in track(share, "Checking", quiet):
            with problems.gather():
                ct, *masks = read_case(case, labelled or case.vessels is not None)
                scanned.append(Scanned(case, scan_digest(ct), "".join(scan_digest(mask) for mask in masks if mask)))
        problems.raise_all()
        return scanned

    return Team.join().share_out(check, cases)


def cross_validation(sets: dict[Role, list[Scanned]], count: int) -> list[Fold]:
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


def fixed_test(sets: dict[Role, list[Scanned]], test: list[Scanned]) -> list[Fold]:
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
