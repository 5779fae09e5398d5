import errno
import os
import shutil
import subprocess
import sys
import zipfile

import nibabel
import numpy as np
import pytest
from formats import noise, save, slices_of

import hepatree
from hepatree import InputError
from hepatree.verbs.segment_many import is_data_set


@pytest.fixture
def scans(data, tmp_path):
    root = shutil.copytree(data / "clean", tmp_path / "scans")
    save(slices_of(noise(), Modality="MR"), root / "bad/ct")
    return root


def test_a_bad_scan_stops_nothing_and_a_rerun_skips_what_is_done(run, scans, tmp_path):
    out = tmp_path / "out"
    message, printed = run("segment", scans, "-o", out, "--no-report", "--also", "centrelines")
    assert message == "Error: not segmented: bad"
    assert [line.split()[:2] for line in printed.splitlines()[1:]] == [
        ["bad", "failed"],
        ["case0", "done"],
        ["case1", "done"],
    ]
    assert sorted(path.name for path in out.iterdir()) == ["case0", "case1", "measurements.csv"]
    written = (out / "case0/vessels.nii.gz").stat().st_mtime_ns

    shutil.rmtree(scans / "bad")
    shutil.rmtree(out / "case1")
    code, again = run("segment", scans, "-o", out, "--no-report", "--also", "centrelines")
    assert code == 0
    assert [line.split()[1] for line in again.splitlines()[1:]] == ["skipped", "done"]
    assert [line.split()[2:] for line in again.splitlines()[1:]] == [
        line.split()[2:] for line in printed.splitlines()[2:]
    ]
    assert (out / "case0/vessels.nii.gz").stat().st_mtime_ns == written


def test_a_result_of_other_files_is_never_passed_off_as_done(scans, tmp_path):
    first = dict(hepatree.segment_many(scans, tmp_path / "out", report=False))
    shutil.copy(scans / "case0/ct.nii.gz", scans / "case1")
    again = dict(hepatree.segment_many(scans, tmp_path / "out", report=False))
    np.testing.assert_array_equal(again["case0"].vessels.data, first["case0"].vessels.data)
    assert "made from other files" in str(again["case1"])


def test_a_failure_of_any_kind_stops_only_its_own_scan(scans, tmp_path, monkeypatch):
    failures = iter([MemoryError(), KeyError("x")])
    monkeypatch.setattr(
        "hepatree.inference.analysis.check_hounsfield", lambda ct: (_ for _ in ()).throw(next(failures))
    )
    outcomes = [str(outcome) for _, outcome in hepatree.segment_many(scans, tmp_path / "out")]
    assert ["MR" in outcomes[0], outcomes[1].endswith("out of memory"), "KeyError" in outcomes[2]] == [True] * 3


@pytest.mark.parametrize("exists", [False, True])
def test_a_full_disk_is_named_and_leaves_nothing(run, data, tmp_path, monkeypatch, exists):
    def full(*_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr("hepatree.verbs.result_files.write_centrelines", full)
    out, case = tmp_path if exists else tmp_path / "out", data / "clean/case0"
    arguments = (case / "ct.nii.gz", "--liver", case / "liver.nii.gz", "--also", "centrelines", "--no-report")
    assert run("segment", *arguments, "-o", out)[0] == f"Error: {out}: No space left on device"
    assert list(tmp_path.iterdir()) == []


def test_an_export_is_no_data_set_whatever_its_folders_are_called(data, tmp_path):
    save(slices_of(noise()), tmp_path / "ct")
    assert not is_data_set(tmp_path)
    shutil.copy(data / "clean/case0/liver.nii.gz", tmp_path / "ct")
    assert not is_data_set(tmp_path / "ct")
    assert not is_data_set(save(slices_of(noise()), tmp_path / "PATIENT_DICOM/PATIENT_DICOM").parent)


def test_an_unknown_extra_is_refused_at_once(tmp_path):
    with pytest.raises(InputError, match="slicer, seg, rtstruct, mesh, centrelines, but not 'obj'"):
        hepatree.segment("absent.nii.gz", tmp_path, also="mesh,obj")


@pytest.mark.skipif(sys.platform != "linux", reason="sets a limit on memory")
def test_files_that_claim_much_are_refused_under_a_cap_on_memory(tmp_path):
    header = nibabel.Nifti1Image(np.zeros((2, 2, 2)), np.eye(4)).header
    for name, side in (("past.nii", 3000), ("within.nii", 800)):
        header.set_data_shape((side,) * 3)
        (tmp_path / name).write_bytes(header.binaryblock + bytes(100))
    save(slices_of(noise(), Rows=20_000, Columns=20_000)[:1], tmp_path / "rows")
    content = (save(slices_of(noise()), tmp_path / "length") / "IM3").read_bytes()
    at = content.index(b"\2\0\1\0OB") + 8
    (tmp_path / "length/IM3").write_bytes(content[:at] + b"\0\0\0\xf0" + content[at + 4 :])
    with zipfile.ZipFile(tmp_path / "bomb.zip", "w") as archive:
        archive.writestr("inner.zip", b"small")
        archive.filelist[0].file_size = 2_000_000_000
    (tmp_path / "empty.dcm").touch()
    causes = {"past.nii": "limit", "within.nii": "cut short", "rows": "cut short", "length": "damaged"}
    causes |= {"bomb.zip": "limit", "empty.dcm": "empty"}
    capped = "import resource; resource.setrlimit(resource.RLIMIT_DATA, (1500 << 20,) * 2); import hepatree.__main__"
    command = [sys.executable, "-c", capped, "segment", *causes, "-o", "out", "--device", "cpu"]
    ended = subprocess.run(
        command, cwd=tmp_path, capture_output=True, text=True, env=os.environ | {"OMP_NUM_THREADS": "1"}
    )
    assert ended.returncode == 1
    for line, (name, cause) in zip(ended.stderr.splitlines()[:-1], causes.items(), strict=True):
        assert line.startswith(f"Error: {name}: ")
        assert cause in line.removeprefix(f"Error: {name}: ")
