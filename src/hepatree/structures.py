"""The structures of a liver's anatomy. Readers, exports and pages all draw on this one table."""

from dataclasses import dataclass

# The masks of a result. Each is a file of this name, and holds the structures that name it.
LIVER, VESSELS = "liver", "vessels"
BACKGROUND, PORTAL, HEPATIC = 0, 1, 2
TREES = {"portal": PORTAL, "hepatic": HEPATIC}


@dataclass(frozen=True)
class Structure:
    name: str  # In file names and in summary.json.
    title: str
    colour: tuple[int, int, int]
    snomed: tuple[str, str]  # The code and its meaning.
    mask: str
    label: int  # Its value in that mask.
    known_as: str  # A pattern for the names that other programs give it, in lower case.
    is_tree: bool = False  # It has centrelines and branches.
    is_envelope: bool = False  # It holds other structures, so it is drawn translucent or as an outline.
    in_liver: bool = True
    untold: bool = False  # It stands for all the structures of its mask, where labels do not tell them apart.


STRUCTURES = [
    Structure("liver", "Liver", (200, 130, 105), ("10200004", "Liver"), LIVER, 1, r"liver", is_envelope=True),
    Structure(
        "portal",
        "Portal vein",
        (242, 115, 178),
        ("32764006", "Portal vein"),
        VESSELS,
        PORTAL,
        r"portal|\bpv\b",
        is_tree=True,
    ),
    Structure(
        "hepatic",
        "Hepatic veins",
        (64, 166, 255),
        ("8993003", "Hepatic vein"),
        VESSELS,
        HEPATIC,
        r"(hepatic|liver) ?ve(in|n)|cava|venous ?system|\b(hv|ivc)\b|^hepatic$",
        is_tree=True,
    ),
    Structure(
        "vessels",
        "Vessels",
        (150, 140, 255),
        ("29092000", "Vein"),
        VESSELS,
        1,
        r"vessel|vein|vascul",
        is_tree=True,
        untold=True,
    ),
]
# The SNOMED CT category of them all.
CATEGORY = ("91723000", "Anatomical Structure")


def structure_named(name: str) -> Structure:
    return next(each for each in STRUCTURES if each.name == name)


def mask_names() -> list[str]:
    return list(dict.fromkeys(each.mask for each in STRUCTURES))


def structures_of(mask: str, told_apart: bool = True) -> list[Structure]:
    own = [each for each in STRUCTURES if each.mask == mask]
    return [each for each in own if each.untold != told_apart] or own
