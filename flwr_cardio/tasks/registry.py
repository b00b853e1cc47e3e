"""Finding a task's declaration, by a run's settings or by a model's folder."""

from collections.abc import Callable
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from flwr_cardio.data.results import Results
from flwr_cardio.data.site_data import SiteData
from flwr_cardio.extensions import look_up
from flwr_cardio.models.files import task_of
from flwr_cardio.settings import Settings
from flwr_cardio.tasks.declaration import Declaration

TASKS = {
    "cine": "flwr_cardio.tasks.cine.declaration:CineDeclaration",
    "table": "flwr_cardio.tasks.table.declaration:TableDeclaration",
    "describe": "flwr_cardio.tasks.describe.declaration:Describe",
    "evaluate": "flwr_cardio.tasks.evaluate.declaration:Evaluate",
}
UNDECLARED = "flwr_cardio.tasks.cine.declaration:Undeclared"


def declare(settings: Settings) -> Declaration:
    """Raises `SettingsError` if the task is not installed, or its own settings are wrong."""
    return _declaration(settings.task)(settings)


def deal_cohort(settings: Settings, sites: int) -> list[SiteData]:
    return declare(settings).reader.deal(settings, sites)


def declaration_of(model: Path) -> type[Declaration]:
    return _declaration(task_of(model))


def predictor_of(model: Path) -> Callable[..., Results[Any]]:
    predictor: Callable[..., Results[Any]] = resolve_name(declaration_of(model).predictor)
    return predictor


def _declaration(task: str) -> type[Declaration]:
    found: Any = look_up("task", task, TASKS)
    found = resolve_name(found) if task in TASKS else found
    return found if isinstance(found, type) and issubclass(found, Declaration) else resolve_name(UNDECLARED)
