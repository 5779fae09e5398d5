import copy
import shutil
import zipfile

import imagecodecs
import numpy as np
import pytest
import SimpleITK
from formats import ENCODERS, TO_LPS, assert_same, axial, decimals, enhanced, noise, save, slices_of, tilted, zipped
from pydicom import uid
from shapes import ORIENTATIONS, marker, positions, restack

from hepatree import InputError, Volume, read_volume, write_volume
from hepatree.io.volumes import load_ct, notes_on

pytestmark = pytest.mark.filterwarnings("error::UserWarning:hepatree", "error::UserWarning:test_dicom")

PLAIN = [uid.ImplicitVRLittleEndian, uid.ExplicitVRBigEndian, uid.DeflatedExplicitVRLittleEndian]


def at_heights(images, heights):
    for image, height in zip(images, heights, strict=True):
        image.ImagePositionPatient = [*image.ImagePositionPatient[:2], f"{height:.10g}"]
    return images


@pytest.mark.parametrize("syntax", [*PLAIN, uid.RLELossless, *ENCODERS], ids=lambda syntax: syntax.keyword)
@pytest.mark.parametrize(("bits", "signed", "intercept"), [(16, True, 0), (13, True, 0), (12, False, -1024)])
@pytest.mark.parametrize("form", [list, enhanced])
def test_every_encoding_gives_the_same_hu(tmp_path, syntax, bits, signed, intercept, form):
    volume = noise((40, 34, 3))
    read = load_ct(save(form(slices_of(volume, bits, signed, intercept)), tmp_path, syntax))
    assert_same(read, volume)
    assert read.data.dtype == np.int16


@pytest.mark.parametrize(("order", "flips"), ORIENTATIONS[::5])
def test_feet_first_prone_and_reformatted_series_agree_with_simpleitk(tmp_path, order, flips):
    images = slices_of(restack(marker(), order, flips), intercept=-1024, PatientPosition="FFP")
    np.random.default_rng(0).shuffle(images)
    read = load_ct(save(images, tmp_path))
    assert_same(read, marker())
    theirs = SimpleITK.ReadImage(SimpleITK.ImageSeriesReader.GetGDCMSeriesFileNames(str(tmp_path)))
    np.testing.assert_array_equal(read.data, SimpleITK.GetArrayFromImage(theirs).T)
    corners = [theirs.TransformIndexToPhysicalPoint(each) for each in read.grid.corner_indices.tolist()]
    np.testing.assert_allclose(read.grid.corners_mm, corners * TO_LPS, atol=1e-4)


@pytest.mark.parametrize("form", [list, enhanced])
def test_each_slice_has_its_own_rescale(tmp_path, form):
    volume = noise()
    images = slices_of(volume)
    images[1].RescaleIntercept, images[2].RescaleSlope, images[3].RescaleSlope = -24, 0.5, 100
    expected = volume.data * [1, 1, 0.5, 100, 1, 1] + [0, -24, 0, 0, 0, 0]
    np.testing.assert_array_equal(load_ct(save(form(images), tmp_path)).data, expected)


def test_values_past_int16_do_not_wrap(tmp_path):
    volume = axial(np.full((4, 4, 2), 63_000))
    assert_same(load_ct(save(slices_of(volume, signed=False), tmp_path)), volume)


def test_a_missing_slice_is_placed_by_position_and_named(tmp_path):
    ramp = axial(np.broadcast_to([0, 100, 300, 400], (4, 4, 4)))
    save(at_heights(slices_of(ramp), [0, 1, 3, 4]), tmp_path)
    with pytest.warns(UserWarning, match=r"gap from 1\.0 to 3\.0 mm"):
        read = read_volume(tmp_path)
    assert (read.grid.spacing_mm[2], read.data[0, 0].tolist()) == (1, [0, 100, 200, 300, 400])


