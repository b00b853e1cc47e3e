"""What DP costs as the cohort grows, when DP-SGD is worth its noise, and what a membership attack finds.

All data is synthetic: the population of the pre-training, from another seed.
"""

from collections.abc import Sequence
from functools import partial
from typing import Annotated

import numpy as np
import torch
import typer
from sklearn.metrics import roc_auc_score
from torch import nn

from flwr_cardio.federation.budget import Budget
from flwr_cardio.imaging.features import FEATURES
from flwr_cardio.models.pretrained import PHASES
from flwr_cardio.models.weights import get_weights, set_weights
from flwr_cardio.settings import Settings
from flwr_cardio.tasks.cine.diagnosis import CineDiagnosis
from flwr_cardio.tasks.cine.pretrained.training import draw_studies
from flwr_cardio.tasks.registry import declare
from flwr_cardio.training.loop import seeded, train_locally, use_one_thread
from flwr_cardio.training.private_loop import train_privately
from flwr_cardio.training.server_step import ServerState, server_step
from flwr_cardio.training.task import Examples, Setup
from simulations.common import print_table
from simulations.privacy.head import pooled

SITES = 4
UNSEEN = 500
RUNS = {
    "No DP": {},
    "Head, epsilon 4": {"dp.epsilon": 4, "dp.method": "head"},
    "Network, epsilon 4": {"dp.epsilon": 4, "dp.method": "network"},
}
# No trait is trained to carry it.
OVERLOOKED = "spread of wall between slices"


def main(
    patients: Annotated[list[int] | None, typer.Argument(help="Cohort sizes. Default: 64 320 2000.")] = None,
) -> None:
    compare(patients or (64, 320, 2000), Settings())


def compare(sizes: Sequence[int], settings: Settings) -> None:
    use_one_thread()
    # Only three hearts in five have a condition.
    studies = draw_studies(settings.seed, range((UNSEEN + max(sizes)) * 5 // 3 + 25), 1)
    inputs, conditions = (column[studies.conditions >= 0] for column in (studies.inputs, studies.conditions))
    spread = inputs[:, PHASES // 2, FEATURES.index(OVERLOOKED)]
    outcomes = {"Five conditions, renamed": conditions, "An uneven wall": (spread > spread.median()).long()}

    def row(outcome: str, size: int) -> list[object]:
        cohort, cells = Examples(inputs, outcomes[outcome]), []
        unseen, members = cohort[torch.arange(UNSEEN)], cohort[UNSEEN + torch.arange(size)]
        for changes in RUNS.values():
            stated = changes and changes | {"dp.typical_patients": size // SITES}
            model = federate(settings.replace(stated), members, classes=int(cohort.targets.max()) + 1)
            accuracy = (model.probabilities(unseen.inputs).argmax(dim=1) == unseen.targets).double().mean()
            cells.append(f"{accuracy:.2f} / {membership_auc(model, members, unseen):.2f}")
        return [outcome, size, *cells]

    print("Accuracy on test patients / AUC of the membership attack")
    print_table(["Outcome", "Patients", *RUNS], (row(outcome, size) for outcome in outcomes for size in sizes))


def membership_auc(model: nn.Module, members: Examples, others: Examples) -> float:
    """The attacker knows a patient's data and label, and guesses "member" where the model is surest of that label."""
    sureness = [model.probabilities(part.inputs)[torch.arange(len(part)), part.targets] for part in (members, others)]
    return float(roc_auc_score([1] * len(members) + [0] * len(others), torch.cat(sureness)))


def federate(settings: Settings, members: Examples, *, classes: int) -> nn.Module:
    """The stages of a run, with sums taken in memory, so that patients are measured once for all runs."""
    stages, sums = declare(settings).stages(), {}
    task = CineDiagnosis(Setup(settings, [f"class {n}" for n in range(classes)], sums=sums))
    budget = Budget(settings, stages, None, sites=SITES) if settings.dp.epsilon else None
    places = (torch.arange(site, len(members), SITES) for site in range(SITES))
    shards = [Examples(members.inputs[rows], members.targets[rows], patients=rows) for rows in places]
    with seeded(settings.seed):
        if budget:
            sums["head"] = pooled(
                [task.start.rows(own) for own in shards], budget.charge_once(0, "statistics"), secure=False
            )
        model = task.build_model(None if budget else task.describe(members))
    state = ServerState(get_weights(model))
    for round_ in range(1, stages[-1].rounds):
        updates = []
        for site, own in enumerate(shards):
            set_weights(model, state.model)
            train = partial(train_privately, mechanism=budget.charge(1, round_)) if budget else train_locally
            train(task, model, own, elapsed=(round_ - 1) / settings.rounds, seeds=(settings.seed, round_, site))
            updates.append(get_weights(model))
        mean = {name: np.mean([update[name] for update in updates], axis=0) for name in state.model}
        state = server_step(state, mean, dict(model.named_parameters()), task.train_settings, round_ / settings.rounds)
    set_weights(model, state.model)
    return model


if __name__ == "__main__":
    typer.run(main)
