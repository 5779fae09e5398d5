"""Results go out, are corrected, and come back."""

import csv
import io
import json
import pickle
import re
from dataclasses import replace

import nibabel
import numpy as np
import pydicom
import pytest
import SimpleITK
import slicerio
import trimesh
from formats import assert_same, save, slices_of
from PIL import Image
from shapes import restack, tube_case

import hepatree
from hepatree import Case, InputError, Volume, read_volume, segment, segment_many, structures, write_volume
from hepatree.io.masks import load_vessels
from hepatree.metrics.overlap import overlap

CT, LIVER, VESSELS = (restack(each, (0, 1, 2), (True, True, False)) for each in tube_case(3))
EVERYTHING = "slicer,seg,rtstruct,mesh,centrelines"
WITHOUT_PORTAL = Volume(VESSELS.data * (VESSELS.data == 2), CT.grid)


@pytest.fixture
def files(tmp_path):
    """A DICOM scan with its masks, as the case of a data set."""
    case = tmp_path / "set/one"
    save(slices_of(CT), case / "ct")
    write_volume(LIVER, case / "liver.nii.gz")
    write_volume(VESSELS, tmp_path / "vessels.nii.gz")
    return {"ct": case / "ct", "liver": case / "liver.nii.gz", "out": tmp_path / "out/one"}


@pytest.fixture
def first(files, tmp_path):
    files |= {"vessels": tmp_path / "vessels.nii.gz"}
    return segment(**files, also=EVERYTHING)


def summary_in(folder):
    return json.loads((folder / "summary.json").read_text())


def stamps(folder):
    return {path.name: path.stat().st_mtime_ns for path in folder.iterdir()}


def table_in(folder):
    with (folder / "measurements.csv").open(encoding="utf-8-sig", newline="") as file:
        return {row["case"]: row for row in csv.DictReader(file)}


def resave(path, to, change=lambda image: image, keep_names=True):
    image = SimpleITK.ReadImage(path)
    changed = change(image)
    for key in image.GetMetaDataKeys():
        if keep_names and key.startswith("Segment"):
            changed.SetMetaData(key, image.GetMetaData(key))
        elif changed.HasMetaDataKey(key):
            changed.EraseMetaData(key)
    SimpleITK.WriteImage(changed, to)
    return to


def erase_portal(image):
    data = SimpleITK.GetArrayFromImage(image)
    changed = SimpleITK.GetImageFromArray(data * (data != 2), isVector=True)
    changed.CopyInformation(image)
    return changed


@pytest.mark.parametrize("name", ["", "anatomy.seg.nrrd", "vessels.dcm"])
def test_a_result_comes_back_with_the_same_masks_and_figures(files, first, name):
    back = segment(files["ct"], from_=files["out"] / name)
    assert_same(back.vessels, VESSELS)
    assert_same(back.liver, LIVER)
    assert (back.summary["trees"], back.summary["liver"]) == (first.summary["trees"], first.summary["liver"])


@pytest.mark.usefixtures("first")
@pytest.mark.parametrize("keep_names", [True, False])
@pytest.mark.parametrize("orientation", ["RAS", "SLA"])
def test_the_slicer_file_survives_another_orientation(files, tmp_path, orientation, keep_names):
    def turn(image):
        return SimpleITK.DICOMOrient(image, orientation)

    back = segment(
        files["ct"], from_=resave(files["out"] / "anatomy.seg.nrrd", tmp_path / "a.seg.nrrd", turn, keep_names)
    )
    assert_same(back.vessels, VESSELS)
    assert_same(back.liver, LIVER)


