"""The course of a run, which the server and every site work out alike from the settings."""

import math
from dataclasses import dataclass
from pathlib import Path

from flwr.app import UserConfig

from flwr_cardio.errors import SettingsError
from flwr_cardio.plugin.host import run_folder
from flwr_cardio.settings import PATH_KEYS, Settings, parse_settings

SKIP = "skip"
# The flow is small, and starts close to its goal.
ROUNDS_PER_FLOW_ROUND = 5


@dataclass(frozen=True)
class Stage:
    """One model, trained from start to finish. The last stage's model is the run's result."""

    task: str
    name: str
    fold: int | None
    """Whose patients are kept out of training, to test on."""
    rounds: int
    optional: bool = False
    """Whether it is skipped when too few sites have examples for it."""
    calibrates: bool = False
    """Whether its evaluation sends `Task.calibration`."""


def plan_stages(settings: Settings) -> list[Stage]:
    folds: dict[str, int | None] = {"hold-out": 0}
    if settings.folds > 1:
        folds = {f"fold {fold + 1}": fold for fold in range(settings.folds)}
        if settings.refit:
            folds["all patients"] = None
    stages = []
    for name, fold in folds.items():
        if settings.segmenter == "unet":
            stages.append(Stage("segmentation", name, fold, settings.unet.rounds, optional=True))
        if settings.task == "cine":
            stages.append(Stage("distribution", name, fold, math.ceil(settings.rounds / ROUNDS_PER_FLOW_ROUND)))
            stages.append(Stage("diagnosis", name, fold, settings.rounds, calibrates=fold is not None))
        else:
            stages.append(Stage(settings.task, name, fold, settings.rounds))
    return stages


def run_settings(run_id: int, run_config: UserConfig) -> Settings:
    """Flower's daemon keeps the working directory of whichever command first started it, so paths must be absolute."""
    settings = parse_settings(run_config)
    values = settings.flatten()
    for key in PATH_KEYS:
        if values[key] and not Path(str(values[key])).expanduser().is_absolute():
            raise SettingsError(f'`{key}` must be an absolute path under `flwr run`, such as "$PWD/{values[key]}".')
    out = settings.out or str(run_folder(run_id))
    return settings.replace({"out": out}).with_absolute_paths()
