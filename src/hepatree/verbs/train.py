"""Training a model from clean labels and, if there are any, noisy ones."""

import math
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import torch
from filelock import FileLock, Timeout

from hepatree import __version__
from hepatree.errors import InputError, Problems
from hepatree.inference.liver import find_liver
from hepatree.io.datasets import DataSet, find_cases
from hepatree.io.files import PathLike, refuse_to_overwrite, write_json
from hepatree.learning.loop import run_loop
from hepatree.learning.methods import METHODS, Method
from hepatree.learning.patches import Pool
from hepatree.learning.presets import PRESETS
from hepatree.learning.run import (
    CHECKPOINT_FILE,
    CURVES_PICTURE,
    CURVES_TABLE,
    SETTINGS_FILE,
    Checkpoint,
    History,
    Settings,
)
from hepatree.learning.step import Role
from hepatree.learning.trainer import Trainer
from hepatree.nets.device import choose_device, fastest_dtype
from hepatree.nets.model import MODEL_FILE, Model
from hepatree.prepare.cache import PreparedCase
from hepatree.prepare.intake import Intake
from hepatree.progress import say
from hepatree.report.curves import draw_curves

_SCRATCH = ".hepatree-scratch"


def train(
    clean: DataSet,
    out: PathLike,
    *,
    noisy: DataSet | None = None,
    method: str | None = None,
    preset: str | None = None,
    steps: int | None = None,
    minutes: float | None = None,
    seed: int | None = None,
    resume: bool = False,
    device: str | None = None,
    cache: PathLike | None = None,
    quiet: bool = False,
) -> Model:
    """Train, write the run to the folder `out`, and return its model.

    With `resume`, settings that are left out are those of the run. `cache` is a folder that keeps
    the prepared cases for other runs.
    """
    run, where = Path(out), choose_device(device)
    asked = {"method": method, "preset": preset, "seed": seed, "steps": steps, "minutes": minutes}
    asked = {name: value for name, value in asked.items() if value is not None}
    checkpoint = Checkpoint.load(run) if resume else None
    settings = _resumed_settings(checkpoint.settings, asked) if checkpoint else _new_settings(asked, noisy is not None)
    if not resume:
        if (run / CHECKPOINT_FILE).exists():
            raise InputError(f"{run} holds a run already. Go on with --resume, or choose another output folder")
        refuse_to_overwrite(run, [MODEL_FILE, SETTINGS_FILE, CURVES_TABLE, CURVES_PICTURE])
    row, layout = METHODS[settings.method], PRESETS[settings.preset]
    data_sets = _data_sets(settings.method, clean, noisy, quiet)

    with _scratch_of(run) as scratch, torch.random.fork_rng([where] if where.type == "cuda" else []):
        intake = Intake(layout.framing, Path(cache) if cache else scratch, lambda ct: find_liver(ct, where))
        cases = _prepare(intake, data_sets, row, quiet)
        data = {str(role): [case.digest for case in cases[role]] for role in cases}
        pools = {role: Pool(cases[role], scratch / role) for role in cases}
        trainer = Trainer(row, layout, pools, settings.seed, where)
        history = History([term.__name__ for term in row.terms])
        if checkpoint:
            if checkpoint.data != data:
                raise InputError(f"{run} was trained on other cases or labels than these, so it cannot go on with them")
            trainer.load_state_dict(checkpoint.state)
            history = checkpoint.history
        facts = {**asdict(settings), "cases": {role: len(digests) for role, digests in data.items()}}

        def save() -> None:
            Checkpoint(settings, data, history, trainer.state_dict()).save(run)
            hardware = {"device": where.type, "precision": str(fastest_dtype(where)).removeprefix("torch.")}
            write_json({**facts, **hardware, "resolved": asdict(layout), "version": __version__}, run / SETTINGS_FILE)
            history.write_csv(run / CURVES_TABLE)
            if history.steps:
                draw_curves(history.losses, f"{settings.method}, {settings.preset} preset", run / CURVES_PICTURE)

        run_loop(trainer, settings, history, save, quiet)
        facts |= {"steps_taken": history.steps, "seconds": round(history.seconds, 1)}
        network = trainer.student.cpu().eval()
        model = Model(network, layout.architecture, layout.framing, trainer.classes, settings.method, facts)
        model.save(run / MODEL_FILE)
    return model


def _new_settings(asked: dict[str, Any], has_noisy: bool) -> Settings:
    settings = replace(Settings("mtcl" if has_noisy else "supervised", "fast", 0, None, None), **asked)
    for kind, name, table in (("method", settings.method, METHODS), ("preset", settings.preset, PRESETS)):
        if name not in table:
            raise InputError(f"there is no {kind} {name!r}. Choose from: {', '.join(table)}")
    if "steps" in asked and "minutes" in asked:
        raise InputError("give either --steps or --minutes, not both")
    for name in ("steps", "minutes"):
        if not 0 < asked.get(name, 1) < math.inf:
            raise InputError(f"--{name} must be above 0, but it is {asked[name]}")
    if not 0 <= settings.seed < 2**63:
        raise InputError(f"--seed must be from 0 to 2^63 - 1, but it is {settings.seed}")
    return settings if settings.minutes else replace(settings, steps=settings.steps or PRESETS[settings.preset].steps)


def _resumed_settings(stored: Settings, asked: dict[str, Any]) -> Settings:
    for name, value in asked.items():
        if value != (was := getattr(stored, name)):
            started = f"with --{name} {was}" if was is not None else f"without --{name}"
            raise InputError(f"the run was started {started}, so it cannot go on with --{name} {value}")
    return stored


def _data_sets(method: str, clean: DataSet, noisy: DataSet | None, quiet: bool) -> dict[Role, DataSet]:
    if not METHODS[method].reads_noisy_scans:
        if noisy is not None:
            say(f"The method {method} learns from the clean cases alone; --noisy is not read.", quiet)
        return {Role.CLEAN: clean}
    if noisy is None:
        raise InputError(f"the method {method} needs --noisy")
    return {Role.CLEAN: clean, Role.NOISY: noisy}


def _prepare(
    intake: Intake, data_sets: dict[Role, DataSet], row: Method, quiet: bool
) -> dict[Role, list[PreparedCase]]:
    problems = Problems()
    prepared = {}
    for role, data_set in data_sets.items():
        with problems.gather():
            labelled = role is Role.CLEAN or row.reads_noisy_labels
            prepared[role] = intake.prepare_all(find_cases(data_set), labelled, problems, quiet)
    problems.raise_all()
    if not any(case.has_marks for case in prepared[Role.CLEAN]):
        raise InputError("every clean label is empty, so there is nothing to learn from")
    return prepared


@contextmanager
def _scratch_of(run: Path) -> Iterator[Path]:
    """A folder for copies of the scans. It goes when training ends: a run that is passed on holds no image."""
    is_new, scratch = not run.exists(), run / _SCRATCH
    scratch.mkdir(parents=True, exist_ok=True)
    lock = FileLock(scratch / "lock", timeout=0)
    try:
        lock.acquire()
    except Timeout:
        raise InputError(f"{run}: another process is training this run") from None
    try:
        yield scratch
    finally:
        lock.release()
        shutil.rmtree(scratch, ignore_errors=True)
        if is_new:
            with suppress(OSError):
                run.rmdir()
