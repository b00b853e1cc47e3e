"""One round of training at one site."""

import math
import threading
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

import numpy as np
import torch
from torch import nn

from flwr_cardio.errors import TrainingError
from flwr_cardio.parallel import blas
from flwr_cardio.training.optimisers import Muon, build_optimisers
from flwr_cardio.training.task import Examples, Task

FINAL_LEARNING_RATE_SHARE = 0.05
REMEDY = "Lower `train.learning_rate`, or `unet.learning_rate` for the segmenter."

_global_random_state = threading.RLock()


def use_one_thread() -> None:
    """How a sum is split between threads changes its rounding. Simulated sites fill the cores by working at once."""
    if torch.get_num_threads() > 1:
        torch.set_num_threads(1)
    blas().limit(limits=1)
    torch.backends.cudnn.deterministic = True


@contextmanager
def seeded(*seeds: int) -> Iterator[None]:
    """Borrow torch's global random state, which initialisers and dropout draw from, from all other threads."""
    with _global_random_state, torch.random.fork_rng():
        # Seeding every kind of device takes a millisecond, which adds up over a run's rounds.
        (torch if torch.accelerator.is_available() else torch.default_generator).manual_seed(_mix(seeds))
        yield


def decay(elapsed: float) -> float:
    """The share of the first learning rate that is left after `elapsed` of the rounds."""
    return FINAL_LEARNING_RATE_SHARE + (1 - FINAL_LEARNING_RATE_SHARE) * (1 + math.cos(math.pi * elapsed)) / 2


def local_optimisers(task: Task, model: nn.Module, elapsed: float) -> list[Muon | torch.optim.Optimizer]:
    settings = task.train_settings
    return build_optimisers(model, settings, settings.learning_rate * (1 if settings.adaptive else decay(elapsed)))


def train_locally(task: Task, model: nn.Module, examples: Examples, *, elapsed: float, seeds: tuple[int, ...]) -> float:
    """Train in place and return the mean loss. The same seeds give the same bits in any process on one machine."""
    if not examples:
        return 0.0
    settings = task.train_settings
    optimisers = local_optimisers(task, model, elapsed)
    anchors = {p: p.detach().clone() for p in model.parameters()} if settings.method == "fedprox" else {}
    device = next(model.parameters()).device
    random = torch.Generator().manual_seed(_mix((*seeds, 1)))
    # Batches of nearly equal size: a last batch of one would get a full step of its own.
    batches = math.ceil(len(examples) / settings.batch_size)
    model.train()
    total = 0.0
    with nullcontext() if task.draws_only_from_generator else seeded(*seeds, 2):
        for _ in range(settings.epochs):
            for indices in torch.randperm(len(examples), generator=random).tensor_split(batches):
                batch = task.augment(examples[indices], random)
                loss = task.loss(model, batch.inputs.to(device), batch.targets.to(device)).mean()
                if not loss.isfinite():
                    raise TrainingError(f"Training diverged: the loss is {loss.item()}. {REMEDY}")
                total += loss.item() * len(batch)
                pull = sum((parameter - anchor).square().sum() for parameter, anchor in anchors.items())
                model.zero_grad()
                torch.autograd.backward(loss + settings.proximal_mu / 2 * pull)
                for optimiser in optimisers:
                    optimiser.step()
    return total / (settings.epochs * len(examples))


def _mix(seeds: tuple[int, ...]) -> int:
    return int(np.random.SeedSequence(seeds).generate_state(1)[0])