def test_slices_of_two_thicknesses_are_interpolated_in_their_places(tmp_path):
    heights = np.array([0, 1.25, 2.5, 3.75, 5, 8, 11, 14])
    images = at_heights(slices_of(axial(np.broadcast_to(heights * 100, (4, 4, 8)))), heights)
    for image in images[5:]:
        image.SliceThickness, image.AcquisitionNumber = 3, 2
    read = load_ct(save(images, tmp_path))
    np.testing.assert_allclose(read.data, 100 * positions(read.grid)[..., 2], atol=0.51)


@pytest.mark.parametrize(
    "heights", [0.3 * np.arange(40) + np.random.default_rng(0).normal(0, 1e-6, 40), (0.625 * np.arange(40)).round(1)]
)
def test_jitter_and_rounding_are_not_gaps(tmp_path, heights):
    volume = noise((4, 4, 40))
    read = read_volume(save(at_heights(slices_of(volume), heights), tmp_path))
    assert notes_on(read.grid) == []
    np.testing.assert_array_equal(read.data, volume.data)


def test_a_wide_gap_is_not_bridged(tmp_path):
    save(at_heights(slices_of(noise()), [0, 2, 4, 40, 42, 44]), tmp_path)
    with pytest.raises(InputError, match="gap of 36 mm"):
        load_ct(tmp_path)


@pytest.mark.parametrize("tag", [0, -15, 15])
def test_a_ball_under_gantry_tilt_is_round(tmp_path, tag):
    grid = tilted((40, 44, 30), (1, 1, 1.2))
    middle = grid.corners_mm.mean(axis=0)
    ball = Volume(np.linalg.norm(positions(grid) - middle, axis=-1) < 12, grid)
    read = load_ct(save(slices_of(ball, GantryDetectorTilt=tag), tmp_path))
    places = read.grid.to_mm(np.argwhere(read.data))
    np.testing.assert_allclose(places.mean(axis=0), middle, atol=0.05)
    np.testing.assert_allclose(np.cov(places.T), np.eye(3) * 12**2 / 5, atol=0.5)


def test_a_tilted_scans_mask_lies_on_it_in_nibabel_and_in_simpleitk(tmp_path):
    volume = Volume(noise().data, tilted((12, 10, 6), (0.7, 0.8, 2.5)))
    write_volume(load_ct(save(slices_of(volume), tmp_path / "ct")), tmp_path / "mask.nii.gz")
    assert_same(read_volume(tmp_path / "mask.nii.gz"), volume)
    ct = SimpleITK.ReadImage(SimpleITK.ImageSeriesReader.GetGDCMSeriesFileNames(str(tmp_path / "ct")))
    mask = SimpleITK.ReadImage(tmp_path / "mask.nii.gz")
    np.testing.assert_allclose(*(each.TransformIndexToPhysicalPoint((11, 9, 5)) for each in (ct, mask)), atol=1e-3)


@pytest.fixture
def study(tmp_path):
    """Two series, a scout, MR and a text file, none with an extension."""
    save(slices_of(noise(seed=1), SeriesNumber=2, SeriesDescription="Arterial"), tmp_path, name="A{}")
    save(slices_of(noise(seed=2), SeriesNumber=5, SeriesDescription="Venous"), tmp_path / "deep/er", name="B{}")
    save(
        slices_of(noise((9, 9, 2)), SeriesNumber=1, ImageType=["ORIGINAL", "PRIMARY", "LOCALIZER"]),
        tmp_path,
        name="S{}",
    )
    save(slices_of(noise(), SeriesNumber=7, Modality="MR"), tmp_path, name="M{}")
    (tmp_path / "A99").write_text("Exported by the hospital")
    (tmp_path / "LOCKFILE").touch()
    (tmp_path / "._A0").write_bytes(b"\0" * 128 + b"DICM")
    return tmp_path


def test_two_series_are_listed_and_one_is_chosen(study):
    with pytest.raises(InputError, match=r"2 volumes.*--series:\n  2: 'Arterial', 6 axial.*\n  5: 'Venous'.*deep.er$"):
        load_ct(study)
    assert_same(load_ct(study, 5), noise(seed=2))
    with pytest.raises(InputError, match="no volume 1"):
        load_ct(study, 1)
    shutil.rmtree(study / "deep")
    assert_same(load_ct(study), noise(seed=1))


