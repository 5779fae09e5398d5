"""A trained network with all that inference needs."""

from dataclasses import asdict, dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from hepatree.errors import InputError
from hepatree.io.files import PathLike
from hepatree.nets.device import fastest_dtype
from hepatree.nets.tensor_file import read_tensors, write_tensors
from hepatree.nets.unet import Architecture, UNet
from hepatree.prepare.views import Framing, Target, View, network_input

MODEL_FILE = "model.safetensors"


@dataclass(eq=False)
class Model:
    """Load one with `Model.load` to segment many scans without reading it again."""

    network: UNet = field(repr=False)
    architecture: Architecture
    framing: Framing
    classes: int  # 3 if it tells the trees apart, else 2.
    name: str
    training: dict[str, Any]
    _frozen: dict[torch.device, UNet] = field(default_factory=dict, init=False, repr=False)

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
            architecture = Architecture(**about["architecture"] | {"widths": tuple(about["architecture"]["widths"])})
            framing = Framing(Target(about["framing"]["target"]), float(about["framing"]["spacing_mm"]))
            with torch.device("meta"):
                network = UNet(architecture, framing.channels, about["classes"])
            network.load_state_dict(weights, assign=True)
            return cls(
                network.float().eval(), architecture, framing, about["classes"], about["name"], about["training"]
            )
        except (KeyError, TypeError, ValueError, RuntimeError) as error:
            raise InputError(f"{path}: the model's weights and description do not fit together") from error

    def save(self, path: PathLike) -> None:
        about = {
            "architecture": asdict(self.architecture),
            "framing": asdict(self.framing),
            "classes": self.classes,
            "name": self.name,
            "training": self.training,
        }
        write_tensors(Path(path), "model", self.network.state_dict(), about)

    def frozen(self, device: torch.device) -> UNet:
        if device not in self._frozen:
            self._frozen[device] = self.network.for_inference(device, fastest_dtype(device))
        return self._frozen[device]

    def input_for(self, view: View, device: torch.device) -> Tensor:
        intensity, inside = torch.from_numpy(view.intensity).to(device), torch.from_numpy(view.inside).to(device)
        dtype = fastest_dtype(device)
        return network_input(self.framing.target, intensity, inside, view.centre, view.spread, dtype)[None]

    @torch.inference_mode()
    def logits(self, view: View, device: torch.device) -> Tensor:
        """One forward pass over the whole view. The class is the first axis."""
        logits: Tensor = self.frozen(device)(self.input_for(view, device))
        return logits[0]


@cache
def bundled_model(target: Target) -> Model:
    return Model.load(Path(__file__).parents[1] / "models" / f"{target}.safetensors")