def assert_no_portal_vein_in(folder):
    assert summary_in(folder)["trees"]["portal"] == {
        "label": 1,
        "volume_ml": 0,
        "length_mm": 0,
        "branches": 0,
        "contrast_hu": None,
        "rooted_share": None,
    }
    assert summary_in(folder)["trees"]["hepatic"]["volume_ml"] == pytest.approx(WITHOUT_PORTAL.marked_ml, abs=0.01)
    assert not (folder / "portal.stl").exists()
    assert set(trimesh.load(folder / "model.glb").geometry) & {"liver", "portal", "hepatic"} == {"liver", "hepatic"}
    assert "portal" not in (folder / "branches.csv").read_text()
    assert '"thing":1,' not in (folder / "report.html").read_text(encoding="utf-8")
    assert "ContourSequence" not in pydicom.dcmread(folder / "rtstruct.dcm").ROIContourSequence[1]
    for name in ("vessels.nii.gz", "vessels.dcm", "anatomy.seg.nrrd"):
        assert_same(load_vessels(folder / name, CT.grid), WITHOUT_PORTAL)


@pytest.mark.usefixtures("first")
def test_a_rerun_measures_edited_masks_again_and_keeps_the_edits(files):
    assert '"thing":1,' in (files["out"] / "report.html").read_text(encoding="utf-8")
    write_volume(restack(WITHOUT_PORTAL, (2, 0, 1), (1, 0, 0)), files["out"] / "vessels.nii.gz")
    edited = stamps(files["out"])["vessels.nii.gz"]
    segment(**files)
    assert_no_portal_vein_in(files["out"])
    before = stamps(files["out"])
    segment(**files)
    assert stamps(files["out"]) == before
    assert before["vessels.nii.gz"] == edited


@pytest.mark.usefixtures("first")
def test_an_edited_slicer_file_is_never_passed_over(files):
    path = resave(files["out"] / "anatomy.seg.nrrd", files["out"] / "anatomy.seg.nrrd", erase_portal)
    for request in (files, {"ct": files["ct"], "from_": files["out"]}):
        with pytest.raises(InputError, match=r"has been edited.*--from"):
            segment(**request)
    edited = path.read_bytes()
    segment(files["ct"], files["out"], from_=path, force=True)
    assert_no_portal_vein_in(files["out"])
    assert path.read_bytes() == edited
    # The corrected result now answers the first request.
    assert segment(**files).summary["trees"]["portal"]["volume_ml"] == 0


@pytest.mark.usefixtures("first")
def test_the_result_of_another_scan_is_refused(files):
    with pytest.raises(InputError, match="is the result of scan"):
        segment(tube_case(4)[0], from_=files["out"])
    with pytest.raises(InputError, match="Give a plain label map as"):
        segment(files["ct"], from_=files["vessels"])


def test_a_rerun_adds_the_missing_files_and_force_replaces_only_ours(files):
    segment(**files, report=False)
    (files["out"] / "notes.txt").write_text("mine")
    before = stamps(files["out"])
    segment(**files, also="mesh")
    after = stamps(files["out"])
    assert before.items() <= after.items()
    assert {"report.html", "model.glb", "liver.stl"} <= after.keys()
    write_volume(LIVER, files["liver"])
    with pytest.raises(InputError, match="replace it with --force"):
        segment(**files)
    segment(**files, report=False, force=True)
    assert stamps(files["out"]).keys() == before.keys()
    assert stamps(files["out"])["summary.json"] > before["summary.json"]


def test_force_does_not_replace_what_is_no_result(files):
    for request in ({"out": files["liver"].parent}, {}):
        files["out"].mkdir(parents=True, exist_ok=True)
        (files["out"] / "summary.json").write_text('{"mine": 1}')
        with pytest.raises(InputError, match=r"exists already|not the summary of a result"):
            segment(**files | request, force=True)
    assert summary_in(files["out"]) == {"mine": 1}


@pytest.mark.parametrize("in_place", [True, False])
def test_a_changed_segmentation_saves_its_own_figures(tmp_path, in_place):
    result = segment(CT, liver=LIVER)
    assert result.summary["masks"]["vessels"]["given"] is False
    if in_place:
        result.vessels.data[:] = WITHOUT_PORTAL.data
    else:
        result = replace(result, vessels=restack(WITHOUT_PORTAL, (1, 0, 2), (0, 0, 1)))
    result.save(tmp_path)
    trees = summary_in(tmp_path)["trees"]
    assert (trees["portal"]["volume_ml"], trees["hepatic"]["volume_ml"]) == (0, round(WITHOUT_PORTAL.marked_ml, 2))
    assert summary_in(tmp_path)["masks"]["vessels"]["given"] is True


