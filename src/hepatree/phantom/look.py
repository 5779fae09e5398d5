"""What varies from one phantom's scan to the next."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Look:
    liver_hu: float
    portal_contrast_hu: float
    hepatic_contrast_hu: float
    noise_hu: float
    pixel_mm: float
    slice_mm: float
    # Some exports are clipped to a display window.
    ceiling_hu: float
    # At ordinary contrast and noise, branches of at least this radius are labelled.
    finest_label_mm: float
    lesions: int
    dilated_ducts: bool

    def labelled_radius_mm(self, contrast_hu: float) -> float:
        """Finer twigs are drawn but not labelled: nobody could make them out in this scan."""
        faintness = (60 / max(contrast_hu, 1)) ** 0.3 * (self.noise_hu / 16) ** 0.3
        return float(self.finest_label_mm * max(faintness, 0.85))

    @classmethod
    def draw(cls, rng: np.random.Generator) -> "Look":
        fatty = rng.random() < 0.12
        liver_hu = rng.uniform(25, 65) if fatty else rng.uniform(75, 135)
        portal = rng.uniform(70, 140) if fatty else np.exp(rng.uniform(np.log(35), np.log(110)))
        # Early in the portal phase, the contrast has not yet reached the hepatic veins.
        hepatic = portal * (rng.uniform(0.25, 0.6) if rng.random() < 0.12 else rng.uniform(0.75, 1.35))
        slice_mm = rng.choice([0.6, 0.8, 1.0, 1.25, 1.5, 2.0, 2.5, 3.0, 4.0, 5.0])
        return cls(
            liver_hu=liver_hu,
            portal_contrast_hu=float(portal),
            hepatic_contrast_hu=float(hepatic),
            noise_hu=rng.uniform(8, 32) / slice_mm**0.25,
            pixel_mm=round(rng.uniform(0.65, 0.95), 2),
            slice_mm=float(slice_mm),
            ceiling_hu=liver_hu + rng.uniform(40, 110) if rng.random() < 0.3 else np.inf,
            finest_label_mm=rng.uniform(1.05, 1.35),
            lesions=0 if rng.random() < 0.15 else int(rng.geometric(0.14)),
            dilated_ducts=rng.random() < 0.15,
        )
