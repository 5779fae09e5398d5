"""Reading the framing that a model's file describes."""

from typing import Any

from hepatree.prepare.body_framing import BodyFraming
from hepatree.prepare.framing import Framing, Target
from hepatree.prepare.liver_framing import LiverFraming
from hepatree.prepare.slice_framing import SliceFraming
from hepatree.prepare.trunk_framing import TrunkFraming

_BY_KIND = {each.kind: each for each in (BodyFraming, LiverFraming, SliceFraming, TrunkFraming)}


def framing_from_json(stored: dict[str, Any]) -> Framing:
    if "kind" in stored:
        framing: Framing = _BY_KIND[stored["kind"]](**{key: value for key, value in stored.items() if key != "kind"})
        return framing
    # Format version 1 had one description for all kinds.
    if stored["spacing_mm"] is None:
        return SliceFraming(stored["paper_channels"], sato_sees_surroundings=True)
    return (BodyFraming if stored["target"] == Target.LIVER else LiverFraming)(stored["spacing_mm"])
