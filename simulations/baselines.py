"""The MF-LSTM beside the paper's baselines, with and without histogram equalisation. All training is pooled."""

import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Annotated

import numpy as np
import typer
from numpy.typing import NDArray
from scipy.special import softmax
from sklearn.ensemble import RandomForestClassifier
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.multioutput import MultiOutputRegressor
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVR

from flwr_cardio.settings import Settings
from flwr_cardio.tasks.cine.diagnosis import CineDiagnosis
from flwr_cardio.training.task import Examples, Task
from simulations.common import SEEDS, Fold, cross_validation, open_folds, print_table, train_in_one_place, with_interval
from simulations.scoring import class_scores

Fitted = tuple[NDArray[np.float64], int]
"""Probabilities, (patient, class), and how many numbers the fitted model keeps."""
Method = Callable[[Task, Examples, Examples, int], Fitted]


def recurrent(name: str) -> Method:
    def fit(task: Task, training: Examples, unseen: Examples, seed: int) -> Fitted:
        task = CineDiagnosis(replace(task.setup, settings=task.setup.settings.replace({"model": name})))
        model = train_in_one_place(task, training, seed)
        return model.probabilities(unseen.inputs).numpy(), sum(weight.numel() for weight in model.parameters())

    return fit


def classical(build: Callable[[int], object], size: Callable[[object], int], *, regression: bool = False) -> Method:
    """It sees the same measures as the MF-LSTM, with the phases side by side."""

    def fit(task: Task, training: Examples, unseen: Examples, seed: int) -> Fitted:
        pipeline = make_pipeline(SimpleImputer(keep_empty_features=True), StandardScaler(), build(seed))
        known, new, labels = training.inputs.flatten(1).numpy(), unseen.inputs.flatten(1).numpy(), training.targets
        pipeline.fit(known, np.eye(len(task.setup.classes))[labels] if regression else labels)
        if regression:
            return softmax(pipeline.predict(new), axis=1), size(pipeline[-1])
        # Quality control may have left a class without a patient to train on.
        return pipeline.predict_proba(new) @ np.eye(len(task.setup.classes))[pipeline.classes_], size(pipeline[-1])

    return fit


METHODS = {
    "MF-LSTM": recurrent("mf_lstm"),
    "LSTM": recurrent("lstm"),
    "Nearest neighbours": classical(lambda _: KNeighborsClassifier(), lambda m: m.n_samples_fit_ * m.n_features_in_),
    "Random forest": classical(
        lambda seed: RandomForestClassifier(random_state=seed), lambda m: sum(t.tree_.node_count for t in m.estimators_)
    ),
    "Support-vector regression": classical(
        lambda _: MultiOutputRegressor(SVR()),
        lambda m: sum(svr.support_vectors_.size for svr in m.estimators_),
        regression=True,
    ),
    "Logistic regression": classical(
        lambda _: LogisticRegression(C=0.1, max_iter=1000), lambda m: m.coef_.size + m.intercept_.size
    ),
}


def main(data: Annotated[str, typer.Argument(help="Folder of labelled studies.")]) -> None:
    """Compare the methods on the same 5 folds, on the built-in segmenter's masks and on those of k-means."""
    compare(cross_validation(data))


def compare(settings: Settings) -> None:
    _print_scores("Built-in segmenter", open_folds(settings))
    settings = settings.replace({"segmenter": "kmeans"})
    with_ghe = _print_scores("K-means masks", open_folds(settings))
    without = open_folds(settings.replace({"imaging.equalise": False}))
    right = ((name, _run(method, without)[0]) for name, method in METHODS.items())
    print_table(
        ["K-means masks", "Accuracy without GHE", "Gain from GHE"],
        ([name, f"{hits.mean():.3f}", with_interval(with_ghe[name] - hits, "+")] for name, hits in right),
    )


def _print_scores(title: str, folds: list[Fold]) -> dict[str, NDArray[np.float64]]:
    right = {}

    def rows() -> Iterator[list[str]]:
        for name, method in METHODS.items():
            right[name], *figures = _run(method, folds)
            yield [name, with_interval(right[name]), with_interval(right[name] - right["MF-LSTM"], "+"), *figures]

    print_table(
        [title, "Accuracy", "Minus MF-LSTM", "Precision", "Recall", "F1", "AUC", "Parameters", "CPU s a fold"], rows()
    )
    return right


def _run(method: Method, folds: list[Fold]) -> tuple[NDArray[np.float64], *tuple[str, ...]]:
    """Whether each (seed, patient) was diagnosed rightly, and the remaining cells of a row."""
    data = [
        (fold.task, fold.task.training_examples(fold.training), fold.task.unseen_examples(fold.unseen))
        for fold in folds
    ]
    truth = np.concatenate([unseen.targets for *_, unseen in data])
    started = time.process_time()
    fitted = [[method(*fold, seed) for fold in data] for seed in SEEDS]
    seconds = (time.process_time() - started) / len(SEEDS) / len(folds)
    probabilities = np.array([np.concatenate([values for values, _ in run]) for run in fitted])
    scores = [class_scores(run, truth, folds[0].task.setup.classes) for run in probabilities]
    means = np.mean([[own[name] for name in ("precision", "recall", "f1", "auc")] for own in scores], axis=0)
    size = np.mean([size for run in fitted for _, size in run])
    return 1.0 * (probabilities.argmax(axis=2) == truth), *(f"{m:.2f}" for m in means), f"{size:,.0f}", f"{seconds:.2f}"


if __name__ == "__main__":
    typer.run(main)
