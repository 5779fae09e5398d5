"""summary.json: an anatomy's figures, what to beware of, and where it came from."""

from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass, field
from typing import Any, Self

from hepatree import __version__
from hepatree.anatomy.liver_anatomy import LiverAnatomy
from hepatree.anatomy.vein_names import TITLES
from hepatree.geometry.volume import Volume
from hepatree.io.volumes import notes_on
from hepatree.planning.lesions import measure_lesions, measure_segments
from hepatree.planning.measurements import Measurements, TreeMeasurements, measure
from hepatree.structures import LIVER, SEGMENTS, TUMOURS

WEAK_CONTRAST_HU = 25
RELIABLE_ROOTED_SHARE = 0.9
# Of the portal vein's contrast, and of its length.
_DIM_SHARE, _SHORT_SHARE, _STUMP_SHARE = 0.7, 0.5, 0.25
# The smallest of 111 whole livers has 6% in segments 2 and 3.
_LEAST_LEFT_LOBE_SHARE, _HUGE_LESION_SHARE = 0.04, 0.2
# docs/results.md has the measurement behind this.
LESION_CAVEAT = (
    "The model missed about one in five lesions from 0.5 ml in our test, and more of the smaller ones, "
    "so this list does not rule a tumour out. It does not tell cysts from cancer."
)


@dataclass(frozen=True)
class Provenance:
    """Nothing here comes from a file's name or its header's text, so it cannot identify a patient."""

    scan_digest: str
    series: str | None = None
    phase: str | None = None
    name: str | None = None  # The user's own words.
    liver_model: str | None = None
    model: str | None = None
    model_digest: str | None = None
    inputs: str | None = None  # A digest of the request, by which a rerun knows its own result.
    unchecked: bool = False
    series_choice: str | None = None  # Why this volume of an export was taken.
    notes: tuple[str, ...] = ()  # Warnings that the masks alone do not show.
    lesions_began_as_found: bool = True  # Correcting what the model found does not add what it missed.
    mask_models: Mapping[str, str] = field(default_factory=dict)  # By mask, the model that made it.

    @classmethod
    def from_summary(cls, summary: Mapping[str, Any], scan_digest: str) -> Self:
        """Format version 1 did not describe the scan, so its digest is needed."""
        scan, source = summary.get("scan", {}), summary[LIVER]["source"]
        return cls(
            scan.get("digest", scan_digest),
            scan.get("series"),
            scan.get("phase"),
            summary.get("name"),
            None if source == "given" else source,
            summary["model"],
            summary.get("model_digest"),
            summary.get("inputs"),
            summary.get("unchecked", False),
            scan.get("chosen_because"),
            tuple(summary.get("notes", ())),
            bool(summary.get(TUMOURS, {}).get("caveat")),
            {name: facts["model"] for name, facts in summary["masks"].items() if facts.get("model")},
        )


def summarise(anatomy: LiverAnatomy, ct: Volume, origin: Provenance) -> dict[str, Any]:
    with ThreadPoolExecutor(1) as helper:
        describing = helper.submit(anatomy.describe)
        measured, named, stored = measure(anatomy, ct), _named_anatomy(anatomy, origin), describing.result()
    summary: dict[str, Any] = {
        structure.name: {"volume_ml": round(volume_ml, 1)}
        for structure, volume_ml in measured.volumes_ml.items()
        if not structure.is_tree
    }
    summary[LIVER] |= {
        "median_hu": round(measured.liver_hu, 1),
        "cut_off": bool(measured.cut_off_at),
        "cut_off_at": measured.cut_off_at,
        "source": "given" if LIVER in anatomy.given else origin.liver_model,
    }
    for name, facts in stored["masks"].items():
        facts["model"] = None if facts["given"] else origin.mask_models.get(name)
    doubts = [] if SEGMENTS in anatomy.given else _segment_warnings(named, summary[LIVER]["volume_ml"])
    return summary | {
        "trees": {
            tree.name: {"label": tree.label, "volume_ml": round(measured.volumes_ml[tree], 2), **asdict(figures)}
            for tree, figures in measured.trees.items()
        },
        "vessel_contrast_hu": measured.vessel_contrast_hu,
        **named,
        "warnings": [*notes_on(ct.grid), *_warnings(measured), *doubts, *origin.notes],
        "notes": list(origin.notes),
        "unchecked": origin.unchecked,
        "name": origin.name,
        "scan": {
            "series": origin.series,
            "phase": origin.phase,
            "digest": origin.scan_digest,
            "chosen_because": origin.series_choice,
        },
        "model": origin.model,
        "model_digest": origin.model_digest,
        "version": __version__,
        "inputs": origin.inputs,
        **stored,
    }


