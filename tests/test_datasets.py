import json

import numpy as np
import pytest
from shapes import marker

from hepatree import InputError, write_volume
from hepatree.io.dataset_json import read_meanings
from hepatree.io.datasets import find_cases
from hepatree.io.masks import load_vessels


def touch(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()


def described(root, labels, encoding="utf-8"):
    (root / "dataset.json").write_text(json.dumps({"labels": labels}), encoding=encoding)
    return root / "dataset.json"


def test_our_layout_passes_over_what_file_managers_leave(tmp_path):
    touch(tmp_path, "b/ct.nii", "a/ct.nii.gz", "a/liver.nii.gz", "a/._vessels.nii.gz", ".DS_Store")
    touch(tmp_path, "__MACOSX/ct.nii.gz", "notes/readme.txt")
    first, second = find_cases(tmp_path)
    assert (first.name, first.liver, first.vessels) == ("a", tmp_path / "a/liver.nii.gz", None)
    assert second.ct == tmp_path / "b/ct.nii"


def test_a_case_with_misnamed_files_is_not_silently_left_out(tmp_path):
    touch(tmp_path, "a/ct.nii.gz", "b/image.nii.gz")
    assert [(case.name, case.ct is None) for case in find_cases(tmp_path)] == [("a", False), ("b", True)]


def test_msd_and_nnunet_names_mix(tmp_path):
    touch(tmp_path, "imagesTr/a.nii", "imagesTr/b_0000.nii.gz", "imagesTr/._b_0000.nii.gz")
    touch(tmp_path, "labelsTr/a.nii.gz", "labelsTr/b.nii.gz")
    described(tmp_path, {"background": 0, "vessel": 1})
    assert [(case.name, case.ct.name, case.vessels.name) for case in find_cases(tmp_path)] == [
        ("a", "a.nii", "a.nii.gz"),
        ("b", "b_0000.nii.gz", "b.nii.gz"),
    ]


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        (["imagesTr/readme.txt"], r"no cases found. Looked for .*ct\.nii\.gz.*imagesTr"),
        (["a/ct.nii", "a/ct.nii.gz"], "same name"),
        (["imagesTr/a.nii", "imagesTr/a_0000.nii"], "both the image"),
        (["imagesTr/a.nii", "labelsTr/a.nii"], r"dataset\.json: no such file"),
    ],
)
def test_an_unclear_layout_is_refused(tmp_path, files, cause):
    touch(tmp_path, *files)
    with pytest.raises(InputError, match=cause):
        find_cases(tmp_path)


def test_msd_tumours_are_background(tmp_path):
    touch(tmp_path, "imagesTr/hepaticvessel_001.nii.gz")
    write_volume(marker(), tmp_path / "labelsTr/hepaticvessel_001.nii.gz")
    described(tmp_path, {"0": "background", "1": "Vessel", "2": "Tumour"})
    (case,) = find_cases(tmp_path)
    assert np.array_equal(load_vessels(case.vessels, meanings=case.meanings).data, marker().data == 1)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize(
    ("labels", "meanings"),
    [
        ({"background": 0, "hepatic_vein": 1, "PortalVein": 2, "hepatic artery": 3}, [0, 2, 1, 0]),
        ({"0": "bg", "1": "liver", "2": "liver vessels", "3": "portal vein thrombus"}, [0, 0, 1, 0]),
        ({"hepatic portal vein": "1", "vena cava": "2", "HV": "3"}, [0, 1, 2, 2]),
        ({"tumor": 1, "hepatic vessel": 2}, [0, 0, 1]),
    ],
)
def test_label_values_follow_their_names(tmp_path, labels, meanings, encoding):
    assert read_meanings(described(tmp_path, labels, encoding)) == dict(enumerate(meanings))


@pytest.mark.parametrize(
    ("labels", "cause"),
    [
        ({"liver": 1, "tumour": 2}, "none of its labels is a vessel"),
        ({"portal": 1, "Lebervene": 2}, "cannot tell whether the label 'Lebervene'"),
        ({"portal": 1, "vessel": 2}, "both a tree and"),
        ({"vessel": [1, 2]}, "one value"),
        (None, 'no "labels"'),
    ],
)
def test_unclear_label_names_are_refused(tmp_path, labels, cause):
    with pytest.raises(InputError, match=cause):
        read_meanings(described(tmp_path, labels))


def test_a_value_that_dataset_json_does_not_name_is_refused():
    with pytest.raises(InputError, match=r"names \[0, 1\]"):
        load_vessels(marker(), meanings={0: 0, 1: 1})
