"""The DICOM SEG, the meshes and the centrelines."""

import csv
import shutil
import subprocess

import highdicom
import numpy as np
import pydicom
import pytest
import trimesh
from formats import PATIENT, TO_LPS, assert_same, enhanced, save, slices_of, tilted
from scipy import ndimage
from shapes import ORIENTATIONS, positions, restack, rod, tube_case
from skimage.measure import points_in_poly

import hepatree
from hepatree import Grid, InputError, Volume
from hepatree.anatomy.branches import BranchGraph
from hepatree.anatomy.liver_anatomy import LiverAnatomy
from hepatree.export.centrelines import write_centrelines
from hepatree.export.rtstruct import outlines, write_rtstruct
from hepatree.export.seg import write_seg
from hepatree.geometry.surfaces import surface_of
from hepatree.io.masks import load_liver, load_vessels
from hepatree.io.volumes import load_ct
from hepatree.planning.summary import Provenance, summarise

CT, LIVER, VESSELS = (restack(each, (0, 1, 2), (True, True, False)) for each in tube_case(3))
ABSENT = ("StudyID", "AccessionNumber", "PatientBirthDate", "FrameOfReferenceUID", "PatientSex", "SliceThickness")


def without_tags(images):
    for image in images:
        for keyword in ABSENT:
            image.pop(keyword)
    return images


def uneven(images):
    return images[:14] + images[15:18] + images[18::2]


def leaning(images):
    return slices_of(Volume(CT.data, tilted(CT.grid.shape, (1, 1.1, 2))))


def seg_of(images, folder, vessels=VESSELS):
    """The scan, its masks, and the path of their SEG."""
    ct = load_ct(save(images, folder / "ct"))
    source = LIVER.grid if ct.grid.overlaps(LIVER.grid) else ct.grid
    liver, vessels = (Volume(each.data, source).labels_on(ct.grid) for each in (LIVER, vessels))
    anatomy = LiverAnatomy.of({"liver": liver, "vessels": vessels}, two_trees=True)
    summary = summarise(anatomy, ct, Provenance("0123abcd", model="m"))
    write_seg(anatomy, ct, summary, folder)
    write_rtstruct(anatomy, ct, summary, folder)
    return ct, liver, vessels, folder / "vessels.dcm"


@pytest.mark.parametrize("form", [list, enhanced, without_tags, uneven, leaning, lambda images: images[::-1]])
def test_the_seg_lies_on_its_source_and_refers_to_it(tmp_path, form):
    images = form(slices_of(CT))
    ct, liver, vessels, path = seg_of(images, tmp_path)
    seg = highdicom.seg.segread(path)
    assert [each.segmented_property_type.value for each in map(seg.get_segment_description, (1, 2, 3))] == [
        *("10200004", "32764006", "8993003")
    ]
    assert (seg.PatientName, seg.StudyInstanceUID) == (PATIENT["PatientName"], images[0].StudyInstanceUID)
    assert seg.ReferencedSeriesSequence[0].SeriesInstanceUID == images[0].SeriesInstanceUID
    by_uid, voxels = {image.SOPInstanceUID: image for image in images}, 0
    for frame, groups in zip(seg.pixel_array, seg.PerFrameFunctionalGroupsSequence, strict=True):
        place = np.array(groups.PlanePositionSequence[0].ImagePositionPatient)
        reference = groups.DerivationImageSequence[0].SourceImageSequence[0]
        source = by_uid[reference.ReferencedSOPInstanceUID]
        if form is enhanced:
            source = source.PerFrameFunctionalGroupsSequence[reference.ReferencedFrameNumber - 1].PlanePositionSequence[
                0
            ]
        np.testing.assert_allclose(place, source.ImagePositionPatient, atol=1e-4)
        number = groups.SegmentIdentificationSequence[0].ReferencedSegmentNumber
        mask = liver.data if number == 1 else vessels.data == number - 1
        np.testing.assert_array_equal(frame.T, mask[..., round(ct.grid.to_index(place * TO_LPS)[2])])
        voxels += frame.sum()
    real = [round(each.place) for each in ct.slices]
    assert voxels == liver.data[..., real].sum() + np.count_nonzero(vessels.data[..., real])

    np.testing.assert_array_equal(load_vessels(path, ct.grid).data[..., real], vessels.data[..., real])
    # No plane between two slices stays empty.
    assert load_liver(tmp_path, ct.grid).data.any(axis=(0, 1))[5:27].all()


