"""Two real processes on gloo."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

import hepatree

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="torchrun's restarts are tested on Linux")


def torchrun(job, data, out):
    options = ["--standalone", "--local-addr=127.0.0.1", "--nproc-per-node=2", f"--max-restarts={int(job == 'killed')}"]
    script = Path(__file__).with_name("torchrun_job.py")
    command = [sys.executable, "-m", "torch.distributed.run", *options, script, job, data, out]
    ended = subprocess.run(command, capture_output=True, text=True, timeout=240)
    assert ended.returncode == 0, ended.stderr
    return ended.stdout


def steps_of(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def assert_equal_states(first, second):
    first, second = load_file(first), load_file(second)
    assert first.keys() == second.keys()
    assert [name for name in first if not torch.equal(first[name], second[name])] == []


@pytest.fixture(scope="module")
def whole(data, tmp_path_factory):
    out = tmp_path_factory.mktemp("whole")
    torchrun("whole", data, out)
    return out


@pytest.mark.parametrize("method", ["mtcl", "dc-multi-cl"])
def test_ranks_see_other_batches_but_hold_the_same_state(whole, method):
    first, second = (steps_of(whole / f"{method}-{rank}.log") for rank in (0, 1))
    assert len(first) == len(second) == hepatree.Model.load(whole / method).training["steps_taken"]
    assert all(own[2] != other[2] for own, other in zip(first, second, strict=True))
    assert_equal_states(whole / f"{method}-0.safetensors", whole / f"{method}-1.safetensors")


def test_that_state_has_corrected_labels_and_a_teachers_statistics(whole):
    state = load_file(whole / "mtcl-1.safetensors")
    assert sum(len(tensor) for name, tensor in state.items() if name.endswith(".where")) > 0
    assert any(tensor.any() for name, tensor in state.items() if name.startswith("partner") and "running_mean" in name)


def test_a_run_with_a_killed_worker_ends_as_one_without(whole, data, tmp_path):
    torchrun("killed", data, tmp_path)
    assert [step[:2] for step in steps_of(tmp_path / "mtcl-1.log")] == [[0, 0], [0, 1], [0, 2], [1, 3], [1, 4], [1, 5]]
    assert_equal_states(tmp_path / "mtcl-1.safetensors", whole / "mtcl-0.safetensors")
    assert not list((tmp_path / "mtcl").glob(".*"))


@pytest.mark.usefixtures("tiny")
def test_segment_audit_and_compare_share_out_their_work(data, tmp_path):
    printed = torchrun("verbs", data, tmp_path)
    assert [printed.count(each) for each in (" done ", "findings: see", "| `huang`")] == [4, 1, 1]
    for rank in (0, 1):
        written = (tmp_path / f"written-{rank}.log").read_text().splitlines()
        counts = [sum(path.endswith(name) for path in written) for name in ("/audit.json", "model.safetensors")]
        assert (sum("/segment/" in path and path.endswith("summary.json") for path in written), *counts) == (2, 1, 2)

    hepatree.audit(data / "noisy", tmp_path / "alone", quiet=True)
    assert (tmp_path / "audit/findings.csv").read_text() == (tmp_path / "alone/findings.csv").read_text()
    alone = hepatree.compare(data / "clean", tmp_path / "cmp", ["supervised", "huang"], folds=2, steps=2, quiet=True)
    assert json.loads((tmp_path / "compare/scores.json").read_text()) == alone.records
