"""Cross-validation by patient, training without a federation, and intervals."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from torch import nn

from flwr_cardio.data.study import Case
from flwr_cardio.models.weights import get_weights, set_weights
from flwr_cardio.settings import Settings
from flwr_cardio.tasks.cine.diagnosis import CineDiagnosis
from flwr_cardio.tasks.registry import deal_cohort
from flwr_cardio.training.loop import seeded, train_locally, use_one_thread
from flwr_cardio.training.server_step import ServerState, rests, server_step
from flwr_cardio.training.task import Examples, Setup, Task

SEEDS = (0, 1, 2)
RESAMPLES = 10_000


def cross_validation(data: str, folds: int = 5) -> Settings:
    """The folds stay the same for every seed, so that a fold's segmenter can be reused and results can be paired."""
    changes = {"data.path": data, "data.split_seed": 0, "folds": folds, "refit": False, "init_classifier": False}
    return Settings().replace(changes).with_absolute_paths()


@dataclass(frozen=True)
class Fold:
    task: Task
    training: Sequence[Case]
    unseen: Sequence[Case]


def open_folds(settings: Settings) -> list[Fold]:
    """Stops at a study that cannot be used, since comparisons need the same patients throughout."""
    (cohort,) = deal_cohort(settings, 1)
    folds = []
    for fold in range(settings.folds):
        task = CineDiagnosis(Setup(settings, cohort.classes, cohort.held_out(settings, fold), fold))
        if task.unusable(cohort.cases):
            raise SystemExit("Some studies cannot be segmented. `flwr-cardio segment` names them; take them out.")
        folds.append(Fold(task, *cohort.split(fold)))
    return folds


def train_in_one_place(task: Task, examples: Examples, *seeds: int) -> nn.Module:
    """The rounds and steps of a federation of one site."""
    use_one_thread()
    with seeded(*seeds):
        model = task.build_model(task.describe(examples))
    state, rounds = ServerState(get_weights(model)), task.setup.settings.rounds
    for done in range(rounds):
        if done:
            parameters = dict(model.named_parameters())
            state = server_step(state, get_weights(model), parameters, task.train_settings, done / rounds)
            set_weights(model, state.model)
        if not rests(task.train_settings, done + 1, rounds):
            train_locally(task, model, examples, elapsed=done / rounds, seeds=(*seeds, done))
    return model


def with_interval(values: NDArray[np.float64], sign: str = "") -> str:
    """The mean of (..., patient) values, with a 95% bootstrap interval over patients. Seeds are not independent."""
    by_patient = np.reshape(values, (-1, np.shape(values)[-1])).mean(axis=0)
    means = np.random.default_rng(0).choice(by_patient, (RESAMPLES, len(by_patient))).mean(axis=1)
    low, high = np.percentile(means, [2.5, 97.5])
    return f"{by_patient.mean():{sign}.3f} ({low:{sign}.2f} to {high:{sign}.2f})"


def print_table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """As Markdown."""
    print(f"\n| {' | '.join(headings)} |\n|{'---|' * len(headings)}")
    for row in rows:
        print(f"| {' | '.join(map(str, row))} |", flush=True)
