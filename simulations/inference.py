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
from tools.support.service import at_once, cost, memory_over, serving

MODELS = ("mf_lstm", "mf_scan")
CLIENTS = 8


def main(
    data: Annotated[str, typer.Argument(help="Folder of labelled studies.")],
    segmenters: Annotated[str, typer.Option(help="The `folds` folder of a 5-fold run with `segmenter=unet`.")] = "",
    out: Annotated[Path, typer.Option(help="For the runs. Those already there are reused.")] = Path(
        "outputs/inference"
    ),
    requests: Annotated[int, typer.Option(min=1, help="Over how many the service's memory is watched.")] = 500,
) -> None:
    """Federate both models on the same 5 folds, then serve each fold's model to its unseen patients."""
    settings = cross_validation(data).replace({"init": segmenters}).with_absolute_paths()
    folds = open_folds(settings)
    runs = {model: [_train(settings, model, seed, out) for seed in SEEDS] for model in MODELS}
    right = {model: np.array([_right(run, folds) for run in own]) for model, own in runs.items()}
    print_table(
        ["Model", "Accuracy", "Minus MF-LSTM"],
        ([NETWORK_NAMES[m], with_interval(right[m]), with_interval(right[m] - right[MODELS[0]], "+")] for m in MODELS),
    )
    print_table(
        ["Through `serve`", "Same class", "Largest error in a probability", "CPU s for one study", "MB"],
        ([NETWORK_NAMES[model], *_encrypted(own[0], folds)] for model, own in runs.items()),
    )
    print_table(
        ["Under load", f"Largest error of {CLIENTS} clients", "Peak GB", "Slowest health check, s", "Memory, MB"],
        ([NETWORK_NAMES[model], *_under_load(own[0], folds, requests)] for model, own in runs.items()),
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
    same, errors, costs = [], [], []
    for folder, model, inputs in _fold_models(run, folds):
        with serving(folder) as service, service.client() as client:
            logits = client.logits(inputs)
            costs.append(cost(service, client, lambda one=inputs[:1]: client.logits(one)))
        same += (logits.argmax(axis=1) == model.classifier.network_logits(inputs).argmax(axis=1)).tolist()
        errors.append(_error(model, inputs, logits))
    seconds, megabytes = (np.median([each[key] for each in costs]) for key in ("cpu_seconds", "mb"))
    return [f"{sum(same)} of {len(same)}", f"{max(errors):.0e}", f"{seconds:.2f}", f"{megabytes:.1f}"]


def _under_load(run: Path, folds: list[Fold], requests: int) -> list[str]:
    folder, model, inputs = next(_fold_models(run, folds))
    shares = np.array_split(np.resize(inputs, (max(len(inputs), CLIENTS), *inputs.shape[1:])), CLIENTS)
    with serving(folder) as service:
        answers, load = at_once(service, shares)
        memory = memory_over(service, inputs[:1], requests)
    return [
        f"{_error(model, np.concatenate(shares), np.concatenate(answers)):.0e}",
        f"{load['peak_gb']:.2f}",
        f"{load['slowest_health_check_seconds']:.2f}",
        f"{memory['early_mb']:.0f} early, {memory['last_mb']:.0f} after {memory['requests']} requests",
    ]


def _error(model: TrainedModel, inputs: NDArray[np.float32], logits: NDArray[np.float64]) -> float:
    """In the probabilities as `predict` reports them."""
    temperature = model.card.calibration.temperature if model.card.calibration else 1.0
    plain = model.classifier.network_logits(inputs)
    return float(np.abs(tempered(logits, temperature) - tempered(plain, temperature)).max())


if __name__ == "__main__":
    typer.run(main)
