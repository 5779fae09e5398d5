import hashlib
import json
import shutil
import signal
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from filelock import FileLock
from shapes import tube_case

from hepatree import Case, InputError, Model, Volume, audit, evaluate, read_volume, segment, train, write_volume
from hepatree.io.datasets import find_cases
from hepatree.learning.learner import Role
from hepatree.learning.methods import METHODS, gaussian_ramp
from hepatree.learning.patches import Pool
from hepatree.learning.presets import PRESETS
from hepatree.learning.run import Checkpoint
from hepatree.learning.trainer import Trainer, update_moving_average

pytestmark = pytest.mark.usefixtures("tiny")


def fit(data, out, **settings):
    return train(data / "clean", out, noisy=data / "noisy", quiet=True, **{"method": "mtcl", **settings})


def weights(model):
    return torch.cat([weight.flatten() for weight in model.network.state_dict().values()])


def interrupt_during(step, patch):
    original = Trainer.step

    def interrupted(self, number, done):
        if number + 1 == step:
            signal.raise_signal(signal.SIGINT)
        return original(self, number, done)

    patch.setattr(Trainer, "step", interrupted)


def test_mtcl_learns_and_mends_the_noisy_labels_without_touching_the_files(data, tube, tmp_path):
    def fingerprints():
        return {path: hashlib.sha256(path.read_bytes()).digest() for path in data.rglob("*.gz")}

    before = fingerprints()
    fit(data, tmp_path, method="mtcl", steps=150)
    scores = evaluate(segment(tube.ct, liver=tube.liver, model=tmp_path).vessels, tube.vessels).mean
    assert scores.vessels.dice > 0.8
    assert scores.right_tree > 0.9
    state = Checkpoint.load(tmp_path).state
    classes = torch.cat([codes for key, codes in state.items() if key.endswith(".codes")]) & 3
    assert (classes > 0).sum() > 200
    assert (classes == 0).sum() > 20
    assert fingerprints() == before
    files = ["checkpoint.safetensors", "curves.csv", "curves.png", "model.safetensors", "settings.json"]
    assert sorted(path.name for path in tmp_path.iterdir()) == files


@pytest.mark.parametrize(
    ("method", "steps", "stop"), [("mtcl", 6, 3), ("mtcl", 60, 45), ("dc-multi-cl", 6, 3), ("auto", 6, 3)]
)
def test_a_run_stopped_by_ctrl_c_resumes_exactly(data, tmp_path, monkeypatch, method, steps, stop):
    fit(data, tmp_path / "whole", method=method, start="scratch", steps=steps)
    with monkeypatch.context() as patch:
        interrupt_during(stop, patch)
        with pytest.raises(KeyboardInterrupt):
            fit(data, tmp_path / "parts", method=method, start="scratch", steps=steps)
    stopped = Checkpoint.load(tmp_path / "parts")
    assert stopped.history.steps == stop
    assert steps < 10 or any(key.endswith(".codes") for key in stopped.state)
    fit(data, tmp_path / "parts", method=method, resume=True)
    whole, parts = Checkpoint.load(tmp_path / "whole"), Checkpoint.load(tmp_path / "parts")
    assert whole.state.keys() == parts.state.keys()
    assert [key for key in whole.state if not torch.equal(whole.state[key], parts.state[key])] == []
    np.testing.assert_equal(whole.history.losses, parts.history.losses)


