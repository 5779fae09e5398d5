import json
import signal
import subprocess
import sys
import time

import pytest

import hepatree
from hepatree.learning.run import Checkpoint


@pytest.mark.usefixtures("tiny")
def test_train_segment_and_evaluate_a_data_set(run, data, tmp_path):
    sets = ("--clean", data / "clean", "--noisy", data / "noisy")
    assert run("train", *sets, "--method", "mtcl", "--steps", 60, "-o", tmp_path / "run")[0] == 0
    assert run("segment", data / "clean", "--model", tmp_path / "run", "-o", tmp_path / "found")[0] == 0
    code, printed = run("evaluate", tmp_path / "found", data / "clean", "--within", data / "clean", "--json")
    scores = json.loads(printed)
    assert (code, [case["case"] for case in scores["cases"]]) == (0, ["case0", "case1"])
    assert {"dice", "precision", "recall", "cldice", "asd_mm", "hd95_mm", "hd_mm", "portal"} <= set(scores["mean"])
    assert scores["mean"]["dice"] > 0.6
    assert f"{scores['mean']['dice']:.3f}" in run("evaluate", tmp_path / "found", data / "clean")[1]
    one = json.loads(run("evaluate", tmp_path / "found/case1", data / "clean/case1/vessels.nii.gz", "--json")[1])
    assert one["mean"]["dice"] == scores["cases"][1]["dice"]


@pytest.mark.usefixtures("tiny")
def test_compare_prints_its_table(run, data, tmp_path):
    code, printed = run(
        "compare",
        "--clean",
        data / "clean",
        "--methods",
        "supervised,huang",
        "--folds",
        2,
        "--steps",
        1,
        "-o",
        tmp_path,
    )
    assert (code, printed) == (0, (tmp_path / "table.md").read_text())


def test_one_ct_is_written_straight_into_the_folder(run, data, tmp_path):
    case = data / "clean/case0"
    code, printed = run("segment", case / "ct.nii.gz", "--liver", case / "liver.nii.gz", "-o", tmp_path)
    assert code == 0
    assert "portal" in printed
    assert sorted(path.name for path in tmp_path.iterdir()) == [
        "liver.nii.gz",
        "preview.png",
        "report.html",
        "segments.nii.gz",
        "summary.json",
        "trunks.nii.gz",
        "tumours.nii.gz",
        "vessels.nii.gz",
    ]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("segment absent.nii.gz -o out", "absent.nii.gz: no such file"),
        ("segment a/ct.nii.gz b/ct.nii.gz -o out", "not segmented: a, b"),
        ("segment a.nii.gz b.nii.gz --liver mask.nii.gz -o out", "--liver goes with one CT"),
        ("segment a.nii.gz --model . -o out", "holds no model.safetensors"),
        ("train --clean absent -o out", "absent: no such folder"),
        ("evaluate absent.nii.gz other.nii.gz", "absent.nii.gz: no such file"),
        ("phantoms --count 0 -o out", "--count must be at least 1"),
    ],
)
def test_a_mistake_gets_one_message_and_no_result(run, tmp_path, monkeypatch, arguments, cause):
    monkeypatch.chdir(tmp_path)
    message, printed = run(*arguments.split())
    assert cause in message
    assert printed == "" or printed.count("failed") == 2
    assert [path.name for path in tmp_path.rglob("*")] == (["out", "measurements.csv"] if printed else [])


def test_help_imports_nothing_heavy():
    check = "import sys, hepatree.cli; print([name for name in ('numpy', 'torch', 'scipy') if name in sys.modules])"
    assert subprocess.run([sys.executable, "-c", check], capture_output=True, text=True).stdout == "[]\n"


@pytest.mark.skipif(sys.platform == "win32", reason="sends POSIX signals")
@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_ends_training_with_a_checkpoint_and_no_traceback(data, tmp_path, stop):
    command = [sys.executable, "-m", "hepatree", "train", "--clean", data / "clean", "--steps", "500", "-o", tmp_path]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        while process.poll() is None and not (tmp_path / "curves.csv").exists():
            time.sleep(0.05)
        process.send_signal(stop)
        said = process.communicate()[1]
    assert process.returncode == 130
    assert f"saved after step {Checkpoint.load(tmp_path).history.steps}" in said
    assert "Traceback" not in said


def test_the_demo_runs_from_phantoms_to_a_picture(tmp_path, monkeypatch):
    monkeypatch.setattr("hepatree.verbs.demo._ROLES", ("clean", "noisy", "test"))
    result = hepatree.demo(tmp_path, minutes=0.02, quiet=True)
    assert result.scores.mean.vessels.dice > 0.7
    assert result.picture.read_bytes().startswith(b"\x89PNG")
