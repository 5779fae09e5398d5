"""A run's settings and progress, and its folder."""

import csv
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from hepatree.errors import InputError
from hepatree.geometry.voxels import Array
from hepatree.io.files import atomic_file
from hepatree.nets.tensor_file import read_tensors, write_tensors

CHECKPOINT_FILE = "checkpoint.safetensors"
SETTINGS_FILE = "settings.json"
CURVES_TABLE, CURVES_PICTURE = "curves.csv", "curves.png"


@dataclass(frozen=True)
class Settings:
    method: str
    preset: str
    channels: str | None
    start: str
    seed: int
    steps: int | None
    minutes: float | None

    def share_done(self, steps: int, seconds: float) -> float:
        if self.steps is not None:
            return steps / self.steps
        assert self.minutes is not None
        return seconds / (60 * self.minutes)


@dataclass
class History:
    """A row for each step taken: the seconds of training so far, then each term's loss."""

    terms: list[str]
    rows: list[list[float]] = field(default_factory=list)

    @property
    def steps(self) -> int:
        return len(self.rows)

    @property
    def seconds(self) -> float:
        return self.rows[-1][0] if self.rows else 0.0

    @property
    def losses(self) -> dict[str, Array]:
        return dict(zip(self.terms, np.array(self.rows).reshape(-1, len(self.terms) + 1).T[1:], strict=True))

    def for_terms(self, terms: list[str]) -> "History":
        """A run of an earlier version may lack a term. It counts as switched off until now."""
        columns = [self.terms.index(term) + 1 if term in self.terms else None for term in terms]
        return History(terms, [[row[0], *(row[n] if n else np.nan for n in columns)] for row in self.rows])

    def write_csv(self, path: Path) -> None:
        with atomic_file(path) as partial, partial.open("w", newline="", encoding="utf-8") as file:
            table = csv.writer(file)
            table.writerow(["step", "seconds", *self.terms])
            for step, row in enumerate(self.rows, start=1):
                table.writerow([step, *("" if np.isnan(value) else f"{value:.5g}" for value in row)])


@dataclass(frozen=True)
class Checkpoint:
    settings: Settings
    inputs: dict[str, list[str]]  # The digests of the cases' volumes, by role.
    classes: int
    history: History
    state: dict[str, Tensor]
    normalised: bool

    def save(self, run: Path) -> None:
        tensors = {**self.state, "history": torch.tensor(self.history.rows, dtype=torch.float64)}
        about: dict[str, Any] = {
            "settings": asdict(self.settings),
            "inputs": self.inputs,
            "classes": self.classes,
            "terms": self.history.terms,
            "normalised": self.normalised,
        }
        write_tensors(run / CHECKPOINT_FILE, "checkpoint", tensors, about)

    @classmethod
    def load(cls, run: Path) -> "Checkpoint":
        if not (run / CHECKPOINT_FILE).exists():
            raise InputError(f"{run}: there is no {CHECKPOINT_FILE} to resume from. Leave out --resume to start a run")
        state, about = read_tensors(run / CHECKPOINT_FILE, "checkpoint")
        if not about.get("inputs"):
            raise InputError(f"{run}: hepatree 0.1 stopped this run. Finish it with version 0.1 or 0.2, or start anew")
        history = History(about["terms"], state.pop("history").tolist())
        return cls(
            Settings(**about["settings"]),
            about["inputs"],
            about["classes"],
            history,
            state,
            about.get("normalised", False),
        )
