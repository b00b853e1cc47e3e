"""The `simulate` command: Hydra composes the settings."""

import os
import sys
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from flwr_cardio.cli.output import print_notes, print_table
from flwr_cardio.errors import CardioError, SettingsError
from flwr_cardio.settings import describe_settings

if TYPE_CHECKING:
    from hydra.core.override_parser.types import Override
    from omegaconf import DictConfig

    from flwr_cardio.api.simulate import Outcome

MAIN_SETTINGS = [
    "data.path",
    "data.labels",
    "task",
    "sites",
    "rounds",
    "folds",
    "encryption",
    "segmenter",
    "model",
    "dp.epsilon",
    "seed",
    "out",
]


def settings_help(keys: Collection[str] | None = None) -> str:
    """Of all settings, unless `keys` are given."""
    rows = [row for row in describe_settings() if keys is None or row[0] in keys]
    return "\n".join(f"  {f'{key}={default}':26} {meaning}" for key, default, meaning in rows)


EPILOG = (
    f"\b\nThe main settings, with their defaults:\n{settings_help(MAIN_SETTINGS)}\n\n"
    "`flwr-cardio simulate --settings` lists all settings, the presets and the ready-made sweeps."
)


def simulate(
    overrides: Annotated[list[str] | None, typer.Argument(metavar="[KEY=VALUE]...", help="Hydra overrides.")] = None,
    multirun: Annotated[bool, typer.Option("--multirun", "-m", help="Sweep over values such as seed=0,1,2.")] = False,
    list_settings: Annotated[bool, typer.Option("--settings", help="List all settings, and train nothing.")] = False,
) -> None:
    """Train across simulated hospitals, and write a model, a report and metrics."""
    from flwr_cardio.runtime.overrides import CONF, GROUPS, compose_settings, hydra_errors, parse_overrides

    overrides = overrides or []
    if list_settings:
        print(f"Settings, with their defaults:\n{settings_help()}")
        for group, meaning in GROUPS.items():
            names = ", ".join(sorted(file.stem for file in CONF.glob(f"{group}/*.yaml")))
            print(f"  {f'{group}=':26} {meaning} One of: {names}.")
    elif multirun or any(override.startswith(("sweep=", "hydra.mode=MULTIRUN")) for override in overrides):
        with hydra_errors():
            _sweep(parse_overrides(overrides, sweep=True))
    else:
        settings = compose_settings(overrides)
        # Only now, so that a mistyped setting does not wait for torch.
        from flwr_cardio.api.simulate import simulate

        print_outcome(simulate(settings))


def _sweep(overrides: Sequence["Override"]) -> None:
    import hydra

    from flwr_cardio.api.simulate.sweep import JOBS, prepare_sweep, summarise_sweep
    from flwr_cardio.runtime.overrides import CONF, HYDRA_VERSION, quoted

    places = [override for override in overrides if override.key_or_group in ("out", "hydra.sweep.dir")]
    if any(place.is_sweep_override() for place in places):
        raise SettingsError("A sweep has one `out`, in which each job gets a folder. Give one path.")
    folder = prepare_sweep(str(places[-1].value()) if places else "")
    arguments = [str(override.input_line) for override in overrides if override not in places]
    swept = [override.key_or_group for override in overrides if override.is_sweep_override()]

    # Hydra needs a plain function.
    def job(config: "DictConfig") -> None:
        _run_in_sweep(config, swept)

    # Hydra reads the command line itself, and would print a traceback and exit unless told to raise.
    sys.argv[1:] = ["--multirun", *arguments, f"hydra.sweep.dir={quoted(str(folder / JOBS))}"]
    os.environ["HYDRA_FULL_ERROR"] = "1"
    try:
        hydra.main(str(CONF), "config", version_base=HYDRA_VERSION)(job)()
    finally:
        # Also after an interruption, for the jobs so far.
        if sweep := summarise_sweep(folder):
            print(f"Table: {sweep.table}\nPage:  {sweep.page}")
    if sweep and (failed := [str(job.number) for job in sweep.jobs if job.error]):
        raise CardioError(f"{len(failed)} of {len(sweep.jobs)} jobs failed ({', '.join(failed)}). The table says why.")


def _run_in_sweep(config: "DictConfig", swept: Sequence[str]) -> None:
    from hydra.core.hydra_config import HydraConfig

    from flwr_cardio.api.simulate.sweep import run_job
    from flwr_cardio.runtime.overrides import dotted_values, typed_values

    hydra, values = HydraConfig.get(), dotted_values(config)
    chosen = {key: values.get(key, text) for key, text in typed_values(hydra.overrides.task).items()}
    ready_made = hydra.sweeper.get("params") or ()
    run_job(hydra.job.num, values, chosen, Path(hydra.runtime.output_dir), [*swept, *ready_made])


def print_outcome(outcome: "Outcome") -> None:
    scores = outcome.metrics
    print_notes(scores["warnings"])
    (_print_errors if "targets" in scores else _print_accuracy)(scores)
    print(f"Report: {outcome.folder / 'report.html'}\nModel:  {outcome.folder / 'model'}")


def _print_errors(scores: dict[str, Any]) -> None:
    from flwr_cardio.report.page import figure

    print(f"On {scores['tested']} unseen rows; in brackets, always predicting {scores['baseline']}:")
    print_table(
        ["Target", "MAE", "RMSE", "MAPE %", "Pearson"],
        (
            [
                name,
                *(f"{figure(own[key])} ({figure(own[f'baseline_{key}'])})" for key in ("mae", "rmse", "mape")),
                figure(own["pearson"], ".4f"),
            ]
            for name, own in scores["targets"].items()
        ),
    )


def _print_accuracy(scores: dict[str, Any]) -> None:
    low, high = scores["accuracy_interval"]
    unit, invented = ("rows", "synthetic ") if "rows" in scores else ("studies", "phantom ")
    tested = f"{sum(map(sum, scores['confusion']))} {unit} of unseen {invented * scores['synthetic']}patients"
    print(
        f"Accuracy {scores['accuracy']:.3f} (95% interval {low:.2f} to {high:.2f}), F1 {scores['f1']:.3f}, on {tested}"
    )
