"""Whatever the geometry, what is written comes back in the same place."""

import json

import nibabel
import numpy as np
import pytest
import SimpleITK
from formats import assert_same, enhanced, noise, save, slices_of, tilted, write_itk
from hypothesis import given, settings
from hypothesis import strategies as st
from pydicom import dcmread, uid
from pydicom.encaps import encapsulate
from scipy.spatial.transform import Rotation
from shapes import restack, tube_case

import hepatree
from hepatree import Case, Grid, InputError, Volume, read_volume, write_volume
from hepatree.anatomy.liver_anatomy import LiverAnatomy
from hepatree.export.slicer import SLICER_FILE, write_slicer
from hepatree.io.datasets import find_cases
from hepatree.io.masks import load_vessels
from hepatree.io.volumes import load_ct, notes_on, read_content
from hepatree.learning.patches import Augmentation, Pool, Sampler
from hepatree.learning.presets import PRESETS
from hepatree.prepare.intake import CasePreparer
from hepatree.verbs.corrections import from_segments

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=20)


def three(values):
    return st.tuples(values, values, values)


@st.composite
def grids(draw):
    """Turned any way, of either handedness."""
    affine = np.eye(4)
    turn = Rotation.from_euler("xyz", draw(three(st.sampled_from([0, 90, 180, 17, -33]))), degrees=True)
    affine[:3, :3] = turn.as_matrix() * draw(three(st.floats(0.4, 5))) * [draw(st.sampled_from([1, -1])), 1, 1]
    affine[:3, 3] = draw(three(st.floats(-900, 900)))
    return Grid(draw(three(st.integers(3, 9))), affine)


WRITERS = {
    "nii.gz": lambda volume, path: write_volume(volume, path),
    "nrrd": write_itk,
    "mha": write_itk,
    "series": lambda volume, path: save(slices_of(volume), path),
    "enhanced": lambda volume, path: save(enhanced(slices_of(volume)), path),
}


@pytest.mark.parametrize("kind", WRITERS)
@seeded
@given(grid=grids())
def test_a_volume_comes_back_from_each_format(tmp_path_factory, kind, grid):
    volume, path = Volume(noise(grid.shape).data, grid), tmp_path_factory.mktemp("trip") / f"volume.{kind}"
    WRITERS[kind](volume, path)
    read = read_volume(path)
    assert read.grid.shares_lattice(grid)
    np.testing.assert_array_equal(read.labels_on(grid).data, volume.data)


@seeded
@given(grid=grids(), seed=st.integers(0, 99), lesions=st.sampled_from([0, 0.05, 0.3]))
def test_an_anatomy_is_saved_and_loaded_whole(tmp_path_factory, grid, seed, lesions):
    rng, folder = np.random.default_rng(seed), tmp_path_factory.mktemp("anatomy")
    masks = {
        name: rng.integers(low, high, grid.shape)
        for name, low, high in [("vessels", 0, 3), ("trunks", 0, 4), ("segments", 1, 9)]
    }
    masks |= {
        "liver": np.ones(grid.shape),
        "tumours": (rng.random(grid.shape) < lesions) * rng.integers(1, 200, grid.shape),
    }
    anatomy = LiverAnatomy.of(
        {name: Volume(mask.astype(np.uint8), grid) for name, mask in masks.items()}, True, ["liver"]
    )
    anatomy.save(folder)
    write_slicer(anatomy, folder)
    loaded = LiverAnatomy.load(folder)
    assert (loaded.structures, loaded.given, loaded.digests) == (anatomy.structures, anatomy.given, anatomy.digests)
    drawn = LiverAnatomy.of(from_segments(read_content(folder / SLICER_FILE, "mask"), grid).masks, True)
    assert drawn.digests == anatomy.digests