@pytest.mark.parametrize(
    ("tags", "shift", "numbering", "form", "sign"),
    [
        ({"AcquisitionNumber": (1, 2)}, 0, "runs", list, "acquisition 2"),
        ({"AcquisitionNumber": (1, 2)}, 1.25, "runs", list, "acquisition 2"),
        ({"AcquisitionTime": ("101500", "101545")}, 5, "runs", list, "10:15:45"),
        ({"ConvolutionKernel": ("B30f", "B70f")}, 0, "runs", list, "kernel B70f"),
        ({"TemporalPositionIndex": (1, 2)}, 0, "runs", enhanced, "time point 2"),
        ({}, 0, "runs", list, "pass 2"),
        ({}, 0, "alternating", list, "pass 2"),
    ],
)
def test_two_volumes_in_one_series_are_never_mixed(tmp_path, tags, shift, numbering, form, sign):
    volumes, images = [noise(seed=1), noise(seed=2).moved((0, 0, shift))], []
    for n, volume in enumerate(volumes):
        phase = slices_of(volume, SeriesInstanceUID="2.25.3", **{name: values[n] for name, values in tags.items()})
        for place, image in enumerate(phase):
            image.InstanceNumber = 6 * n + place if numbering == "runs" else 2 * place + n
        images += phase
    save(form(images), tmp_path)
    with pytest.raises(InputError, match=f"2.2: .*{sign}"):
        load_ct(tmp_path)
    assert_same(load_ct(tmp_path, "2.1"), volumes[0])
    assert_same(load_ct(tmp_path, "2.2"), volumes[1])


def test_a_scan_in_steps_is_one_volume(tmp_path):
    images = slices_of(noise())
    for n, image in enumerate(images):
        image.AcquisitionNumber, image.AcquisitionTime, image.SOPInstanceUID = n // 2, f"10150{n}", "2.25.9"
    assert_same(load_ct(save(images, tmp_path)), noise())


@pytest.mark.parametrize("changes", [{}, {"SOPInstanceUID": "2.25.77", "InstanceNumber": 99, "AcquisitionNumber": 4}])
def test_a_copied_slice_is_dropped(tmp_path, changes):
    images = slices_of(noise())
    images.append(copy.deepcopy(images[2]))
    images[-1].update(changes)
    assert_same(load_ct(save(images, tmp_path)), noise())


def test_two_different_slices_in_one_place_are_refused(tmp_path):
    images = slices_of(noise(), SeriesInstanceUID="2.25.3")
    images.append(slices_of(noise(seed=1), SeriesInstanceUID="2.25.3")[2])
    with pytest.raises(InputError, match="IM6” lies in the place of another slice"):
        load_ct(save(images, tmp_path))


def test_zips_are_read_at_any_depth(tmp_path):
    zipped(save(slices_of(noise()), tmp_path / "cd/study/series"))
    assert_same(load_ct(tmp_path), noise())
    assert_same(load_ct(zipped(tmp_path / "cd")), noise())
    assert [path.name for path in tmp_path.iterdir()] == ["cd.zip"]


def test_files_without_a_preamble_are_read(tmp_path):
    for n, image in enumerate(slices_of(noise())):
        image.save_as(tmp_path / str(n), implicit_vr=True)
    assert_same(load_ct(tmp_path), noise())


@pytest.mark.parametrize("syntax", [uid.ExplicitVRLittleEndian, uid.JPEGLosslessSV1], ids=lambda syntax: syntax.keyword)
@pytest.mark.parametrize("name", ["IM2", "IM5"])
def test_a_slice_cut_short_anywhere_is_named(tmp_path, syntax, name):
    path = save(slices_of(noise()), tmp_path, syntax) / name
    content = path.read_bytes()
    for length in range(0, len(content) - 8, 7):
        path.write_bytes(content[:length])
        with pytest.raises(InputError, match=f"{name}” is (empty|cut short)"):
            load_ct(tmp_path)


