"""The structures of a liver's anatomy. Readers, exports and pages all draw on this one table."""

from dataclasses import dataclass

# The masks of a result. Each is a file of this name, and holds the structures that name it.
LIVER, VESSELS, TRUNKS = "liver", "vessels", "trunks"
BACKGROUND, PORTAL, HEPATIC, CAVA = 0, 1, 2, 3
TREES = {"portal": PORTAL, "hepatic": HEPATIC}


@dataclass(frozen=True)
class Structure:
    name: str  # In file names and in summary.json.
    title: str
    colour: tuple[int, int, int]
    snomed: tuple[str, str]  # The code and its meaning.
    mask: str
    label: int  # Its value in that mask.
    known_as: str = ""  # A pattern for the names that other programs give it, in lower case.
    is_tree: bool = False  # It has centrelines and branches.
    is_envelope: bool = False  # It holds other structures, so it is drawn translucent or as an outline.
    in_liver: bool = True
    continues: str | None = None  # The tree that it carries on, beyond what that tree's own mask holds.
    root_towards: tuple[float, float, float] | None = None  # That tree's root is its end in this direction, in RAS+.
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
    Structure(
        "portal_trunk",
        "Portal vein (trunk)",
        (242, 115, 178),
        ("32764006", "Portal vein"),
        TRUNKS,
        PORTAL,
        in_liver=False,
        continues="portal",
        root_towards=(-0.7, 0, -0.7),
    ),
    Structure(
        "hepatic_trunk",
        "Hepatic veins (trunk)",
        (64, 166, 255),
        ("8993003", "Hepatic vein"),
        TRUNKS,
        HEPATIC,
        in_liver=False,
        continues="hepatic",
    ),
    Structure(
        "cava",
        "Vena cava (trunk)",
        (70, 110, 225),
        ("64131007", "Inferior vena cava"),
        TRUNKS,
        CAVA,
        in_liver=False,
        continues="hepatic",
        root_towards=(0, 0, 1),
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