def _named_anatomy(anatomy: LiverAnatomy, origin: Provenance) -> dict[str, Any]:
    figures: dict[str, Any] = {}
    if SEGMENTS in anatomy.masks:
        figures[SEGMENTS] = {name: asdict(each) for name, each in measure_segments(anatomy).items()}
    if SEGMENTS in anatomy.masks and anatomy.two_trees:
        veins = {name: {"title": title, "found": False} for name, title in TITLES.items()}
        for name, vein in anatomy.veins.items():
            sizes = {"diameter_mm": round(vein.diameter_mm, 1), "length_mm": round(vein.length_mm, 1)}
            veins[name] = {"title": vein.title, "found": True, **sizes}
        figures |= {"veins": veins, "portal_branching": anatomy.portal_branching}
    if TUMOURS in anatomy.masks:
        figures[TUMOURS] = {
            "count": len(anatomy.lesions),
            "volume_ml": round(anatomy.cropped[TUMOURS].marked_ml, 2),
            "caveat": LESION_CAVEAT if origin.lesions_began_as_found else None,
            "lesions": list(map(asdict, measure_lesions(anatomy))),
        }
    return figures


def _warnings(measured: Measurements) -> Iterator[str]:
    for side in measured.cut_off_at:
        yield f"The liver is cut off by the scan's edge at the {side}, so volumes and lengths are too low."
    by_name = {tree.name: figures for tree, figures in measured.trees.items()}
    for tree, figures in measured.trees.items():
        title = tree.title.lower()
        if tree.name == "hepatic" and _have_not_filled(figures, by_name["portal"]):
            yield "The hepatic veins have not filled with contrast agent, so that tree is unreliable."
        elif (figures.contrast_hu or 0) < WEAK_CONTRAST_HU:
            yield f"The {title} can hardly be told from the liver, so expect branches to be missing."
        if figures.rooted_share == 0:
            yield f"No root was found for the {title}, so that tree is unreliable."
        elif figures.rooted_share is not None and figures.rooted_share < RELIABLE_ROOTED_SHARE:
            traced = f"Only {figures.rooted_share:.0%} of the {title} could be traced to the root"
            yield f"{traced}, so that tree is unreliable."


def _segment_warnings(named: Mapping[str, Any], liver_ml: float) -> Iterator[str]:
    if SEGMENTS not in named:
        return
    if (share := sum(named[SEGMENTS][name]["volume_ml"] for name in "23") / liver_ml) < _LEAST_LEFT_LOBE_SHARE:
        yield f"Segments 2 and 3 hold only {share:.0%} of the liver. After a resection, the segments are unreliable."
    lesions = named.get(TUMOURS, {}).get("lesions")
    if lesions and (share := lesions[0]["volume_ml"] / liver_ml) > _HUGE_LESION_SHARE:
        yield f"A lesion fills {share:.0%} of the liver, and may have pushed the segments' borders. Check them."


def _have_not_filled(hepatic: TreeMeasurements, portal: TreeMeasurements) -> bool:
    """Early in the portal phase they are dim, and most of what is found in their place leads nowhere."""
    own_hu, portal_hu = hepatic.contrast_hu or 0, portal.contrast_hu or 0
    rooted_mm = hepatic.length_mm * (1 if hepatic.rooted_share is None else hepatic.rooted_share)
    is_dim = own_hu < _DIM_SHARE * portal_hu
    # Their ends at the vena cava can be bright even then.
    least_mm = (_SHORT_SHARE if is_dim else _STUMP_SHARE) * portal.length_mm
    return rooted_mm < least_mm or (is_dim and own_hu < WEAK_CONTRAST_HU)


def model_label(summary: Mapping[str, Any]) -> str:
    """Two runs of one method have the same name, so the digest of their weights goes with it."""
    if summary["model"] is None:
        return "masks given"
    return " ".join(filter(None, ["model", summary["model"], (summary["model_digest"] or "")[:8]]))


def origin_line(summary: Mapping[str, Any]) -> str:
    """Which scan and model a result came from."""
    scan = summary["scan"]
    parts = [
        summary["name"],
        f"scan {scan['digest']}",
        scan["series"] and f"series {scan['series']}",
        scan["phase"] and f"{scan['phase']} phase",
        model_label(summary),
    ]
    return ", ".join(filter(None, parts))


def liver_hu_of(summary: Mapping[str, Any]) -> float:
    return float(summary[LIVER]["median_hu"])
