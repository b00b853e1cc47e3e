"""The `simulate` command: Hydra composes the settings."""

import dataclasses
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any
from unittest.mock import patch

import typer

import flwr_cardio
from flwr_cardio.cli.failure import exit_on_failure
from flwr_cardio.errors import CardioError, SettingsError
from flwr_cardio.settings import PATH_KEYS, Settings, check_keys, describe_settings, flatten, parse_settings
from flwr_cardio.tasks.relevance import drop_excused

if TYPE_CHECKING:
    from hydra.core.override_parser.types import Override
    from omegaconf import DictConfig

PACKAGE = Path(flwr_cardio.__file__).parent
# A wheel carries the folder inside the package; a checkout has it beside.
CONF = PACKAGE / "conf" if (PACKAGE / "conf").is_dir() else PACKAGE.parent / "conf"
GROUPS = {"preset": "A set of settings.", "sweep": "A ready-made sweep."}


def settings_help() -> str:
    lines = [f"  {f'{key}={default}':26} {meaning}" for key, default, meaning in describe_settings()]
    for group, meaning in GROUPS.items():
        names = ", ".join(sorted(file.stem for file in CONF.glob(f"{group}/*.yaml")))
        lines.append(f"  {f'{group}=':26} {meaning} One of: {names}.")
    return "\n".join(["\b", "Settings, with their defaults:", *lines])


def simulate(
    overrides: Annotated[list[str] | None, typer.Argument(metavar="[KEY=VALUE]...", help="Hydra overrides.")] = None,
    multirun: Annotated[bool, typer.Option("--multirun", "-m", help="Sweep over values such as seed=0,1,2.")] = False,
) -> None:
    """Train across simulated hospitals, and write a model, a report and metrics."""
    from hydra.core.config_store import ConfigStore

    multirun |= any(override.startswith(("sweep=", "hydra.mode=MULTIRUN")) for override in overrides or [])
    overrides = [_quote_path(override, multirun) for override in overrides or []]
    ConfigStore.instance().store("settings", dataclasses.asdict(Settings()))
    with _hydra_errors():
        parsed = _parse(overrides)
        if multirun:
            _sweep(parsed)
        else:
            _run_hydra(_run_once, overrides)


def train_surrogate(
    preset: str, write_table: Callable[[Path], tuple[Path, Path]], out: Path, overrides: Sequence[str]
) -> None:
    """`write_table` returns the rows and their schema. It is slow, so a mistyped key is refused first."""
    with _hydra_errors():
        _parse([_quote_path(override, multirun=False) for override in overrides])
    rows, schema = write_table(out := out.expanduser())
    simulate([f"preset={preset}", f"data.path={rows}", f"table.schema={schema}", f"out={out}", *overrides])


def _parse(overrides: list[str]) -> list["Override"]:
    from hydra.core.override_parser.overrides_parser import OverridesParser

    parsed = OverridesParser.create().parse_overrides(overrides)
    check_keys(o.key_or_group for o in parsed if not o.key_or_group.startswith(("hydra", *GROUPS)))
    return parsed


@contextmanager
def _hydra_errors() -> Iterator[None]:
    from hydra.errors import HydraException
    from omegaconf.errors import OmegaConfBaseException

    try:
        yield
    except (HydraException, OmegaConfBaseException) as error:
        raise SettingsError(
            f"{str(error).partition('Config search path')[0].partition('See https')[0].strip()}\n"
            "Settings are written key=value."
        ) from error


def _run_hydra(job: Callable[["DictConfig"], None], arguments: Sequence[str]) -> None:
    """Hydra reads the command line itself, and would print a traceback and exit unless told to raise."""
    import hydra

    with patch.object(sys, "argv", [sys.argv[0], *arguments]), patch.dict(os.environ, HYDRA_FULL_ERROR="1"):
        hydra.main(str(CONF), "config", version_base="1.3")(job)()


