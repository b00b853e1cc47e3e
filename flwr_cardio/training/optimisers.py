"""What takes a site's own steps. Each starts each round afresh, so a site keeps nothing between rounds."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from flwr_cardio.settings import TrainSettings

MOMENTUM = 0.9
# The quintic whose iteration drives every singular value towards 1.
NEWTON_SCHULZ = (3.4445, -4.775, 2.0315)
NEWTON_SCHULZ_STEPS = 4
# The root mean square of a step, in learning rates; about that of AdamW's.
STEP_RMS = 0.2


class Muon:
    """Nesterov momentum with each layer's step made orthogonal, so that rare directions learn as fast as common ones.

    torch's own Muon takes no convolutions, and works in bfloat16, which most CPUs only emulate.
    """

    def __init__(self, weights: Sequence[Tensor], learning_rate: float, weight_decay: float) -> None:
        self._momenta = {weight: torch.zeros_like(weight) for weight in weights}
        self.learning_rate = learning_rate
        self._weight_decay = weight_decay

    @torch.no_grad()
    def step(self) -> None:
        for weight, momentum in self._momenta.items():
            if weight.grad is not None:
                momentum.lerp_(weight.grad, 1 - MOMENTUM)
                direction = orthogonalise(weight.grad.lerp(momentum, MOMENTUM).flatten(1))
                length = self.learning_rate * STEP_RMS * math.sqrt(max(direction.shape))
                weight.mul_(1 - self.learning_rate * self._weight_decay).sub_(
                    direction.reshape_as(weight), alpha=length
                )


def orthogonalise(matrix: Tensor) -> Tensor:
    """The same singular vectors, with singular values near 1."""
    if len(matrix) > matrix.shape[1]:
        return orthogonalise(matrix.T).T
    linear, cubic, quintic = NEWTON_SCHULZ
    matrix = matrix / (matrix.norm() + 1e-7)
    for _ in range(NEWTON_SCHULZ_STEPS):
        gram = matrix @ matrix.T
        matrix = torch.addmm(matrix, torch.addmm(gram, gram, gram, beta=cubic, alpha=quintic), matrix, beta=linear)
    return matrix


def split_for_muon(model: nn.Module) -> tuple[list[nn.Parameter], list[nn.Parameter]]:
    """Muon is for the hidden layers' matrices. Biases, gains and the output layer always take AdamW."""
    parameters = list(model.parameters())
    hidden = [p for p in parameters if p.ndim > 1][:-1]
    return hidden, [p for p in parameters if not any(p is weight for weight in hidden)]


def build_optimisers(
    model: nn.Module, settings: TrainSettings, learning_rate: float
) -> list[Muon | torch.optim.Optimizer]:
    if settings.optimiser == "sgd":
        return [torch.optim.SGD(model.parameters(), learning_rate)]
    hidden, rest = split_for_muon(model) if settings.optimiser == "muon" else ([], list(model.parameters()))
    return [
        Muon(hidden, learning_rate, settings.weight_decay),
        torch.optim.AdamW(rest, learning_rate, weight_decay=settings.weight_decay, fused=True),
    ]
