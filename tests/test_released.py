"""What users stored with a released version opens whole, and carries on."""

import json
import shutil
from dataclasses import asdict

import numpy as np
import pytest
import torch
from released.write import FOLDER, SMALL, STOPPED, case

import hepatree
from hepatree.anatomy.liver_anatomy import LiverAnatomy, read_summary
from hepatree.errors import InputError
from hepatree.learning.presets import PRESETS
from hepatree.learning.run import Checkpoint
from hepatree.nets.model import Model


@pytest.fixture
def stored(tmp_path, monkeypatch):
    for name, preset in SMALL.items():
        monkeypatch.setitem(PRESETS, name, preset)
    return shutil.copytree(FOLDER, tmp_path / "stored")


@pytest.mark.parametrize("preset", SMALL)
def test_a_model_finds_what_it_found_and_starts_a_new_run(stored, preset, monkeypatch):
    for module in ("prepare.slice_framing", "nets.slices"):
        monkeypatch.setattr(f"hepatree.{module}.PAPER_SLICE", SMALL["paper"].patch[0])
    found = hepatree.segment(case(4).ct, liver=case(4).liver, model=stored / preset)
    # A paper model now takes each scan's own statistics, so it is held against the truth.
    expected = stored / "fast-result/vessels.nii.gz" if preset == "fast" else case(4).vessels
    assert hepatree.evaluate(found.vessels, expected).mean.vessels.dice > (0.98 if preset == "fast" else 0.7)
    model = Model.load(stored / preset)
    model.save(stored / "again.safetensors")
    assert asdict(Model.load(stored / "again.safetensors").framing) == asdict(model.framing)
    assert preset == "fast" or model.framing.sato_sees_surroundings
    assert hepatree.train([case(0)], stored / "next", preset=preset, start=model, steps=1).classes == model.classes


@pytest.mark.parametrize(("preset", "method"), STOPPED)
def test_a_stopped_run_goes_on_with_its_own_cases(stored, preset, method):
    run = stored / f"{method}-stopped"
    before = Checkpoint.load(run)
    with pytest.raises(InputError, match="other cases"):
        hepatree.train([case(2)], run, noisy=[case(1)], resume=True)
    model = hepatree.train([case(0)], run, noisy=[case(1)], resume=True)
    assert (before.history.steps, model.training["steps_taken"], model.name, before.settings.preset) == (
        6,
        8,
        method,
        preset,
    )
    for name, weight in model.network.named_parameters():
        assert torch.allclose(weight, before.state[f"student/network.{name}"], atol=0.02)


def test_a_stopped_audit_goes_on_and_can_be_undone(stored):
    folder = stored / "audit"
    record = json.loads((folder / "case1/audit.json").read_text())
    result = hepatree.audit([case(1), case(4)], folder, model=stored / "fast", quiet=True)
    assert [each.case for each in result.records] == ["case1", "case4"]
    assert [each.id for each in result.records[0].findings] == [each["id"] for each in record["findings"]] != []
    table = (folder / "findings.csv").read_text(encoding="utf-8-sig")
    (folder / "findings.csv").write_text(table.replace(",,case", ",x,case"))
    hepatree.apply(folder, stored / "undone", quiet=True)
    np.testing.assert_array_equal(
        hepatree.read_volume(stored / "undone/case1/vessels.nii.gz").data, case(1).vessels.data
    )


@pytest.mark.parametrize("preset", SMALL)
def test_a_result_opens_and_its_edits_are_noticed(stored, preset):
    folder = stored / f"{preset}-result"
    before = json.loads((folder / "summary.json").read_text())["trees"]
    after = hepatree.segment(case(4).ct, from_=folder).summary["trees"]
    assert {name: tree["volume_ml"] for name, tree in after.items()} == {
        name: tree["volume_ml"] for name, tree in before.items()
    }
    assert LiverAnatomy.load(folder).edited_since(read_summary(folder)) == set()
    hepatree.write_volume(case(1).vessels, folder / "vessels.nii.gz")
    assert LiverAnatomy.load(folder).edited_since(read_summary(folder)) == {"vessels"}
