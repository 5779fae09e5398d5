"""NRRD, MetaImage, Slicer's segmentations, and 3D-IRCADb."""

import shutil

import numpy as np
import pytest
import SimpleITK
from formats import assert_same, noise, save, slices_of, write_itk, zipped
from shapes import ORIENTATIONS, marker, restack, tube_case

import hepatree
from hepatree import InputError, Volume, read_volume
from hepatree.geometry.voxels import bounding_box
from hepatree.io.datasets import find_cases, read_case
from hepatree.io.masks import load_liver, load_vessels
from hepatree.io.volumes import load_ct

CT, LIVER, VESSELS = tube_case(3)


def segment_fields(*segments):
    """Each segment is a name, a layer and a label value."""
    keys = ("Name", "Layer", "LabelValue")
    return {
        f"Segment{n}_{key}": value for n, each in enumerate(segments) for key, value in zip(keys, each, strict=True)
    }


@pytest.mark.parametrize("suffix", [".nrrd", ".nhdr", ".mha", ".mhd"])
@pytest.mark.parametrize(("order", "flips"), ORIENTATIONS[3::16])
def test_a_marker_keeps_its_place(tmp_path, suffix, order, flips):
    assert_same(read_volume(write_itk(restack(marker(), order, flips), tmp_path / f"Übersicht{suffix}")), marker())


@pytest.mark.parametrize("suffix", [".nrrd", ".mha"])
@pytest.mark.parametrize("compress", [False, True])
@pytest.mark.parametrize("share", [0, 0.01, 0.6, 0.97])
def test_a_file_cut_short_is_refused(tmp_path, suffix, compress, share):
    path = write_itk(noise((20, 20, 9)), tmp_path / f"ct{suffix}", compress=compress)
    path.write_bytes(path.read_bytes()[: int(share * path.stat().st_size)])
    with pytest.raises(InputError, match="cut short"):
        load_ct(path)


@pytest.mark.parametrize("suffix", [".nrrd", ".mha"])
@pytest.mark.parametrize(("shape", "vector"), [((8, 8), False), ((3, 8, 8, 8), False), ((8, 8, 8, 3), True)])
def test_2d_4d_and_colour_are_refused(tmp_path, suffix, shape, vector):
    SimpleITK.WriteImage(SimpleITK.GetImageFromArray(np.zeros(shape, np.int16), vector), tmp_path / f"ct{suffix}")
    with pytest.raises(InputError, match="a 3D volume is needed"):
        load_ct(tmp_path / f"ct{suffix}")


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ("sizes: 2 2 2\nspacings: 1 1 1", "left and right are unknown"),
        ("sizes: 9000 9000 9000\nspace: LPS\nspace directions: (1,0,0) (0,1,0) (0,0,1)", "past the limit"),
    ],
)
def test_a_header_is_judged_before_the_voxels_are_read(tmp_path, fields, cause):
    (tmp_path / "ct.nrrd").write_text(f"NRRD0004\ntype: uchar\ndimension: 3\n{fields}\nencoding: raw\n\n12345678")
    with pytest.raises(InputError, match=cause):
        load_ct(tmp_path / "ct.nrrd")


def test_segments_in_layers_count_by_their_names(tmp_path):
    fields = segment_fields(("Hepatic veins", 1, 1), ("liver", 0, 1), ("portal_vein", 1, 7))
    layers = [LIVER.data, np.uint8([0, 7, 1])[VESSELS.data]]
    path = write_itk(LIVER, tmp_path / "all.seg.nrrd", layers, **fields)
    assert_same(load_vessels(path, CT.grid), VESSELS)
    assert_same(load_liver(path, CT.grid), LIVER)


def test_vessels_and_tumours_cut_out_of_the_liver_belong_to_it(tmp_path):
    labels = LIVER.data + VESSELS.data
    labels[28:36, 26:34, 14:18] = 4
    labels[:2, :2] = 2  # The portal vein runs on outside.
    fields = segment_fields(("liver", 0, 1), ("portal vein", 0, 2), ("hepatic vein", 0, 3), ("tumor", 0, 4))
    liver = load_liver(write_itk(Volume(labels, CT.grid), tmp_path / "all.seg.nrrd", **fields))
    assert liver.data[labels == 4].all()
    assert liver.data[VESSELS.data > 0].mean() > 0.97
    assert not liver.data[LIVER.data == 0].any()


