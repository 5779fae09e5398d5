"""A preset says what the network sees and how it is optimised. Any method runs under any preset."""

from dataclasses import dataclass

from hepatree.learning.patches import Augmentation
from hepatree.nets.unet import Architecture
from hepatree.prepare.views import Framing, Target

_WARM_UP = 0.03


@dataclass(frozen=True)
class Preset:
    framing: Framing
    architecture: Architecture
    patch: tuple[int, ...]
    batch: int  # Shared evenly between the clean and the noisy set.
    augmentation: Augmentation
    rate: float
    weight_decay: float
    steps: int

    def rate_at(self, done: float) -> float:
        return self.rate * min(0.1 + done / _WARM_UP, 1, (1 - done) / 0.7)


PRESETS = {
    "fast": Preset(
        Framing(Target.VESSELS, spacing_mm=1.25),
        Architecture(widths=(32, 48, 64), places=3),
        patch=(40, 40, 40),
        batch=4,
        augmentation=Augmentation(
            degrees=25,
            zoom=1.25,
            contrast=1.8,
            brightness=0.2,
            noise=0.35,
            thick_slices=True,
            saturate=True,
            misplacement=0.3,
        ),
        rate=4e-3,
        weight_decay=0.05,
        steps=4000,
    ),
    "liver": Preset(
        Framing(Target.LIVER, spacing_mm=3.0),
        Architecture(widths=(24, 48, 64, 96)),
        patch=(96, 80, 64),
        batch=2,
        augmentation=Augmentation(degrees=20, zoom=1.25, contrast=1.25, brightness=0.3, noise=0.2),
        rate=4e-3,
        weight_decay=0.1,
        steps=4000,
    ),
}
