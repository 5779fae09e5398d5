"""What a run holds, and one step of it."""

import warnings
from collections.abc import Mapping
from copy import deepcopy
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from hepatree.learning.learner import Learner, Role
from hepatree.learning.methods import Method, Partner, Term
from hepatree.learning.offsets import LabelOffsets
from hepatree.learning.patches import Pool, Sampler
from hepatree.learning.presets import Preset
from hepatree.learning.step import Step
from hepatree.nets.model import Model
from hepatree.nets.network import Network

TEACHER_DECAY = 0.99


class _Objective(nn.Module):
    """The terms of a step as one forward pass, which is what DistributedDataParallel wraps."""

    def __init__(self, trained: list[nn.Module]) -> None:
        super().__init__()
        self.trained = nn.ModuleList(trained)

    def forward(self, step: Step, terms: list[Term]) -> list[Tensor]:
        return [term(step) for term in terms]


class Trainer:
    def __init__(
        self,
        method: Method,
        preset: Preset,
        pools: dict[Role, Pool],
        classes: int,
        seed: int,
        device: torch.device,
        start: Model | None = None,
        from_scratch: bool = True,
    ) -> None:
        self.method, self.preset, self.pools, self.seed, self.device = method, preset, pools, seed, device
        self.classes, self.team = classes, pools[Role.CLEAN].team
        torch.manual_seed(seed)
        self.student = self._new_learner(start)
        self.start = deepcopy(self.student.network) if method.start_counts_as_cases and not from_scratch else None
        self.partner: Learner | None = None
        if method.partner is Partner.TWIN:
            self.partner = self._new_learner(start)
        elif method.partner is Partner.TEACHER:
            # It stays in training mode, as the authors' does, so batch norm takes each batch's own statistics.
            self.partner = deepcopy(self.student).requires_grad_(False)
        trained = [self.student, *([self.partner] if self.partner and method.partner is Partner.TWIN else [])]
        self.optimisers = preset.optimisation.make([weight for each in trained for weight in each.parameters()])
        self.offsets = None
        if preset.label_offsets:
            self.offsets = LabelOffsets({role: len(pool.cases) for role, pool in pools.items()}).to(device)
            self.optimisers.append(torch.optim.Adam(self.offsets.parameters(), self.offsets.rate(preset.batch // 2)))
        self.objective: nn.Module = _Objective([*trained, *([self.offsets] if self.offsets else [])])
        if self.team.size > 1:
            # It is about the strides of 1 × 1 kernels, which make no difference.
            warnings.filterwarnings("ignore", "Grad strides do not match bucket view strides")
            self.objective = nn.parallel.DistributedDataParallel(self.objective)
        self.sampler = Sampler(preset.framing, preset.patch, preset.augmentation, device)

    def _new_learner(self, start: Model | None) -> Learner:
        network = self.preset.architecture.build(self.preset.framing.channels, self.classes)
        if start:
            network.load_state_dict(start.network.state_dict())
        return Learner(network, self.method.pyramid, self.method.auxiliaries).to(self.device)

    def draw(self, number: int) -> Step:
        # All randomness follows from the seed and the step's number, so a resumed run needs no saved generator.
        rng = np.random.default_rng([self.seed, number, self.team.rank])
        torch.manual_seed(int(rng.integers(2**62)))
        count = self.preset.batch // min(len(self.pools), 2)
        batches = {role: self.sampler.draw(pool, count, rng) for role, pool in self.pools.items()}
        image_channels = self.preset.framing.image_channels
        has_twin = self.method.partner is Partner.TWIN
        return Step(batches, self.student, self.partner, image_channels, rng, has_twin, self.method.mixes, self.offsets)

    def step(self, number: int, done: float) -> Tensor:
        """Take step `number`, a share `done` into the run. Returns each term's loss, NaN if it is switched off."""
        step = self.draw(number)
        weights = {term: schedule(done) for term, schedule in self.method.terms.items()}
        active = [term for term, weight in weights.items() if weight > 0]
        losses = dict(zip(active, self.objective(step, active), strict=True))
        torch.stack([weights[term] * loss for term, loss in losses.items()]).sum().backward()
        for optimiser in self.optimisers:
            for group in optimiser.param_groups:
                group["lr"] = optimiser.defaults["lr"] * self.preset.optimisation.share_of_rate(done)
            optimiser.step()
            optimiser.zero_grad()
        # Batch norm's statistics come from each process's own batch.
        buffers = [*self.student.buffers(), *(self.partner.buffers() if self.partner else [])]
        self.team.average([buffer for buffer in buffers if buffer.is_floating_point()])
        if self.partner and self.method.partner is Partner.TEACHER:
            update_moving_average(self.partner, self.student, decay=min(TEACHER_DECAY, 1 - 1 / (number + 1)))
        off = torch.full((), torch.nan, device=self.device)
        return torch.stack([losses.get(term, off).detach() for term in weights])

    def result(self) -> Network:
        """A few clean cases pull weights further than they can vouch for, so some methods go part of the way back."""
        network = deepcopy(self.student.network)
        if self.start is not None:
            cases = len(self.pools[Role.CLEAN].cases)
            update_moving_average(
                network, self.start, decay=max(cases / (cases + self.method.start_counts_as_cases), 0.5)
            )
        return network.cpu().eval()

    def state_dict(self) -> dict[str, Tensor]:
        parts: dict[str, Mapping[str, Tensor]] = {name: part.state_dict() for name, part in self._parts().items()}
        for n, optimiser in enumerate(self.optimisers):
            parts |= {f"optimiser{n}.{index}": state for index, state in optimiser.state_dict()["state"].items()}
        return {f"{part}/{name}": tensor for part, state in parts.items() for name, tensor in state.items()}

    def load_state_dict(self, tensors: Mapping[str, Tensor]) -> None:
        parts: dict[str, dict[str, Tensor]] = {}
        for key, tensor in tensors.items():
            part, name = key.split("/")
            parts.setdefault(part, {})[name] = tensor
        for name, holder in self._parts().items():
            # An earlier checkpoint may lack the offsets, and auto's coarse heads.
            fresh = {key: each for key, each in holder.state_dict().items() if key.startswith(("offsets", "coarse"))}
            holder.load_state_dict(fresh | parts.get(name, {}))
        for n, optimiser in enumerate(self.optimisers):
            state = {int(key.split(".")[1]): part for key, part in parts.items() if key.startswith(f"optimiser{n}.")}
            optimiser.load_state_dict({**optimiser.state_dict(), "state": state})

    def _parts(self) -> dict[str, Any]:
        networks = {"student": self.student, "partner": self.partner, "start": self.start, "offsets": self.offsets}
        return {name: network for name, network in networks.items() if network is not None} | {
            f"{role}_labels": pool.labels for role, pool in self.pools.items()
        }


@torch.no_grad()
def update_moving_average(average: nn.Module, latest: nn.Module, decay: float) -> None:
    for own, other in zip(average.parameters(), latest.parameters(), strict=True):
        own.lerp_(other, 1 - decay)
