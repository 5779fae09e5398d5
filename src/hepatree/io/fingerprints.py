"""Recognising a case by its voxels."""

from collections.abc import Sequence
from dataclasses import dataclass

from hepatree.errors import Problems
from hepatree.geometry.volume import volume_digest
from hepatree.io.datasets import Case, read_case
from hepatree.progress import track
from hepatree.structures import VESSELS
from hepatree.team import Team


@dataclass(frozen=True)
class Fingerprinted:
    """A case, with digests that know its scan under any name, in any file and any order of axes."""

    case: Case
    scan: str
    labels: str


def fingerprint_cases(cases: list[Case], labelled: bool, quiet: bool) -> list[Fingerprinted]:
    def check(share: Sequence[Case]) -> list[Fingerprinted]:
        scanned, problems = [], Problems()
        for case in track(share, "Checking", quiet):
            with problems.gather():
                ct, masks = read_case(case, [VESSELS] if labelled else case.masks.keys() & {VESSELS})
                scanned.append(Fingerprinted(case, volume_digest(ct), "".join(map(volume_digest, masks.values()))))
        problems.raise_all()
        return scanned

    return Team.join().share_out(check, cases)
