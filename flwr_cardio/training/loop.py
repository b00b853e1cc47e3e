"""One round of training at one site."""

import math
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch
from torch import nn

from flwr_cardio.errors import TrainingError
from flwr_cardio.settings import TrainSettings
from flwr_cardio.training.task import Examples, Task

FINAL_LEARNING_RATE_SHARE = 0.05


@contextmanager
def reproducible(*seeds: int) -> Iterator[None]:
    """The same seeds give the same bits in any process on one machine, and the caller's random state is kept."""
    threads = torch.get_num_threads()
    # How a sum is split between threads changes its rounding, and Ray sets its own number.
    torch.set_num_threads(1)
    try:
        with torch.random.fork_rng(), torch.backends.cudnn.flags(enabled=True, deterministic=True):
            torch.manual_seed(int(np.random.SeedSequence(seeds).generate_state(1)[0]))
            yield
    finally:
        torch.set_num_threads(threads)


def train_locally(task: Task, model: nn.Module, examples: Examples, settings: TrainSettings, elapsed: float) -> float:
    """Train in place and return the mean loss. `elapsed` is the share of the rounds that came before this one."""
    if not examples:
        return 0.0
    decay = FINAL_LEARNING_RATE_SHARE + (1 - FINAL_LEARNING_RATE_SHARE) * (1 + math.cos(math.pi * elapsed)) / 2
    optimiser = torch.optim.AdamW(
        model.parameters(), settings.learning_rate * decay, weight_decay=settings.weight_decay, fused=True
    )
    device = next(model.parameters()).device
    model.train()
    total = 0.0
    for _ in range(settings.epochs):
        # Batches of nearly equal size: a last batch of one would get a full step of its own.
        for batch in torch.randperm(len(examples)).tensor_split(math.ceil(len(examples) / settings.batch_size)):
            loss = task.loss(model, examples.inputs[batch].to(device), examples.targets[batch].to(device))
            if not loss.isfinite():
                raise TrainingError(f"Training diverged: the loss is {loss.item()}. Lower `train.learning_rate`.")
            optimiser.zero_grad()
            torch.autograd.backward(loss)
            optimiser.step()
            total += loss.item() * len(batch)
    return total / (settings.epochs * len(examples))
