"""Train and run a network on MORE ciphertexts, time it, and then read everything without the key.

The data are scikit-learn's 1,797 handwritten digits, as the paper also tried digits, and one frame of the phantom.
"""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import pairwise
from typing import TypeVar

import numpy as np
import typer
from sklearn.datasets import load_digits

from benchmarks.support.measure import in_turn
from flwr_cardio.data import phantom
from flwr_cardio.training.loop import use_one_thread
from simulations.common import print_table
from simulations.more.scheme import Matrices, Values, decrypt, encrypt, insecure_key, recover_key

Table = TypeVar("Table", Values, Matrices)
Layers = Sequence[tuple[Table, Table]]
"""Weights and biases. The same code runs on numbers and on ciphertexts."""

HIDDEN = (40, 40)
EPOCHS = 30
BATCH = 32
LEARNING_RATE = 0.1
TRAINED_ON = 0.8
TIMED_SAMPLES = 2000
REPEATS = 9
PAPER = {"Training, one epoch": 31.4, f"Inference, {TIMED_SAMPLES:,} samples": 17}


def activations(layers: Layers[Table], inputs: Table) -> list[Table]:
    """The input, each tanh layer's output, and the linear last layer's."""
    outputs = [inputs]
    for number, (weights, bias) in enumerate(layers, 1):
        affine = outputs[-1] @ weights + bias
        outputs.append(affine if number == len(layers) else _tanh(affine))
    return outputs


def train(layers: Layers[Table], batches: Sequence[tuple[Table, Table]], epochs: int) -> Layers[Table]:
    """Gradient descent on half the squared error."""
    for inputs, targets in list(batches) * epochs:
        *earlier, outputs = activations(layers, inputs)
        error, updated = LEARNING_RATE / BATCH * (outputs - targets), []
        for (weights, bias), below in zip(layers[::-1], earlier[::-1], strict=True):
            updated.append((weights - below.T @ error, bias - error.sum(0)))
            if below is not inputs:
                error = (error @ weights.T) * (1 - below * below)
        layers = updated[::-1]
    return layers


def initial_layers(sizes: Sequence[int], random: np.random.Generator) -> Layers[Values]:
    return [
        (random.normal(0, inputs**-0.5, (inputs, outputs)), np.zeros(outputs)) for inputs, outputs in pairwise(sizes)
    ]


def study(epochs: int = EPOCHS, repeats: int = REPEATS) -> None:
    use_one_thread()
    random = np.random.default_rng(0)
    key = insecure_key(random)
    seal = partial(encrypt, key, random=random)
    pixels, labels = load_digits(return_X_y=True)
    pixels, targets = pixels / 16, np.eye(10)[labels]
    training, unseen = np.split(random.permutation(len(labels)), [int(TRAINED_ON * len(labels))])
    batches = [(pixels[rows], targets[rows]) for rows in np.array_split(training, len(training) // BATCH)]
    sealed = [(seal(inputs), seal(wanted)) for inputs, wanted in batches]

    start = initial_layers([pixels.shape[1], *HIDDEN, targets.shape[1]], random)
    sealed_start = [(Matrices.constant(weights), Matrices.constant(bias)) for weights, bias in start]
    model, sealed_model = train(start, batches, epochs), train(sealed_start, sealed, epochs)
    outputs, sealed_outputs = (
        activations(model, pixels[unseen])[-1],
        activations(sealed_model, seal(pixels[unseen]))[-1],
    )
    rows = [
        [name, f"{np.mean(own.argmax(axis=1) == labels[unseen]):.3f}", f"{np.abs(own - outputs).max():.1e}"]
        for name, own in (("Plaintext", outputs), ("MORE", decrypt(key, sealed_outputs)))
    ]
    print_table(["Trained and run on", f"Accuracy on {len(unseen)} unseen digits", "Largest difference"], rows)

    many = np.resize(pixels, (TIMED_SAMPLES, pixels.shape[1]))
    jobs = [
        (partial(train, start, batches, 1), partial(train, sealed_start, sealed, 1)),
        (partial(activations, model, many), partial(activations, sealed_model, seal(many))),
    ]
    rows = []
    for (name, paper), (plain, more) in zip(PAPER.items(), jobs, strict=True):
        plain_s, more_s = in_turn({"plain": plain, "more": more}, repeats).values()
        rows.append([name, f"{1e3 * plain_s:.1f}", f"{1e3 * more_s:.1f}", f"{more_s / plain_s:.1f}", paper])
    print_table(["CPU time", "Plaintext, ms", "MORE, ms", "Ratio", "The paper's ratio"], rows)

    frame = (
        phantom.PhantomSource(phantom.draw_patient(0, 0), phantom.draw_scanner(0, 0)).read().images[0, 3].astype(float)
    )
    secrets = {
        "Training images": [(own[0], plain[0]) for own, plain in zip(sealed, batches, strict=True)],
        "Training labels": [(own[1], plain[1]) for own, plain in zip(sealed, batches, strict=True)],
        "Trained weights": [(own[0], plain[0]) for own, plain in zip(sealed_model, model, strict=True)],
        "Predictions": [(sealed_outputs, outputs)],
        "A cine frame": [(seal(frame), frame)],
    }
    print_table(["Read without the key", "Values", "Largest error"], _read(recover_key(sealed[0][0]), secrets))


def _read(key: Values, secrets: dict[str, list[tuple[Matrices, Values]]]) -> Iterator[list[str]]:
    """The plaintexts serve only to score the result."""
    for name, pairs in secrets.items():
        errors = np.concatenate([np.abs(decrypt(key, sealed) - plain).ravel() for sealed, plain in pairs])
        yield [name, f"{len(errors):,}", f"{errors.max():.1e}"]


def _tanh(table: Table) -> Table:
    return table.tanh() if isinstance(table, Matrices) else np.tanh(table)


if __name__ == "__main__":
    typer.run(study)
