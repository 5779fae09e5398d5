"""The bundled models, on phantoms that they have not seen."""

import json
from dataclasses import replace

import nibabel
import numpy as np
import pytest
import torch
from scipy import ndimage
from scipy.spatial.transform import Rotation
from shapes import ORIENTATIONS, PLAIN_LOOK, in_a_body, restack, tube_case

from hepatree import Case, Grid, InputError, Volume, evaluate, segment, segment_many, train, write_volume
from hepatree.geometry.resample import resample
from hepatree.geometry.voxels import bounding_box, voxels_of
from hepatree.inference.liver import _with_rind
from hepatree.inference.plausibility import locate_liver
from hepatree.metrics.overlap import overlap
from hepatree.nets.device import fastest_dtype
from hepatree.nets.model import bundled_model
from hepatree.phantom.fields import lump
from hepatree.phantom.scanner import make_phantom
from hepatree.prepare.framing import Target


@pytest.fixture(scope="module")
def result(phantom):
    return segment(phantom.ct, liver=phantom.liver)


@pytest.fixture(scope="module")
def body(phantom):
    return in_a_body(phantom)


def test_both_trees_are_found_inside_the_liver(phantom, result):
    scores = evaluate(result.vessels, phantom.vessels).mean
    assert scores.vessels.dice > 0.78
    assert scores.right_tree > 0.9
    assert not result.vessels.data[phantom.liver.data == 0].any()


def test_the_summary_measures_the_result(phantom, result):
    summary, voxel_ml = result.summary, phantom.ct.grid.voxel_ml
    assert summary["liver"]["volume_ml"] == pytest.approx(phantom.liver.data.sum() * voxel_ml, abs=0.1)
    for name, contrast in (("portal", PLAIN_LOOK.portal_contrast_hu), ("hepatic", PLAIN_LOOK.hepatic_contrast_hu)):
        tree = summary["trees"][name]
        assert tree["volume_ml"] == pytest.approx((result.vessels.data == tree["label"]).sum() * voxel_ml, abs=0.01)
        assert tree["contrast_hu"] == pytest.approx(contrast, rel=0.3)
        assert 5 < tree["length_mm"] / tree["branches"] < 30
        assert 1 < np.sqrt(1000 * tree["volume_ml"] / tree["length_mm"] / np.pi) < 3.5
    assert (summary["warnings"], summary["liver"]["cut_off"], summary["model"]) == (
        [],
        False,
        bundled_model(Target.VESSELS).name,
    )


@pytest.mark.parametrize(("order", "flips"), ORIENTATIONS[::5])
def test_every_orientation_gives_the_same_vessels_in_the_same_place(order, flips):
    ct, liver, _ = tube_case(0)
    plain = segment(ct, liver=liver).vessels
    stored = restack(ct, order, flips)
    found = segment(stored, liver=liver).vessels
    assert found.grid.same_as(stored.grid)
    assert overlap(found.labels_on(ct.grid).data, plain.data).dice > 0.99


def test_an_oblique_scan_gives_the_same_vessels(phantom, result):
    upright = Grid.around(phantom.ct.grid.corners_mm, 1.1, margin_mm=15)
    turn = np.eye(4)
    turn[:3, :3] = Rotation.from_euler("xz", (15, 30), degrees=True).as_matrix()
    grid = Grid(upright.shape, turn @ upright.affine)
    found = segment(Volume(resample(phantom.ct, grid, fill=-100), grid), liver=phantom.liver).vessels
    assert evaluate(found, result.vessels).mean.vessels.dice > 0.8


def test_float32_agrees_with_the_fastest_precision(phantom, result, monkeypatch):
    if fastest_dtype(torch.device("cpu")) == torch.float32:
        pytest.skip("this CPU runs in float32 anyway")
    monkeypatch.setattr("hepatree.nets.model.fastest_dtype", lambda device: torch.float32)
    for target in Target:
        monkeypatch.setattr(bundled_model(target), "_frozen", {})
    found = segment(phantom.ct, liver=phantom.liver).vessels
    assert overlap(found.data, result.vessels.data).dice > 0.99


def test_a_bright_tumour_is_not_taken_for_vessel(phantom):
    room = ndimage.distance_transform_edt(phantom.liver.data * (phantom.vessels.data == 0), phantom.ct.grid.spacing_mm)
    centre = phantom.ct.grid.to_mm(np.unravel_index(room.argmax(), room.shape))
    box, depth = lump(phantom.ct.grid, centre, 14, np.random.default_rng(0))
    hu = phantom.ct.data.copy()
    hu[box][depth > 0] += 70
    assert (segment(Volume(hu, phantom.ct.grid), liver=phantom.liver).vessels.data[box][depth > 0] > 0).mean() < 0.1


