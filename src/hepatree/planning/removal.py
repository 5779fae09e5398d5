"""What a resection removes, and how users write that."""

import re
from dataclasses import dataclass

from hepatree.anatomy.couinaud import PARTS
from hepatree.errors import InputError

DEFAULT_MARGIN_MM, MAX_MARGIN_MM = 10.0, 100.0
# The Brisbane 2000 terminology, and the central resection that it leaves unnamed. None takes segment 1 by itself.
OPERATIONS = {
    "right-hepatectomy": "5,6,7,8",
    "left-hepatectomy": "2,3,4",
    "right-trisectionectomy": "4,5,6,7,8",
    "left-trisectionectomy": "2,3,4,5,8",
    "right-anterior-sectionectomy": "5,8",
    "right-posterior-sectionectomy": "6,7",
    "left-medial-sectionectomy": "4",
    "left-lateral-sectionectomy": "2,3",
    "central-bisectionectomy": "4,5,8",
    **{f"bisegmentectomy-{pair}": pair for pair in ("4b,5", "5,6", "7,8")},
    **{f"segmentectomy-{part}": part for part in PARTS},
}
_SYNONYMS = {
    "extended-right-hepatectomy": "right-trisectionectomy",
    "extended-left-hepatectomy": "left-trisectionectomy",
    "central-hepatectomy": "central-bisectionectomy",
    "mesohepatectomy": "central-bisectionectomy",
}
_NUMERALS = {numeral: str(n) for n, numeral in enumerate(["i", "ii", "iii", "iv", "v", "vi", "vii", "viii"], start=1)}
_FORMS = "an operation such as right-hepatectomy, segments such as 4b,5, branch:N or tumour:N, or several joined by +"


@dataclass(frozen=True)
class Removal:
    segments: frozenset[str] = frozenset()  # Keys of PARTS.
    branches: frozenset[int] = frozenset()  # Portal branches, each with its territory.
    wedges: frozenset[int] = frozenset()  # Lesions, each with the margin around it.

    @classmethod
    def parse(cls, text: str) -> "Removal":
        segments: set[str] = set()
        numbers: dict[bool, set[int]] = {True: set(), False: set()}
        for term in (re.sub(r"[\s_]+", "-", each.strip().lower()) for each in text.split("+")):
            if named := re.fullmatch(r"(branch|tumou?r|lesion)-?:-?([0-9]{1,6}(-?,-?[0-9]{1,6})*)", term):
                numbers[named[1] == "branch"] |= set(map(int, re.findall("[0-9]+", named[2])))
            else:
                segments |= _segments_in(term)
        return cls(frozenset(segments), frozenset(numbers[True]), frozenset(numbers[False]))

    @property
    def keys(self) -> list[str]:
        """Each thing that it takes, as `parse` reads it."""
        return [
            *sorted(self.segments),
            *(f"branch:{number}" for number in sorted(self.branches)),
            *(f"tumour:{number}" for number in sorted(self.wedges)),
        ]


def _segments_in(term: str) -> set[str]:
    name = term.replace("hemihepatectomy", "hepatectomy")
    listed = OPERATIONS.get(_SYNONYMS.get(name, name)) or re.sub(r"^((bi)?segmentectomy|segments?)[-:]*", "", term)
    segments = set()
    for word in re.split(r"-?,-?", listed):
        number, half = word.rstrip("ab"), word[len(word.rstrip("ab")) :]
        word = _NUMERALS.get(number, number) + half
        if span := re.fullmatch("([1-8])-([1-8])", word):
            own = {part for part in PARTS if span[1] <= part[0] <= span[2]}
        else:
            own = {part for part in PARTS if word in (part, part[0])}
        if not own:
            names = ", ".join(name for name in OPERATIONS if "segmentectomy" not in name)
            raise InputError(f"--remove takes {_FORMS}, but not {term!r}. The operations are: {names}")
        segments |= own
    return segments
