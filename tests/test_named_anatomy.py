"""Segments, named veins and lesions, on shapes worked out by hand and on phantoms."""

import csv
import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
from box_liver import BRANCHINGS, box_liver
from formats import assert_same, tilted
from scipy import ndimage
from shapes import PLAIN_LOOK, positions, restack, rod, tube_case

import hepatree
from hepatree import Case, Grid, InputError, Volume, read_volume, write_volume
from hepatree.anatomy.lesions import numbered_lesions
from hepatree.anatomy.liver_anatomy import LiverAnatomy
from hepatree.anatomy.vein_names import TITLES
from hepatree.geometry.voxels import point_index, voxels_of
from hepatree.io.datasets import find_cases, read_case
from hepatree.metrics.overlap import overlap
from hepatree.phantom.scanner import make_phantom
from hepatree.planning.distances import Surroundings, VoxelGroups, longest_diameter_mm


@pytest.fixture(scope="module")
def summary(box_result):
    return json.loads((box_result / "summary.json").read_text())


@pytest.fixture(scope="module")
def diseased():
    phantom = make_phantom(np.random.default_rng(21), look=replace(PLAIN_LOOK, lesions=4), size=0.9)
    return phantom, hepatree.segment(phantom.ct, liver=phantom.liver)


def test_segments_have_their_volumes_with_and_without_lesions(summary):
    volumes = {name: figures["volume_ml"] for name, figures in summary["segments"].items()}
    assert volumes.pop("4a") + volumes.pop("4b") == pytest.approx(224, abs=0.1)
    assert volumes == {"1": 64, "2": 128, "3": 128, "4": 224, "5": 128, "6": 112, "7": 112, "8": 128}
    # The left portal vein rises from 0 to 10 mm, and segment 4 has 2.8 ml in each millimetre of height.
    assert 2.8 * 30 <= summary["segments"]["4a"]["volume_ml"] <= 2.8 * 40
    assert summary["segments"]["8"]["without_lesions_ml"] == pytest.approx(128 - 2.14, abs=0.1)


def test_lesions_are_numbered_measured_and_placed(summary):
    first, second = summary["tumours"]["lesions"]
    assert (first["volume_ml"], second["volume_ml"]) == pytest.approx((2.14, 0.52), rel=0.06)
    assert (first["longest_diameter_mm"], second["longest_diameter_mm"]) == pytest.approx((16, 10), abs=1)
    assert (first["segments"], second["segments"]) == ({"8": 1}, {"3": 1})
    assert first["centre_mm"] == pytest.approx([20, 14, 24], abs=0.6)
    assert first["distances_mm"]["cava"] == pytest.approx(np.hypot(20, 64) - 8 - 8, abs=1.1)
    assert first["distances_mm"].keys() == {*TITLES, "cava"}
    assert summary["tumours"]["caveat"] is None


@pytest.mark.parametrize("seed", range(12))
def test_distances_and_diameters_are_right_to_a_voxel_on_any_grid(seed):
    rng = np.random.default_rng(seed)
    spacing = (*[rng.uniform(0.6, 1.2)] * 2, rng.uniform(0.7, 4))
    grid = tilted(tuple(np.ceil(80 / np.array(spacing)).astype(int)), spacing, rng.choice([0, 12]))
    middle, radius_mm, gap_mm = grid.corners_mm.mean(axis=0), rng.uniform(6, 12), rng.uniform(2, 14)
    away, along = np.linalg.qr(rng.normal(size=(3, 3)))[0][:2]
    axis = middle + away * (radius_mm + gap_mm + 4)
    order, flips = rng.permutation(3), rng.random(3) < 0.5
    ball = restack(Volume(np.linalg.norm(positions(grid) - middle, axis=-1) < radius_mm, grid), order, flips)
    vein = grid.to_mm(voxels_of(rod(grid, axis - 20 * along, axis + 20 * along, 4)))
    measured = Surroundings(ball).gaps_mm(VoxelGroups(vein, np.zeros(len(vein), int), 2))
    assert measured == pytest.approx([gap_mm, np.inf], abs=max(spacing))
    assert longest_diameter_mm(ball) == pytest.approx(2 * radius_mm, abs=max(spacing))


