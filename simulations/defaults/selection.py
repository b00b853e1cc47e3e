"""Choosing the classifier's settings by nested cross-validation, with the simpler of two equals preferred."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Annotated, Any

import numpy as np
import typer
from numpy.typing import NDArray

from flwr_cardio.data.cohort.splits import assign_folds
from flwr_cardio.data.study import Case
from flwr_cardio.progress import progress
from flwr_cardio.settings import Settings
from flwr_cardio.tasks.cine.diagnosis import CineDiagnosis
from flwr_cardio.training.task import Task
from simulations.common import cross_validation, open_folds, print_table, train_in_one_place, with_interval

# From the simplest to the most complex.
CANDIDATES: dict[str, Mapping[str, Any]] = {
    f"{hidden} units, {rounds} rounds": {"lstm.hidden": hidden, "rounds": rounds}
    for hidden in (16, 32, 64)
    for rounds in (25, 50, 100)
}
INNER_FOLDS = 4


def main(data: Annotated[list[str], typer.Argument(help="Folders of labelled studies.")]) -> None:
    """In each of 5 folds, choose among the candidates on the training patients alone, and test that choice."""
    for folder in data:
        select(cross_validation(folder), CANDIDATES)


def select(settings: Settings, candidates: Mapping[str, Mapping[str, Any]]) -> None:
    folds, inner, chosen, outer = open_folds(settings), [], [], []
    with progress("Choosing: fold", len(folds)) as advance:
        for fold in folds:
            setups = (replace(fold.task.setup, settings=settings.replace(own)) for own in candidates.values())
            tasks = [CineDiagnosis(setup) for setup in setups]
            inner.append(np.array([_cross_validate(task, fold.training) for task in tasks]))
            chosen.append(simplest_of_the_best(inner[-1]))
            outer.append(_right(tasks[chosen[-1]], fold.training, fold.unseen))
            advance("")
    accuracy, votes = np.concatenate(inner, axis=1).mean(axis=1), Counter(chosen)
    print_table(
        ["Candidate", "Accuracy on the inner folds", "Folds that chose it"],
        ([name, f"{accuracy[index]:.3f}", votes[index]] for index, name in enumerate(candidates)),
    )
    print(f"\nThe choices score {with_interval(np.concatenate(outer))} on the outer folds.")


def simplest_of_the_best(right: NDArray[np.float64]) -> int:
    """`right` is (candidate, patient). Equals are those within one paired standard error of the best."""
    behind = right[right.mean(axis=1).argmax()] - right
    return int(np.argmax(behind.mean(axis=1) <= behind.std(axis=1) / np.sqrt(right.shape[1])))


def _cross_validate(task: Task, cases: Sequence[Case]) -> NDArray[np.float64]:
    folds = assign_folds({case.patient: str(case.label) for case in cases}, INNER_FOLDS, 0)
    parts = [[case for case in cases if folds[case.patient] == fold] for fold in range(INNER_FOLDS)]
    return np.concatenate([_right(task, [case for case in cases if case not in part], part) for part in parts])


def _right(task: Task, training: Sequence[Case], testing: Sequence[Case]) -> NDArray[np.float64]:
    model, unseen = train_in_one_place(task, task.training_examples(training), 0), task.unseen_examples(testing)
    return (model.probabilities(unseen.inputs).argmax(dim=1) == unseen.targets).double().numpy()


if __name__ == "__main__":
    typer.run(main)