def test_a_liver_with_its_vessels_as_holes_gives_the_result_of_the_whole(phantom):
    holey = Volume(phantom.liver.data * (phantom.vessels.data == 0), phantom.ct.grid)
    whole, mended = (segment(phantom.ct, liver=liver) for liver in (phantom.liver, holey))
    assert overlap(mended.vessels.data, whole.vessels.data).dice > 0.9
    assert_same(whole.liver, phantom.liver)


def test_a_data_sets_labels_are_measured_with_from_and_otherwise_mentioned(run, data, tmp_path):
    assert run("segment", data / "clean", "-o", tmp_path / "found", "--no-report")[0] == 0
    assert "labels of its own" in table_in(tmp_path / "found")["case0"]["warnings"]
    assert run("segment", data / "clean", "--from", data / "clean", "-o", tmp_path / "given", "--no-report")[0] == 0
    row = table_in(tmp_path / "given")["case0"]
    assert (row["vessels_given"], "labels of its own" in row["warnings"], row["model"]) == ("True", False, "")
    true = read_volume(data / "clean/case0/vessels.nii.gz")
    assert float(row["portal_volume_ml"]) == pytest.approx((true.data == 1).sum() * true.grid.voxel_ml, abs=0.01)


def test_a_batch_takes_a_series_for_each_case_and_tabulates_its_failures(run, tmp_path):
    for case in ("=a", "b", "c"):
        for number in (2, 5):
            images = slices_of(CT, SeriesNumber=number, SeriesDescription="Testname", StudyInstanceUID=f"2.25.{number}")
            save(images, tmp_path / f"set/{case}/ct/{number}")
        write_volume(LIVER, tmp_path / f"set/{case}/liver.nii.gz")
    shared = ("segment", tmp_path / "set", "-o", tmp_path / "out", "--no-report")
    assert run(*shared, "--series", "=a=5", "--series", "b=2")[0] == "Error: not segmented: c"
    table = table_in(tmp_path / "out")
    assert [(case, row["result"], row["scan_series"]) for case, row in table.items()] == [
        *(("'=a", "done", "5"), ("b", "done", "2"), ("c", "failed", ""))
    ]
    assert "2 volumes" in table["c"]["error"]
    assert not any(each in str(table) for each in ("Testname", str(tmp_path)))
    assert "'d', which is not among" in run(*shared, "--series", "d=5")[0]


def test_the_table_keeps_earlier_cases_and_is_not_replaced_once_someone_added_to_it(tube, tmp_path):
    for name in ("a", "b"):
        list(segment_many([replace(tube, name=name)], tmp_path, report=False))
    assert [row["result"] for row in table_in(tmp_path).values()] == ["earlier", "done"]
    (tmp_path / "measurements.csv").write_text("case,result,warnings,error,my notes\n")
    with pytest.raises(InputError, match=r"measurements\.csv exists already"):
        list(segment_many([tube], tmp_path))


@pytest.mark.usefixtures("tiny")
def test_a_result_says_which_scan_and_model_it_came_from(files, data, tmp_path):
    models = [hepatree.train(data / "clean", tmp_path / str(n), method="supervised", steps=1, seed=n) for n in (0, 1)]
    summary = segment(**files, model=models[0], name="<b>Ø 7", also="seg").summary
    assert summary["model_digest"] != segment(CT, liver=LIVER, model=models[1]).summary["model_digest"]
    digest = summary["scan"]["digest"]
    assert digest == segment(restack(CT, (2, 1, 0), (1, 0, 0)), liver=LIVER, vessels=VESSELS).summary["scan"]["digest"]
    assert digest != segment(*tube_case(4)[:1], liver=LIVER, vessels=VESSELS).summary["scan"]["digest"]
    title = re.search("<title>(.*)</title>", (files["out"] / "report.html").read_text(encoding="utf-8"))[1]
    assert title.startswith(f"&lt;b&gt;Ø 7, scan {digest}, series 2, ")
    assert summary["model_digest"][:8] in title
    seg = pydicom.dcmread(files["out"] / "vessels.dcm")
    assert seg.SeriesDescription == f"hepatree {digest} #2 {summary['scan']['phase']} <b>Ø 7"
    assert summary["model_digest"][:8] in seg.ContentDescription


