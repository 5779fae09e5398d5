"""Whether a scan's veins hold contrast agent."""

from hepatree.geometry.volume import Volume
from hepatree.inference.vessels import VesselEvidence
from hepatree.planning.density import liver_median_hu, vein_hu

# Blood without contrast agent has 30 to 60 HU.
MIN_VEIN_HU = 80
MIN_CONTRAST_HU = 15
MIN_CLEAR_MM_PER_ML = 0.12
_CLEAR_LOG_ODDS = 5.0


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
