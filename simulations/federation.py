"""Federated training beside pooled training and each site alone, on ACDC-style data."""

from pathlib import Path
from typing import Annotated

import numpy as np
import typer
from numpy.typing import NDArray
from torch import nn

from flwr_cardio.api.simulate import simulate
from flwr_cardio.models.folder import TrainedModel
from flwr_cardio.settings import Settings
from flwr_cardio.tasks.registry import deal_cohort
from simulations.common import SEEDS, Fold, cross_validation, open_folds, print_table, train_in_one_place, with_interval

SITES = 4
DEALS = {"even": 0.0, "label skew": 0.3}
EXACT = "Federated, even, exact covariates"

Predictions = NDArray[np.int64]
"""A class for each patient, fold after fold."""


def main(
    data: Annotated[str, typer.Argument(help="Folder of labelled studies.")],
    out: Annotated[Path, typer.Option(help="For the runs.")] = Path("outputs/study"),
    normal: Annotated[str, typer.Option(help="The label of healthy patients.")] = "NOR",
) -> None:
    """Compare ways of training the MF-LSTM over 5 folds, all on the built-in segmenter's masks."""
    compare(cross_validation(data).replace({"sites": SITES}), out, normal)


def compare(settings: Settings, out: Path, normal: str) -> None:
    folds = open_folds(settings)
    truth = np.concatenate([fold.task.unseen_examples(fold.unseen).targets for fold in folds])
    healthy = folds[0].task.setup.classes.index(normal)
    everyone = {case.id for fold in folds for case in fold.unseen}
    pooled = np.array([_trained_on(everyone, folds, seed) for seed in SEEDS])
    results = {"Pooled": pooled}
    for deal, alpha in DEALS.items():
        runs = [settings.replace({"seed": seed, "data.dirichlet_alpha": alpha}) for seed in SEEDS]
        federated = [_federated(run.replace({"out": str(out / f"{deal} {run.seed}")}), folds) for run in runs]
        alone = np.array(
            [
                [_trained_on({case.id for case in site.cases}, folds, run.seed) for site in deal_cohort(run, run.sites)]
                for run in runs
            ]
        )
        best = alone[np.arange(len(runs)), (alone == truth).mean(axis=2).argmax(axis=1)]
        results |= {f"Federated, {deal}": np.array(federated), f"Best site alone, {deal}": best}
        results[f"Mean site alone, {deal}"] = alone

    runs = [settings.replace({"seed": seed, "anonymity.k": 0, "out": str(out / f"exact {seed}")}) for seed in SEEDS]
    exact_folds = open_folds(runs[0])
    results[EXACT] = np.array([_federated(run, exact_folds) for run in runs])

    def right(predictions: Predictions) -> NDArray[np.float64]:
        return (predictions == truth).reshape(-1, len(truth)).mean(axis=0)

    print_table(
        ["Training of the MF-LSTM", "Accuracy", "Normal against diseased"],
        (
            [name, with_interval(right(p)), with_interval((p == healthy) == (truth == healthy))]
            for name, p in results.items()
        ),
    )
    print_table(
        ["Federated minus", *DEALS],
        (
            [
                name,
                *(
                    with_interval(right(results[f"Federated, {d}"]) - right(results.get(f"{name}, {d}", pooled)), "+")
                    for d in DEALS
                ),
            ]
            for name in ("Pooled", "Best site alone")
        ),
    )
    cost = with_interval(right(results["Federated, even"]) - right(results[EXACT]), "+")
    print(f"\nThe change in accuracy from k-anonymous covariates is {cost}.")


def _federated(settings: Settings, folds: list[Fold]) -> Predictions:
    folder = simulate(settings).folder / "folds"
    models = (TrainedModel.load(folder / str(number + 1)).classifier for number in range(len(folds)))
    return np.concatenate([_predict(model, fold) for model, fold in zip(models, folds, strict=True)])


def _trained_on(ids: set[str], folds: list[Fold], seed: int) -> Predictions:
    """Trained on these studies alone, but tested on every site's unseen patients."""
    predictions = []
    for number, fold in enumerate(folds):
        examples = fold.task.training_examples([case for case in fold.training if case.id in ids])
        predictions.append(_predict(train_in_one_place(fold.task, examples, seed, number), fold))
    return np.concatenate(predictions)


def _predict(model: nn.Module, fold: Fold) -> Predictions:
    return model.probabilities(fold.task.unseen_examples(fold.unseen).inputs).argmax(dim=1).numpy()


if __name__ == "__main__":
    typer.run(main)