@pytest.mark.skipif(not shutil.which("dciodvfy"), reason="needs dicom3tools")
@pytest.mark.parametrize("form", [list, enhanced, without_tags, uneven, leaning])
@pytest.mark.parametrize(("name", "kind"), [("vessels.dcm", "Segmentation"), ("rtstruct.dcm", "RTStructureSet")])
def test_dciodvfy_finds_no_error(tmp_path, form, name, kind):
    seg_of(form(slices_of(CT)), tmp_path)
    said = subprocess.run(
        ["dciodvfy", tmp_path / name], capture_output=True, text=True, errors="replace"
    ).stderr.splitlines()
    assert kind in said
    assert [line for line in said if line.startswith("Error")] == []


@pytest.mark.parametrize("kept", [(), (2,)])
def test_empty_trees_keep_their_segment_numbers(tmp_path, kept):
    some = Volume(VESSELS.data * np.isin(VESSELS.data, kept), CT.grid)
    ct, _, _, path = seg_of(slices_of(CT), tmp_path, some)
    labels = [(each.SegmentNumber, each.SegmentLabel) for each in pydicom.dcmread(path).SegmentSequence]
    assert labels == [(1, "Liver"), (2, "Portal vein"), (3, "Hepatic veins")]
    assert_same(load_vessels(path, ct.grid), some)


@pytest.mark.parametrize("kind", ["BINARY", "FRACTIONAL", "LABELMAP"])
def test_another_programs_seg_is_read_by_name_and_position(tmp_path, kind):
    # 63 × 59 bits do not fill their last byte, and the slices between the trees are left out.
    ct, vessels = (each.crop((slice(0, 63), slice(0, 59), slice(0, 32))) for each in (CT, VESSELS))
    images, code = slices_of(ct), highdicom.sr.CodedConcept
    for image in images:
        image.file_meta = pydicom.FileMetaDataset()
        image.file_meta.TransferSyntaxUID = pydicom.uid.ExplicitVRLittleEndian
    segments = [
        highdicom.seg.SegmentDescription(n, label, code("91723000", "SCT", "Anatomy"), code("1", "99X", name), "MANUAL")
        for n, (label, name) in enumerate([("blue", "Hepatic vein"), ("PV", "Tissue")], start=1)
    ]
    masks = np.stack([vessels.data.T == 2, vessels.data.T == 1], axis=-1)
    masks = np.where(masks, 0.7, 0.2).astype(np.float32) if kind == "FRACTIONAL" else masks
    seg = highdicom.seg.Segmentation(images, masks, kind, segments, "2.25.5", 1, "2.25.6", 1, "a", "b", "c", "d")
    seg.save_as(tmp_path / "labels.dcm")
    assert_same(load_vessels(tmp_path / "labels.dcm", ct.grid), vessels)


def test_a_seg_needs_a_dicom_scan(tmp_path):
    with pytest.raises(InputError, match="needs the CT as DICOM"):
        hepatree.segment(CT, tmp_path / "out", liver=LIVER, also="seg")
    assert list(tmp_path.iterdir()) == []


def mesh_of(mask, step_mm=1.0):
    surface = surface_of(
        mask, step_mm, BranchGraph.of(np.argwhere(mask.data), mask.grid).dense_points(0.4 * step_mm)[0]
    )
    # Merging equal vertices, as any reader of STL does.
    return trimesh.Trimesh(surface.vertices_mm, surface.faces)


