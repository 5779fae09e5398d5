"""Training a model from clean labels and, if there are any, noisy ones."""

from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

import torch

from hepatree import __version__
from hepatree.errors import InputError, Problems
from hepatree.inference.analysis import find_veins
from hepatree.inference.plausibility import locate_liver, refuse
from hepatree.io.datasets import DataSet, find_cases
from hepatree.io.files import PathLike, refuse_to_overwrite, write_json
from hepatree.learning.learner import Role
from hepatree.learning.loop import run_loop
from hepatree.learning.patches import Pool
from hepatree.learning.plan import BUNDLED, OTHER_MODEL, SCRATCH, Plan, new_settings, resumed_settings
from hepatree.learning.run import (
    CHECKPOINT_FILE,
    CURVES_PICTURE,
    CURVES_TABLE,
    SETTINGS_FILE,
    Checkpoint,
    History,
)
from hepatree.learning.trainer import Trainer
from hepatree.nets.device import choose_device, fastest_dtype
from hepatree.nets.model import MODEL_FILE, Model
from hepatree.prepare.cache import PreparedCase
from hepatree.prepare.intake import CasePreparer
from hepatree.progress import notify
from hepatree.report.curves import draw_curves
from hepatree.team import Team
from hepatree.verbs.scratch import scratch_of


def train(
    clean: DataSet,
    out: PathLike,
    *,
    noisy: DataSet | None = None,
    unlabelled: DataSet | None = None,
    method: str | None = None,
    preset: str | None = None,
    channels: str | None = None,
    start: Model | PathLike | None = None,
    steps: int | None = None,
    minutes: float | None = None,
    seed: int | None = None,
    resume: bool = False,
    unchecked: bool = False,
    device: str | None = None,
    cache: PathLike | None = None,
    quiet: bool = False,
) -> Model:
    """Train, write the run to the folder `out`, and return its model.

    `start` is "scratch", "bundled", or a model. With `resume`, settings that are left out are those
    of the run. `cache` is a folder that keeps the prepared cases for other runs. `unchecked` takes cases
    that a check of plausibility would refuse.
    """
    run, team, where = Path(out), Team.join(), choose_device(device)
    quiet = quiet or not team.is_leader
    resume = (team.was_restarted() and (run / CHECKPOINT_FILE).exists() and not (run / MODEL_FILE).exists()) or resume
    asked = {"method": method, "preset": preset, "channels": channels, "seed": seed, "steps": steps, "minutes": minutes}
    if start is not None:
        asked["start"] = str(start) if start in (SCRATCH, BUNDLED) else OTHER_MODEL
    asked = {name: value for name, value in asked.items() if value is not None}
    checkpoint = Checkpoint.load(run) if resume else None
    settings = (
        resumed_settings(checkpoint.settings, asked) if checkpoint else new_settings(asked, len(find_cases(clean)))
    )
    if not resume:
        if (run / CHECKPOINT_FILE).exists():
            raise InputError(f"{run} holds a run already. Go on with --resume, or choose another output folder")
        refuse_to_overwrite(run, [MODEL_FILE, SETTINGS_FILE, CURVES_TABLE, CURVES_PICTURE])
    given = {Role.CLEAN: clean, Role.NOISY: noisy, Role.UNLABELLED: unlabelled}
    plan = Plan.of(settings, {role: data_set for role, data_set in given.items() if data_set is not None})
    for role in plan.ignored:
        notify(f"The method {settings.method} has no use for --{role}, so those cases are not read.", quiet)
    first = None if checkpoint else plan.starting_model(start or settings.start)
    normalised = (checkpoint or (first or plan.preset).architecture).normalised
    plan = plan.with_normalisation(normalised)

    # The cases of a stopped run have been accepted before.
    doubt = partial(notify, quiet=quiet) if unchecked or checkpoint else refuse
    with scratch_of(run, team) as scratch, torch.random.fork_rng([where] if where.type == "cuda" else []):
        intake = CasePreparer(
            plan.preset.framing,
            plan.preset.multiclass,
            Path(cache or scratch),
            partial(locate_liver, device=where, doubt=doubt),
            partial(find_veins, device=where),
        )
        cases = _prepare(plan, intake, quiet)
        inputs = {str(role): [case.inputs for case in cases[role]] for role in cases}
        if checkpoint and checkpoint.inputs != inputs:
            raise InputError(f"{run} was trained on other cases or labels than these, so it cannot go on with them")
        pools = {role: Pool(cases[role], scratch / role, team) for role in cases}
        labelled_classes, origin = max(pool.classes for pool in pools.values()), checkpoint or first
        classes = origin.classes if origin else labelled_classes
        if classes < labelled_classes:
            raise InputError("--start: that model does not tell the trees apart, but these labels do")
        trainer = Trainer(
            plan.method, plan.preset, pools, classes, settings.seed, where, first, settings.start == SCRATCH
        )
        history = (checkpoint.history if checkpoint else History([])).for_terms(
            [term.__name__ for term in plan.method.terms]
        )
        if checkpoint:
            trainer.load_state_dict(checkpoint.state)
        facts = {**asdict(settings), "cases": {role: len(digests) for role, digests in inputs.items()}}
        hardware = {"device": where.type, "precision": str(fastest_dtype(where)).removeprefix("torch.")}
        described = {
            **facts,
            **hardware,
            "processes": team.size,
            "resolved": asdict(plan.preset) | {"framing": plan.preset.framing.as_json()},
        }
        team.on_leader(lambda: write_json({**described, "version": __version__}, run / SETTINGS_FILE))

        def save() -> None:
            Checkpoint(settings, inputs, classes, history, trainer.state_dict(), normalised).save(run)
            history.write_csv(run / CURVES_TABLE)
            if history.steps:
                draw_curves(history.losses, f"{settings.method}, {settings.preset} preset", run / CURVES_PICTURE)

        run_loop(trainer, settings, history, save, quiet)
        facts |= {"steps_taken": history.steps, "seconds": round(history.seconds, 1)}
        # So that a comparison can refuse to score the model on them.
        facts["scans"] = sorted(
            {case.scan for each in cases.values() for case in each} | set(first.scans if first else [])
        )
        layout, network = plan.preset, trainer.result()
        model = Model(network, layout.architecture, layout.framing, classes, layout.threshold, settings.method, facts)
        team.on_leader(lambda: model.save(run / MODEL_FILE))
    return model


def train_or_resume(clean: DataSet, run: Path, **settings: Any) -> Model:
    """For callers that own the folder: a finished run is loaded, and a stopped one goes on."""
    if (run / MODEL_FILE).exists():
        return Model.load(run)
    return train(clean, run, resume=(run / CHECKPOINT_FILE).exists(), **settings)


def _prepare(plan: Plan, intake: CasePreparer, quiet: bool) -> dict[Role, list[PreparedCase]]:
    problems = Problems()
    prepared = {}
    for role, data_set in plan.data_sets.items():
        with problems.gather():
            prepared[role] = intake.prepare_all(find_cases(data_set), plan.reads_labels(role), quiet)
    problems.raise_all()
    if not any(case.has_marks for case in prepared[Role.CLEAN]):
        raise InputError("every clean label is empty, so there is nothing to learn from")
    return prepared
