"""From a CT, and whatever masks come with it, to the liver's anatomy. segment, audit and compare all start here."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import torch

from hepatree.anatomy.lesions import covers_liver
from hepatree.anatomy.liver_anatomy import LiverAnatomy
from hepatree.anatomy.resected import sign_of_right_resection
from hepatree.errors import InputError
from hepatree.geometry.volume import Volume
from hepatree.geometry.voxels import Array
from hepatree.inference.enhancement import is_clearly_enhanced, sign_of_no_enhancement
from hepatree.inference.phase import Phase, measure_aorta_hu, phase_of
from hepatree.inference.plausibility import locate_liver
from hepatree.inference.segments import find_segments
from hepatree.inference.trunks import TrunkEvidence, hang_from_roots, trunks_beside
from hepatree.inference.tumours import LesionFinder, without_cava
from hepatree.inference.vessels import VesselEvidence
from hepatree.nets.model import Model, Models, bundled_model
from hepatree.planning.density import vein_hu
from hepatree.prepare.framing import Target
from hepatree.prepare.hounsfield import check_hounsfield
from hepatree.prepare.liver_checks import crop_to_liver
from hepatree.prepare.segment_framing import vein_labels
from hepatree.structures import HEPATIC, LIVER, SEGMENTS, TRUNKS, TUMOURS, VESSELS
from hepatree.torch_workers import torch_workers


@dataclass(frozen=True)
class Analysis:
    anatomy: LiverAnatomy
    evidence: VesselEvidence | None  # What the vessel model saw, unless the vessels were given.
    phase: Phase
    doubts: tuple[str, ...]  # The checks of plausibility that failed. With `checked` they are errors.


def analyse(
    ct: Volume,
    given: Mapping[str, Volume],
    models: Models,
    device: torch.device,
    *,
    two_trees: bool | None = None,
    checked: bool = True,
    wanted: Collection[str] = (TRUNKS, TUMOURS, SEGMENTS),
    lesions_at: Sequence[Array] = (),
) -> Analysis:
    """Compute the masks that are not `given`. `two_trees` says whether given vessel labels tell the trees apart.

    `wanted` names those that follow the liver and the vessels. Without trunks, the vessels are one model's work alone.
    """
    doubts: list[str] = []

    def doubt(reason: str) -> None:
        if checked:
            raise InputError(reason)
        doubts.append(reason)

    check_hounsfield(ct)
    masks, model = dict(given), models[Target.VESSELS]
    masks[LIVER] = locate_liver(ct, given.get(LIVER), device, doubt, models[Target.LIVER])
    if LIVER not in given and TUMOURS in given and not covers_liver(given[TUMOURS], masks[LIVER]):
        np.maximum(masks[LIVER].data, given[TUMOURS].data > 0, out=masks[LIVER].data)
    _, liver, liver_hu = crop_to_liver(ct, masks[LIVER])
    if VESSELS not in given:
        two_trees = model.two_trees
    elif two_trees is None:
        two_trees = bool(masks[VESSELS].data.max() == HEPATIC)
    lesion_finder = LesionFinder(ct, masks[LIVER], models[Target.TUMOURS], device)
    needs_trunks = TRUNKS in wanted and two_trees and not given.keys() >= {VESSELS, TRUNKS}
    needs_lesions = TUMOURS in wanted and TUMOURS not in given
    # The vessel model takes about as long as the other two together.
    with torch_workers(1 + (needs_trunks or needs_lesions)) as workers:
        in_liver = None if VESSELS in given else workers.submit(VesselEvidence.of, ct, masks[LIVER], model, device)
        around = workers.submit(TrunkEvidence.of, ct, liver, models[Target.TRUNKS], device) if needs_trunks else None
        lesions = workers.submit(lesion_finder.find) if needs_lesions else None
        aorta = workers.submit(measure_aorta_hu, ct, liver)
        evidence, trunks = in_liver.result() if in_liver else None, around.result() if around else None
        masks |= {TUMOURS: lesions.result()} if lesions else {}
        aorta_hu = aorta.result()
    if trunks and evidence:
        masks = hang_from_roots(ct, evidence, trunks, masks.get(TUMOURS)) | masks
    elif trunks:
        masks[TRUNKS] = trunks_beside(masks, trunks)
    elif evidence:
        masks[VESSELS] = evidence.vessels.labels
    if TUMOURS not in given and masks.keys() >= {TUMOURS, TRUNKS}:
        masks[TUMOURS] = without_cava(masks[TUMOURS], masks[TRUNKS])
    if lesions_at:
        masks[TUMOURS] = lesion_finder.add_at(lesions_at, masks[TUMOURS])
    anatomy = LiverAnatomy.of(masks, two_trees, given)
    if SEGMENTS not in masks and SEGMENTS in wanted:
        anatomy = anatomy.with_segments(find_segments(anatomy, models[Target.SEGMENTS], device))

    is_rooted = not evidence or TRUNKS in anatomy.masks
    graphs = [tree.within(structure) for structure, tree in anatomy.trees.items()] if is_rooted else []
    # Faint veins are judged by the vessel model alone, since the trunk model finds wide ones even without contrast.
    is_clear = evidence is not None and is_clearly_enhanced(ct, evidence, graphs, liver_hu)
    graphs = [evidence.graph] if evidence and not is_clear else graphs
    phase = phase_of(aorta_hu, liver_hu, vein_hu(ct, graphs))
    if evidence and phase is Phase.ARTERIAL:
        doubt(
            f"this scan is in the arterial phase: the aorta has {aorta_hu:.0f} HU and the liver {liver_hu:.0f} HU, "
            "so arteries would be taken for veins. A scan in the portal venous phase is needed"
        )
    elif evidence and not is_clear and (sign := _no_enhancement(ct, evidence, model, device)):
        doubt(f"the veins are not enhanced: {sign}. A scan in the portal venous phase is needed")
    if SEGMENTS in anatomy.masks.keys() - given.keys() and (sign := sign_of_right_resection(anatomy)):
        doubt(
            f"the right liver seems to have been resected, so the segments would be wrong: {sign}. "
            "Give them with --segments, or get the rest of the anatomy with --unchecked"
        )
    return Analysis(anatomy, evidence, phase, tuple(doubts))


def _no_enhancement(ct: Volume, evidence: VesselEvidence, model: Model, device: torch.device) -> str | None:
    sign = sign_of_no_enhancement(ct, evidence)
    # A user's model may find little because it is weak. That is no reason to blame the scan.
    if sign and model is not (bundled := bundled_model(Target.VESSELS)):
        return sign_of_no_enhancement(ct, VesselEvidence.of(ct, evidence.liver, bundled, device))
    return sign


def find_veins(ct: Volume, masks: Mapping[str, Volume], device: torch.device) -> Volume:
    """What the segment model sees of a training case: its own veins where it has them, and otherwise those found."""
    given = {name: mask for name, mask in masks.items() if name != SEGMENTS}
    anatomy = analyse(ct, given, Models(), device, checked=False, wanted=[TRUNKS]).anatomy
    return vein_labels(anatomy.masks if anatomy.two_trees else {LIVER: anatomy.liver})
