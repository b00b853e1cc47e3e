"""Train across simulated hospitals."""

import json
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import joblib

from flwr_cardio.data.cohort import Cohort, Skipped, nothing_usable, warn_of_cohort, warn_of_skipped
from flwr_cardio.data.cohort.simulated import deal_cohort
from flwr_cardio.data.study import Case
from flwr_cardio.errors import DataError
from flwr_cardio.federation import client_app, server_app
from flwr_cardio.federation.output import prepare_output
from flwr_cardio.imaging.features import FEATURES
from flwr_cardio.imaging.preprocess import warn_of_problems
from flwr_cardio.models.networks import build_network
from flwr_cardio.parallel import map_on_all_cores
from flwr_cardio.relevance import refuse_idle
from flwr_cardio.runtime.flower_engine import run_on_flower
from flwr_cardio.runtime.local_engine import LocalGrid, run_locally
from flwr_cardio.settings import DEFAULT_SITES, Settings
from flwr_cardio.tasks.cine.measuring import preprocessor_for
from flwr_cardio.tasks.table.classification import check_settings

OUTPUTS = Path("outputs")


@dataclass(frozen=True)
class Outcome:
    folder: Path
    """Holds `model/`, `report.html` and `metrics.json`."""
    metrics: dict[str, Any]
    """The content of `metrics.json`."""


def simulate(settings: Settings) -> Outcome:
    """Relative paths start at the working directory."""
    refuse_idle(settings)
    settings = settings.with_absolute_paths()
    if settings.out:
        prepare_output(Path(settings.out))
    if settings.task == "table":
        settings = settings.replace({"sites": _check_tables(settings)})
    else:
        settings = settings.replace({"sites": settings.sites or DEFAULT_SITES})
        if settings.task == "cine":
            # A network that cannot be built should not wait for the stages before it.
            build_network(settings.model, len(FEATURES), 2, settings.lstm)
        _preprocess(settings)
    settings = settings.replace({"out": settings.out or str(new_folder())})
    if settings.engine == "flower":
        run_on_flower(settings)
    else:
        # Only fine-tuning spends long enough outside the GIL to gain from threads.
        threads = joblib.cpu_count() if settings.segmenter == "unet" else 1
        run_locally(server_app.app, LocalGrid(client_app.app, settings.sites, settings.flatten(), threads=threads))
    return Outcome(Path(settings.out), json.loads(Path(settings.out, "metrics.json").read_bytes()))


def _check_tables(settings: Settings) -> int:
    """Read them first, since these messages can name cells. Returns the number of sites."""
    check_settings(settings)
    sites = deal_cohort(settings, settings.sites)
    warn_of_cohort(Cohort((), warnings=sites[0].warnings))
    warn_of_skipped(sites[0].skipped)
    return len(sites)


def _preprocess(settings: Settings) -> None:
    """Try every study first, on all cores, which fills the cache. Unlike a site's, these messages can name files."""
    sites = deal_cohort(settings, settings.sites)
    cases = [case for site in sites for case in site.cases]
    warn_of_cohort(Cohort(cases, warnings=[warning for site in sites for warning in site.warnings]))
    each_fold_has_its_own = settings.segmenter == "unet" or (settings.segmenter == "auto" and settings.init)
    if settings.task == "cine" and not each_fold_has_its_own:
        results = preprocessor_for(settings).measure_all(cases)
        warn_of_problems(results)
        failed = [result for result in results if isinstance(result, Skipped)]
    else:
        failed = [problem for problem in map_on_all_cores(_try_reading, cases, "Reading") if problem]
    skipped = [*(item for site in sites for item in site.skipped), *failed]
    if len(failed) == len(cases):
        raise nothing_usable(settings.data.path, skipped)
    warn_of_skipped(skipped)


def _try_reading(case: Case) -> Skipped | None:
    try:
        case.source.read()
    except DataError as error:
        return Skipped(case.id, str(error))
    return None


def new_folder() -> Path:
    prepare_output(OUTPUTS)
    return Path(tempfile.mkdtemp(prefix=time.strftime("%Y-%m-%d-%H%M%S-"), dir=OUTPUTS)).resolve()
