"""The `simulate` command: Hydra composes the settings."""

from collections.abc import Collection
from typing import TYPE_CHECKING, Annotated, Any

import typer

import flwr_cardio
from flwr_cardio.cli.output import print_notes, print_table
from flwr_cardio.settings import Settings
from flwr_cardio.settings.dotted import describe_settings

if TYPE_CHECKING:
    from flwr_cardio.api.simulate import SimulationResult

MAIN_SETTINGS = "data.path data.labels task sites rounds folds encryption segmenter model dp.epsilon seed out"


def settings_help(keys: Collection[str] | None = None) -> str:
    """Of all settings, unless `keys` are given."""
    rows = [row for row in describe_settings(Settings) if keys is None or row[0] in keys]
    return "\n".join(f"  {f'{key}={default}':26} {meaning}" for key, default, meaning in rows)


EPILOG = (
    f"\b\nThe main settings, with their defaults:\n{settings_help(MAIN_SETTINGS.split())}\n\n"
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
        from flwr_cardio.api.simulate.sweep import run_sweep

        with hydra_errors():
            run_sweep(
                parse_overrides(overrides, sweep=True),
                lambda sweep: print(f"Table: {sweep.table}\nPage:  {sweep.page}"),
            )
    else:
        # Composed first, so that a mistyped setting does not wait for torch.
        settings = compose_settings(overrides)
        print_outcome(flwr_cardio.simulate(settings))


def print_outcome(outcome: "SimulationResult") -> None:
    scores = outcome.metrics
    print_notes(scores["warnings"])
    if "tested" in scores:
        (_print_errors if "targets" in scores else _print_accuracy)(scores)
    for title, name in {"Table": "table1.csv", "Report": "report.html", "Model": "model"}.items():
        if (outcome.folder / name).exists():
            print(f"{title + ':':8}{outcome.folder / name}")


def _print_errors(scores: dict[str, Any]) -> None:
    from flwr_cardio.report.page import figure

    unit = "rows" if "rows" in scores else "studies"
    print(f"On {scores['tested']} unseen {unit}; in brackets, always predicting {scores['baseline']}:")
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
    tested = f"{scores['tested']} {unit} of unseen {invented * scores['synthetic']}patients"
    print(
        f"Accuracy {scores['accuracy']:.3f} (95% interval {low:.2f} to {high:.2f}), F1 {scores['f1']:.3f}, on {tested}"
    )