def test_one_more_row_in_the_table_reaches_every_export_and_comes_back(files, tmp_path, monkeypatch):
    row = structures.Structure(
        "bile", "Bile ducts", (0, 200, 0), ("28273000", "Bile duct"), "ducts", 1, "", is_tree=True
    )
    monkeypatch.setattr(structures, "STRUCTURES", [*structures.STRUCTURES, row])
    ducts = Volume((np.roll(VESSELS.data, 8, axis=1) == 1) * LIVER.data, CT.grid)
    write_volume(ducts, files["liver"].with_name("ducts.nii.gz"))
    out = files["out"]
    result = segment(files["ct"], out, from_=files["liver"].parent, also=EVERYTHING)
    assert result.summary["trees"]["bile"]["volume_ml"] == pytest.approx(ducts.marked_ml, abs=0.01)
    assert (out / "bile.stl").exists()
    for name in ("report.html", "rtstruct.dcm"):
        assert b"Bile ducts" in (out / name).read_bytes()
    assert "bile" in (out / "branches.csv").read_text()
    for name in ("", "anatomy.seg.nrrd", "vessels.dcm"):
        assert_same(segment(files["ct"], from_=out / name).other_masks["ducts"], ducts)


def test_images_of_nibabel_and_simpleitk_go_in_and_come_back():
    plain = segment(Volume(CT.data, CT.grid.affine), liver=LIVER)
    scan = nibabel.Nifti1Image(CT.data, CT.grid.affine)
    mask = segment(scan, liver=nibabel.Nifti1Image(LIVER.data, LIVER.grid.affine)).vessels.to_nibabel()
    np.testing.assert_allclose(mask.affine, scan.affine, atol=1e-5)
    # NIfTI holds the affine in single precision, which may tip a voxel at a wall.
    assert np.count_nonzero(np.asarray(mask.dataobj) != plain.vessels.data) <= 2

    image = SimpleITK.GetImageFromArray(CT.data.T)
    image.SetSpacing((1.0, 1.1, 2.0))
    image.SetOrigin((CT.grid.affine[:3, 3] * (-1, -1, 1) + 1e-3 / 3).tolist())
    found = segment(image, liver=LIVER.to_simpleitk()).vessels.to_simpleitk()
    assert (found.GetOrigin(), found.GetSpacing()) == (image.GetOrigin(), image.GetSpacing())
    assert hepatree.evaluate(found, mask).mean.vessels.dice > 0.99
    assert Case("a", image).ct.grid.same_as(CT.grid)
    with pytest.raises(InputError, match=r"Volume\(array, affine\)"):
        segment(CT.data)


def test_a_notebook_shows_the_preview_and_a_result_can_be_pickled():
    result = pickle.loads(pickle.dumps(segment(CT, liver=LIVER, vessels=VESSELS)))
    assert Image.open(io.BytesIO(result._repr_png_())).size == (1440, 568)
    assert repr(result).startswith("Segmentation: liver 92 ml")


@pytest.mark.usefixtures("first")
def test_slicers_own_reader_finds_the_names_codes_and_voxels(files):
    read = slicerio.read_segmentation(str(files["out"] / "anatomy.seg.nrrd"))
    portal = slicerio.segment_from_name(read, "Portal vein")
    assert portal["terminology"]["type"] == ["SCT", "32764006", "Portal vein"]
    np.testing.assert_array_equal(read["voxels"][portal["layer"]] == portal["labelValue"], VESSELS.data == 1)
    np.testing.assert_allclose(read["ijkToLPS"], np.diag([-1, -1, 1, 1]) @ CT.grid.affine, atol=1e-4)