@pytest.mark.parametrize("syntax", [uid.RLELossless, *ENCODERS], ids=lambda syntax: syntax.keyword)
def test_damage_anywhere_in_a_file_never_gives_a_traceback(tmp_path, syntax):
    path = save(slices_of(noise((34, 34, 2))), tmp_path, syntax) / "IM1"
    content, rng, refused = path.read_bytes(), np.random.default_rng(0), 0
    for place in rng.integers(132, 1100, 120):
        path.write_bytes(content[:place] + rng.bytes(1) + content[place + 1 :])
        try:
            load_ct(tmp_path)
        except InputError:
            refused += 1
    assert refused > 20


def _astray(images):
    images[3].ImagePositionPatient = decimals(np.add(images[3].ImagePositionPatient, (9, 0, 0)))


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda images: [image.update({"Modality": "MR"}) for image in images], "this is MR, not CT"),
        (lambda images: [images.pop() for _ in range(5)], "single slice.*folder of its series"),
        (lambda images: images[5].pop("ImagePositionPatient"), "IM5” does not state its position"),
        (lambda images: [image.pop("PixelSpacing") for image in images], "do not state their position"),
        (lambda images: images[0].update({"Rows": 60_000, "Columns": 60_000}), "past the limit"),
        (lambda images: images[0].update({"Rows": 20_000, "Columns": 20_000}), "IM0” is cut short"),
        (lambda images: images[5].update({"PixelSpacing": [1, 1]}), "IM5” .*another size, spacing or orientation"),
        (lambda images: images[2].update({"RescaleSlope": [1, 1]}), "must be a number"),
        (_astray, "9 mm to the side"),
    ],
)
def test_what_is_no_ct_volume_is_refused_with_the_cause(tmp_path, change, cause):
    images = slices_of(noise())
    change(images)
    with pytest.raises(InputError, match=cause):
        load_ct(save(images, tmp_path))


def test_a_wholly_broken_series_does_not_leave_the_other_to_be_taken(study):
    for path in (study / "deep/er").iterdir():
        path.write_bytes(path.read_bytes()[:-50])
    with pytest.raises(InputError, match="B0” is cut short"):
        load_ct(study)
    assert_same(load_ct(study, 2), noise(seed=1))
    (study / "A5").write_bytes(bytes(2000))
    with pytest.raises(InputError, match="A5” is empty"):
        load_ct(study, 2)


@pytest.mark.parametrize(
    ("syntax", "encode"),
    [
        (uid.JPEGExtended12Bit, lambda pixels, bits: imagecodecs.jpeg8_encode(pixels, level=100, bitspersample=bits)),
        (uid.JPEGLSNearLossless, lambda pixels, bits: imagecodecs.jpegls_encode(pixels, level=2)),
        (uid.HTJ2KLossless, lambda pixels, bits: imagecodecs.htj2k_encode(pixels, reversible=True)),
    ],
    ids=["JPEG", "JPEG-LS", "HTJ2K"],
)
def test_lossy_and_newer_encodings_are_read(tmp_path, monkeypatch, syntax, encode):
    monkeypatch.setitem(ENCODERS, syntax, encode)
    volume = noise((40, 34, 3))
    read = load_ct(save(slices_of(volume, 12, False, -1024), tmp_path, syntax))
    np.testing.assert_allclose(read.data, volume.data, atol=3)


def test_bad_zips_are_refused_with_the_cause(tmp_path):
    path = zipped(save(slices_of(noise()), tmp_path / "ct"))
    content = path.read_bytes()
    for damaged in (b"", content[: len(content) // 2], content[:900] + bytes(20) + content[920:]):
        path.write_bytes(damaged)
        with pytest.raises(InputError, match="cut short or damaged"):
            load_ct(path)
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("IM0", b"small")
        archive.filelist[0].file_size = 50_000_000_000
    with pytest.raises(InputError, match=r"50\.0 GB, past the limit"):
        load_ct(path)
