"""Encrypted inference on ACDC-style data: MF-Scan beside the MF-LSTM, and each through `serve` beside its plaintext."""

from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

import numpy as np
import typer
from numpy.typing import NDArray

from flwr_cardio.api.simulate import simulate
from flwr_cardio.models.folder import TrainedModel
from flwr_cardio.models.networks import NETWORK_NAMES
from flwr_cardio.settings import Settings
from flwr_cardio.uncertainty.calibration import tempered
from simulations.common import SEEDS, Fold, cross_validation, open_folds, print_table, with_interval
from tools.support.service import serving

MODELS = ("mf_lstm", "mf_scan")


def main(
    data: Annotated[str, typer.Argument(help="Folder of labelled studies.")],
    out: Annotated[Path, typer.Option(help="For the runs. Those already there are reused.")] = Path(
        "outputs/inference"
    ),
) -> None:
    """Federate both models on the same 5 folds, then serve each fold's model to its unseen patients."""
    settings = cross_validation(data)
    folds = open_folds(settings)
    runs = {model: [_train(settings, model, seed, out) for seed in SEEDS] for model in MODELS}
    right = {model: np.array([_right(run, folds) for run in own]) for model, own in runs.items()}
    print_table(
        ["Model", "Accuracy", "Minus MF-LSTM"],
        ([NETWORK_NAMES[m], with_interval(right[m]), with_interval(right[m] - right[MODELS[0]], "+")] for m in MODELS),
    )
    print_table(
        ["Through `serve`", "Same class", "Largest error in a probability"],
        ([NETWORK_NAMES[model], *_encrypted(own[0], folds)] for model, own in runs.items()),
    )


def _train(settings: Settings, model: str, seed: int, out: Path) -> Path:
    run = out / f"{model} {seed}"
    if not (run / "metrics.json").is_file():
        simulate(settings.replace({"model": model, "seed": seed, "out": str(run)}))
    return run


def _fold_models(run: Path, folds: list[Fold]) -> Iterator[tuple[Path, TrainedModel, NDArray[np.float32]]]:
    """Each with its unseen patients' standardised inputs."""
    for number, fold in enumerate(folds, start=1):
        model = TrainedModel.load(folder := run / "folds" / str(number))
        yield folder, model, model.classifier.cpu().standardise(fold.task.unseen_examples(fold.unseen).inputs).numpy()


def _right(run: Path, folds: list[Fold]) -> NDArray[np.float64]:
    classes = [model.classifier.network_logits(inputs).argmax(axis=1) for _, model, inputs in _fold_models(run, folds)]
    truth = [fold.task.unseen_examples(fold.unseen).targets for fold in folds]
    return 1.0 * (np.concatenate(classes) == np.concatenate(truth))


def _encrypted(run: Path, folds: list[Fold]) -> list[str]:
    same, errors = [], []
    for folder, model, inputs in _fold_models(run, folds):
        with serving(folder) as service, service.client() as client:
            logits = client.logits(inputs)
        same += (logits.argmax(axis=1) == model.classifier.network_logits(inputs).argmax(axis=1)).tolist()
        errors.append(_error(model, inputs, logits))
    return [f"{sum(same)} of {len(same)}", f"{max(errors):.0e}"]


def _error(model: TrainedModel, inputs: NDArray[np.float32], logits: NDArray[np.float64]) -> float:
    """In the probabilities as `predict` reports them."""
    temperature = model.card.calibration.temperature if model.card.calibration else 1.0
    plain = model.classifier.network_logits(inputs)
    return float(np.abs(tempered(logits, temperature) - tempered(plain, temperature)).max())


if __name__ == "__main__":
    typer.run(main)
