"""The sum over patients of each one's gradient, clipped to a norm.

For the built-in LSTMs, each patient's norm comes from small Gram matrices, and the gradient itself is never formed.
Other models use Opacus's per-example gradients where their task sets `loss_by_example` and Opacus supports their
layers. The rest, the U-Net among them, take one patient at a time.
"""

from collections.abc import Callable

import torch
from opacus.grad_sample import GradSampleModule, compute_linear_grad_sample, register_grad_sampler
from opacus.validators import ModuleValidator
from torch import Tensor, nn
from zuko.nn import MaskedLinear

from flwr_cardio.errors import SettingsError
from flwr_cardio.privacy import gram

Gradients = dict[Tensor, Tensor]
Loss = Callable[[Tensor], Tensor]
"""From the indices of examples to their loss: one value, or one for each example and then for each further copy."""
Clipper = Callable[[nn.Module, Loss, Tensor, float], Gradients]
"""Takes the model, the loss, each example's patient numbered from 0, and the norm."""


def choose_clipper(model: nn.Module, *, loss_by_example: bool, recurrent: bool) -> Clipper:
    """`recurrent` vouches that the model suits `gram.recording`."""
    if any(
        isinstance(layer, nn.modules.batchnorm._NormBase) and layer.track_running_stats for layer in model.modules()
    ):
        raise SettingsError("BatchNorm keeps statistics of patients that no noise covers. Under DP, use GroupNorm.")
    if loss_by_example and recurrent:
        return by_gram_matrices
    return by_opacus if loss_by_example and ModuleValidator.is_valid(model) else one_at_a_time


def by_gram_matrices(model: nn.Module, loss: Loss, owners: Tensor, norm: float) -> Gradients:
    with gram.recording(model) as uses:
        total, row_owners = _sum_of_patient_means(loss, owners)
    return gram.clipped_sum(total, uses, row_owners, norm)


def by_opacus(model: nn.Module, loss: Loss, owners: Tensor, norm: float) -> Gradients:
    """Opacus gives a gradient for each row; a patient's are added before they are clipped."""
    wrapped = GradSampleModule(model, loss_reduction="sum", strict=False)
    try:
        total, row_owners = _sum_of_patient_means(loss, owners)
        torch.autograd.backward(total)
        patients = int(owners.max()) + 1
        gradients: Gradients = {
            parameter: rows.new_zeros(patients, *parameter.shape).index_add_(0, row_owners, rows)
            for parameter in model.parameters()
            if (rows := getattr(parameter, "grad_sample", None)) is not None
        }
    finally:
        wrapped.to_standard_module()
    return _clip_and_add(gradients, norm)


@register_grad_sampler(MaskedLinear)  # type: ignore[untyped-decorator]
def _masked_linear_gradients(layer: MaskedLinear, activations: list[Tensor], backprops: Tensor) -> Gradients:
    """The flow's layer. Opacus's general method refuses it for its buffer."""
    gradients: Gradients = compute_linear_grad_sample(layer, activations, backprops)
    return gradients | {layer.weight: gradients[layer.weight] * layer.mask}


def one_at_a_time(model: nn.Module, loss: Loss, owners: Tensor, norm: float) -> Gradients:
    """Right for any model and any loss, and no slower where a patient has as many slices as a batch."""
    parameters = [parameter for parameter in model.parameters() if parameter.requires_grad]
    sums: Gradients = {parameter: torch.zeros_like(parameter) for parameter in parameters}
    for own in owners.argsort(stable=True).split_with_sizes(owners.bincount().tolist()):
        gradient = torch.autograd.grad(loss(own).mean(), parameters, materialize_grads=True)
        clipped = _clip_and_add({p: part[None] for p, part in zip(parameters, gradient, strict=True)}, norm)
        for parameter, part in clipped.items():
            sums[parameter] += part
    return sums


def _sum_of_patient_means(loss: Loss, owners: Tensor) -> tuple[Tensor, Tensor]:
    losses = loss(torch.arange(len(owners)))
    row_owners = owners.repeat(len(losses) // len(owners)).to(losses.device)
    return (losses / row_owners.bincount()[row_owners]).sum(), row_owners


def _clip_and_add(gradients: Gradients, norm: float) -> Gradients:
    """The first axis of each gradient counts patients."""
    squares = torch.stack([rows.reshape(len(rows), -1).square().sum(dim=1) for rows in gradients.values()]).sum(dim=0)
    factors = gram.clip_factors(squares, norm)
    return {p: torch.tensordot(factors, rows.nan_to_num(0, 0, 0), dims=1) for p, rows in gradients.items()}