def test_a_save_that_fails_halfway_leaves_the_checkpoint_before_it(data, tmp_path, monkeypatch):
    write_bytes, writes = Path.write_bytes, []

    def fill_disk(path, content):
        writes.append(path)
        if len(writes) < 3:
            return write_bytes(path, content)
        write_bytes(path, content[: len(content) // 2])
        raise OSError("No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr("hepatree.learning.loop.CHECKPOINT_EVERY_SECONDS", 0)
        patch.setattr(Path, "write_bytes", fill_disk)
        with pytest.raises(OSError, match="No space"):
            fit(data, tmp_path, steps=4)
    assert Checkpoint.load(tmp_path).history.steps == 1
    assert fit(data, tmp_path, resume=True).training["steps_taken"] == 4


def test_a_seed_repeats_and_leaves_the_callers_generator_alone(data, tmp_path):
    before = torch.get_rng_state()
    first, again, other = (
        weights(fit(data, tmp_path / str(n), steps=2, seed=seed)) for n, seed in enumerate((0, 0, 1))
    )
    assert torch.equal(first, again)
    assert not torch.equal(first, other)
    assert torch.equal(torch.get_rng_state(), before)


def binary(cases):
    return [
        replace(case, vessels=Volume(read_volume(case.vessels).data > 0, read_volume(case.vessels).grid))
        for case in cases
    ]


@pytest.mark.parametrize(("clean_trees", "noisy_trees"), [(True, False), (False, True), (False, False)])
def test_binary_and_two_tree_labels_train_together(data, tube, tmp_path, clean_trees, noisy_trees):
    clean, noisy = find_cases(data / "clean"), find_cases(data / "noisy")
    model = train(
        clean if clean_trees else binary(clean),
        tmp_path,
        noisy=noisy if noisy_trees else binary(noisy),
        method="mtcl",
        steps=3,
    )
    trees = segment(tube.ct, liver=tube.liver, model=model).summary["trees"]
    assert list(trees) == (["portal", "hepatic"] if clean_trees or noisy_trees else ["vessels"])


def test_noisy_labels_that_are_all_empty_give_finite_losses(data, tube, tmp_path):
    empty = replace(tube, vessels=Volume(tube.vessels.data * 0, tube.vessels.grid))
    assert weights(train(data / "clean", tmp_path, noisy=[empty], method="mtcl", steps=3)).isfinite().all()


def test_every_problem_is_listed_before_training(data, tmp_path):
    shutil.copytree(data, tmp_path / "data")
    root = tmp_path / "data"
    (root / "clean/case0/vessels.nii.gz").unlink()
    (root / "clean/case0/liver.nii.gz").write_bytes(b"")
    write_volume(tube_case(2)[2].moved((500, 0, 0)), root / "noisy/case2/vessels.nii.gz")
    (root / "noisy/case3/ct.nii.gz").unlink()
    with pytest.raises(InputError, match="4 problems") as raised:
        fit(root, tmp_path / "run", steps=1)
    for cause in ("case0", "has no vessel labels", "liver.nii.gz: cannot be read", "outside its image", "has no CT"):
        assert cause in str(raised.value)
    assert not (tmp_path / "run").exists()


def test_vessels_that_miss_the_liver_are_refused(tube, tmp_path):
    outside = replace(
        tube,
        vessels=Volume(np.pad(np.ones((3, 3, 3), np.uint8), [(0, n - 3) for n in tube.ct.grid.shape]), tube.ct.grid),
    )
    with pytest.raises(InputError, match="none of the labels lies inside the liver"):
        train([outside], tmp_path, start="scratch", steps=1)


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"method": "best"}, "no method 'best'. Choose from: auto, supervised"),
        ({"method": "mtcl"}, "needs --noisy"),
        ({"steps": 0}, "above 0"),
        ({"minutes": float("nan")}, "above 0"),
        ({"steps": 1, "minutes": 1}, "not both"),
        ({"seed": -1}, "--seed"),
        ({"device": "tpu"}, "no device 'tpu'"),
        ({"resume": True}, "no checkpoint"),
    ],
)
def test_wrong_settings_are_refused(data, tmp_path, settings, cause):
    with pytest.raises(InputError, match=cause):
        train(data / "clean", tmp_path, **settings)


def test_a_run_is_never_overwritten_or_resumed_as_something_else(data, tmp_path):
    fit(data, tmp_path, steps=2)
    with pytest.raises(InputError, match="holds a run already"):
        fit(data, tmp_path, steps=2)
    with pytest.raises(InputError, match="started with --steps 2"):
        fit(data, tmp_path, steps=5, resume=True)
    with pytest.raises(InputError, match="other cases"):
        train(data / "noisy", tmp_path, noisy=data / "clean", resume=True)
    with FileLock(tmp_path / ".hepatree-scratch/lock"), pytest.raises(InputError, match="another process"):
        fit(data, tmp_path, resume=True)


