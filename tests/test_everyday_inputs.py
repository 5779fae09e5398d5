"""Files and steps as they come up in daily use, each with its right result."""

import numpy as np
import pytest
from filelock import FileLock
from formats import assert_same, noise, save, slices_of, write_itk
from shapes import marker, restack, tube_case

import hepatree
from hepatree import InputError, Volume, read_volume, write_volume
from hepatree.io.label_names import Unlisted, structure_of
from hepatree.io.masks import load_vessels
from hepatree.io.volumes import load_ct
from hepatree.structures import structure_named
from hepatree.verbs.phantoms import write_case
from hepatree.verbs.segment_many import _cases_of


@pytest.mark.parametrize(
    ("tags", "cause"),
    [
        ({"ImageType": ["DERIVED", "SECONDARY", "AXIAL", "MIP"]}, r"projections \(MIP\)"),
        ({"RescaleType": "MG/ML"}, "in MG/ML"),
        ({"SamplesPerPixel": 3}, "colour"),
        ({"ImagePositionPatient": ["", "", ""]}, "do not state their position"),
    ],
)
def test_derived_images_are_passed_over_or_refused_by_name(tmp_path, tags, cause):
    save(slices_of(noise(seed=1), SeriesNumber=7, **tags), tmp_path / "derived")
    with pytest.raises(InputError, match=cause):
        load_ct(tmp_path)
    save(slices_of(noise(), RescaleType="US"), tmp_path / "plain")
    assert_same(load_ct(tmp_path), noise())


def test_a_series_is_chosen_by_its_uid_and_an_export_by_its_dicomdir(tmp_path):
    save(slices_of(noise(seed=1), SeriesNumber=7), tmp_path / "a")
    save(images := slices_of(noise()), tmp_path / "b")
    (tmp_path / "DICOMDIR").write_text("index")
    assert_same(load_ct(tmp_path / "DICOMDIR", images[0].SeriesInstanceUID), noise())


@pytest.mark.parametrize(
    ("name", "meaning"),
    [
        ("renal vein", Unlisted.ELSEWHERE),
        ("pulmonary_vein", Unlisted.ELSEWHERE),
        ("non-vessel", Unlisted.ELSEWHERE),
        ("Portal vein (intrahepatic)", "portal"),
        ("portal_vein_and_splenic_vein", "portal"),
        ("Liver with tumors", "liver"),
        ("liver tumour", "lesion"),
        ("portal vein tumour thrombus", Unlisted.IN_LIVER),
        ("liver_segment_7", "segment_7"),
        ("Segment IV", "segment_4"),
        ("inferior vena cava", "hepatic"),
        ("portal and hepatic veins", "vessels"),
    ],
)
def test_what_a_name_means(name, meaning):
    assert structure_of([name]) is (structure_named(meaning) if isinstance(meaning, str) else meaning)


def test_a_files_own_names_go_before_the_data_sets(tmp_path):
    names = {
        "Segment0_Name": "hepatic veins",
        "Segment0_LabelValue": 1,
        "Segment1_Name": "portal vein",
        "Segment1_LabelValue": 2,
    }
    path = write_itk(marker(), tmp_path / "vessels.seg.nrrd", **names)
    np.testing.assert_array_equal(
        load_vessels(path, meanings={0: 0, 1: 1, 2: 2}).data, np.array([0, 2, 1])[marker().data]
    )


def test_nrrd_units_are_honoured_and_a_space_without_anatomy_is_refused(tmp_path):
    content = write_itk(marker(), tmp_path / "a.nrrd").read_bytes()
    (tmp_path / "cm.nrrd").write_bytes(content.replace(b"\nkinds:", b'\nspace units: "cm" "cm" "cm"\nkinds:'))
    np.testing.assert_allclose(
        read_volume(tmp_path / "cm.nrrd").grid.corners_mm, 10 * marker().grid.corners_mm, atol=1e-3
    )
    for space in (b"scanner-xyz", b"3D-right-handed"):
        (tmp_path / "b.nrrd").write_bytes(content.replace(b"left-posterior-superior", space))
        with pytest.raises(InputError, match="left and right are unknown"):
            read_volume(tmp_path / "b.nrrd")


