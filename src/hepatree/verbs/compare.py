"""Training several methods on the same folds and seeds, and scoring them on the same cases."""

import json
import os
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain, product, starmap
from pathlib import Path
from typing import Any

from hepatree.errors import InputError, Problems, naming
from hepatree.inference.analysis import analyse
from hepatree.io.datasets import Case, DataSet, find_cases, read_case
from hepatree.io.files import PathLike, refuse_to_overwrite, write_json
from hepatree.io.fingerprints import fingerprint_cases
from hepatree.learning.folds import Fold, cross_validation, fixed_test
from hepatree.learning.learner import Role
from hepatree.learning.methods import METHODS
from hepatree.learning.plan import BUNDLED, SCRATCH, Plan, new_settings
from hepatree.learning.run import Settings
from hepatree.metrics.standings import Standing, standings
from hepatree.nets.device import choose_device
from hepatree.nets.model import Model, Models, bundled_model, vessel_model
from hepatree.prepare.framing import Target
from hepatree.prepare.slice_framing import PAPER_CHANNELS
from hepatree.progress import notify
from hepatree.report.comparison import TABLE_FILES, markdown, write_comparison
from hepatree.structures import VESSELS
from hepatree.team import Team
from hepatree.verbs.evaluate import evaluate
from hepatree.verbs.scratch import scratch_of
from hepatree.verbs.train import train_or_resume

_PLAN_FILE, _SCORES_FILE = "plan.json", "scores.json"
_CLEAN_ONLY = "clean-only"
_DEFAULT_FOLDS = 5


@dataclass(frozen=True)
class Leaderboard:
    records: list[dict[str, Any]]  # One for each method, seed and test case.

    @property
    def standings(self) -> list[Standing]:
        return standings(self.records)

    def as_markdown(self) -> str:
        return markdown(self.standings)

    def save(self, out: PathLike) -> None:
        write_json(self.records, Path(out) / _SCORES_FILE)
        write_comparison(self.standings, Path(out))


@dataclass(frozen=True)
class _Entry:
    """A method and its options, written as in `auto:scratch` or `supervised:p`. Or a model that exists."""

    name: str
    settings: dict[str, Any]
    clean_only: bool = False
    model: Model | None = None

    @classmethod
    def parse(cls, given: PathLike | Model, shared: dict[str, Any]) -> "_Entry":
        if isinstance(given, Model):
            return cls(f"{given.name} {given.digest[:8]}", {}, model=vessel_model(given))
        if (name := str(given)) == BUNDLED:
            return cls(name, {}, model=bundled_model(Target.VESSELS))
        method, *options = name.split(":")
        if not isinstance(given, str) or (method not in METHODS and (Path(name).exists() or os.sep in name)):
            return cls(name, {}, model=vessel_model(name))
        settings = {**shared, "method": method}
        for option in options:
            if option in PAPER_CHANNELS or option in (SCRATCH, BUNDLED):
                settings["channels" if option in PAPER_CHANNELS else "start"] = option
            elif option != _CLEAN_ONLY:
                raise InputError(f"the option {option!r} is none of i, p, c, {SCRATCH}, {BUNDLED} and {_CLEAN_ONLY}")
        if Plan.preset_of(new_settings(settings)).framing.target is not Target.VESSELS:
            raise InputError("compare scores vessels, and this preset finds something else")
        # train would choose the length by the method, and here all get the same.
        return cls(name, settings | {"steps": new_settings(settings).steps}, _CLEAN_ONLY in options)

    @property
    def resolved(self) -> Settings:
        return new_settings({name: value for name, value in self.settings.items() if value is not None})

    def folder(self, fold: int, seed: int) -> Path:
        """A model that exists is scored once, and is known by its weights."""
        if self.model:
            return Path(f"model-{self.model.digest}", f"fold{fold}")
        return Path(self.name.replace(":", "_"), f"fold{fold}-seed{seed}")

    def check(self, fold: Fold) -> None:
        if self.model is None:
            self.plan(fold).starting_model(self.resolved.start)
        elif seen := [each.case.name for each in fold.test if each.scan in self.model.scans]:
            raise InputError(
                f"the model {self.name} learned from the test case {seen[0]}, so it cannot be scored on it"
            )

    def plan(self, fold: Fold) -> Plan:
        roles = [Role.CLEAN] if self.clean_only else list(fold.training)
        return Plan.of(self.resolved, {role: [each.case for each in fold.training[role]] for role in roles})


