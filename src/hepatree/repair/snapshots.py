"""Before and after pictures of one fault."""

import io

import numpy as np
from PIL import Image
from scipy import ndimage

from hepatree.geometry.grid import Grid
from hepatree.geometry.resample import resample
from hepatree.geometry.volume import Volume
from hepatree.geometry.voxels import Array, voxels_of

_PIXELS = 200
_FIELD_MM = 90
_WINDOW_HU = (0, 300)
_LABEL, _CHANGE = (40, 255, 90), (255, 130, 0)


def snapshot(ct: Volume, label: Volume, voxels: Array, classes: Array, at_mm: Array) -> bytes:
    """A JPEG of three squares: the slice before, the slice after, and the whole label from the front."""
    changed_mm = ct.grid.to_mm(voxels)
    pixel_mm = max(_FIELD_MM, np.ptp(changed_mm[:, :2], axis=0).max() if len(voxels) else 0) / _PIXELS
    plane = Grid.upright((_PIXELS, _PIXELS, 1), pixel_mm, at_mm - np.array([1, 1, 0]) * pixel_mm * _PIXELS / 2)
    box = ct.grid.box_around(plane)
    before = label.crop(box)
    after, change = before.data.copy(), np.zeros_like(before.data)
    local = voxels - [side.start for side in box]
    near = ((local >= 0) & (local < before.grid.shape)).all(axis=1)
    after[tuple(local[near].T)], change[tuple(local[near].T)] = classes[near], 1

    def on_plane(data: Array) -> Array:
        return Volume(data, before.grid).labels_on(plane).data[..., 0] > 0

    grey = np.interp(resample(ct.crop(box), plane, fill=_WINDOW_HU[0])[..., 0], _WINDOW_HU, (0, 255))
    panels = [np.repeat(grey[..., None], 3, axis=-1) for _ in range(2)]
    panels[0][_outline(on_plane(before.data))] = _LABEL
    panels[1][_outline(on_plane(after))] = _LABEL
    panels[1][_outline(on_plane(change))] = _CHANGE
    panels.append(
        _from_the_front(ct.grid.to_mm(voxels_of(label.data)), changed_mm, np.abs(ct.grid.affine[:3, :3]).sum(axis=1))
    )
    for panel in panels[1:]:
        panel[-2:] = 255
    # As radiologists look: the patient's right on the left, and the front or the head at the top.
    picture = np.hstack([panel[::-1, ::-1].transpose(1, 0, 2) for panel in panels]).astype(np.uint8)
    Image.fromarray(picture).save(encoded := io.BytesIO(), "JPEG", quality=85, subsampling=0)
    return encoded.getvalue()


def _outline(mask: Array) -> Array:
    return np.asarray(ndimage.maximum_filter(mask, 3) & ~ndimage.minimum_filter(mask, 2))


def _from_the_front(label_mm: Array, changed_mm: Array, voxel_mm: Array) -> Array:
    image = np.zeros((_PIXELS, _PIXELS, 3))
    everything = np.concatenate([label_mm, changed_mm])[:, ::2]
    middle, span = (everything.min(axis=0) + everything.max(axis=0)) / 2, np.ptp(everything, axis=0).max() + 20
    for points, colour in ((label_mm, np.multiply(_LABEL, 0.6)), (changed_mm, np.array(_CHANGE))):
        pixels = ((points[:, ::2] - middle) / span + 0.5) * _PIXELS
        shadow = np.zeros((_PIXELS, _PIXELS), dtype=bool)
        shadow[tuple(pixels.astype(int).clip(0, _PIXELS - 1).T)] = True
        image[ndimage.maximum_filter(shadow, np.ceil(voxel_mm[::2] / span * _PIXELS).astype(int).tolist())] = colour
    return image
