"""Clipping each patient's gradient in a network of LSTMs and dense layers, without ever forming it.

Such a layer's gradient is a sum over time of outer products, G = sum_t d_t a_t', of what came in (a) and the gradient
of what went out (d). So |G|^2 = sum_st (d_s . d_t)(a_s . a_t): two Gram matrices, as small as the sequence is short.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn import functional

from flwr_cardio.errors import SettingsError


@dataclass(frozen=True)
class AffineUse:
    """output = sum of (input @ weight') + sum of biases, on (row, time, ...) tensors or (row, ...) ones."""

    output: Tensor
    terms: Sequence[tuple[Tensor, Tensor]]
    """Each weight with its input."""
    biases: Sequence[Tensor]


@contextmanager
def recording(model: nn.Module) -> Iterator[list[AffineUse]]:
    """While this lasts, the model's layers record their uses. Each may be used once, and LSTMs must be batch-first."""
    uses: list[AffineUse] = []
    layers = [layer for layer in model.modules() if isinstance(layer, nn.LSTM | nn.Linear)]
    for layer in layers:
        vars(layer)["forward"] = (
            partial(_lstm, layer, uses) if isinstance(layer, nn.LSTM) else partial(_linear, layer, uses)
        )
    try:
        yield uses
    finally:
        for layer in layers:
            del vars(layer)["forward"]


def clipped_sum(loss: Tensor, uses: Sequence[AffineUse], owners: Tensor, norm: float) -> dict[Tensor, Tensor]:
    """`loss` is a sum over rows, and `owners` numbers each row's patient from 0."""
    rows = len(owners)
    weights = [weight for use in uses for weight, _ in use.terms]
    if len(set(weights)) < len(weights) or any(len(use.output) != rows for use in uses):
        raise SettingsError(
            "Under DP, a task with `loss_by_example` must run its network once, and give a loss for each row that it "
            "passes in. Turn `loss_by_example` off."
        )
    gradients = [_by_time(gradient, rows) for gradient in torch.autograd.grad(loss, [use.output for use in uses])]
    inputs = [[_by_time(tensor, rows) for _, tensor in use.terms] for use in uses]

    squares = loss.new_zeros(int(owners.max()) + 1)
    for patients, own_rows in _equal_sized(owners):
        for use, gradient, tensors in zip(uses, gradients, inputs, strict=True):
            seen = sum(_gram(tensor, own_rows) for tensor in tensors) + len(use.biases)
            squares[patients] += (_gram(gradient, own_rows) * seen).sum(dim=(1, 2))
    factors = clip_factors(squares, norm)[owners, None, None]

    sums: dict[Tensor, Tensor] = {}
    for use, gradient, tensors in zip(uses, gradients, inputs, strict=True):
        clipped = (gradient * factors).flatten(0, 1).nan_to_num_(0, 0, 0)
        sums |= {bias: clipped.sum(dim=0) for bias in use.biases}
        for (weight, _), tensor in zip(use.terms, tensors, strict=True):
            sums[weight] = clipped.T @ tensor.flatten(0, 1).nan_to_num(0, 0, 0)
    return sums


def clip_factors(squares: Tensor, norm: float) -> Tensor:
    """0 for a gradient that is not finite: an error would itself tell of that patient."""
    return (norm / (squares.clamp(min=0).sqrt() + 1e-6)).clamp(max=1).nan_to_num(0)


def _by_time(tensor: Tensor, rows: int) -> Tensor:
    return tensor.detach().reshape(rows, -1, tensor.shape[-1])


def _gram(tensor: Tensor, own_rows: Tensor) -> Tensor:
    """A patient's rows count as one longer sequence."""
    sequences = tensor[own_rows].flatten(1, 2)
    return sequences @ sequences.mT


def _equal_sized(owners: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
    """Patients with equally many rows, and those rows as (patient, row)."""
    order, counts = owners.argsort(stable=True), owners.bincount()
    starts = counts.cumsum(dim=0) - counts
    for count in set(counts.tolist()):
        patients = (counts == count).nonzero()[:, 0]
        yield patients, order[starts[patients, None] + torch.arange(count, device=owners.device)]


def _linear(layer: nn.Linear, uses: list[AffineUse], inputs: Tensor) -> Tensor:
    output = functional.linear(inputs, layer.weight.detach(), layer.bias.detach()).requires_grad_()
    uses.append(AffineUse(output, [(layer.weight, inputs)], [layer.bias]))
    return output


def _lstm(layer: nn.LSTM, uses: list[AffineUse], inputs: Tensor) -> tuple[Tensor, None]:
    """nn.LSTM's outputs, with the gates in reach. Weights are detached, so backward does not form their gradient."""
    for depth in range(layer.num_layers):
        names = "weight_ih", "weight_hh", "bias_ih", "bias_hh"
        input_weight, hidden_weight, *biases = (layer.get_parameter(f"{name}_l{depth}") for name in names)
        if depth:
            inputs = functional.dropout(inputs, layer.dropout, layer.training)
        gates = functional.linear(inputs, input_weight.detach(), (biases[0] + biases[1]).detach()).requires_grad_()
        hidden = cell = inputs.new_zeros(len(inputs), layer.hidden_size)
        states = [hidden]
        for time, step in enumerate(gates.unbind(dim=1)):
            total = torch.addmm(step, hidden, hidden_weight.detach().T) if time else step
            admit, keep, candidate, emit = total.chunk(4, dim=1)
            cell = keep.sigmoid() * cell + admit.sigmoid() * candidate.tanh()
            hidden = emit.sigmoid() * cell.tanh()
            states.append(hidden)
        sequence = torch.stack(states, dim=1)
        uses.append(AffineUse(gates, [(input_weight, inputs), (hidden_weight, sequence[:, :-1])], biases))
        inputs = sequence[:, 1:]
    return inputs, None
