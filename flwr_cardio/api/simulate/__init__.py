"""Train across simulated hospitals."""

import json
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import joblib

from flwr_cardio.federation import client_app, server_app
from flwr_cardio.files import prepare_output
from flwr_cardio.runtime.flower_engine import run_on_flower
from flwr_cardio.runtime.local_engine import LocalGrid, run_locally
from flwr_cardio.settings import Settings
from flwr_cardio.tasks.registry import declare
from flwr_cardio.tasks.relevance import refuse_idle
from flwr_cardio.tasks.screening import screen_sites

OUTPUTS = Path("outputs")


@dataclass(frozen=True)
class SimulationResult:
    folder: Path
    """Holds `model/`, `report.html` and `metrics.json`."""
    metrics: dict[str, Any]
    """The content of `metrics.json`."""


def simulate(settings: Settings) -> SimulationResult:
    """Train across simulated hospitals, and write a model, a report and metrics.

    Args:
        settings: The task, the data and how to train. Relative paths start at the working directory.

    Returns:
        The run's folder, and the scores on patients who were kept out of training.

    Raises:
        CardioError: A setting is wrong or has no effect, the data cannot be used, or training fails.

    Examples:
        >>> simulate(Settings().replace({"data.path": "studies", "folds": 5})).metrics["accuracy"]
    """
    refuse_idle(settings)
    settings = settings.with_absolute_paths()
    if settings.out:
        prepare_output(Path(settings.out), "out")
    declaration = declare(settings)
    declaration.check()
    sites = declaration.reader.deal(settings, settings.sites)
    screen_sites(settings, sites)
    settings = settings.for_sites(len(sites)).replace({"out": settings.out or str(new_folder())})
    if settings.engine == "flower":
        run_on_flower(settings)
    else:
        threads = joblib.cpu_count() if any(stage.threaded for stage in declaration.stages()) else 1
        run_locally(server_app.app, LocalGrid(client_app.app, settings.sites, settings.flatten(), threads=threads))
    return SimulationResult(Path(settings.out), json.loads(Path(settings.out, "metrics.json").read_bytes()))


def new_folder() -> Path:
    prepare_output(OUTPUTS)
    return Path(tempfile.mkdtemp(prefix=time.strftime("%Y-%m-%d-%H%M%S-"), dir=OUTPUTS)).resolve()
