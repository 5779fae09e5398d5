"""A trained network with all that inference needs."""

import hashlib
import math
import os
from collections.abc import Mapping, Sequence
from copy import deepcopy
from dataclasses import asdict, dataclass, field
from functools import cache
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import torch
from torch import Tensor

from hepatree.errors import InputError
from hepatree.geometry.voxels import Array
from hepatree.io.files import PathLike
from hepatree.nets.architecture import Architecture
from hepatree.nets.device import fastest_dtype
from hepatree.nets.network import Network
from hepatree.nets.slices import predict_slices
from hepatree.nets.tensor_file import read_tensors, write_tensors
from hepatree.prepare.framing import Framing, Target, View
from hepatree.prepare.stored_framings import framing_from_json

MODEL_FILE = "model.safetensors"


@dataclass(eq=False)
class Model:
    """Load one with `Model.load` to segment many scans without reading it again."""

    network: Network = field(repr=False)
    architecture: Architecture
    framing: Framing
    classes: int  # With the background. A vessel model has 3 if it tells the trees apart.
    threshold: float  # The probability above which a voxel is vessel, or liver.
    name: str
    training: dict[str, Any]
    _frozen: dict[torch.device, Network] = field(default_factory=dict, init=False, repr=False)

    @classmethod
    def load(cls, path: PathLike) -> "Model":
        """Read a run's folder, or its model.safetensors."""
        path = Path(path)
        if path.is_dir():
            if not (path / MODEL_FILE).exists():
                raise InputError(f"{path}: it holds no {MODEL_FILE}. If training was stopped, finish it with --resume")
            path /= MODEL_FILE
        weights, about = read_tensors(path, "model")
        try:
            architecture, framing = Architecture.from_json(about["architecture"]), framing_from_json(about["framing"])
            with torch.random.fork_rng([]):
                network = architecture.build(framing.channels, about["classes"]).eval()
            network.load_state_dict(weights)
            return cls(
                network, architecture, framing, *(about[key] for key in ("classes", "threshold", "name", "training"))
            )
        except InputError:
            raise
        except (KeyError, TypeError, ValueError, RuntimeError) as error:
            raise InputError(f"{path}: the model's weights and description do not fit together") from error

    def save(self, path: PathLike) -> None:
        about = {
            "architecture": asdict(self.architecture),
            "framing": self.framing.as_json(),
            "classes": self.classes,
            "threshold": self.threshold,
            "name": self.name,
            "training": self.training,
        }
        write_tensors(Path(path), "model", self.network.state_dict(), about)

    @property
    def digest(self) -> str:
        weights = torch.cat([weight.detach().flatten().float() for weight in self.network.parameters()])
        return hashlib.sha256(weights.numpy().tobytes()).hexdigest()[:16]

    @property
    def scans(self) -> list[str]:
        """The digests of the scans that it learned from, as far as they are known."""
        return list(self.training.get("scans", []))

    @property
    def two_trees(self) -> bool:
        return self.classes == 3

    @property
    def threshold_log_odds(self) -> float:
        return math.log(self.threshold / (1 - self.threshold))

    def frozen(self, device: torch.device) -> Network:
        """A copy for inference, in the device's fastest precision."""
        if device not in self._frozen:
            self._frozen[device] = deepcopy(self.network).eval().requires_grad_(False).to(device, fastest_dtype(device))
        return self._frozen[device]

    def input_for(self, view: View, device: torch.device) -> Tensor:
        images, inside = torch.from_numpy(view.images).to(device), torch.from_numpy(view.inside).to(device)
        return self.framing.network_input(images, inside, view.centre, view.spread, fastest_dtype(device))[None]

    def logits(self, view: View, device: torch.device, point: Array | None = None) -> Tensor:
        """The class is the first axis. A 3D network takes the whole view in one pass. `point` is an index into it."""
        network = self.frozen(device)
        with torch.inference_mode():
            image = self.input_for(view, device)
            if point is not None:
                self.framing.mark_point(image[0], point)
            if not self.framing.in_slices:
                logits: Tensor = network(image)[0]
                return logits
            liver_slices = torch.from_numpy(np.flatnonzero(view.inside.any(axis=(0, 1))))
            return predict_slices(network, image[0], liver_slices, self.classes)


@cache
def bundled_model(target: Target) -> Model:
    return Model.load(Path(__file__).parents[1] / "models" / f"{target}.safetensors")


def vessel_model(model: Model | PathLike | None) -> Model:
    if model is None:
        return bundled_model(Target.VESSELS)
    loaded = model if isinstance(model, Model) else Model.load(model)
    if loaded.framing.target is not Target.VESSELS:
        found = "livers" if loaded.framing.target is Target.LIVER else loaded.framing.target
        raise InputError(f"{loaded.name if loaded is model else model}: this model finds {found}, not vessels")
    return loaded


@dataclass(frozen=True)
class Models:
    """A model for each target: the user's own, and otherwise the bundled one."""

    own: Mapping[Target, Model] = field(default_factory=dict)

    @classmethod
    def of(cls, given: "ModelChoice") -> "Models":
        listed = [] if given is None else [given] if isinstance(given, Model | str | os.PathLike) else given
        own: dict[Target, Model] = {}
        for model in (each if isinstance(each, Model) else Model.load(each) for each in listed):
            if own.setdefault(model.framing.target, model) is not model:
                raise InputError(f"--model names two models for the {model.framing.target}. Give one")
        return cls(own)

    def __getitem__(self, target: Target) -> Model:
        return self.own.get(target) or bundled_model(target)

    @property
    def digest(self) -> str:
        """Of the vessel model, and of the user's other ones."""
        return "".join(self[target].digest for target in Target if target in self.own or target is Target.VESSELS)


ModelChoice: TypeAlias = Model | PathLike | Sequence[Model | PathLike] | None
