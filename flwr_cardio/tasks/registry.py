"""The tasks that a plan can name."""

from collections.abc import Callable

from flwr_cardio.extensions import look_up
from flwr_cardio.tasks.cine.diagnosis import CineDiagnosis
from flwr_cardio.tasks.cine.distribution import Distribution
from flwr_cardio.tasks.cine.segmentation import Segmentation
from flwr_cardio.tasks.table.regression import table_task
from flwr_cardio.training.task import Setup, Task

TASKS: dict[str, Callable[[Setup], Task]] = {
    "diagnosis": CineDiagnosis,
    "distribution": Distribution,
    "segmentation": Segmentation,
    "table": table_task,
}


def build_task(name: str, setup: Setup) -> Task:
    return (
        TASKS[name](setup)
        if name in TASKS
        else look_up("task", name, {"cine": CineDiagnosis, "table": table_task})(setup)
    )