def compare(
    clean: DataSet,
    out: PathLike,
    methods: Sequence[PathLike | Model],
    *,
    noisy: DataSet | None = None,
    unlabelled: DataSet | None = None,
    folds: int | None = None,
    test: DataSet | None = None,
    seeds: int = 1,
    preset: str = "fast",
    steps: int | None = None,
    minutes: float | None = None,
    device: str | None = None,
    quiet: bool = False,
) -> Leaderboard:
    """Score each run's last weights, by cross-validation on `clean` or on the cases of `test`.

    Every method gets the same number of steps, unless `minutes` is given.
    Called again on the same folder, it carries on where it stopped, and may add methods or seeds.
    """
    folder, team = Path(out), Team.join()
    if folds is not None and test is not None:
        raise InputError("give either --folds or --test, not both")
    if seeds < 1 or not methods:
        raise InputError("a comparison needs at least one method and one seed")
    shared = {"preset": preset, "steps": steps, "minutes": minutes}
    shared = {name: value for name, value in shared.items() if value is not None}
    choose_device(device)
    entries, problems = [], Problems()
    for name in dict.fromkeys(methods):
        with problems.gather(), naming(f"--methods {name}"):
            entries.append(_Entry.parse(name, shared))
    problems.raise_all()

    splits = _split(
        {Role.CLEAN: clean, Role.NOISY: noisy, Role.UNLABELLED: unlabelled}, test, folds, quiet or not team.is_leader
    )
    for entry, fold in product(entries, splits):
        entry.check(fold)
    team.on_leader(lambda: _claim(folder, shared, splits))

    def records_of(seed: int, number: int, entry: _Entry) -> list[dict[str, Any]]:
        fold, run = splits[number - 1], folder / "runs" / entry.folder(number, seed)
        if not (run / _SCORES_FILE).exists():
            notify(f"{entry.name}, fold {number} of {len(splits)}, seed {seed}", quiet)
            model = entry.model or _trained(entry, fold, seed, run, cache, device, quiet or not team.is_leader)
            steps_taken = 0 if entry.model else model.training["steps_taken"]
            facts = {"fold": number, "seed": seed, "steps": steps_taken}
            write_json([facts | _score(model, each.case, device) for each in fold.test], run / _SCORES_FILE)
        return [
            {"method": entry.name, **record, "seed": seed} for record in json.loads((run / _SCORES_FILE).read_bytes())
        ]

    runs = list(product(range(seeds), range(1, len(splits) + 1), entries))
    with scratch_of(folder, team) as cache:
        leaderboard = Leaderboard(list(chain(*team.share_out(lambda share: list(starmap(records_of, share)), runs))))
    team.on_leader(lambda: leaderboard.save(folder))
    return leaderboard


def _split(given: dict[Role, DataSet | None], test: DataSet | None, folds: int | None, quiet: bool) -> list[Fold]:
    problems, sets, tested = Problems(), {}, []
    for role, data_set in given.items():
        if data_set is not None:
            with problems.gather():
                sets[role] = fingerprint_cases(find_cases(data_set), role is Role.CLEAN, quiet)
    if test is not None:
        with problems.gather():
            tested = fingerprint_cases(find_cases(test), True, quiet)
    problems.raise_all()
    return fixed_test(sets, tested) if tested else cross_validation(sets, _DEFAULT_FOLDS if folds is None else folds)


def _claim(folder: Path, shared: dict[str, Any], splits: list[Fold]) -> None:
    """Make sure that whatever the folder holds already belongs to this comparison."""
    described = [
        {
            str(role): [[each.case.name, each.scan, each.labels] for each in cases]
            for role, cases in [*fold.training.items(), ("test", fold.test)]
        }
        for fold in splits
    ]
    plan = {"settings": shared, "folds": described}
    if not (folder / _PLAN_FILE).exists():
        refuse_to_overwrite(folder, ["runs", _SCORES_FILE, *TABLE_FILES])
        write_json(plan, folder / _PLAN_FILE)
    elif (stored := json.loads((folder / _PLAN_FILE).read_bytes())) != plan:
        other = "cases or folds" if stored.get("settings") == shared else f"settings, {stored.get('settings')}"
        raise InputError(f"{folder} holds a comparison with other {other}. Choose another output folder")


def _trained(entry: _Entry, fold: Fold, seed: int, run: Path, cache: Path, device: str | None, quiet: bool) -> Model:
    sets = entry.plan(fold).data_sets
    return train_or_resume(
        sets[Role.CLEAN],
        run,
        noisy=sets.get(Role.NOISY),
        unlabelled=sets.get(Role.UNLABELLED),
        seed=seed,
        cache=cache,
        device=device,
        quiet=quiet,
        **entry.settings,
    )


def _score(model: Model, case: Case, device: str | None) -> dict[str, Any]:
    """No scan is refused here, as `segment` might: a miss must count against the method. Nor do trunks help it."""
    ct, masks = read_case(case, [VESSELS])
    reference = masks.pop(VESSELS)
    with naming(f"test case {case.name}"):
        found = analyse(ct, masks, Models.of(model), choose_device(device), checked=False, wanted=()).anatomy
    return {"case": case.name, **evaluate(found.vessels, reference, within=found.liver).mean.as_json()}
