"""The predictor of a task that names none: its last stage's model classifies each study."""

from dataclasses import dataclass, replace
from pathlib import Path
from pkgutil import resolve_name

import safetensors.numpy
import torch

from flwr_cardio.data.cohort import nothing_usable, warn_of_cohort, warn_of_skipped
from flwr_cardio.data.cohort.outcome import open_for_model
from flwr_cardio.data.readers.options import ReadingOptions
from flwr_cardio.data.results import Results
from flwr_cardio.data.study import Skipped
from flwr_cardio.data.tables.schema import Schema
from flwr_cardio.errors import DataError, SettingsError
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
    """The probabilities of a study's examples are averaged."""
    folder = model_folder(model)
    card = TaskCard.model_validate(read_card(folder))
    if reports or server:
        raise SettingsError(f"A model of `task={card.task}` takes neither `--report` nor `--server`. Leave them out.")
    if card.synthetic:
        log.warning("This model was trained on the phantom; its answers say nothing about real patients.")
    declaration = declare(parse_settings(card.settings))
    sheet = card.sheet and Schema.model_validate(card.sheet)
    setup = Setup(declaration.settings, card.classes, sheet=sheet, options=declaration.options)
    task: Task = resolve_name(declaration.stages()[-1].work)(setup)
    network = task.build_model(None).eval()
    set_weights(network, safetensors.numpy.load_file(folder / WEIGHTS_NAME))

    cohort = open_for_model(path, options, sheet)
    warn_of_cohort(cohort)
    answers, skipped = [], list(cohort.skipped)
    for case in cohort.cases:
        try:
            if case.doubts:
                raise DataError(" ".join(case.doubts))
            # A task makes an example's input together with its target, so it is given a label that plays no part.
            if not (examples := task.unseen_examples([replace(case, label=card.classes[0])])):
                raise DataError(f"It lacks what `task={card.task}` needs.")
        except DataError as error:
            skipped.append(Skipped(case.id, str(error)))
            continue
        with torch.inference_mode():
            mean = network(examples.inputs).softmax(dim=1).mean(dim=0)
        probabilities = dict(zip(card.classes, mean.tolist(), strict=True))
        answers.append(Classification(case.id, card.classes[mean.argmax()], probabilities))
    if not answers:
        raise nothing_usable(path, skipped)
    warn_of_skipped(skipped)
    return Results(answers, skipped)
