"""Many simulations side by side. Each job leaves a record in its folder, so jobs may run in any process."""

import csv
import io
import json
import os
import sys
import time
import traceback
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import hydra
from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.types import Override
from omegaconf import DictConfig

from flwr_cardio.anonymisation.output import as_text
from flwr_cardio.api.simulate import new_folder, simulate
from flwr_cardio.errors import CardioError, SettingsError
from flwr_cardio.federation.output import set_aside
from flwr_cardio.files import prepare_output, write_atomically
from flwr_cardio.progress import log
from flwr_cardio.report.sweep import FIGURES, SCORES, Job, render_sweep_page, varied_keys
from flwr_cardio.runtime.overrides import CONF, HYDRA_VERSION, dotted_values, quoted, typed_values
from flwr_cardio.settings import DEFAULT_SITES, parse_settings
from flwr_cardio.tasks.relevance import drop_excused

JOBS, TABLE, PAGE = "jobs", "sweep.csv", "sweep.html"
RECORD = "job.json"
RECORD_FORMAT = 1
ALWAYS_SHOWN = ("sites", "encryption", "seed")


@dataclass(frozen=True)
class Sweep:
    table: Path
    page: Path
    jobs: Sequence[Job]


def run_sweep(overrides: Sequence[Override], announce: Callable[[Sweep], None]) -> None:
    """It takes over the process's command line. `announce` gets the results, also after an interruption."""
    places = [override for override in overrides if override.key_or_group in ("out", "hydra.sweep.dir")]
    if any(place.is_sweep_override() for place in places):
        raise SettingsError("A sweep has one `out`, in which each job gets a folder. Give one path.")
    out = str(places[-1].value()) if places else ""
    folder = Path(out).expanduser().resolve() if out else new_folder()
    prepare_output(folder)
    set_aside(folder, (JOBS, TABLE, PAGE))
    arguments = [str(override.input_line) for override in overrides if override not in places]
    swept = [override.key_or_group for override in overrides if override.is_sweep_override()]

    # Hydra needs a plain function.
    def job(config: DictConfig) -> None:
        _run_in_sweep(config, swept)

    # Hydra reads the command line itself, and would print a traceback and exit unless told to raise.
    sys.argv[1:] = ["--multirun", *arguments, f"hydra.sweep.dir={quoted(str(folder / JOBS))}"]
    os.environ["HYDRA_FULL_ERROR"] = "1"
    try:
        hydra.main(str(CONF), "config", version_base=HYDRA_VERSION)(job)()
    finally:
        if sweep := summarise_sweep(folder):
            announce(sweep)
    if sweep and (failed := [str(job.number) for job in sweep.jobs if job.error]):
        raise CardioError(f"{len(failed)} of {len(sweep.jobs)} jobs failed ({', '.join(failed)}). The table says why.")


def _run_in_sweep(config: DictConfig, swept: Sequence[str]) -> None:
    running, values = HydraConfig.get(), dotted_values(config)
    chosen = {key: values.get(key, text) for key, text in typed_values(running.overrides.task).items()}
    ready_made = running.sweeper.get("params") or ()
    run_job(running.job.num, values, chosen, Path(running.runtime.output_dir), [*swept, *ready_made])


def run_job(
    number: int, values: Mapping[str, Any], chosen: Mapping[str, Any], folder: Path, swept: Collection[str] = ()
) -> Job:
    """Simulate with the dotted settings `values`. A failure ends only this job.

    The sweep set those in `chosen`, and varies those in `swept`.
    """
    choices = {key: values[key] for key in ALWAYS_SHOWN} | dict(chosen) | {"sites": values["sites"] or DEFAULT_SITES}
    job = Job(number, choices, synthetic=not values["data.path"], error="The job did not finish.")
    log.info("Job %d: %s", number, " ".join(f"{key}={value}" for key, value in choices.items()))
    _keep(job, folder)
    if values["engine"] == "local":
        _warm_up_torch()
    started = time.perf_counter()
    try:
        settings = parse_settings({**values, "out": str(folder)})
        metrics = simulate(drop_excused(settings, typed=chosen, swept=swept)).metrics
        job = replace(job, error="", figures=_figures(metrics, time.perf_counter() - started))
    except Exception as failure:
        expected = isinstance(failure, CardioError)
        job = replace(job, error=str(failure) if expected else repr(failure))
        log.error("Job %d failed: %s", number, failure if expected else traceback.format_exc())
    _keep(job, folder)
    return job


def summarise_sweep(folder: Path) -> Sweep | None:
    """Write the table and the page for the jobs that have begun, if any has."""
    jobs = sorted((_read(file, folder) for file in (folder / JOBS).rglob(RECORD)), key=lambda job: job.number)
    if not jobs:
        return None
    write_atomically(folder / TABLE, _table(jobs).encode())
    write_atomically(folder / PAGE, render_sweep_page(jobs).encode())
    return Sweep(folder / TABLE, folder / PAGE, jobs)


def _warm_up_torch() -> None:
    """A process's first optimiser imports for over a second, which would count as the first job's training."""
    import torch

    torch.optim.SGD([torch.zeros(1)]).step()


def _figures(metrics: Mapping[str, Any], seconds: float) -> dict[str, float | None]:
    rounds = [cost for training in metrics["trainings"] for cost in training["rounds"]]
    costs = {name: sum(cost[name] for cost in rounds) for name in ("crypto_seconds", "bytes_up", "bytes_down")}
    return {
        **{name: metrics[name] for name in SCORES if name in metrics},
        "seconds": seconds,
        "training_seconds": sum(cost["seconds"] for cost in rounds),
        **costs,
    }


def _keep(job: Job, folder: Path) -> None:
    write_atomically(folder / RECORD, json.dumps({"format": RECORD_FORMAT, **asdict(job)}, indent=1).encode())


def _read(file: Path, sweep: Path) -> Job:
    fields = json.loads(file.read_bytes())
    del fields["format"]
    return replace(Job(**fields), folder=file.parent.relative_to(sweep).as_posix())


def _table(jobs: Sequence[Job]) -> str:
    keys = list(dict.fromkeys([*ALWAYS_SHOWN, *varied_keys(jobs)]))
    figures = [name for name in FIGURES if any(name in job.figures for job in jobs)]
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(["job", *keys, "status", *figures, "folder", "error"])
    for job in jobs:
        status = "failed" if job.error else "ok"
        row = [job.number, *map(job.choices.get, keys), status, *map(job.figures.get, figures), job.folder, job.error]
        writer.writerow([as_text(cell) if isinstance(cell, str) else cell for cell in row])
    return text.getvalue()
