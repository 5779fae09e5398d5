"""From a CT, and whatever masks come with it, to the liver's anatomy. segment, audit and compare all start here."""

from collections.abc import Mapping
from dataclasses import dataclass

import torch

from hepatree.anatomy.liver_anatomy import LiverAnatomy
from hepatree.errors import InputError
from hepatree.geometry.volume import Volume
from hepatree.inference.enhancement import sign_of_no_enhancement
from hepatree.inference.liver import find_liver
from hepatree.inference.phase import Phase, measure_aorta_hu, phase_of
from hepatree.inference.trunks import TrunkEvidence, hang_from_roots, trunks_beside
from hepatree.inference.vessels import VesselEvidence
from hepatree.nets.model import Model, bundled_model
from hepatree.planning.density import vein_hu
from hepatree.prepare.framing import Target
from hepatree.prepare.hounsfield import check_hounsfield
from hepatree.prepare.liver_checks import crop_to_liver
from hepatree.structures import HEPATIC, LIVER, TRUNKS, VESSELS


@dataclass(frozen=True)
class Analysis:
    anatomy: LiverAnatomy
    evidence: VesselEvidence | None  # What the vessel model saw, unless the vessels were given.
    phase: Phase
    doubts: tuple[str, ...]  # The checks of plausibility that failed. With `checked` they are errors.


def analyse(
    ct: Volume,
    given: Mapping[str, Volume],
    model: Model,
    device: torch.device,
    *,
    two_trees: bool | None = None,
    checked: bool = True,
    with_trunks: bool = True,
) -> Analysis:
    """Compute the masks that are not `given`. `two_trees` says whether given vessel labels tell the trees apart.

    Without trunks, the vessels are the work of `model` alone.
    """
    doubts: list[str] = []

    def doubt(reason: str) -> None:
        if checked:
            raise InputError(reason)
        doubts.append(reason)

    check_hounsfield(ct)
    masks, evidence = dict(given), None
    if LIVER not in masks:
        masks[LIVER] = find_liver(ct, device, doubt)
    _, liver, liver_hu = crop_to_liver(ct, masks[LIVER])
    if VESSELS not in masks:
        evidence = VesselEvidence.of(ct, masks[LIVER], model, device)
        two_trees = evidence.two_trees
    elif two_trees is None:
        two_trees = bool(masks[VESSELS].data.max() == HEPATIC)
    if with_trunks and two_trees and (evidence or TRUNKS not in masks):
        trunks = TrunkEvidence.of(ct, liver, bundled_model(Target.TRUNKS), device)
        found = hang_from_roots(ct, evidence, trunks) if evidence else {TRUNKS: trunks_beside(masks, trunks)}
        masks = found | masks
    elif evidence:
        masks[VESSELS] = evidence.vessels.labels
    anatomy = LiverAnatomy.of(masks, two_trees, given)

    aorta_hu = measure_aorta_hu(ct, liver)
    graphs = [evidence.graph] if evidence else [tree.within(structure) for structure, tree in anatomy.trees.items()]
    phase = phase_of(aorta_hu, liver_hu, vein_hu(ct, graphs))
    if evidence and phase is Phase.ARTERIAL:
        doubt(
            f"this scan is in the arterial phase: the aorta has {aorta_hu:.0f} HU and the liver {liver_hu:.0f} HU, "
            "so arteries would be taken for veins. A scan in the portal venous phase is needed"
        )
    elif evidence and (sign := _no_enhancement(ct, evidence, model, device)):
        doubt(f"the veins are not enhanced: {sign}. A scan in the portal venous phase is needed")
    return Analysis(anatomy, evidence, phase, tuple(doubts))


def _no_enhancement(ct: Volume, evidence: VesselEvidence, model: Model, device: torch.device) -> str | None:
    sign = sign_of_no_enhancement(ct, evidence)
    # A user's model may find little because it is weak. That is no reason to blame the scan.
    if sign and model is not (bundled := bundled_model(Target.VESSELS)):
        return sign_of_no_enhancement(ct, VesselEvidence.of(ct, evidence.liver, bundled, device))
    return sign
