"""What DP costs the MF-LSTM as the cohort grows, and what it does to a membership attack. All data is synthetic."""

from collections.abc import Sequence
from functools import partial
from typing import Annotated

import numpy as np
import torch
import typer
from sklearn.metrics import roc_auc_score
from torch import nn

from flwr_cardio.anonymisation.covariates import Hierarchy
from flwr_cardio.data import phantom
from flwr_cardio.federation.budget import Budget
from flwr_cardio.imaging.features import cycle_features
from flwr_cardio.imaging.measures import measure
from flwr_cardio.models.weights import get_weights, set_weights
from flwr_cardio.parallel import map_on_all_cores
from flwr_cardio.settings import Settings
from flwr_cardio.tasks.cine.diagnosis import CineDiagnosis
from flwr_cardio.tasks.registry import declare
from flwr_cardio.training.loop import seeded, train_locally, use_one_thread
from flwr_cardio.training.private_loop import train_privately
from flwr_cardio.training.server_step import ServerState, server_step
from flwr_cardio.training.task import Examples, Setup, Task
from simulations.common import print_table

SITES = 4
UNSEEN = 300
EPSILONS = (0, 16, 4, 1)


def main(
    patients: Annotated[list[int] | None, typer.Argument(help="Cohort sizes. Default: 64 320 1280.")] = None,
) -> None:
    """Train 4 sites on measures from the phantom's true masks, at several cohort sizes and epsilons."""
    compare(patients or (64, 320, 1280), Settings())


def compare(sizes: Sequence[int], settings: Settings) -> None:
    use_one_thread()
    count = UNSEEN + max(sizes)
    cycles, labels = zip(*map_on_all_cores(partial(_patient, settings), range(count), "Measuring"), strict=True)
    cohort = Examples(torch.tensor(np.array(cycles)), torch.tensor(labels))
    unseen = cohort[torch.arange(UNSEEN)]

    def row(size: int) -> list[object]:
        members, cells = cohort[UNSEEN + torch.arange(size)], []
        for epsilon in EPSILONS:
            task = CineDiagnosis(Setup(settings.replace({"dp.epsilon": epsilon}), phantom.CLASSES))
            model = _federate(task, members)
            accuracy = (model.probabilities(unseen.inputs).argmax(dim=1) == unseen.targets).double().mean()
            cells.append(f"{accuracy:.2f} / {membership_auc(model, members, unseen):.2f}")
        return [size, *cells]

    print("Accuracy on test patients / AUC of the membership attack")
    print_table(["Patients", *(f"Epsilon {e}" if e else "No DP" for e in EPSILONS)], map(row, sizes))


def membership_auc(model: nn.Module, members: Examples, others: Examples) -> float:
    """The attacker knows a patient's data and label, and guesses "member" where the model is surest of that label."""
    sureness = [model.probabilities(part.inputs)[torch.arange(len(part)), part.targets] for part in (members, others)]
    return float(roc_auc_score([1] * len(members) + [0] * len(others), torch.cat(sureness)))


def _patient(settings: Settings, index: int) -> tuple[np.ndarray, int]:
    patient = phantom.draw_patient(settings.seed, index)
    source = phantom.PhantomSource(patient, phantom.draw_scanner(settings.seed, index % SITES))
    curves = measure(source.true_masks(), source.read().spacing)
    features = cycle_features(curves, Hierarchy().finest(patient.covariates), settings.imaging.phases)
    return features, phantom.CLASSES.index(patient.label)


def _federate(task: Task, members: Examples) -> nn.Module:
    """The rounds of a run, with the mean taken in memory, so that patients are measured once for all runs."""
    settings = task.setup.settings
    budget = Budget(settings, declare(settings).stages()) if settings.dp.epsilon else None
    shards = [torch.arange(site, len(members), SITES) for site in range(SITES)]
    with seeded(settings.seed):
        model = task.build_model(None if budget else task.describe(members))
    state = ServerState(get_weights(model))
    for round_ in range(1, settings.rounds):
        updates = []
        for site, rows in enumerate(shards):
            set_weights(model, state.model)
            own = Examples(members.inputs[rows], members.targets[rows], patients=rows)
            train = partial(train_privately, mechanism=budget.charge(1, round_)) if budget else train_locally
            train(task, model, own, elapsed=(round_ - 1) / settings.rounds, seeds=(settings.seed, round_, site))
            updates.append(get_weights(model))
        mean = {name: np.mean([update[name] for update in updates], axis=0) for name in state.model}
        state = server_step(state, mean, dict(model.named_parameters()), task.train_settings, round_ / settings.rounds)
    set_weights(model, state.model)
    return model


if __name__ == "__main__":
    typer.run(main)
