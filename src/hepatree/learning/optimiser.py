"""The optimisers and their schedules."""

from dataclasses import dataclass
from enum import StrEnum

import torch
from torch import Tensor, nn

from hepatree.nets.device import fastest_dtype

_MOMENTUM = 0.9
_WARM_UP, _COOL_DOWN = 0.03, 0.7
_NEWTON_SCHULZ = (3.4445, -4.7750, 2.0315)


class Optimiser(StrEnum):
    SGD = "sgd"
    MUON = "muon"  # For the convolutions, with Adam for the rest.


@dataclass(frozen=True)
class Optimisation:
    optimiser: Optimiser
    rate: float
    weight_decay: float

    def make(self, weights: list[nn.Parameter]) -> list[torch.optim.Optimizer]:
        if self.optimiser is Optimiser.SGD:
            return [torch.optim.SGD(weights, self.rate, _MOMENTUM, weight_decay=self.weight_decay)]
        kernels = [weight for weight in weights if weight.dim() > 2 and weight.shape[-1] > 1]
        others = [weight for weight in weights if not any(weight is kernel for kernel in kernels)]
        return [Muon(kernels, self.rate, self.weight_decay), torch.optim.Adam(others, self.rate, foreach=True)]

    def share_of_rate(self, done: float) -> float:
        if self.optimiser is Optimiser.SGD:
            return float((1 - done) ** 0.9)
        return min(0.1 + done / _WARM_UP, 1, (1 - done) / _COOL_DOWN)


class Muon(torch.optim.Optimizer):
    """Momentum, made orthogonal before it is applied (Jordan et al. 2024), and scaled to the size of an Adam step.

    torch's own Muon takes only matrices and always computes in bfloat16, which most CPUs emulate.
    """

    def __init__(self, parameters: list[nn.Parameter], lr: float, weight_decay: float) -> None:
        super().__init__(parameters, {"lr": lr, "weight_decay": weight_decay})

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        for group in self.param_groups:
            for weight in group["params"]:
                state = self.state[weight]
                gradient = weight.grad.movedim(1, -1).flatten(1)
                if not state:
                    state["momentum"] = torch.zeros_like(gradient)
                state["momentum"].lerp_(gradient, 1 - _MOMENTUM)
                update = _orthogonalise(gradient.lerp(state["momentum"], _MOMENTUM))
                weight.mul_(1 - group["lr"] * group["weight_decay"])
                channels_last = weight.movedim(1, -1)
                channels_last.sub_(update.view(channels_last.shape), alpha=0.2 * group["lr"] * update.shape[1] ** 0.5)


def _orthogonalise(matrix: Tensor) -> Tensor:
    a, b, c = _NEWTON_SCHULZ
    matrix = (matrix / (matrix.norm() + 1e-12)).to(fastest_dtype(matrix.device))
    for _ in range(5):
        gram = matrix @ matrix.T
        matrix = torch.addmm(matrix, torch.addmm(gram, gram, gram, beta=b, alpha=c), matrix, beta=a)
    return matrix