def test_the_main_veins_are_named_with_their_diameters(summary, box_result):
    diameters = {name: vein["diameter_mm"] for name, vein in summary["veins"].items()}
    assert diameters == pytest.approx(dict(zip(TITLES, (10, 8, 7, 6, 6, 7, 6, 5), strict=True)), abs=1.3)
    with (box_result / "branches.csv").open() as file:
        rows = list(csv.DictReader(file))
    assert {row["vein"] for row in rows} == {*TITLES, ""}
    (left,) = [
        row for row in rows if row["vein"] == "left_portal" and rows[int(row["parent"]) - 1]["vein"] == "main_portal"
    ]
    assert [float(left[f"end_{axis}_mm"]) for axis in "lps"] == pytest.approx([40, -10, 10], abs=6)
    assert "right_posterior_portal" in (box_result / "centrelines.vtk").read_text()


@pytest.mark.parametrize("branching", BRANCHINGS)
def test_the_portal_branching_is_stated(branching):
    anatomy = LiverAnatomy.of(box_liver((1.25, 1.25, 1.25), branching)[1])
    assert anatomy.portal_branching == branching
    assert ("right_portal" in anatomy.veins) == (branching == "normal")


def test_a_vein_that_is_not_there_is_said_to_be_not_found():
    ct, masks = box_liver((1.25, 1.25, 2), left=False)
    del masks["trunks"]
    summary = hepatree.segment(ct, unchecked=True, **masks).summary
    assert (summary["veins"]["left_portal"]["found"], summary["portal_branching"]) == (False, None)
    assert summary["veins"]["right_anterior_portal"]["found"]


def test_touching_lesions_keep_their_numbers_and_the_smallest_share_the_last():
    data = np.zeros((40, 40, 4), np.uint8)
    data[:2, :2, 0], data[2:5, :2, 0], data[::2, ::2, 2] = 7, 9, 1
    numbered = numbered_lesions(Volume(data, Grid.upright(data.shape, 1)))
    assert (numbered.data[2, 0, 0], numbered.data[0, 0, 0], np.count_nonzero(numbered.data == 255)) == (1, 2, 148)
    assert_same(numbered_lesions(numbered), numbered)
    assert_same(numbered_lesions(restack(Volume(data, numbered.grid), (2, 0, 1), (1, 1, 0))), numbered)


def test_a_phantoms_lesions_segments_and_veins_are_found(diseased):
    phantom, result = diseased
    truth = [Case("one", None, phantom.liver, other_masks={"tumours": phantom.tumours, "segments": phantom.segments})]
    scores = hepatree.evaluate(result, truth).mean
    assert scores.tumours.dice > 0.7
    # A phantom's segments are portal territories, which the classical planes follow only roughly.
    assert scores.segments.dice > 0.4
    assert scores.segments.left_share_error < 0.1
    assert np.array_equal(result.segments.data > 0, result.liver.data > 0)
    assert [ndimage.label(result.segments.data == label)[1] for label in range(1, 9)] == [1] * 8
    assert "does not rule a tumour out" in result.summary["tumours"]["caveat"]
    veins = result.current()[0].veins
    for name in ("main_portal", "right_hepatic", "middle_hepatic", "left_hepatic"):
        assert np.median(point_index(phantom.veins[name]).query(veins[name].points_mm)[0]) < 4, name


def test_a_lesion_is_outlined_from_a_point_in_it(diseased):
    phantom, _ = diseased
    own, none = phantom.tumours.data == 1, Volume(0 * phantom.liver.data, phantom.ct.grid)
    point = phantom.ct.grid.to_mm(voxels_of(own).mean(axis=0))
    given = {"liver": phantom.liver, "vessels": phantom.vessels, "segments": phantom.segments, "tumours": none}
    result = hepatree.segment(phantom.ct, tumour_at=[",".join(map(str, point))], **given)
    assert result.summary["tumours"]["count"] == 1
    assert overlap(result.tumours.data, own).dice > 0.7
    assert not none.data.any()
    with pytest.raises(InputError, match="outside the liver"):
        hepatree.segment(phantom.ct, tumour_at=point + 400, **given)


@pytest.mark.parametrize("point", ["1,2", "a,b,c", "1,2,nan", ""])
def test_a_point_must_be_three_numbers(tube, point):
    with pytest.raises(InputError, match="three numbers"):
        hepatree.segment(tube.ct, tumour_at=[point])


def test_a_scan_without_a_found_lesion_never_reads_as_free_of_tumour(phantom):
    assert "does not rule one out" in repr(hepatree.segment(phantom.ct, liver=phantom.liver))


def test_masks_that_cannot_be_lesions_or_segments_are_refused(tube):
    with pytest.raises(InputError, match="covers the whole liver"):
        hepatree.segment(tube.ct, liver=tube.liver, tumours=tube.liver)
    with pytest.raises(InputError, match="segments cover only"):
        hepatree.segment(tube.ct, liver=tube.liver, segments=tube.vessels)


