import gzip

import nibabel
import numpy as np
import pytest
import SimpleITK
from shapes import ORIENTATIONS, marker, restack

from hepatree import InputError, Volume, read_volume, write_volume
from hepatree.io.masks import load_liver, load_vessels
from hepatree.io.volumes import load_ct

AFFINE = marker().grid.affine


def saved(tmp_path, data, name="volume.nii.gz", kind=nibabel.Nifti1Image):
    kind(data, AFFINE, dtype=data.dtype).to_filename(tmp_path / name)
    return tmp_path / name


def itk_geometry(path):
    image = SimpleITK.ReadImage(str(path))
    return [*image.GetSize(), *image.GetOrigin(), *image.GetSpacing(), *image.GetDirection()]


@pytest.mark.parametrize(("order", "flips"), ORIENTATIONS)
def test_a_volume_comes_back_as_written(tmp_path, order, flips):
    volume = restack(marker(), order, flips)
    write_volume(volume, tmp_path / "once.nii.gz")
    write_volume(read_volume(tmp_path / "once.nii.gz"), tmp_path / "twice.nii")
    image = nibabel.load(tmp_path / "twice.nii")
    assert np.array_equal(image.dataobj, volume.data)
    assert image.affine == pytest.approx(volume.grid.affine, abs=1e-5)


@pytest.mark.parametrize("codes", [(1, 1), (1, 2), (2, 1), (0, 2), (1, 0)])
def test_a_mask_overlays_its_ct_in_both_libraries_when_qform_and_sform_disagree(tmp_path, codes):
    image = nibabel.Nifti1Image(np.zeros((12, 10, 8), np.int16), None)
    mirrored = np.diag([-1, 1, 1, 1]) @ AFFINE
    image.header.set_qform(mirrored, codes[0])
    image.header.set_sform(AFFINE, codes[1])
    image.to_filename(tmp_path / "ct.nii.gz")
    grid = read_volume(tmp_path / "ct.nii.gz").grid
    assert grid.affine == pytest.approx(AFFINE if codes[1] else mirrored, abs=1e-5)
    write_volume(Volume(marker().data, grid), tmp_path / "mask.nii.gz")
    assert np.array_equal(nibabel.load(tmp_path / "mask.nii.gz").affine, nibabel.load(tmp_path / "ct.nii.gz").affine)
    assert itk_geometry(tmp_path / "mask.nii.gz") == itk_geometry(tmp_path / "ct.nii.gz")


def test_a_mask_inherits_no_scaling_and_no_text(tmp_path):
    image = nibabel.Nifti1Image(np.full((12, 10, 8), 562, np.int16), AFFINE)
    image.header.set_slope_inter(2, -1024)
    image.header["descrip"] = image.header["aux_file"] = b"Patient 4711"
    image.header.extensions.append(nibabel.nifti1.Nifti1Extension("comment", b"Patient 4711"))
    image.to_filename(tmp_path / "ct.nii")
    ct = read_volume(tmp_path / "ct.nii")
    assert (ct.data == 100).all()
    write_volume(Volume(marker().data, ct.grid), tmp_path / "mask.nii")
    mask = nibabel.load(tmp_path / "mask.nii")
    assert (mask.get_data_dtype(), mask.dataobj.slope, mask.dataobj.inter) == (np.uint8, 1, 0)
    assert b"4711" not in (tmp_path / "mask.nii").read_bytes()


def test_a_header_in_metres_is_read_in_millimetres(tmp_path):
    image = nibabel.Nifti1Image(marker().data, np.diag([1e-3, 1e-3, 1e-3, 1]) @ AFFINE)
    image.header.set_xyzt_units("meter", "sec")
    image.to_filename(tmp_path / "metres.nii")
    assert read_volume(tmp_path / "metres.nii").grid.same_as(marker().grid)


