"""The step that a server would take from the averaged model, were it able to read it.

Every site takes the same step from the same exact sums, so all arrive at the same model. `train.method` chooses the
step for the diagnostic model, and `unet.method` that for the segmenter's fine-tuning.

| `method` | The next model is |
|---|---|
| `fedavg` | The mean itself |
| `fedprox` | The same, after local training that is pulled back towards the round's model |
| `fedavgm` | The mean with momentum, which is the segmenter's default |
| `fedadam` | An Adam step along the mean change |
| `signum` | A step of one size for every weight, by the sign of its mean change: the diagnostic model's default |

The diagnostic model takes one local step in a round, since several do worse when the sites differ. The segmenter takes
many, with the Muon optimiser, which learns far more from each slice than AdamW does.
"""

from collections.abc import Collection
from dataclasses import dataclass, field

import numpy as np

from flwr_cardio.models.weights import Weights
from flwr_cardio.settings import TrainSettings
from flwr_cardio.training.loop import decay

SECOND_MOMENT_DECAY = 0.99
# FedAdam's tau: changes well below it are damped rather than scaled up.
ADAPTIVITY = 1e-3
# A few steps of the encrypted sum's rounding, whose sign means nothing.
SIGN_SOFTNESS = 1e-5


@dataclass(frozen=True)
class ServerState:
    model: Weights
    """What the sites train from."""
    steps: int = 0
    momentum: Weights = field(default_factory=dict)
    second_moment: Weights = field(default_factory=dict)


def rests(settings: TrainSettings, round_: int, rounds: int) -> bool:
    """Whether a site sends back the model that it started this round with, so that the final mean is the server's.

    Under an adaptive method a site's own step may be of any size, since only its direction is meant to be used.
    """
    return settings.adaptive and round_ == rounds > 1


def server_step(
    last: ServerState | None, mean: Weights, parameters: Collection[str], settings: TrainSettings, elapsed: float
) -> ServerState:
    """Without a `last` state, the step is to the plain mean.

    Buffers, which are not among `parameters`, always take the plain mean.
    """
    if last is None or settings.method in ("fedavg", "fedprox"):
        return ServerState(mean)
    beta, steps = settings.server_momentum, last.steps + 1
    step_size = settings.server_learning_rate * decay(elapsed)
    model, momentum, second_moment = dict(mean), {}, {}
    for name in parameters:
        change = mean[name] - last.model[name]
        if settings.method == "signum":
            change = step_size * change / (np.abs(change) + SIGN_SOFTNESS)
        momentum[name] = beta * last.momentum.get(name, 0) + change
        if settings.method == "fedadam":
            second_moment[name] = SECOND_MOMENT_DECAY * last.second_moment.get(name, 0) + change**2
            mean_change = momentum[name] * (1 - beta) / (1 - beta**steps)
            mean_square = second_moment[name] * (1 - SECOND_MOMENT_DECAY) / (1 - SECOND_MOMENT_DECAY**steps)
            model[name] = last.model[name] + step_size * mean_change / (np.sqrt(mean_square) + ADAPTIVITY)
        else:
            # Nesterov's form of momentum
            model[name] = last.model[name] + change + beta * momentum[name]
    return ServerState(model, steps, momentum, second_moment)
