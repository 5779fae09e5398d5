"""From a CT and its liver mask to a vessel mask. The networks are untrained, since only time counts."""

import math

import numpy as np
import torch
from scipy import ndimage
from skimage.filters import sato

from peers.unet import UNet

SLICE = 320
# nnU-Net's full-resolution plan for MSD Task08, with the slices' axis first.
SPACING_MM, PATCH = (1.5, 0.8, 0.8), (64, 192, 192)
STRIDES = [1, (1, 2, 2), 2, 2, 2, 2]
FILTERS = (32, 64, 128, 256, 320, 320)


def papers_pipeline():
    network = UNet().eval().to(memory_format=torch.channels_last)

    @torch.inference_mode()
    def segment(ct, liver, spacing_mm):
        box = ndimage.find_objects(liver)[0]
        inside = liver[box] > 0
        image = (ct[box].astype(np.float32).clip(-100, 250) + 100) / 350
        tubeness = sato(image, sigmas=(1, 2, 3), black_ridges=False) * inside
        slices = np.stack([image * inside, tubeness / tubeness.max()]).transpose(3, 0, 1, 2)
        padding = [max(SLICE, math.ceil(side / 16) * 16) - side for side in image.shape[:2]]
        slices = torch.from_numpy(np.pad(slices, [(0, 0), (0, 0), (0, padding[0]), (0, padding[1])]))
        logits = torch.cat([network(each.contiguous(memory_format=torch.channels_last))[0] for each in slices.split(4)])
        found = (logits[:, 1] > logits[:, 0]).numpy().transpose(1, 2, 0)[: image.shape[0], : image.shape[1]] & inside
        pieces = ndimage.label(found)[0]
        vessels = np.zeros_like(liver)
        vessels[box] = found & (np.bincount(pieces.ravel())[pieces] >= 0.001 * found.sum())
        return vessels

    return segment


def nnunet_pipeline(bfloat16):
    from monai.inferers import sliding_window_inference
    from monai.networks.nets import DynUNet

    network = DynUNet(3, 1, 3, [3] * 6, STRIDES, STRIDES[1:], FILTERS).eval().to(memory_format=torch.channels_last_3d)

    @torch.inference_mode()
    def segment(ct, liver, spacing_mm):
        box = ndimage.find_objects(liver)[0]
        image = torch.from_numpy((ct[box].T.astype(np.float32).clip(-3, 243) - 104) / 53)[None, None]
        size = np.rint(np.multiply(image.shape[2:], spacing_mm[::-1]) / SPACING_MM).astype(int).tolist()
        resized = torch.nn.functional.interpolate(image, size, mode="trilinear")
        with torch.autocast("cpu", enabled=bfloat16):
            logits = sliding_window_inference(resized, PATCH, 1, network, overlap=0.5, mode="gaussian")
        logits = torch.nn.functional.interpolate(logits.float(), image.shape[2:], mode="trilinear")
        vessels = np.zeros_like(liver)
        vessels[box] = logits[0].numpy().argmax(axis=0).T * liver[box]
        return vessels

    return segment
