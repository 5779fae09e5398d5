import csv
import json
from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy import stats
from shapes import restack, tube_case
from test_train import interrupt_during

import hepatree
from hepatree import Case, InputError, compare
from hepatree.inference.analysis import analyse
from hepatree.learning.trainer import Trainer
from hepatree.metrics.standings import METRICS, standings
from hepatree.nets.model import Models

pytestmark = pytest.mark.usefixtures("tiny")


def cases(*seeds):
    return [Case(f"case{seed}", *tube_case(seed)) for seed in seeds]


def in_disguise(case):
    return replace(case, name="alias", ct=restack(case.ct, (1, 0, 2), (1, 0, 1)))


def test_standings_pair_the_cases_and_average_the_seeds():
    dice = {"a": [[0.5, 0.6, 0.7], [0.5, 0.6, 0.7]], "b": [[0.52, 0.63, 0.78], [0.54, 0.65, 0.80]]}
    records = [
        {"method": method, "seed": seed, "case": f"p{case}", "steps": 10, **dict.fromkeys(METRICS, score)}
        for method, seeds in dice.items()
        for seed, scores in enumerate(seeds)
        for case, score in list(enumerate(scores))[:: 1 if method == "a" else -1]
    ]
    first, second = standings(records)
    assert (first.mean["dice"], first.sd["dice"], first.seed_sd) == pytest.approx((0.6, 0.1, 0))
    assert (second.difference, second.seed_sd) == pytest.approx((0.16 / 3, 0.02 / 2**0.5))
    assert second.interval == pytest.approx(
        tuple(stats.ttest_rel([0.53, 0.64, 0.79], dice["a"][0]).confidence_interval())
    )


def test_each_patient_is_tested_once_and_never_trained_on_meanwhile(tmp_path):
    clean = cases(0, 1, 2)
    board = compare(clean, tmp_path, ["supervised", "mix"], noisy=[*cases(3), in_disguise(clean[0])], folds=3, steps=2)
    assert sorted(record["case"] for record in board.records) == sorted(2 * ["case0", "case1", "case2"])
    for fold in json.loads((tmp_path / "plan.json").read_text())["folds"]:
        names = {role: {name for name, *_ in listed} for role, listed in fold.items()}
        assert not names["test"] & names["clean"]
        assert ("alias" in names["noisy"]) == ("case0" not in names["test"])
    with (tmp_path / "table.csv").open() as file:
        assert [row["method"] for row in csv.DictReader(file)] == ["supervised", "mix"]
    assert (tmp_path / "table.md").read_text().strip() == board.as_markdown()
    assert (tmp_path / "plot.png").read_bytes().startswith(b"\x89PNG")
    assert not list(tmp_path.rglob("*.npy"))


def test_a_test_scan_among_the_training_cases_is_refused(tmp_path):
    with pytest.raises(InputError, match="test case alias is the same scan as the clean case case0"):
        compare(cases(0, 1), tmp_path, ["supervised"], test=[in_disguise(cases(0)[0])], steps=1)


def test_an_interrupted_comparison_carries_on_and_repeats_nothing(tmp_path, monkeypatch):
    def run(methods, **settings):
        return compare(cases(0), tmp_path, methods, test=cases(1), **{"steps": 4, **settings})

    with monkeypatch.context() as patch:
        interrupt_during(3, patch)
        with pytest.raises(KeyboardInterrupt):
            run(["supervised"])
    taken, step = [], Trainer.step
    monkeypatch.setattr(Trainer, "step", lambda self, number, done: taken.append(number) or step(self, number, done))
    run(["supervised"])
    board = run(["supervised", "bundled"], seeds=2)
    assert taken == [3, 0, 1, 2, 3]
    assert [(row.method, row.steps) for row in board.standings] == [("supervised", 4), ("bundled", 0)]
    with pytest.raises(InputError, match="other settings"):
        run(["supervised"], steps=5)


@pytest.mark.parametrize(
    ("methods", "settings", "cause"),
    [
        (["supervised", "best"], {}, "no method 'best'"),
        (["supervised:x"], {}, "option 'x'"),
        (["supervised", "mtcl"], {"folds": 2}, "needs --noisy"),
        (["supervised"], {}, "number of clean scans, 2, but it is 5"),
        (["supervised"], {"folds": 2, "test": "elsewhere"}, "not both"),
    ],
)
def test_a_faulty_request_is_refused_before_any_training(tmp_path, methods, settings, cause):
    with pytest.raises(InputError, match=cause):
        compare(cases(0, 1), tmp_path / "out", methods, steps=1, **settings)
    assert not (tmp_path / "out").exists()


def test_existing_models_are_rows_but_never_on_scans_that_they_learned_from(tmp_path):
    model = hepatree.train(cases(0), tmp_path / "run", method="supervised", steps=2)
    board = compare(cases(0), tmp_path / "out", ["bundled", str(tmp_path / "run"), model], test=cases(1, 2), seeds=2)
    bundled, by_path, loaded = board.standings
    assert (by_path.method, by_path.steps, by_path.mean) == (str(tmp_path / "run"), 0, loaded.mean)
    scores = []
    for case in cases(1, 2):
        unrooted = analyse(case.ct, {"liver": case.liver}, Models(), torch.device("cpu"), wanted=[]).anatomy
        scores.append(hepatree.evaluate(unrooted.vessels, case.vessels).mean)
    assert bundled.trees["portal_dice"] == pytest.approx(np.mean([each.portal.dice for each in scores]), abs=0.01)
    assert "| Portal Dice | Hepatic Dice | Right tree |" in board.as_markdown()
    with pytest.raises(InputError, match="learned from the test case alias"):
        compare(cases(1), tmp_path / "leak", [model], test=[in_disguise(cases(0)[0])])
