"""Muon (Jordan et al. 2024) for the convolutions, and Adam for the rest.

torch's own Muon takes only matrices and always computes in bfloat16, which most CPUs emulate.
"""

import torch
from torch import Tensor, nn

from hepatree.nets.device import fastest_dtype

_MOMENTUM = 0.9
_NEWTON_SCHULZ = (3.4445, -4.7750, 2.0315)


class Muon(torch.optim.Optimizer):
    """Momentum, made orthogonal before it is applied, and scaled to the size of an Adam step."""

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


def make_optimisers(network: nn.Module, rate: float, weight_decay: float) -> list[torch.optim.Optimizer]:
    kernels = [weight for weight in network.parameters() if weight.dim() > 2 and weight.shape[-1] > 1]
    others = [weight for weight in network.parameters() if not any(weight is kernel for kernel in kernels)]
    return [Muon(kernels, rate, weight_decay), torch.optim.Adam(others, rate, foreach=True)]
