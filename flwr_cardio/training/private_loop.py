"""One round of DP-SGD at one site. The unit is the patient, with all their examples and augmentations."""

import torch
from torch import Tensor, nn

from flwr_cardio.errors import SettingsError
from flwr_cardio.models.classifier import Classifier
from flwr_cardio.models.networks import NETWORKS
from flwr_cardio.privacy.accounting import Mechanism
from flwr_cardio.privacy.clipping import Clipper, choose_clipper
from flwr_cardio.privacy.randomness import choose_randomness, scramble_global_state
from flwr_cardio.training.loop import local_optimisers, seeded
from flwr_cardio.training.task import Examples, Task

# Bounds the memory for gradients, however many patients a step samples.
PATIENTS_AT_ONCE = 256


def train_privately(
    task: Task, model: nn.Module, examples: Examples, mechanism: Mechanism, *, elapsed: float, seeds: tuple[int, ...]
) -> None:
    """A step that samples nobody, even at a site without patients, still adds its noise: to skip it would show."""
    assert examples.patients is not None
    dp, secret = task.setup.settings.dp, task.setup.settings.secret_noise
    if mechanism.sites > 1 and task.train_settings.optimiser != "sgd":
        # Only a step that is linear in the gradient lets the sites' noise add up in the sum of their models.
        raise SettingsError("This task has an optimiser of its own, so noise cannot be shared. Omit `dp.colluders`.")
    recurrent = isinstance(model, Classifier) and type(model.network) in NETWORKS.values()
    clipper = choose_clipper(model, loss_by_example=task.loss_by_example, recurrent=recurrent)
    optimisers = local_optimisers(task, model, elapsed)
    patients, owners = torch.unique(examples.patients, return_inverse=True)
    anchors = {p: p.detach().clone() for p in model.parameters()} if task.train_settings.method == "fedprox" else {}
    model.train()
    with seeded(*seeds):
        randomness = choose_randomness(secure=secret)
        if secret:
            scramble_global_state()
        for _ in range(mechanism.steps):
            sampled = (randomness.uniform(len(patients)) < mechanism.rate).nonzero()[:, 0]
            sums: dict[Tensor, Tensor] = {
                parameter: randomness.normal(parameter.numel()).view(parameter.shape).to(parameter)
                * (mechanism.noise * dp.clip)
                for parameter in model.parameters()
                if parameter.requires_grad
            }
            for group in torch.split(sampled, PATIENTS_AT_ONCE) if len(sampled) else ():
                rows = torch.isin(owners, group)
                for parameter, part in _clipped_sum(task, model, clipper, examples[rows], owners[rows]).items():
                    sums[parameter] += part
            for parameter, total in sums.items():
                # The site's true size must not scale the step.
                parameter.grad = torch.empty_like(parameter).copy_(total).div_(mechanism.rate * dp.typical_patients)
            for parameter, anchor in anchors.items():
                if parameter.grad is not None:
                    parameter.grad += task.train_settings.proximal_mu * (parameter.detach() - anchor)
            for optimiser in optimisers:
                optimiser.step()


def _clipped_sum(
    task: Task, model: nn.Module, clipper: Clipper, examples: Examples, owners: Tensor
) -> dict[Tensor, Tensor]:
    device = next(model.parameters()).device

    buffers = {name: buffer.clone() for name, buffer in model.named_buffers()}

    def restore_buffers() -> None:
        for name, kept in buffers.items():
            model.get_buffer(name).copy_(kept)

    def loss(indices: Tensor) -> Tensor:
        # A layer may note what it sees in a buffer, which no noise covers and later patients would meet.
        restore_buffers()
        batch = task.augment(examples[indices], torch.default_generator)
        return task.loss(model, batch.inputs.to(device), batch.targets.to(device))

    sums = clipper(model, loss, torch.unique(owners, return_inverse=True)[1], task.setup.settings.dp.clip)
    restore_buffers()
    return sums
