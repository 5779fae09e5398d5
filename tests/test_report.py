import gzip
import shutil

import numpy as np
import pytest
from browser import run_on
from formats import PATIENT, assert_same, save, slices_of, tilted, zipped
from PIL import Image
from shapes import restack

import hepatree
from hepatree.geometry.resample import resample
from hepatree.structures import structure_named

needs_browser = pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium")

PROBE = """
    await ready;
    const pixels = id => {
        const canvas = byId(id), copy = new OffscreenCanvas(canvas.width, canvas.height).getContext("2d");
        copy.drawImage(canvas, 0, 0);
        return copy.getImageData(0, 0, canvas.width, canvas.height);
    };
    const seen = id => {
        const { data, width } = pixels(id), found = { portal: 0, hepatic: 0, left: 0, sum: 0 };
        for (let n = 0; n < data.length; n += 4) {
            const [r, g, b] = data.subarray(n, n + 3), portal = r > g + 40 && b > g + 15, hepatic = b > r + 50;
            found.portal += portal; found.hepatic += hepatic; found.sum += g;
            if (data[n + 3] && n / 4 % width < width / 2) found.left++;
        }
        return found;
    };
    const click = text => [...document.querySelectorAll("button")].find(each => each.textContent === text).click();
    const result = { front: seen("model"), slice: seen("slice"), still: !!byId("preview") };
    click("Back"); result.back = seen("model");
    for (const [kind, clientX] of [["pointerdown", 0], ["pointermove", 150 * Math.PI], ["pointerup", 0]])
        byId("model").dispatchEvent(new PointerEvent(kind, { clientX }));
    result.dragged = seen("model");
    byId("show-portal").click(); byId("show-portal_trunk").click(); result.hidden = seen("model");
    byId("overlay").click(); result.plain = seen("slice");
    byId("slice").dispatchEvent(new WheelEvent("wheel", { deltaY: 100 })); result.next = seen("slice");
    byId("overlay").click(); click("Coronal"); result.coronal = seen("slice");
    return result;
"""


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


@needs_browser
def test_the_page_turns_scrolls_and_toggles(folder, tmp_path):
    page = (folder / "report.html").read_text(encoding="utf-8")
    assert "://" not in page
    seen = run_on(page, PROBE, tmp_path, webgl=True)
    assert not seen["still"]
    assert min(seen[view][tree] for view in ("front", "slice") for tree in ("portal", "hepatic")) > 50
    # The bulk of the liver is on the patient's right.
    assert seen["front"]["left"] > 1.2 * seen["back"]["left"]
    assert seen["dragged"]["left"] == pytest.approx(seen["front"]["left"], rel=0.02)
    assert seen["hidden"]["portal"] == seen["plain"]["hepatic"] == 0
    assert seen["next"]["sum"] != seen["plain"]["sum"]
    assert seen["coronal"]["hepatic"] > 0


@needs_browser
def test_without_webgl_the_page_shows_the_picture_and_the_slices(folder, tmp_path):
    seen = run_on((folder / "report.html").read_text(encoding="utf-8"), PROBE, tmp_path)
    assert seen["still"]
    assert seen["slice"]["portal"] > 50


def test_a_page_that_would_be_too_large_gets_coarser(folder, phantom, tmp_path, monkeypatch):
    limit = (folder / "report.html").stat().st_size // 2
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
