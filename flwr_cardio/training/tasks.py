"""The tasks that a plan can name."""

from collections.abc import Callable, Sequence

from flwr_cardio.settings import Settings
from flwr_cardio.training.cine import CineDiagnosis
from flwr_cardio.training.task import Task

TASKS: dict[str, Callable[[Settings, Sequence[str]], Task]] = {"diagnosis": CineDiagnosis}


def build_task(name: str, settings: Settings, classes: Sequence[str]) -> Task:
    return TASKS[name](settings, classes)
