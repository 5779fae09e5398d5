import gzip

import numpy as np
import pytest
from formats import PATIENT, assert_same, save, slices_of, tilted, zipped
from PIL import Image
from shapes import restack

import hepatree
from hepatree.geometry.resample import resample
from hepatree.structures import structure_named


@pytest.fixture(scope="module")
def folder(phantom, tmp_path_factory):
    root = tmp_path_factory.mktemp("report")
    images = slices_of(restack(phantom.ct, (0, 1, 2), (True, True, False)), SeriesDescription="Testname venous")
    scan = zipped(save(images, root / "Testname"))
    hepatree.segment(scan, root / "out", liver=phantom.liver, also="mesh, seg,centrelines")
    return root / "out"


def test_a_zip_gives_the_same_masks_as_nifti(folder, phantom, tmp_path):
    hepatree.write_volume(restack(phantom.ct, (0, 1, 2), (True, True, False)), tmp_path / "ct.nii.gz")
    from_nifti = hepatree.segment(tmp_path / "ct.nii.gz", liver=phantom.liver)
    assert_same(hepatree.read_volume(folder / "vessels.nii.gz"), from_nifti.vessels)


def test_only_the_seg_names_the_patient(folder):
    details = [b"Testname", *(PATIENT[key].encode() for key in ("PatientID", "PatientBirthDate", "StudyDate"))]
    contents = {path.name: path.read_bytes() for path in folder.iterdir()}
    contents |= {name: gzip.decompress(content) for name, content in contents.items() if name.endswith(".gz")}
    assert len(contents) > 12
    assert [name for name, content in contents.items() if any(each in content for each in details)] == ["vessels.dcm"]


def test_the_preview_shows_both_trees_in_each_panel(folder):
    picture = np.asarray(Image.open(folder / "preview.png"), dtype=float)[44:-44] + 1
    for panel in np.split(picture, 3, axis=1):
        for tree in ("portal", "hepatic"):
            hue = panel / panel.sum(axis=2, keepdims=True) - np.divide(
                structure_named(tree).colour, sum(structure_named(tree).colour)
            )
            assert (np.abs(hue).max(axis=2) < 0.02).sum() > 50


def test_a_page_that_would_be_too_large_gets_coarser(folder, phantom, tmp_path, monkeypatch):
    limit = (folder / "report.html").stat().st_size * 3 // 4
    monkeypatch.setattr("hepatree.report.scan.MAX_REPORT_BYTES", limit)
    hepatree.segment(phantom.ct, tmp_path, liver=phantom.liver)
    assert limit / 4 < (tmp_path / "report.html").stat().st_size <= limit


def test_a_tilted_series_with_a_missing_slice_gives_the_same_trees(folder, phantom, tmp_path):
    grid = tilted((260, 260, 110), (0.9, 0.9, 2.0))
    shift = phantom.ct.grid.corners_mm.mean(axis=0) - grid.corners_mm.mean(axis=0)
    grid = hepatree.Volume(np.empty(grid.shape, bool), grid).moved(shift).grid
    images = slices_of(hepatree.Volume(resample(phantom.ct, grid, fill=-1000), grid))
    result = hepatree.segment(save(images[:50] + images[51:], tmp_path / "ct"), tmp_path / "out", liver=phantom.liver)
    assert hepatree.evaluate(tmp_path / "out/vessels.nii.gz", folder / "vessels.nii.gz").mean.vessels.dice > 0.75
    assert "widest gap" in result.summary["warnings"][0]
    assert "widest gap" in (tmp_path / "out/report.html").read_text(encoding="utf-8")