def _quote_path(override: str, multirun: bool) -> str:
    """Unquoted, Hydra reads the folder 2024_01 as a number, and refuses ~ and letters beyond ASCII."""
    key, _, value = override.partition("=")
    if key not in PATH_KEYS or value.startswith(("'", '"')):
        return override
    paths = value.split(",") if multirun and key != "out" else [value]
    return f"{key}={','.join(map(_quoted, paths))}"


def _quoted(path: str) -> str:
    from hydra.core.override_parser.types import Quote, QuotedString

    return QuotedString(path, Quote.single).with_quotes()


def _values(config: "DictConfig") -> dict[str, Any]:
    from omegaconf import OmegaConf

    values = OmegaConf.to_container(config, resolve=True)
    assert isinstance(values, dict)
    return flatten(values)


def _sweep(overrides: Sequence["Override"]) -> None:
    from flwr_cardio.api.sweep import JOBS, prepare_sweep, summarise_sweep

    places = [override for override in overrides if override.key_or_group in ("out", "hydra.sweep.dir")]
    if any(place.is_sweep_override() for place in places):
        raise SettingsError("A sweep has one `out`, in which each job gets a folder. Give one path.")
    folder = prepare_sweep(str(places[-1].value()) if places else "")
    arguments = [str(override.input_line) for override in overrides if override not in places]
    swept = [override.key_or_group for override in overrides if override.is_sweep_override()]

    # Hydra needs a plain function.
    def job(config: "DictConfig") -> None:
        _run_in_sweep(config, swept)

    try:
        _run_hydra(job, ["--multirun", *arguments, f"hydra.sweep.dir={_quoted(str(folder / JOBS))}"])
    finally:
        # Also after an interruption, for the jobs so far.
        if sweep := summarise_sweep(folder):
            print(f"Table: {sweep.table}\nPage:  {sweep.page}")
    if sweep and (failed := [str(job.number) for job in sweep.jobs if job.error]):
        raise CardioError(f"{len(failed)} of {len(sweep.jobs)} jobs failed ({', '.join(failed)}). The table says why.")


def _run_in_sweep(config: "DictConfig", swept: Sequence[str]) -> None:
    from hydra.core.hydra_config import HydraConfig

    from flwr_cardio.api.sweep import run_job

    hydra, values = HydraConfig.get(), _values(config)
    chosen = {key: values.get(key, text) for key, text in _typed().items()}
    ready_made = hydra.sweeper.get("params") or ()
    run_job(hydra.job.num, values, chosen, Path(hydra.runtime.output_dir), [*swept, *ready_made])


def _typed() -> dict[str, str]:
    """The running job's overrides."""
    from hydra.core.hydra_config import HydraConfig

    parts = (override.lstrip("+~").partition("=") for override in HydraConfig.get().overrides.task)
    return {key: text for key, _, text in parts}


def _run_once(config: "DictConfig") -> None:
    """Exits by itself on an expected failure, to which Hydra would add a message of its own."""
    with exit_on_failure():
        _simulate(drop_excused(parse_settings(_values(config)), typed=_typed()))


def _simulate(settings: Settings) -> None:
    from flwr_cardio.api.simulate import simulate
    from flwr_cardio.progress import log

    outcome = simulate(settings)
    scores = outcome.metrics
    for warning in scores["warnings"]:
        log.warning("%s", warning)
    (_print_errors if "targets" in scores else _print_accuracy)(scores, settings)
    print(f"Report: {outcome.folder / 'report.html'}\nModel:  {outcome.folder / 'model'}")


def _print_errors(scores: dict[str, Any], settings: Settings) -> None:
    from flwr_cardio.cli.studies import print_table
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


def _print_accuracy(scores: dict[str, Any], settings: Settings) -> None:
    low, high = scores["accuracy_interval"]
    unit, invented = ("rows", "synthetic ") if "rows" in scores else ("studies", "phantom ")
    tested = f"{sum(map(sum, scores['confusion']))} {unit} of unseen {invented * scores['synthetic']}patients"
    print(
        f"Accuracy {scores['accuracy']:.3f} (95% interval {low:.2f} to {high:.2f}), F1 {scores['f1']:.3f}, on {tested}"
    )
