from dataclasses import replace

import pytest
import torch

from hepatree import InputError, Model, segment, train
from hepatree.io.datasets import find_cases
from hepatree.learning.methods import METHODS
from hepatree.learning.plan import new_settings
from hepatree.learning.presets import PRESETS
from hepatree.learning.run import Checkpoint
from hepatree.nets.architecture import Architecture, Family
from hepatree.nets.model import bundled_model
from hepatree.prepare.framing import Target


@pytest.fixture
def small_slices(monkeypatch):
    """The paper's networks with all their levels, but narrow and on the middle of a slice."""
    narrow = Architecture((4, 4, 8, 8, 8), family=Family.PLAIN)
    monkeypatch.setitem(PRESETS, "paper", replace(PRESETS["paper"], architecture=narrow, patch=(64, 64, 1)))
    swin = replace(METHODS["swin-unet"], architecture=Architecture((32, 32, 32, 32), family=Family.SWIN))
    monkeypatch.setitem(METHODS, "swin-unet", swin)


def fingerprint(model):
    weights = torch.cat([weight.flatten() for weight in model.network.parameters()]).detach()
    assert weights.isfinite().all()
    return weights.numpy().tobytes()


@pytest.mark.usefixtures("tiny", "small_slices")
@pytest.mark.parametrize("preset", ["fast", "paper"])
def test_every_method_trains_and_no_two_give_the_same_weights(data, tmp_path, monkeypatch, preset):
    monkeypatch.setattr("hepatree.verbs.train.draw_curves", lambda *_: None)
    names = [name for name in METHODS if preset == "paper" or name != "swin-unet"]
    shared = {"noisy": data / "noisy", "preset": preset, "steps": 8, "start": "scratch", "cache": tmp_path / "cache"}
    weights = {name: fingerprint(train(data / "clean", tmp_path / name, method=name, **shared)) for name in names}
    assert len(METHODS) == 22 + 1
    assert [name for name in names if list(weights.values()).count(weights[name]) > 1] == []


@pytest.mark.usefixtures("tiny")
@pytest.mark.parametrize("method", ["mean-teacher", "mtcl", "dc-multi-cl", "cct"])
def test_unlabelled_scans_feed_the_consistency_terms(data, tube, tmp_path, method):
    noisy = data / "noisy" if "cl" in method else None
    scans = [replace(case, vessels=None) for case in (tube, find_cases(data / "noisy")[0])]
    models = [
        train(data / "clean", tmp_path / scan.name, noisy=noisy, unlabelled=[scan], method=method, steps=3)
        for scan in scans
    ]
    assert fingerprint(models[0]) != fingerprint(models[1])


@pytest.mark.usefixtures("small_slices")
@pytest.mark.parametrize(("method", "channels"), [("supervised", "i"), ("supervised", "p"), ("swin-unet", None)])
def test_a_paper_model_is_stored_and_segments(data, tube, tmp_path, method, channels):
    train(data / "clean", tmp_path, method=method, preset="paper", channels=channels, steps=2)
    model = Model.load(tmp_path)
    assert (model.framing.paper_channels, model.classes) == (channels or "c", 2)
    assert segment(tube.ct, liver=tube.liver, model=model).vessels.grid.same_as(tube.ct.grid)


def test_auto_is_the_default_and_starts_from_the_bundled_weights(data, tmp_path):
    model, bundled = train(data / "clean", tmp_path, noisy=data / "noisy", steps=2), bundled_model(Target.VESSELS)
    assert (model.name, model.training["start"]) == ("auto", "bundled")
    assert 0 < (model.network.encoder.stem.weight - bundled.network.encoder.stem.weight).abs().max() < 0.01


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"method": "swin-unet"}, "needs --preset paper"),
        ({"method": "cps"}, "needs --noisy or --unlabelled"),
        ({"channels": "i"}, "goes with --preset paper"),
        ({"preset": "paper", "start": "bundled"}, "another preset"),
        ({"preset": "liver", "method": "mtcl"}, "supervised or auto"),
    ],
)
def test_settings_that_do_not_go_together_are_refused(data, tmp_path, settings, cause):
    with pytest.raises(InputError, match=cause):
        train(data / "clean", tmp_path, **settings)


@pytest.mark.parametrize(("cases", "share"), [(2, 0.5), (9, 0.6)])
def test_auto_goes_part_of_the_way_back_to_its_starting_weights(data, tmp_path, cases, share):
    model = train(find_cases(data / "clean")[:1] * cases, tmp_path, steps=2)
    start = bundled_model(Target.VESSELS).network.encoder.stem.weight
    trained = Checkpoint.load(tmp_path).state["student/network.encoder.stem.weight"]
    assert torch.allclose(model.network.encoder.stem.weight - start, (trained - start) * share, atol=1e-7)


@pytest.mark.parametrize(
    ("asked", "cases", "steps"), [({}, 1, 500), ({}, 4, 1000), ({}, 50, 3000), ({"start": "scratch"}, 1, 3000)]
)
def test_auto_fine_tunes_briefly_on_a_few_cases(asked, cases, steps):
    assert new_settings(asked, cases).steps == steps
