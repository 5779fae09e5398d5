"""From what a user asks for to what a run does."""

import math
from dataclasses import dataclass, replace
from typing import Any

from hepatree.errors import InputError
from hepatree.io.datasets import DataSet
from hepatree.io.files import PathLike
from hepatree.learning.learner import Role
from hepatree.learning.methods import METHODS, Method, Needs
from hepatree.learning.presets import PRESETS, Preset
from hepatree.learning.run import Settings
from hepatree.nets.model import Model, bundled_model
from hepatree.prepare.framing import Target
from hepatree.prepare.slice_framing import PAPER_CHANNELS, SliceFraming

SCRATCH, BUNDLED, OTHER_MODEL = "scratch", "bundled", "model"
# Weights that are good already should move less.
_FINE_TUNING_RATE = 0.25
# On a few clean cases, a long run of auto only drifts away from the bundled weights.
_MIN_AUTO_STEPS, _AUTO_STEPS_PER_CASE = 500, 250


def new_settings(asked: dict[str, Any], clean_cases: int | None = None) -> Settings:
    """Fill in the defaults, and check each setting."""
    settings = replace(Settings("auto", "fast", None, SCRATCH, 0, None, None), **asked)
    for kind, table in (("method", METHODS), ("preset", PRESETS)):
        if (name := getattr(settings, kind)) not in table:
            raise InputError(f"there is no {kind} {name!r}. Choose from: {', '.join(table)}")
    if "steps" in asked and "minutes" in asked:
        raise InputError("give either --steps or --minutes, not both")
    for name in ("steps", "minutes"):
        if not 0 < asked.get(name, 1) < math.inf:
            raise InputError(f"--{name} must be above 0, but it is {asked[name]}")
    if not 0 <= settings.seed < 2**63:
        raise InputError(f"--seed must be from 0 to 2^63 - 1, but it is {settings.seed}")

    method, preset = METHODS[settings.method], PRESETS[settings.preset]
    if settings.channels is not None and not (preset.framing.in_slices and settings.channels in PAPER_CHANNELS):
        raise InputError(f"--channels is i, p or c, and goes with --preset paper; got {settings.channels!r}")
    if method.architecture and not preset.framing.in_slices:
        raise InputError(f"{settings.method} is a 2D network, so it needs --preset paper")
    if preset.framing.target is not Target.VESSELS and settings.method not in ("auto", "supervised"):
        raise InputError(f"the preset {settings.preset} goes with the method supervised or auto")
    if "start" not in asked and settings.method == "auto" and not preset.framing.in_slices:
        settings = replace(settings, start=BUNDLED)
    steps = preset.steps
    if clean_cases and (settings.method, settings.preset, settings.start) == ("auto", "fast", BUNDLED):
        steps = min(max(_AUTO_STEPS_PER_CASE * clean_cases, _MIN_AUTO_STEPS), steps)
    return replace(
        settings,
        channels=settings.channels or (SliceFraming.paper_channels if preset.framing.in_slices else None),
        steps=None if settings.minutes else settings.steps or steps,
    )


def resumed_settings(stored: Settings, asked: dict[str, Any]) -> Settings:
    for name, value in asked.items():
        if value != (was := getattr(stored, name)):
            started = f"with --{name} {was}" if was is not None else f"without --{name}"
            raise InputError(f"the run was started {started}, so it cannot go on with --{name} {value}")
    return stored


@dataclass(frozen=True)
class Plan:
    method: Method
    preset: Preset
    data_sets: dict[Role, DataSet]
    ignored: list[Role]  # Given, but of no use to the method.

    @staticmethod
    def preset_of(settings: Settings) -> Preset:
        preset = PRESETS[settings.preset]
        rate = preset.optimisation.rate * (1 if settings.start == SCRATCH else _FINE_TUNING_RATE)
        return replace(
            preset,
            framing=SliceFraming(settings.channels) if settings.channels else preset.framing,
            architecture=METHODS[settings.method].architecture or preset.architecture,
            optimisation=replace(preset.optimisation, rate=rate),
        )

    @classmethod
    def of(cls, settings: Settings, given: dict[Role, DataSet]) -> "Plan":
        method, preset = METHODS[settings.method], cls.preset_of(settings)
        if method.needs is Needs.SCANS and len(given) == 1:
            raise InputError(f"the method {settings.method} needs --noisy or --unlabelled")
        if method.needs in (Needs.NOISY_LABELS, Needs.NOISY_LABELS_AND_SCANS) and Role.NOISY not in given:
            raise InputError(f"the method {settings.method} needs --noisy")
        usable = {Needs.NOTHING: [Role.CLEAN], Needs.NOISY_LABELS: [Role.CLEAN, Role.NOISY]}.get(
            method.needs, list(Role)
        )
        if preset.framing.target is not Target.VESSELS:
            usable = [Role.CLEAN]
        used = {role: data_set for role, data_set in given.items() if role in usable}
        if len(used) == 1 and method.needs is Needs.WHATEVER_IS_GIVEN:
            method = method.on_clean_cases()
        if preset.framing.target is not Target.VESSELS:
            method = method.for_other_structures()
        elif not preset.multiclass:
            method = method.without_trees()
        return cls(method, preset, used, [role for role in given if role not in used])

    def with_normalisation(self, normalised: bool) -> "Plan":
        """A run keeps that of the network that it starts from."""
        architecture = replace(self.preset.architecture, normalised=normalised)
        return replace(self, preset=replace(self.preset, architecture=architecture))

    def reads_labels(self, role: Role) -> bool:
        return role is Role.CLEAN or (role is Role.NOISY and self.method.needs is not Needs.SCANS)

    def starting_model(self, start: Model | PathLike) -> Model | None:
        if start == SCRATCH:
            return None
        if start == BUNDLED:
            start = bundled_model(self.preset.framing.target)
        model = start if isinstance(start, Model) else Model.load(start)
        if (model.architecture, model.framing) != (self.preset.architecture, self.preset.framing):
            raise InputError(
                f"--start: the model {model.name} was made under another preset, so its weights do not fit"
            )
        return model
