"""The predictor of a task that names none: its last stage's model classifies each study."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from pkgutil import resolve_name

import numpy as np
import safetensors.numpy
import torch

from flwr_cardio.data.cohort import nothing_usable, warn_of_cohort, warn_of_skipped
from flwr_cardio.data.cohort.labelled import open_for_model
from flwr_cardio.data.readers.options import ReadingOptions
from flwr_cardio.data.results import Results
from flwr_cardio.data.study import Case, Skipped
from flwr_cardio.data.tables.schema import Schema
from flwr_cardio.errors import DataError, SettingsError
from flwr_cardio.evaluation.predictions import Answers, Predictions
from flwr_cardio.models.files import model_folder, read_card
from flwr_cardio.models.weights import set_weights
from flwr_cardio.progress import log
from flwr_cardio.settings import parse_settings
from flwr_cardio.tasks.registry import declare
from flwr_cardio.training.task import WEIGHTS_NAME, Setup, Task, TaskCard


@dataclass(frozen=True)
class Classification:
    id: str
    label: str
    probabilities: dict[str, float]


def classify_studies(
    path: Path, model: Path, options: ReadingOptions | None = None, reports: object = None, *, server: object = None
) -> Results[Classification]:
    card = TaskCard.model_validate(read_card(model_folder(model)))
    if reports or server:
        raise SettingsError(f"A model of `task={card.task}` takes neither `--report` nor `--server`. Leave them out.")
    if card.synthetic:
        log.warning("This model was trained on the phantom; its answers say nothing about real patients.")
    cohort = open_for_model(path, options, card.sheet and Schema.model_validate(card.sheet))
    warn_of_cohort(cohort)
    answers = answer_studies(model, cohort.cases)
    rows, skipped = answers.predictions, [*cohort.skipped, *answers.failed]
    if not rows:
        raise nothing_usable(path, skipped)
    warn_of_skipped(skipped)
    classifications = [
        Classification(case.id, card.classes[own.argmax()], dict(zip(card.classes, own.tolist(), strict=True)))
        for case, own in zip(rows.cases, rows.answers, strict=True)
    ]
    return Results(classifications, skipped)


def answer_studies(model: Path, cases: Sequence[Case], settings: object = None) -> Answers:
    """The probabilities of a study's examples are averaged."""
    folder = model_folder(model)
    card = TaskCard.model_validate(read_card(folder))
    declaration = declare(parse_settings(card.settings))
    sheet = card.sheet and Schema.model_validate(card.sheet)
    setup = Setup(declaration.settings, card.classes, sheet=sheet, options=declaration.options)
    task: Task = resolve_name(declaration.stages()[-1].work)(setup)
    network = task.build_model(None).eval()
    set_weights(network, safetensors.numpy.load_file(folder / WEIGHTS_NAME))

    answered, means, failed = [], [], []
    for case in cases:
        try:
            if case.doubts:
                raise DataError(" ".join(case.doubts))
            # A task makes an example's input together with its target, so it is given a label that plays no part.
            if not (examples := task.unseen_examples([replace(case, label=card.classes[0])])):
                raise DataError(f"It lacks what `task={card.task}` needs.")
        except DataError as error:
            failed.append(Skipped(case.id, str(error)))
            continue
        with torch.inference_mode():
            means.append(network(examples.inputs).softmax(dim=1).mean(dim=0).tolist())
        answered.append(case)
    probabilities, referrals = np.reshape(means, (-1, len(card.classes))), np.full(len(answered), "", object)
    predictions = Predictions(answered, task.setup.outcome.truth_of(answered), probabilities, referrals=referrals)
    return Answers(task.setup.outcome, predictions, failed, card.synthetic)