def test_after_an_edit_lesions_are_numbered_again_and_segments_follow_the_liver(tube, tmp_path):
    paths = {name: tmp_path / f"{name}.nii.gz" for name in ("ct", "liver")}
    for name, path in paths.items():
        write_volume(getattr(tube, name), path)
    hepatree.segment(paths["ct"], out := tmp_path / "out", liver=paths["liver"], report=False)
    liver, tumours = (read_volume(out / f"{name}.nii.gz") for name in ("liver", "tumours"))
    liver.data[:20], liver.data[58:62, 28:32, 14:18] = 0, 1
    tumours.data[:] = 0
    tumours.data[30:32, 30:32, 16], tumours.data[40:44, 30:34, 16] = 1, 1
    write_volume(liver, out / "liver.nii.gz")
    write_volume(tumours, out / "tumours.nii.gz")
    summary = hepatree.segment(paths["ct"], out, liver=paths["liver"], report=False).summary
    assert (summary["tumours"]["count"], bool(summary["tumours"]["caveat"])) == (2, True)
    assert read_volume(out / "tumours.nii.gz").data[[41, 31], 31, 16].tolist() == [1, 2]
    assert np.array_equal(read_volume(out / "segments.nii.gz").data > 0, liver.data > 0)


def test_lesions_that_were_deleted_in_slicer_do_not_come_back(diseased, tmp_path):
    phantom, result = diseased
    none = Volume(0 * phantom.liver.data, phantom.ct.grid)
    given = {"liver": phantom.liver, "vessels": result.vessels, "segments": result.segments, "tumours": none}
    hepatree.segment(phantom.ct, tmp_path, also="slicer", report=False, **given)
    assert hepatree.segment(phantom.ct, from_=tmp_path / "anatomy.seg.nrrd").summary["tumours"]["count"] == 0


def test_lesions_and_segments_are_scored_as_worked_by_hand(box_result, tmp_path, run):
    found = shutil.copytree(box_result.with_name("given"), tmp_path / "found")
    tumours, segments = (read_volume(found / f"{name}.nii.gz") for name in ("tumours", "segments"))
    tumours.data[:60], tumours.data[80:90, 40:50, 40:50] = 0, 1
    segments.data[segments.data == 1] = 4
    write_volume(tumours, found / "tumours.nii.gz")
    write_volume(segments, found / "segments.nii.gz")
    scores = json.loads(run("evaluate", found, box_result, "--json")[1])["mean"]
    assert scores["tumours"] == pytest.approx({"dice": 2 * 2.14 / 5.8, "lesions": 2, "found": 1, "false": 1}, abs=0.01)
    assert scores["segments"] == pytest.approx({"dice": (6 + 2 * 224 / 512) / 8, "left_share_error": 64 / 1024})
    assert "0.73" in run("evaluate", found / "tumours.nii.gz", box_result / "tumours.nii.gz")[1]


@pytest.mark.parametrize(
    ("labels", "liver"), [({"1": "Vessel", "2": "Tumour"}, False), ({"1": "liver", "2": "cancer"}, True)]
)
def test_the_tumour_label_of_msd_is_read(tmp_path, labels, liver):
    ct, whole, _ = tube_case(0)
    values = whole.data.copy()
    values[30:34, 30:34, 15:17] = 2
    write_volume(ct, tmp_path / "imagesTr/a.nii.gz")
    write_volume(Volume(values, ct.grid), tmp_path / "labelsTr/a.nii.gz")
    (tmp_path / "dataset.json").write_text(json.dumps({"labels": {"0": "background", **labels}}))
    masks = read_case(find_cases(tmp_path)[0], ["tumours"])[1]
    assert np.array_equal(masks["tumours"].data, values == 2)
    assert np.array_equal(masks["liver"].data, whole.data) if liver else "liver" not in masks


@pytest.mark.parametrize("preset", ["tumours", "segments"])
def test_a_model_of_ones_own_trains_and_takes_the_bundled_ones_place(box_result, tmp_path, preset):
    given = box_result.with_name("given")
    model = hepatree.train(given, tmp_path, preset=preset, steps=2, unchecked=True, quiet=True)
    assert model.classes == {"tumours": 2, "segments": 9}[preset]
    masks = {name: given / f"{name}.nii.gz" for name in ("liver", "vessels")}
    summary = hepatree.segment(given / "ct.nii.gz", model=tmp_path, unchecked=True, **masks).summary
    assert summary["masks"][preset]["model"] == "auto"
