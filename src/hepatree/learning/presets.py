"""A preset says what the network sees and how it is optimised. A method says how that becomes a loss."""

from dataclasses import dataclass

from hepatree.learning.optimiser import Optimisation, Optimiser
from hepatree.learning.patches import Augmentation
from hepatree.nets.architecture import Architecture, Family
from hepatree.prepare.body_framing import BodyFraming
from hepatree.prepare.framing import Framing
from hepatree.prepare.liver_framing import LiverFraming
from hepatree.prepare.segment_framing import SegmentFraming
from hepatree.prepare.slice_framing import PAPER_SLICE, SliceFraming
from hepatree.prepare.trunk_framing import TrunkFraming
from hepatree.prepare.tumour_framing import TumourFraming


@dataclass(frozen=True)
class Preset:
    framing: Framing
    architecture: Architecture
    patch: tuple[int, ...]
    batch: int  # With several data sets, each gives half as many.
    augmentation: Augmentation
    optimisation: Optimisation
    steps: int
    threshold: float = 0.5
    multiclass: bool = False  # Otherwise all labels count as one class.
    label_offsets: bool = False

    def __post_init__(self) -> None:
        # oneDNN gives garbage for a bfloat16 kernel's gradient on an input that is two voxels deep.
        if not self.framing.in_slices and self.patch[0] < 3 * self.architecture.multiple:
            raise ValueError(f"a patch's first side must be at least {3 * self.architecture.multiple}")


PRESETS = {
    "fast": Preset(
        LiverFraming(spacing_mm=1.25),
        Architecture(widths=(32, 48, 64, 96), places=3),
        patch=(48, 48, 48),
        batch=4,
        augmentation=Augmentation(
            degrees=20, zoom=1.2, contrast=1.5, brightness=0.2, noise=0.25, artefacts=0.15, misplacement=0.3
        ),
        optimisation=Optimisation(Optimiser.MUON, rate=4e-3, weight_decay=0.05),
        steps=3000,
        # Dice is highest at a threshold of about half its own value (Lipton et al. 2014).
        threshold=0.3,
        label_offsets=True,
        multiclass=True,
    ),
    "paper": Preset(
        SliceFraming(paper_channels="c"),
        Architecture(widths=(16, 32, 64, 128, 256), family=Family.PLAIN),
        patch=(PAPER_SLICE, PAPER_SLICE, 1),
        batch=4,
        augmentation=Augmentation(degrees=20),
        optimisation=Optimisation(Optimiser.SGD, rate=0.01, weight_decay=1e-4),
        steps=40_000,
    ),
    "trunks": Preset(
        TrunkFraming(spacing_mm=2.0),
        Architecture(widths=(24, 48, 64, 96), places=3),
        patch=(64, 64, 64),
        batch=2,
        augmentation=Augmentation(degrees=15, zoom=1.2, contrast=1.4, brightness=0.15, noise=0.15, misplacement=0.3),
        optimisation=Optimisation(Optimiser.MUON, rate=4e-3, weight_decay=0.1),
        steps=6000,
        multiclass=True,
    ),
    "tumours": Preset(
        TumourFraming(spacing_mm=1.6),
        Architecture(widths=(24, 48, 64, 96), places=3),
        patch=(64, 64, 48),
        batch=3,
        augmentation=Augmentation(
            degrees=30, zoom=1.3, contrast=1.4, brightness=0.2, noise=0.15, artefacts=0.12, misplacement=0.4
        ),
        optimisation=Optimisation(Optimiser.MUON, rate=3e-3, weight_decay=0.05),
        steps=6000,
        # Annotators draw a lesion with its faint rim, and a margin is safer for it.
        threshold=0.05,
    ),
    "segments": Preset(
        SegmentFraming(spacing_mm=4.0),
        Architecture(widths=(24, 48, 64, 96), places=3, normalised=True),
        patch=(64, 48, 48),
        batch=3,
        augmentation=Augmentation(degrees=15, zoom=1.2, contrast=1.6, misplacement=0.15),
        optimisation=Optimisation(Optimiser.MUON, rate=4e-3, weight_decay=0.1),
        steps=4000,
        multiclass=True,
    ),
    "liver": Preset(
        BodyFraming(spacing_mm=3.0),
        Architecture(widths=(24, 48, 64, 96)),
        patch=(96, 80, 64),
        batch=2,
        augmentation=Augmentation(degrees=20, zoom=1.25, contrast=1.25, brightness=0.3, noise=0.2),
        optimisation=Optimisation(Optimiser.MUON, rate=4e-3, weight_decay=0.1),
        steps=4000,
    ),
}