@pytest.mark.parametrize(
    "save",
    [
        lambda folder, data: saved(folder, data[..., None]),
        lambda folder, data: saved(folder, data, kind=nibabel.Nifti2Image),
        lambda folder, data: saved(folder, data, "LABELS.NII.GZ"),
        lambda folder, data: saved(folder, data * np.float32(0.999983)),
        lambda folder, data: saved(folder, data.astype(np.int64)),
    ],
)
def test_labels_as_tools_save_them_read_the_same(tmp_path, save):
    labels = load_vessels(save(tmp_path, marker().data))
    assert labels.data.dtype == np.uint8
    assert np.array_equal(labels.data, marker().data)


def test_big_endian_files_are_read(tmp_path):
    header = nibabel.Nifti1Header(endianness=">")
    nibabel.Nifti1Image(marker().data.astype(">i2"), AFFINE, header, dtype=">i2").to_filename(tmp_path / "big.nii")
    volume = read_volume(tmp_path / "big.nii")
    assert volume.data.dtype.isnative
    assert np.array_equal(volume.data, marker().data)


def test_masks_of_255_and_livers_with_tumours_are_binary(tmp_path):
    binary = (marker().data > 0).astype(np.uint8)
    assert np.array_equal(load_vessels(saved(tmp_path, binary * 255)).data, binary)
    assert np.array_equal(load_liver(saved(tmp_path, binary * 255)).data, binary)
    assert np.array_equal(load_liver(marker()).data, binary)


@pytest.mark.parametrize(
    ("load", "data", "cause"),
    [
        (load_vessels, marker().data * 1.25, "holds 1.25"),
        (load_vessels, np.where(marker().data, 2.5, 0), "holds 2.5"),
        (load_vessels, marker().data * 3, "0, 3, 6"),
        (load_vessels, -marker().data.astype(np.int16), "from -2"),
        (load_liver, marker().data * 5, "0, 5, 10"),
        (load_liver, marker().data * 0, "empty"),
        (load_liver, np.where(marker().data, np.nan, 0), "whole numbers"),
        (load_ct, np.where(marker().data, np.nan, 0), "NaN"),
        (load_ct, np.zeros((8, 8, 1), np.int16), "single slice"),
        (load_ct, np.zeros((8, 8), np.int16), "3D"),
        (load_ct, np.zeros((8, 8, 8, 2), np.int16), "3D"),
        (load_ct, np.zeros((8, 8, 8), np.complex64), "plain numbers"),
    ],
)
def test_wrong_content_is_refused_by_file_and_cause(tmp_path, load, data, cause):
    with pytest.raises(InputError, match=f"volume.nii.gz: .*{cause}"):
        load(saved(tmp_path, data))


@pytest.mark.parametrize(
    "damage",
    [lambda raw: b"", lambda raw: raw[: len(raw) // 2], lambda raw: b"not a scan", lambda raw: raw[:-8] + bytes(8)],
)
def test_a_damaged_file_is_refused(tmp_path, damage):
    path = saved(tmp_path, np.random.default_rng(0).integers(0, 999, (30, 30, 30), dtype=np.int16))
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(InputError, match="damaged"):
        read_volume(path)


def test_a_header_that_claims_too_much_is_refused_before_reading(tmp_path):
    header = nibabel.Nifti1Image(marker().data, AFFINE).header
    header.set_data_shape((30000, 30000, 30000))
    header["vox_offset"] = 352
    (tmp_path / "huge.nii.gz").write_bytes(gzip.compress(header.binaryblock + bytes(64)))
    with pytest.raises(InputError, match="limit"):
        read_volume(tmp_path / "huge.nii.gz")


def test_a_file_without_orientation_is_refused(tmp_path):
    nibabel.Nifti1Image(marker().data, None).to_filename(tmp_path / "bare.nii")
    with pytest.raises(InputError, match="left and right are unknown"):
        read_volume(tmp_path / "bare.nii")


def test_a_compressed_file_holds_no_name_and_no_time(tmp_path):
    write_volume(marker(), path := tmp_path / "Anna.nii.gz")
    assert path.read_bytes()[3:8] == bytes(5)  # The flags and the time of RFC 1952.
    assert (np.asarray(nibabel.load(path).dataobj) == marker().data).all()