def test_flat_folders_and_single_files_of_a_decathlon_set(tmp_path):
    ct, _, vessels = tube_case(0)
    labels = Volume(np.where(vessels.data, 1, 2 * np.roll(vessels.data > 0, 6, axis=1)).astype(np.uint8), ct.grid)
    (tmp_path / "dataset.json").write_text('{"labels": {"0": "background", "1": "Vessel", "2": "Tumour"}}')
    for name in ("a", "b"):
        for path, volume in {
            f"imagesTr/{name}": ct,
            f"labelsTr/{name}": labels,
            f"found/{name}": vessels,
            f"imagesTs/{name}2_0000": ct,
        }.items():
            write_volume(volume, tmp_path / f"{path}.nii.gz")
    for found, reference in (("found/a.nii.gz", "labelsTr/a.nii.gz"), ("found", "labelsTr"), ("found", "")):
        assert hepatree.evaluate(tmp_path / found, tmp_path / reference, quiet=True).mean.vessels.dice == 1
    for scans, names in (("", ["a", "b", "a2", "b2"]), ("imagesTs", ["a2", "b2"])):
        assert [case.name for case in _cases_of([tmp_path / scans], tmp_path / "out")] == names


def test_a_liver_that_ends_at_padding_is_cut_off():
    ct, liver, vessels = tube_case(0)
    ct.data[..., 20:], liver.data[..., 20:], vessels.data[..., 20:] = -1024, 0, 0
    assert hepatree.segment(ct, liver=liver, vessels=vessels).summary["liver"]["cut_off_at"] == ["top"]


def test_a_killed_runs_files_are_cleared_and_a_running_one_is_noticed_first(tube, tmp_path):
    (tmp_path / ".partial-out/junk").mkdir(parents=True)
    with FileLock(tmp_path / ".partial-out.lock"), pytest.raises(InputError, match="another process"):
        hepatree.segment("absent.nii.gz", tmp_path / "out")
    hepatree.segment(tube.ct, tmp_path / "out", liver=tube.liver, report=False)
    assert [path.name for path in tmp_path.iterdir()] == ["out"]


@pytest.fixture
def audited(tmp_path):
    ct, liver, vessels = tube_case(0)
    case = write_case(tmp_path / "set/one", ct, liver, Volume(vessels.data * (vessels.data == 1), ct.grid))
    assert hepatree.audit([case], tmp_path / "audit", quiet=True).findings
    return tmp_path / "audit"


def test_apply_keeps_edits_by_hand_however_they_were_saved(audited, tmp_path):
    edited = read_volume(audited / "one/vessels.nii.gz")
    assert edited.data[:32, :, 18:].any()
    edited.data[:32] = 0
    edited.data[5, 5, 5] = 1
    write_volume(restack(edited, (2, 0, 1), (1, 1, 0)), audited / "one/vessels.nii.gz")
    hepatree.apply(audited, tmp_path / "out", quiet=True)
    assert_same(read_volume(tmp_path / "out/one/vessels.nii.gz"), edited)


def test_an_audit_outlives_its_inputs_and_a_later_format_is_refused(audited, tmp_path):
    (tmp_path / "set").rename(tmp_path / "moved")
    assert not any(path.is_symlink() for path in audited.rglob("*"))
    hepatree.apply(audited, tmp_path / "applied", quiet=True)
    assert_same(read_volume(tmp_path / "applied/one/ct.nii.gz"), read_volume(tmp_path / "moved/one/ct.nii.gz"))
    (audited / ".audit.json").write_text('{"format_version": 99}')
    with pytest.raises(InputError, match="Upgrade hepatree"):
        hepatree.apply(audited, tmp_path / "out", quiet=True)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["applied", "audit", "moved"]