@pytest.mark.parametrize(("order", "flips"), ORIENTATIONS[::7])
def test_a_tube_through_the_border_is_closed_and_faces_outward(order, flips):
    grid = Grid.upright((40, 30, 14), (0.7, 0.8, 1.5), (100, -50, 300))
    tube = Volume(rod(grid, (90, -38, 310), (140, -38, 310), 4), grid)
    mesh = mesh_of(restack(tube, order, flips))
    assert (mesh.is_watertight, mesh.is_winding_consistent) == (True, True)
    assert mesh.volume == pytest.approx(tube.data.sum() * grid.voxel_ml * 1000, rel=0.06)
    np.testing.assert_allclose(mesh.center_mass, positions(grid)[tube.data].mean(axis=0), atol=0.15)
    assert np.degrees(np.quantile(mesh.face_adjacency_angles, 0.95)) < 25


@pytest.mark.parametrize("seed", range(6))
def test_any_mask_gives_a_closed_surface(seed):
    rng = np.random.default_rng(seed)
    field = ndimage.gaussian_filter(rng.normal(size=(24, 22, 16)), 0.4 + seed / 4)
    mesh = mesh_of(Volume(field > field.std() / 2, Grid.upright(field.shape, rng.choice([0.5, 1, 2], 3))))
    assert (mesh.is_watertight, mesh.is_winding_consistent, mesh.volume > 0) == (True, True, True)


def test_a_branch_of_single_voxels_stays_whole():
    line = Volume(np.zeros((30, 30, 30), bool), Grid.upright((30, 30, 30), (0.6, 0.6, 2.5)))
    line.data[(np.arange(3, 27),) * 3] = True
    mesh = mesh_of(line)
    assert mesh.body_count == 1
    np.testing.assert_allclose(mesh.bounds, line.grid.to_mm([(3, 3, 3), (26, 26, 26)]), atol=1.2)


def test_stl_is_in_lps_millimetres_and_glb_in_metres_with_y_up(tmp_path):
    ct, liver = CT.moved((70, -40, 200)), LIVER.moved((70, -40, 200))
    result = hepatree.segment(ct, tmp_path, liver=liver, also=["mesh"], report=False)
    model = trimesh.load(tmp_path / "model.glb")
    masks = {"liver": liver.data > 0, "portal": result.vessels.data == 1, "hepatic": result.vessels.data == 2}
    masks = {name: mask for name, mask in masks.items() if mask.any()}
    assert set(model.geometry) > {*masks, "segment_8"}
    for name, mask in masks.items():
        assert b"SPACE=LPS" in (tmp_path / f"{name}.stl").read_bytes()[:80]
        mesh = trimesh.load(tmp_path / f"{name}.stl")
        assert mesh.is_watertight
        assert mesh.volume == pytest.approx(mask.sum() * ct.grid.voxel_ml * 1000, rel=0.1)
        np.testing.assert_allclose(mesh.center_mass, positions(ct.grid)[mask].mean(axis=0) * TO_LPS, atol=1)
        left, back, up = (mesh.center_mass - trimesh.load(tmp_path / "liver.stl").center_mass) / 1000
        shift = model.geometry[name].center_mass - model.geometry["liver"].center_mass
        np.testing.assert_allclose(shift, (left, up, -back), atol=1e-5)
        np.testing.assert_allclose(model.geometry[name].extents, mesh.extents[[0, 2, 1]] / 1000, atol=1e-5)
    assert len({tuple(each.visual.material.baseColorFactor) for each in model.geometry.values()}) > len(masks)