@pytest.mark.parametrize(("liver_hu", "contrast_hu"), [(58, -15), (15, 30), (105, 0)])
def test_a_scan_whose_veins_are_not_enhanced_is_refused(tmp_path, liver_hu, contrast_hu):
    look = replace(PLAIN_LOOK, liver_hu=liver_hu, portal_contrast_hu=contrast_hu, hepatic_contrast_hu=contrast_hu)
    plain = make_phantom(np.random.default_rng(1), look=look, size=0.8)
    with pytest.raises(InputError, match="veins are not enhanced"):
        segment(plain.ct, tmp_path / "out", liver=plain.liver)
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    "convert",
    [
        lambda hu: hu + 1024,
        lambda hu: np.where(hu < -50, -2000, hu + 1024),
        lambda hu: (hu - hu.mean()) / hu.std(),
        lambda hu: (hu.clip(-160, 240) + 160) / 400,
        lambda hu: ((hu.clip(-160, 240) + 160) * 0.6375).astype(np.uint8),
        lambda hu: hu * 10.0,
    ],
)
def test_values_that_are_not_hounsfield_units_are_refused(tube, convert):
    with pytest.raises(InputError, match="not Hounsfield units"):
        segment(Volume(convert(tube.ct.data), tube.ct.grid), liver=tube.liver)


def test_a_liver_cut_off_by_the_scan_is_stated(phantom):
    box = (
        *map(slice, (0, 0), phantom.ct.grid.shape[:2]),
        slice(0, int(np.median(voxels_of(phantom.liver.data)[:, 2])) + 8),
    )
    summary = segment(restack(phantom.ct.crop(box), (2, 0, 1), (1, 0, 0)), liver=phantom.liver).summary
    assert (summary["liver"]["cut_off"], summary["liver"]["cut_off_at"]) == (True, ["top"])
    assert "cut off" in summary["warnings"][0]


@pytest.mark.parametrize("tight", [False, True])
def test_the_liver_is_found_from_the_ct_alone(body, tight):
    ct, liver, vessels = body
    found = segment(ct.crop(bounding_box(liver.data, margin=3)) if tight else ct)
    assert overlap(found.liver.labels_on(ct.grid).data, liver.data).dice > 0.88
    assert evaluate(found.vessels, vessels).mean.vessels.dice > 0.65
    assert found.summary["liver"]["source"] == bundled_model(Target.LIVER).name


def test_a_scan_without_a_liver_is_refused(body):
    ct, liver, _ = body
    hu = np.where(ndimage.binary_dilation(liver.data, iterations=3), -90, ct.data)
    with pytest.raises(InputError, match="no liver found"):
        locate_liver(Volume(hu, ct.grid), None, torch.device("cpu"))


@pytest.mark.usefixtures("tiny")
def test_train_finds_the_liver_of_a_case_without_a_mask(body, tmp_path):
    ct, _, vessels = body
    assert train([Case("bare", ct, vessels=vessels)], tmp_path, method="supervised", steps=1).classes == 3


def test_results_are_written_on_the_cts_grid_and_never_overwritten(tube, tmp_path):
    write_volume(restack(tube.ct, (1, 2, 0), (0, 1, 1)), tmp_path / "Doe-4711.nii.gz")
    result = segment(tmp_path / "Doe-4711.nii.gz", tmp_path / "out", liver=tube.liver)
    scan = nibabel.load(tmp_path / "Doe-4711.nii.gz")
    for name in ("vessels", "liver"):
        mask = nibabel.load(tmp_path / f"out/{name}.nii.gz")
        assert (mask.shape, mask.get_data_dtype()) == (scan.shape, np.uint8)
        assert np.array_equal(mask.affine, scan.affine)
    assert json.loads((tmp_path / "out/summary.json").read_text()) == result.summary
    assert "Doe" not in str(result.summary)
    with pytest.raises(InputError, match="exists already"):
        segment(tube.ct, tmp_path / "out", liver=tube.liver)


def test_a_failed_write_leaves_no_partial_result(result, tmp_path):
    with pytest.raises(ValueError, match="JSON"):
        replace(result, _summary=result.summary | {"broken": float("nan")}).save(tmp_path)
    assert list(tmp_path.iterdir()) == []


def test_one_bad_scan_does_not_stop_the_others(tube, tmp_path):
    outcomes = dict(segment_many([tmp_path / "absent.nii.gz", tube], tmp_path / "out"))
    assert "no such file" in str(outcomes["absent"])
    assert (tmp_path / "out/tube/vessels.nii.gz").exists()


def test_a_bright_neighbour_leaves_the_liver_with_its_thin_wall():
    liver, organ = np.zeros((2, 40, 20, 20), dtype=bool)
    liver[2:30, 2:18, 2:18] = organ[20:39, 3:17, 3:17] = True
    rest = liver & ~_with_rind(organ, liver)
    assert rest[2:20, 2:18, 2:18].all()
    assert not rest[20:].any()
