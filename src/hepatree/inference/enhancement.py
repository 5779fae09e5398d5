"""Whether a scan's veins hold contrast agent."""

from hepatree.anatomy.branches import BranchGraph
from hepatree.geometry.volume import Volume
from hepatree.inference.vessels import VesselEvidence
from hepatree.planning.density import liver_median_hu, vein_hu

# Blood without contrast agent has 30 to 60 HU.
MIN_VEIN_HU = 80
MIN_CONTRAST_HU = 15
MIN_CLEAR_MM_PER_ML = 0.12
_CLEAR_LOG_ODDS, _SPARE_HU = 5.0, 10


def is_clearly_enhanced(ct: Volume, evidence: VesselEvidence, trees: list[BranchGraph], liver_hu: float) -> bool:
    """Whether trees that are at hand pass the same test with room to spare."""
    veins_hu = vein_hu(ct, trees) or 0
    clear_mm = sum(each.step_lengths_mm[evidence.log_odds_at(each.points_mm) > _CLEAR_LOG_ODDS].sum() for each in trees)
    is_bright = veins_hu >= max(MIN_VEIN_HU, liver_hu + MIN_CONTRAST_HU) + _SPARE_HU
    return bool(is_bright and clear_mm >= 2 * MIN_CLEAR_MM_PER_ML * evidence.liver.crop(evidence.box).marked_ml)


def sign_of_no_enhancement(ct: Volume, evidence: VesselEvidence) -> str | None:
    liver = evidence.liver.crop(evidence.box)
    liver_hu, veins_hu = liver_median_hu(ct, liver), vein_hu(ct, [evidence.graph])
    # In noise alone a model finds many streaks, but is sure of none.
    clear_mm = evidence.graph.step_lengths_mm[evidence.log_odds_of_point > _CLEAR_LOG_ODDS].sum()
    if veins_hu is None or clear_mm < MIN_CLEAR_MM_PER_ML * liver.marked_ml:
        return f"only {clear_mm:.0f} mm of vessel stand out clearly from a liver of {liver_hu:.0f} HU"
    if veins_hu < MIN_VEIN_HU or veins_hu - liver_hu < MIN_CONTRAST_HU:
        return f"they have {veins_hu:.0f} HU in a liver of {liver_hu:.0f} HU"
    return None