def test_centrelines_have_the_branches_parents_lengths_and_radii(tmp_path):
    grid = Grid.upright((90, 70, 24), 1.0, (10, 10, 10))
    fork = (55, 45, 21)
    portal = rod(grid, (18, 45, 21), fork, 4) | rod(grid, fork, (90, 70, 21), 2) | rod(grid, fork, (90, 20, 21), 2)
    portal |= rod(grid, (28, 45, 21), (29, 45, 21), 5)
    labels = Volume(portal.astype(np.uint8), grid)
    write_centrelines(LiverAnatomy.of({"liver": labels, "vessels": labels}, two_trees=True), tmp_path)
    with (tmp_path / "branches.csv").open(newline="") as file:
        trunk, *twigs = rows = list(csv.DictReader(file))
    assert [(row["tree"], row["parent"], row["generation"]) for row in rows] == [
        *(("portal", "", "1"), ("portal", "1", "2"), ("portal", "1", "2"))
    ]
    assert float(trunk["radius_mm"]) == pytest.approx(4, abs=0.5)
    for twig in twigs:
        assert float(twig["length_mm"]) == pytest.approx(43, abs=4)
        assert float(twig["radius_mm"]) == pytest.approx(2, abs=0.4)
        assert [float(twig[f"start_{axis}_mm"]) for axis in "lps"] == pytest.approx(fork * TO_LPS, abs=4)

    lines = (tmp_path / "centrelines.vtk").read_text().splitlines()
    count = int(lines[4].split()[1])
    points = np.loadtxt(lines[5 : 5 + count])
    paths = [np.array(line.split()[1:], dtype=int) for line in lines[6 + count : 9 + count]]
    lengths = [np.linalg.norm(np.diff(points[path], axis=0), axis=1).sum() for path in paths]
    assert lengths == pytest.approx([float(row["length_mm"]) for row in rows], abs=0.02)
    assert len(lines[-1].split()) == count


@pytest.mark.skipif(not shutil.which("plastimatch"), reason="needs plastimatch")
@pytest.mark.parametrize("form", [list, lambda images: images[::-1]])
def test_plastimatch_reads_the_rtstruct_back_voxel_for_voxel(tmp_path, form):
    # A hollow vessel with a thread inside it, so that contours lie within contours.
    distance = np.hypot(*np.moveaxis(positions(CT.grid)[..., :2], -1, 0))
    hollow = ((distance < 2) | ((distance > 5) & (distance < 9))) & (LIVER.data > 0)
    ct, liver, vessels, _ = seg_of(
        form(slices_of(CT)), tmp_path, Volume(np.where(hollow, 1, VESSELS.data).astype(np.uint8), CT.grid)
    )
    command = ["plastimatch", "convert", "--input", "rtstruct.dcm", "--referenced-ct", "ct", "--output-prefix", "read"]
    subprocess.run(command, cwd=tmp_path, capture_output=True, check=True)
    for name, mask in {
        "Liver": liver.data,
        "Portal vein": vessels.data == 1,
        "Hepatic veins": vessels.data == 2,
    }.items():
        assert_same(hepatree.read_volume(tmp_path / f"read/{name}.mha"), Volume(mask, ct.grid))


@pytest.mark.parametrize("seed", range(8))
def test_outlines_hold_the_marked_pixels_and_no_others(seed):
    plane = ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=(30, 24)), seed / 5) > -0.05
    # The tiny shift keeps a centre off a channel of no width.
    centres = np.argwhere(np.ones_like(plane)) + np.array([1e-4, 3.7e-4])
    covered = sum(points_in_poly(centres, outline).astype(int) for outline in outlines(plane))
    np.testing.assert_array_equal(covered.reshape(plane.shape), plane)


def test_a_seg_of_slices_thinner_than_their_spacing_has_no_blank_planes(tmp_path):
    seg = pydicom.dcmread(path := seg_of(slices_of(CT), tmp_path)[3])
    measures = seg.SharedFunctionalGroupsSequence[0].PixelMeasuresSequence[0]
    measures.SliceThickness = 1
    del measures.SpacingBetweenSlices
    seg.save_as(path)
    assert hepatree.evaluate(path, VESSELS).mean.vessels.dice == 1
