"""The structures of a liver's anatomy. Readers, exports and pages all draw on this one table."""

from dataclasses import dataclass, replace

# The masks of a result. Each is a file of this name, and holds the structures that name it.
LIVER, VESSELS, TRUNKS, TUMOURS, SEGMENTS = "liver", "vessels", "trunks", "tumours", "segments"
BACKGROUND, PORTAL, HEPATIC, CAVA = 0, 1, 2, 3
MAX_LABEL = 255
# nnU-Net's label for what nobody has looked at. It is the name of that mask, and the meaning of that value.
IGNORED, IGNORED_LABEL = "ignore", 254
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
    numbered: bool = False  # A liver has any number of them, and each has its number as its label.
    is_region: bool = False  # It is one of the parts into which its mask divides the liver.
    category: tuple[str, str] = ("91723000", "Anatomical Structure")  # In SNOMED CT.

    def number(self, label: int) -> "Structure":
        return replace(self, name=f"{self.name}_{label}", title=f"{self.title} {label}", label=label)


# Each Couinaud segment's Roman numeral, SNOMED CT code and colour.
_COUINAUD = (
    ("I", "71133005", (176, 176, 176)),
    ("II", "277956007", (102, 194, 165)),
    ("III", "277957003", (166, 216, 84)),
    ("IV", "277958008", (229, 196, 148)),
    ("V", "277959000", (252, 141, 98)),
    ("VI", "277960005", (188, 128, 189)),
    ("VII", "277961009", (128, 200, 211)),
    ("VIII", "277962002", (205, 92, 92)),
)

STRUCTURES = [
    Structure("liver", "Liver", (200, 130, 105), ("10200004", "Liver"), LIVER, 1, r"liver", is_envelope=True),
    Structure(
        "portal",
        "Portal vein",
        (205, 45, 140),
        ("32764006", "Portal vein"),
        VESSELS,
        PORTAL,
        r"portal|\bpv\b",
        is_tree=True,
    ),
    Structure(
        "hepatic",
        "Hepatic veins",
        (105, 190, 255),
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
        (205, 45, 140),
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
        (105, 190, 255),
        ("8993003", "Hepatic vein"),
        TRUNKS,
        HEPATIC,
        in_liver=False,
        continues="hepatic",
    ),
    Structure(
        "cava",
        "Vena cava (trunk)",
        (90, 145, 235),
        ("64131007", "Inferior vena cava"),
        TRUNKS,
        CAVA,
        in_liver=False,
        continues="hepatic",
        root_towards=(0, 0, 1),
    ),
    Structure(
        "lesion",
        "Lesion",
        (255, 221, 51),
        ("52988006", "Lesion"),
        TUMOURS,
        1,
        r"tumou?r|lesion|cancer|cyst|metasta|\bmass\b|neoplasm|carcinoma|\bhcc\b",
        numbered=True,
        category=("49755003", "Morphologically Abnormal Structure"),
    ),
    *(
        Structure(
            f"segment_{number}",
            f"Couinaud segment {number}",
            colour,
            (code, f"Couinaud hepatic segment {numeral}"),
            SEGMENTS,
            number,
            rf"(couinaud|liver|hepatic)( segment)? ({number}|{numeral.lower()}) ?[ab]?$|^segment {numeral.lower()}$",
            is_envelope=True,
            is_region=True,
        )
        for number, (numeral, code, colour) in enumerate(_COUINAUD, start=1)
    ),
]


def structure_named(name: str) -> Structure:
    return next(each for each in STRUCTURES if each.name == name)


def mask_names() -> list[str]:
    return list(dict.fromkeys(each.mask for each in STRUCTURES))


def possible_structures() -> list[Structure]:
    """All that a result may hold."""
    return [
        structure
        for each in STRUCTURES
        for structure in (map(each.number, range(1, MAX_LABEL + 1)) if each.numbered else [each])
    ]


def structures_of(mask: str, told_apart: bool = True) -> list[Structure]:
    own = [each for each in STRUCTURES if each.mask == mask]
    return [each for each in own if each.untold != told_apart] or own