def test_unnamed_segments_count_by_value_and_unknown_names_are_refused(tmp_path):
    path = write_itk(VESSELS, tmp_path / "a.seg.nrrd", **segment_fields(("Segment_1", 0, 1), ("Segment_2", 0, 2)))
    assert_same(load_vessels(path), VESSELS)
    write_itk(VESSELS, path, **segment_fields(("portal vein", 0, 1), ("blue thing", 0, 2)))
    with pytest.raises(InputError, match="'blue thing' is a vessel"):
        load_vessels(path)
    with pytest.raises(InputError, match="none of its segments is named liver"):
        load_liver(path)
    with pytest.raises(InputError, match="a segmentation, not a CT"):
        load_ct(path)


@pytest.fixture
def portal_only(tmp_path):
    """Slicer crops a segmentation to what is in it."""
    portal = Volume((VESSELS.data == 1).view(np.uint8), CT.grid)
    return write_itk(portal.crop(bounding_box(portal.data)), tmp_path / "a.seg.nrrd", **segment_fields(("vein", 0, 1)))


def test_what_is_found_beyond_a_cropped_segmentation_counts_as_false(portal_only):
    scores = hepatree.evaluate(VESSELS, portal_only).mean.vessels
    assert scores.precision == pytest.approx((VESSELS.data == 1).sum() / (VESSELS.data > 0).sum())


def test_an_audit_of_dicom_repairs_beyond_the_crop_and_names_no_patient(tmp_path, portal_only):
    case = tmp_path / "set/one"
    save(slices_of(CT), case / "ct")
    write_itk(LIVER, case / "liver.mha")
    shutil.copy(portal_only, case / "vessels.seg.nrrd")
    hepatree.audit(case.parent, tmp_path / "out", quiet=True)
    ct, masks = read_case(find_cases(tmp_path / "out")[0], ["vessels"])
    repaired = masks["vessels"]
    assert_same(ct, CT)
    assert repaired.labels_on(CT.grid).data[VESSELS.data == 2].mean() > 0.5
    assert not any(b"ID4711X" in path.read_bytes() for path in (tmp_path / "out").rglob("*") if path.is_file())


def ircad_patient(folder, names=("portalvein", "venacava"), top=255, zips=True):
    """Twelve or more slices, so that image_10 sorts before image_2."""
    save(slices_of(CT), folder / "PATIENT_DICOM", name="image_{}")
    trunk = np.zeros_like(LIVER.data)
    trunk[:3, :3] = 1
    masks = {"liver": LIVER.data, "livertumor01": trunk, "artery": trunk}
    masks |= {name: (VESSELS.data == label) | trunk for label, name in enumerate(names, start=1)}
    for name, mask in masks.items():
        images = slices_of(Volume(mask.astype(np.uint8) * top, CT.grid), bits=8, signed=False)
        save(images, folder / "MASKS_DICOM" / name, name="image_{}")
    for name in ("PATIENT_DICOM", "MASKS_DICOM") if zips else ():
        zipped(folder / name)
    return folder


def test_ircadb_is_a_data_set_as_it_is_downloaded(tmp_path):
    root = tmp_path / "3Dircadb1"
    ircad_patient(root / "3Dircadb1.2/3Dircadb1.2", ("portalvein1", "venoussystem"), top=1)
    zipped(ircad_patient(root / "3Dircadb1.10"))
    unpacked = ircad_patient(root / "3Dircadb1.3")
    for name in ("PATIENT_DICOM", "MASKS_DICOM"):
        shutil.unpack_archive(unpacked / f"{name}.zip", unpacked / name)

    def check(data_set):
        cases = find_cases(data_set)
        assert [case.name for case in cases] == ["3Dircadb1.2", "3Dircadb1.3", "3Dircadb1.10"]
        for case in cases:
            ct, masks = read_case(case, ["vessels"])
        for read, volume in zip((ct, *masks.values()), (CT, LIVER, VESSELS), strict=True):
            assert_same(read, volume)

    check(root)
    assert hepatree.evaluate(VESSELS, unpacked).mean.hepatic.dice == 1
    check(zipped(root))


def test_an_absent_ircadb_mask_is_reported(tmp_path):
    ircad_patient(tmp_path / "3Dircadb1.1", names=("portalvein",), zips=False)
    with pytest.raises(InputError, match="no mask named venacava or venoussystem"):
        hepatree.train(tmp_path, tmp_path / "run", steps=1)