def test_a_time_budget_ends_the_run(data, tmp_path):
    fit(data, tmp_path, minutes=0.005)
    rows = Checkpoint.load(tmp_path).history.rows
    assert rows[-1][0] >= 0.3
    assert all(row[0] < 0.3 for row in rows[:-1])


def test_a_run_names_no_case_and_no_path(tube, tmp_path):
    train([replace(tube, name="patient-4711")], tmp_path, start="scratch", steps=1)
    for path in tmp_path.iterdir():
        assert b"patient-4711" not in path.read_bytes()
        assert str(tmp_path).encode() not in path.read_bytes()
    assert json.loads((tmp_path / "settings.json").read_text())["cases"] == {"clean": 1}


def test_the_teacher_averages_the_weights_and_normalises_each_batch_by_itself(tmp_path):
    teacher, student = torch.nn.Linear(1, 1), torch.nn.Linear(1, 1)
    teacher.weight.data.fill_(1)
    student.weight.data.fill_(5)
    update_moving_average(teacher, student, decay=0.75)
    assert teacher.weight.item() == 2

    pools = {Role.CLEAN: Pool([], tmp_path)}
    teacher = Trainer(METHODS["mtcl"], PRESETS["paper"], pools, 2, 0, torch.device("cpu")).partner
    # On stored statistics, an untrained network says nearly the same everywhere.
    assert teacher.predict({Role.NOISY: torch.rand(2, 2, 32, 32, 1)})(Role.NOISY).probabilities[:, 1].std() > 0.03


def test_the_consistency_weight_ramps_up_over_three_quarters_of_the_run():
    assert [gaussian_ramp(done) for done in (0, 0.375, 0.75, 1)] == pytest.approx(0.1 * np.exp([-5, -1.25, 0, 0]))


def test_a_liver_finder_trains_through_the_same_loop(tube, tmp_path):
    model = train([Case("whole", tube.ct, tube.liver)], tmp_path, preset="liver", steps=1)
    assert (model.framing.target, model.classes) == ("liver", 2)
    with pytest.raises(InputError, match="finds livers"):
        audit([tube], tmp_path / "audit", model=Model.load(tmp_path))


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_cuda_trains_and_agrees_with_the_cpu(data, tube, tmp_path):
    model = fit(data, tmp_path, steps=150, device="cuda")
    found = [segment(tube.ct, liver=tube.liver, model=model, device=device).vessels for device in ("cuda", "cpu")]
    assert evaluate(*found).mean.vessels.dice > 0.97
    assert evaluate(found[0], tube.vessels).mean.vessels.dice > 0.8


_PEAK_MEMORY = """
import resource, sys, torch, hepatree
from hepatree.io.datasets import find_cases
torch.set_num_threads(1)
for root in sys.argv[1:]:
    hepatree.train(root, root + "-run", noisy=root, steps=12, quiet=True)
    print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads Linux's peak memory")
def test_memory_does_not_grow_with_the_number_of_cases(data, tmp_path):
    for count in (2, 20, 120):
        for number in range(count):
            shutil.copytree(data / "clean/case0", tmp_path / f"set{count}/case{number}")
    command = [sys.executable, "-c", _PEAK_MEMORY, *(tmp_path / f"set{count}" for count in (2, 20, 120))]
    peaks_mb = [int(peak) for peak in subprocess.run(command, capture_output=True, check=True).stdout.split()]
    # The further scans and their masks alone would take 50 MB.
    assert peaks_mb[2] - peaks_mb[1] < 30


def test_a_run_keeps_the_normalisation_of_the_model_that_it_starts_from(data, tmp_path, monkeypatch):
    plain = fit(data, tmp_path / "plain", steps=1)
    start = replace(plain, architecture=replace(plain.architecture, normalised=True))
    with monkeypatch.context() as patch:
        interrupt_during(1, patch)
        with pytest.raises(KeyboardInterrupt):
            fit(data, tmp_path / "run", start=start, steps=3)
    fit(data, tmp_path / "run", resume=True)
    image = 1000 * torch.randn(1, plain.framing.channels, 32, 32, 32)
    # After a norm over 16 channels, none can be above √15.
    assert Model.load(tmp_path / "run").network.encoder(image)[-1].max() < 4 < plain.network.encoder(image)[-1].max()
