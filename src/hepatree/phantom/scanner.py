"""From tissue to a scan: blur, slices and noise."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import fft

from hepatree.anatomy.lesions import numbered_lesions
from hepatree.geometry.grid import Grid
from hepatree.geometry.resample import resample
from hepatree.geometry.volume import Volume
from hepatree.geometry.voxels import Array
from hepatree.phantom.anatomy import true_segments, true_veins
from hepatree.phantom.look import Look
from hepatree.phantom.shape import LiverShape, generate_mask
from hepatree.phantom.tissue import build_tissue
from hepatree.phantom.trees import Tree, grow_trees
from hepatree.phantom.trunks import Trunk
from hepatree.structures import CAVA, HEPATIC, PORTAL

# A thin vessel never fills half of a thick slice, yet it shows there and would be outlined.
_LABEL_SHARE_BY_SLICE_MM = ((1.0, 5.0), (0.5, 0.33))


@dataclass(frozen=True)
class Phantom:
    ct: Volume
    liver: Volume
    vessels: Volume
    trunks: Volume
    tumours: Volume
    look: Look
    portal: Tree
    hepatic: Tree

    @cached_property
    def segments(self) -> Volume:
        return true_segments(self.liver, self.portal, self.hepatic)

    @property
    def veins(self) -> dict[str, Array]:
        return true_veins(self.portal, self.hepatic)


def make_phantom(
    rng: np.random.Generator,
    mask: Volume | None = None,
    look: Look | None = None,
    size: float = 1.0,
    more_veins: tuple[Trunk, ...] = (),
) -> Phantom:
    """Grow vessels in the mask, or in a generated liver of this size, and scan them. `more_veins` are hepatic."""
    look = look or Look.draw(rng)
    shape = LiverShape.of(mask or generate_mask(rng, size))
    trees = grow_trees(shape, rng, more_veins)
    tissue = build_tissue(shape, *trees, look, rng)
    grid = Grid.around(tissue.grid.corners_mm, (look.pixel_mm, look.pixel_mm, look.slice_mm))

    def scan(values: Array) -> Array:
        return resample(Volume(values, tissue.grid), grid)

    hu = _blur_and_noise(scan(tissue.hu), look, rng).clip(-1024, min(look.ceiling_hu, 3071))
    liver = scan(tissue.mask) > 0.5
    portal, hepatic = scan(tissue.portal), scan(tissue.hepatic)
    vessel = np.maximum(portal, hepatic) > np.interp(look.slice_mm, *_LABEL_SHARE_BY_SLICE_MM)
    labels = vessel * np.where(portal > hepatic, np.uint8(PORTAL), np.uint8(HEPATIC))
    trunks = np.where(scan(tissue.cava) > 0.5, np.uint8(CAVA), labels) * ~(vessel & liver)
    tumours = (scan(tissue.lesions) > 0.5) & liver
    volumes = (np.rint(hu).astype(np.int16), liver.view(np.uint8), labels * liver, trunks, tumours.view(np.uint8))
    ct, liver_mask, vessels, trunk_mask, tumour_mask = (Volume(each, grid) for each in volumes)
    return Phantom(ct, liver_mask, vessels, trunk_mask, numbered_lesions(tumour_mask), look, *trees)


def _blur_and_noise(hu: Array, look: Look, rng: np.random.Generator) -> Array:
    """Back-projection gives noise that rises with frequency until the kernel cuts it off, in streaks."""
    size = [fft.next_fast_len(side, real=True) for side in hu.shape[:2]]
    across = fft.fftfreq(size[0], look.pixel_mm)[:, None, None]
    along = fft.rfftfreq(size[1], look.pixel_mm)[None, :, None]
    frequency, angle = np.hypot(across, along), np.arctan2(along, across)
    blur = np.exp(-2 * (np.pi * rng.uniform(0.25, 0.8) * frequency) ** 2)
    # The patient is wider than deep, so the rays from side to side are the noisiest.
    streaks = np.exp(rng.uniform(0, 1.1) * np.cos(2 * (angle - rng.normal(np.pi / 2, 0.5))))
    spectrum = np.sqrt((frequency + 0.01) * streaks) * np.exp(-((frequency / rng.uniform(0.25, 0.6)) ** 2))

    white = rng.standard_normal((*size, hu.shape[2] + 1), dtype=np.float32)
    overlap = np.float32(rng.uniform(0, 0.8) / max(look.slice_mm, 1))
    white = white[..., 1:] + overlap * white[..., :-1]
    spectrum *= look.noise_hu / np.sqrt(np.mean(spectrum**2) * (1 + overlap**2))
    padded = np.pad(hu, [(0, size[0] - hu.shape[0]), (0, size[1] - hu.shape[1]), (0, 0)], mode="edge")
    image = fft.rfft2(padded, axes=(0, 1)) * blur.astype(np.float32)
    image += fft.rfft2(white, axes=(0, 1)) * spectrum.astype(np.float32)
    return np.asarray(fft.irfft2(image, size, axes=(0, 1))[: hu.shape[0], : hu.shape[1]])
