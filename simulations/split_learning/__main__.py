"""The MF-LSTM paper's Algorithm 1, as split learning with an encrypted first layer, beside its plaintext twin.

The server computes the gates' inputs from encrypted studies and weights. The hospital decrypts them, runs and trains
the other layers, and returns its error signal encrypted, from which the server updates the weights that it cannot read.

Both roles share a process, and nothing is serialised. The model has none of the product's regularisation, and its
learning rates were chosen on the training loss.
"""

import copy
import math
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Annotated

import numpy as np
import torch
import typer
from torch import Tensor, nn

from flwr_cardio.cli.failure import exit_on_failure
from flwr_cardio.models.mf_lstm import MfLstm
from flwr_cardio.progress import progress
from flwr_cardio.settings import LstmSettings
from flwr_cardio.training.loop import decay, seeded, use_one_thread
from flwr_cardio.training.task import Examples
from simulations.common import cross_validation, open_folds, print_table
from simulations.split_learning.encrypted_layer import Hospital, Values

SIZES = LstmSettings(segments=4, hidden=8, dropout=0.0)
BATCH = 32
EPOCHS = 80
# Adam would need a square root and a division, so the encrypted layer takes plain gradient steps. Much longer ones
# make training chaotic, and then any rounding, CKKS's included, sends the twins to different minima.
FIRST_LAYER_RATE = 0.3
ADAM_RATE = 0.01
ROWS = 8


def first_layer(model: MfLstm) -> list[Tensor]:
    return [lstm.weight_ih_l0 for lstm in model.parallel]


class Twin:
    """The ordinary MF-LSTM, wholly in the clear."""

    def __init__(self, model: MfLstm, batches: Sequence[Examples]) -> None:
        self.model, self.batches = copy.deepcopy(model), batches
        self._adam = torch.optim.Adam(p for name, p in self.model.named_parameters() if not _in_first_layer(name))

    def logits(self, batch: int) -> Tensor:
        return self.model(self.batches[batch].inputs)

    def step(self, batch: int, rate: float) -> float:
        """`rate` is the share that is left of both learning rates."""
        self.model.zero_grad()
        loss = nn.functional.cross_entropy(self.logits(batch), self.batches[batch].targets)
        loss.backward()
        self._step_first_layer(batch, rate * FIRST_LAYER_RATE)
        self._adam.param_groups[0]["lr"] = rate * ADAM_RATE
        self._adam.step()
        return loss.item()

    def first_weights(self) -> Values:
        return torch.stack(first_layer(self.model)).detach().numpy()

    def _step_first_layer(self, batch: int, rate: float) -> None:
        for weights in first_layer(self.model):
            weights.data -= rate * weights.grad


class Split(Twin):
    """The hospital's model has the identity where its first layer was, and takes the server's gates as its input."""

    def __init__(self, model: MfLstm, batches: Sequence[Examples]) -> None:
        super().__init__(model, batches)
        weights = super().first_weights()
        segments, gates, _ = weights.shape
        self._hospital = Hospital(segments, gates)
        self._server = self._hospital.start_server(weights)
        for batch in batches:
            self._server.store(self._hospital.encrypt_inputs(batch.inputs.numpy()))
        for lstm in self.model.parallel:
            lstm.weight_ih_l0 = nn.Parameter(torch.eye(gates, dtype=torch.float64), requires_grad=False)
            lstm.input_size = gates

    def logits(self, batch: int) -> Tensor:
        gates = self._hospital.decrypt_gates(self._server.forward(batch), *self.batches[batch].inputs.shape[:2])
        self._gates = torch.tensor(gates, requires_grad=True)
        return self.model(self._gates)

    def first_weights(self) -> Values:
        return self._hospital.decrypt_weights(self._server.weights)

    def _step_first_layer(self, batch: int, rate: float) -> None:
        self._server.update(batch, self._hospital.encrypt_gates(rate * self._gates.grad.numpy()))


@dataclass(frozen=True)
class Outcome:
    losses: Values
    """Each epoch's mean."""
    probabilities: Values
    """For the unseen patients."""
    weights: Values
    seconds: float


def train(kind: type[Twin], model: MfLstm, training: Examples, unseen: Examples, epochs: int) -> Outcome:
    """The batches stay the same, since each is uploaded once. Their order changes."""
    start, random = time.process_time(), np.random.default_rng(0)
    shuffled = torch.tensor(random.permutation(len(training)))
    batches = [training[rows] for rows in shuffled.tensor_split(math.ceil(len(training) / BATCH))]
    learner, losses = kind(model, [*batches, unseen]), []
    with progress(f"{kind.__name__}: epoch", epochs) as advance:
        for epoch in range(epochs):
            order = random.permutation(len(batches))
            own = [learner.step(batch, decay(epoch / epochs)) for batch in order]
            losses.append(np.average(own, weights=[len(batches[batch]) for batch in order]))
            advance("")
    probabilities = learner.logits(len(batches)).softmax(dim=1).detach().numpy()
    return Outcome(np.array(losses), probabilities, learner.first_weights(), time.process_time() - start)


def compare(model: MfLstm, training: Examples, unseen: Examples, epochs: int) -> None:
    twin, split = (train(kind, model, training, unseen, epochs) for kind in (Twin, Split))
    shown = sorted({0, *range(epochs - 1, 0, -math.ceil(epochs / ROWS))})
    losses = ([epoch + 1, f"{twin.losses[epoch]:.6f}", f"{split.losses[epoch]:.6f}"] for epoch in shown)
    print_table(["Epoch", "Plaintext loss", "Encrypted loss"], losses)
    rows = [
        [name, f"{np.mean(own.probabilities.argmax(axis=1) == unseen.targets.numpy()):.3f}", f"{own.seconds:.1f}"]
        for name, own in (("Plaintext", twin), ("Encrypted", split))
    ]
    print_table(["Training", f"Accuracy on {len(unseen)} unseen patients", "CPU seconds"], rows)
    gaps = {
        "An epoch's loss": twin.losses - split.losses,
        "An unseen patient's probability": twin.probabilities - split.probabilities,
        "A first-layer weight": twin.weights - split.weights,
        "A first-layer weight, from where it began": split.weights - Twin(model, ()).first_weights(),
    }
    print_table(["Largest difference in", "Size"], ([name, f"{np.abs(gap).max():.1e}"] for name, gap in gaps.items()))


def main(
    data: Annotated[str, typer.Argument(help="Labelled studies. Default: the phantom.")] = "",
    epochs: Annotated[int, typer.Option(min=1)] = EPOCHS,
) -> None:
    """Train on four fifths of the patients, once in the clear and once split, from the same initial weights."""
    use_one_thread()
    settings = cross_validation(data).replace({"folds": 1})
    (fold,) = open_folds(settings)
    training, unseen = fold.task.examples(fold.training), fold.task.examples(fold.unseen)
    standardise = fold.task.build_model(fold.task.describe(training)).standardise
    training, unseen = (replace(own, inputs=standardise(own.inputs).double()) for own in (training, unseen))
    with seeded(0):
        model = MfLstm(training.inputs.shape[-1], len(fold.task.setup.classes), SIZES).double()
    compare(model, training, unseen, epochs)


def _in_first_layer(name: str) -> bool:
    return name.startswith("parallel.") and name.endswith("weight_ih_l0")


if __name__ == "__main__":
    with exit_on_failure():
        typer.run(main)
