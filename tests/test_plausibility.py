"""Scans and masks that would give plausible figures, and wrong ones."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from box_liver import box_liver
from shapes import in_a_body, positions

import hepatree
from hepatree import Case, InputError, Volume
from hepatree.anatomy.liver_anatomy import LiverAnatomy
from hepatree.inference.analysis import analyse
from hepatree.nets.model import Models
from hepatree.planning.summary import Provenance, summarise


@pytest.fixture(scope="module")
def body(phantom):
    return in_a_body(phantom)


def flipped(volume, axes):
    return Volume(np.flip(volume.data, axes), volume.grid)


@pytest.mark.parametrize("with_mask", [False, True])
@pytest.mark.parametrize(
    ("axes", "directions"),
    [
        ((0,), "left and right"),
        ((1,), "front and back"),
        ((2,), "head and feet"),
        ((0, 1), "left and right, and front and back"),
    ],
)
def test_a_scan_that_is_stored_against_its_header_is_refused_by_direction(body, axes, directions, with_mask):
    with pytest.raises(InputError, match=f"may have {directions} swapped"):
        hepatree.segment(flipped(body[0], axes), liver=flipped(body[1], axes) if with_mask else None)


@pytest.mark.parametrize("shift_mm", [(0, 25, 0), (-30, 0, 0), (0, 0, -25)])
def test_a_mask_that_overlaps_the_liver_only_in_part_is_refused(body, shift_mm):
    with pytest.raises(InputError, match="does not fit this scan"):
        hepatree.segment(body[0], liver=body[1].moved(shift_mm))


def test_a_ct_that_is_blank_outside_the_liver_needs_its_mask(body):
    ct = Volume(np.where(body[1].data, body[0].data, 0), body[0].grid)
    with pytest.raises(InputError, match=r"masked|no liver"):
        hepatree.segment(ct)
    assert hepatree.segment(ct, liver=body[1]).summary["trees"]["portal"]["volume_ml"] > 5


@pytest.mark.parametrize("with_mask", [False, True])
def test_a_spacing_that_a_converter_lost_is_named_and_a_mask_is_no_way_round_it(body, with_mask):
    ct, liver = (Volume(each.data.repeat(2, 0).repeat(2, 1)[..., ::2], np.eye(4)) for each in body[:2])
    with pytest.raises(InputError, match="1 × 1 × 1") as refused:
        hepatree.segment(ct, liver=liver if with_mask else None)
    assert "--liver" not in str(refused.value)


def test_a_short_stack_of_slices_is_no_sign_of_a_wrong_spacing(body):
    middle = int(np.median(np.argwhere(body[1].data)[:, 2]))
    box = (*map(slice, (0, 0), body[0].grid.shape[:2]), slice(middle - 7, middle + 7))
    assert hepatree.segment(body[0].crop(box), liver=body[1].crop(box)).summary["liver"]["cut_off"]


@pytest.mark.usefixtures("tiny")
def test_train_and_audit_make_the_same_check_and_unchecked_goes_on(body, tmp_path):
    case = Case("reversed", *(flipped(each, 2) for each in body))
    with pytest.raises(InputError, match="head and feet"):
        hepatree.train([case], tmp_path / "run", method="supervised", steps=1)
    with pytest.raises(InputError, match="head and feet"):
        hepatree.audit([case], tmp_path / "audit")
    hepatree.train([case], tmp_path / "run", method="supervised", steps=1, unchecked=True)
    assert "head and feet" in hepatree.segment(case.ct, liver=case.liver, unchecked=True).summary["notes"][0]


def test_a_liver_without_its_right_half_is_not_divided_into_eight_segments(phantom):
    is_left = phantom.segments.data <= 4
    ct = Volume(np.where(is_left, phantom.ct.data, -90), phantom.ct.grid)
    masks = {name: Volume(getattr(phantom, name).data * is_left, ct.grid) for name in ("liver", "vessels", "trunks")}
    with pytest.raises(InputError, match="right liver seems to have been resected"):
        analyse(ct, masks, Models(), torch.device("cpu"))
    masks["segments"] = Volume(phantom.segments.data * is_left, ct.grid)
    assert analyse(ct, masks, Models(), torch.device("cpu")).doubts == ()


def test_a_huge_lesion_and_a_missing_left_lobe_cast_doubt_on_the_segments():
    ct, masks = box_liver((2, 2, 2))
    x = positions(ct.grid)[..., 0]

    def warnings(given=(), **changed):
        anatomy = LiverAnatomy.of(masks | {name: Volume(np.uint8(each), ct.grid) for name, each in changed.items()})
        summary = summarise(replace(anatomy, given=frozenset(given)), ct, Provenance(""))
        return [each for each in summary["warnings"] if "segments" in each]

    assert warnings() == []
    quarter = masks["liver"].data * (x > 40)
    assert warnings(tumours=quarter)[0].startswith("A lesion fills 25% of the liver")
    assert warnings(["segments"], tumours=quarter) == []
    rest = {name: masks[name].data * (x > -40) for name in ("liver", "vessels", "tumours", "segments")}
    assert warnings(**rest)[0].startswith("Segments 2 and 3 hold only 0%")
