"""Dividing the liver into Couinaud's segments: a network proposes the classical planes, and the veins adjust them."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import torch

from hepatree.anatomy.couinaud import join_strays
from hepatree.anatomy.liver_anatomy import LiverAnatomy
from hepatree.anatomy.vein_names import name_veins
from hepatree.geometry.resample import resample
from hepatree.geometry.volume import Volume
from hepatree.geometry.voxels import Array, bounding_box, label_boxes, voxels_of, widened
from hepatree.inference.segment_planes import SegmentPlanes
from hepatree.nets.model import Model
from hepatree.prepare.framing import View
from hepatree.prepare.segment_framing import vein_labels
from hepatree.structures import CAVA, LIVER
from hepatree.torch_workers import torch_workers


def find_segments(anatomy: LiverAnatomy, model: Model, device: torch.device) -> Volume:
    # Vessels of unknown tree would pass for the portal vein, so then the shape alone decides.
    masks = anatomy.cropped if anatomy.two_trees else {LIVER: anatomy.cropped[LIVER]}
    with torch_workers(2) as workers:
        proposal = workers.submit(_proposal, masks, model, device)
        portal, hepatic = anatomy.tree_named("portal"), anatomy.tree_named("hepatic")
        view, shares = proposal.result()
    planes = SegmentPlanes.of(shares, view.inside, view.grid)
    if portal and hepatic and (cava := voxels_of(view.images[CAVA - 1] > 0.5)).size:
        rough = Volume((1 + shares.argmax(axis=0)) * view.inside, view.grid)
        veins, _ = name_veins(portal, hepatic, rough)
        planes = planes.moved_towards(
            veins, view.grid.to_mm(voxels_of(view.inside)), view.grid.to_mm(cava.mean(axis=0))
        )

    segments = anatomy.liver.blank()
    region = segments.crop(whole := bounding_box(anatomy.liver.data))
    region.data[:] = planes.draw(region.grid)
    # The network has learned nothing of what lies outside the liver, so that counts for neither side.
    caudate = (shares[0] - shares[1:].max(axis=0)) * view.inside
    if box := label_boxes(caudate > 0).get(1):
        near = Volume(caudate, view.grid).crop(widened(box, 1, caudate.shape))
        part = region.crop(region.grid.box_around(near.grid))
        part.data[resample(near, part.grid, average=False) > 1e-3] = 1
    np.multiply(region.data, anatomy.liver.data[whole], out=region.data)
    join_strays(region.data)
    return segments


def _proposal(masks: Mapping[str, Volume], model: Model, device: torch.device) -> tuple[View, Array]:
    """The view, and each segment's probability in it."""
    view = model.framing.view(vein_labels(masks), masks[LIVER], model.architecture.multiple)
    # The network has met few real trees, and does better when its answer without them counts as much.
    bare = replace(view, images=view.images.copy())
    bare.images[: model.framing.image_channels] = 0
    shares = [model.logits(each, device)[1:].float().softmax(dim=0).cpu().numpy() for each in (view, bare)]
    return view, np.mean(shares, axis=0)
