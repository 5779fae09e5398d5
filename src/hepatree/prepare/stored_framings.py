"""Reading the framing that a model's file describes."""

from typing import Any

from hepatree.prepare.body_framing import BodyFraming
from hepatree.prepare.framing import Framing, Target
from hepatree.prepare.liver_framing import LiverFraming
from hepatree.prepare.segment_framing import SegmentFraming
from hepatree.prepare.slice_framing import SliceFraming
from hepatree.prepare.trunk_framing import TrunkFraming
from hepatree.prepare.tumour_framing import TumourFraming

_BY_KIND = {
    each.kind: each for each in (BodyFraming, LiverFraming, SliceFraming, TrunkFraming, TumourFraming, SegmentFraming)
}


def framing_from_json(stored: dict[str, Any]) -> Framing:
    if "kind" in stored:
        framing: Framing = _BY_KIND[stored["kind"]](**{key: value for key, value in stored.items() if key != "kind"})
        return framing
    # Format version 1 had one description for all kinds.
    if stored["spacing_mm"] is None:
        return SliceFraming(stored["paper_channels"], sato_sees_surroundings=True)
    if stored["target"] == Target.LIVER:
        return BodyFraming(stored["spacing_mm"])
    return LiverFraming(stored["spacing_mm"], centred_on_box=True)