@pytest.mark.parametrize("turned", [False, True])
@pytest.mark.parametrize("cause", ["tilt", "two forms"])
def test_a_mask_that_itk_saved_by_its_qform_still_matches_voxel_for_voxel(tmp_path, cause, turned):
    grid = tilted((60, 50, 40), (0.8, 0.8, 2), 3)
    image = Volume(np.random.default_rng(0).integers(0, 3, grid.shape, dtype=np.uint8), grid).to_nibabel()
    if cause == "two forms":
        image.set_qform(np.diag([-0.8, -0.8, 2, 1]), "scanner")
    nibabel.save(image, tmp_path / "ours.nii.gz")
    ours, saved = load_vessels(tmp_path / "ours.nii.gz"), SimpleITK.ReadImage(tmp_path / "ours.nii.gz")
    SimpleITK.WriteImage(SimpleITK.DICOMOrient(saved, "SAR") if turned else saved, tmp_path / "theirs.nrrd")
    np.testing.assert_array_equal(load_vessels(tmp_path / "theirs.nrrd", ours.grid).data, ours.data)
    assert bool(notes_on(ours.grid)) == (cause == "two forms")
    for pair in ("ours.nii.gz", "theirs.nrrd"), ("theirs.nrrd", "ours.nii.gz"):
        assert hepatree.evaluate(*(tmp_path / each for each in pair)).mean.vessels.dice == 1


@pytest.mark.parametrize("syntax", [uid.JPEGLSLossless, uid.JPEGLosslessSV1, uid.JPEG2000Lossless])
def test_signed_pixels_in_a_stream_of_13_bits(tmp_path, syntax):
    volume = noise()
    images = slices_of(volume, bits=13)
    save(images, tmp_path, syntax)
    for path in tmp_path.iterdir():
        image = dcmread(path)
        if syntax == uid.JPEGLSLossless:
            import jpeg_ls

            stored = volume.data[..., image.InstanceNumber - 1].T.astype("<u2") % 2**13
            image.PixelData = encapsulate([bytes(jpeg_ls.encode_buffer(stored.tobytes(), *stored.shape, 1, 13))])
        image.BitsStored, image.HighBit = 16, 15
        image.save_as(path)
    assert_same(load_ct(tmp_path), volume)


@pytest.mark.parametrize("shift", [4, 0])
def test_12_bits_below_a_high_bit_of_15(tmp_path, shift):
    """With no shift, the file states a HighBit that it does not keep to."""
    images = slices_of(noise(), bits=12, signed=False, intercept=-1024, HighBit=15)
    for image in images:
        image.PixelData = (np.frombuffer(image.PixelData, "<u2") << shift).tobytes()
    assert_same(load_ct(save(images, tmp_path)), noise())


def test_an_unknown_transfer_syntax_is_named(tmp_path):
    for path in save(slices_of(noise()), tmp_path, uid.JPEGLSLossless).iterdir():
        path.write_bytes(path.read_bytes().replace(b"1.2.840.10008.1.2.4.80", b"1.2.840.10008.1.2.4.77"))
    with pytest.raises(InputError, match=r"1\.2\.840\.10008\.1\.2\.4\.77"):
        load_ct(tmp_path)


def test_the_seg_of_an_uneven_scan_scores_as_its_result(tmp_path):
    ct, liver, _ = tube_case(0)
    images = slices_of(restack(ct, (0, 1, 2), (1, 1, 0)))
    hepatree.segment(
        save(images[:9] + images[10::2], tmp_path / "ct"), tmp_path / "out", liver=liver, also="seg", report=False
    )
    for pair in ("vessels.dcm", "vessels.nii.gz"), ("vessels.nii.gz", "vessels.dcm"):
        assert hepatree.evaluate(*(tmp_path / "out" / each for each in pair)).mean.vessels.dice == 1


def test_what_nnunet_marks_as_ignored_counts_in_no_score_and_no_loss(tmp_path):
    ct, liver, vessels = tube_case(0)
    labels = vessels.data.copy()
    labels[:32] = 3
    for folder, volume in (("imagesTr", ct), ("liversTr", liver), ("labelsTr", Volume(labels, ct.grid))):
        write_volume(volume, tmp_path / "set" / folder / "a.nii.gz")
    names = {"background": 0, "portal vein": 1, "hepatic vein": 2, "ignore": 3}
    (tmp_path / "set/dataset.json").write_text(json.dumps({"labels": names}))
    assert hepatree.evaluate([Case("a", vessels=vessels)], tmp_path / "set").mean.vessels.dice == 1
    framing = PRESETS["fast"].framing
    cases = CasePreparer(framing, True, tmp_path, lambda _, mask: mask).prepare_all(
        find_cases(tmp_path / "set"), True, True
    )
    batch = Sampler(framing, (64, 64, 64), Augmentation(), "cpu").draw(
        Pool(cases, tmp_path), 1, np.random.default_rng(0)
    )
    seen = batch.image[0, 1] == 0
    assert batch.inside.sum() / seen.sum() == pytest.approx(0.5, abs=0.04)
