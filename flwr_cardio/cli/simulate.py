"""The `simulate` command: Hydra composes the settings."""

import dataclasses
import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated
from unittest.mock import patch

import typer

import flwr_cardio
from flwr_cardio.cli.failure import exit_on_failure
from flwr_cardio.errors import SettingsError
from flwr_cardio.settings import PATH_KEYS, Settings, check_keys, describe_settings, flatten, parse_settings

if TYPE_CHECKING:
    from omegaconf import DictConfig

PACKAGE = Path(flwr_cardio.__file__).parent
# A wheel carries the folder inside the package; a checkout has it beside.
CONF = PACKAGE / "conf" if (PACKAGE / "conf").is_dir() else PACKAGE.parent / "conf"


def settings_help() -> str:
    presets = ", ".join(sorted(file.stem for file in CONF.glob("preset/*.yaml")))
    lines = [f"  {f'{key}={default}':26} {meaning}" for key, default, meaning in describe_settings()]
    return "\n".join(["\b", "Settings, with their defaults:", *lines, f"  {'preset=':26} One of: {presets}."])


def simulate(
    overrides: Annotated[list[str] | None, typer.Argument(metavar="[KEY=VALUE]...", help="Hydra overrides.")] = None,
    multirun: Annotated[bool, typer.Option("--multirun", "-m", help="Sweep over values such as seed=0,1,2.")] = False,
) -> None:
    """Train across simulated hospitals, and write a model, a report and metrics."""
    import hydra
    from hydra.core.config_store import ConfigStore
    from hydra.core.override_parser.overrides_parser import OverridesParser
    from hydra.errors import HydraException
    from omegaconf.errors import OmegaConfBaseException

    overrides = [_quote_path(override, multirun) for override in overrides or []]
    ConfigStore.instance().store("settings", dataclasses.asdict(Settings()))
    try:
        parsed = OverridesParser.create().parse_overrides(overrides)
        check_keys(o.key_or_group for o in parsed if not o.key_or_group.startswith(("hydra", "preset")))
        # Hydra reads the command line itself, and would print a traceback and exit unless told to raise.
        with (
            patch.object(sys, "argv", [sys.argv[0], *(["--multirun"] if multirun else []), *overrides]),
            patch.dict(os.environ, HYDRA_FULL_ERROR="1"),
        ):
            hydra.main(str(CONF), "config", version_base="1.3")(_run_job)()
    except (HydraException, OmegaConfBaseException) as error:
        raise SettingsError(
            f"{str(error).partition('Config search path')[0].partition('See https')[0].strip()}\n"
            "Settings are written key=value."
        ) from error


def _quote_path(override: str, multirun: bool) -> str:
    """Unquoted, Hydra reads the folder 2024_01 as a number, and refuses ~ and letters beyond ASCII."""
    from hydra.core.override_parser.types import Quote, QuotedString

    key, _, value = override.partition("=")
    if key not in PATH_KEYS or value.startswith(("'", '"')):
        return override
    paths = value.split(",") if multirun else [value]
    return f"{key}={','.join(QuotedString(path, Quote.single).with_quotes() for path in paths)}"


def _run_job(config: "DictConfig") -> None:
    """Exits by itself on an expected failure, to which Hydra would add a message of its own."""
    with exit_on_failure():
        _simulate(config)


def _simulate(config: "DictConfig") -> None:
    from hydra.core.hydra_config import HydraConfig
    from hydra.types import RunMode
    from omegaconf import OmegaConf

    values = OmegaConf.to_container(config, resolve=True)
    assert isinstance(values, dict)
    settings = parse_settings(flatten(values))
    job = HydraConfig.get()
    if job.mode == RunMode.MULTIRUN:
        settings = settings.replace({"out": job.runtime.output_dir})

    from flwr_cardio.api.simulate import simulate

    outcome = simulate(settings)
    scores = outcome.metrics
    low, high = scores["accuracy_interval"]
    tested = f"{sum(map(sum, scores['confusion']))} studies of unseen {'phantom ' * scores['synthetic']}patients"
    print(
        f"Accuracy {scores['accuracy']:.3f} (95% interval {low:.2f} to {high:.2f}), F1 {scores['f1']:.3f}, on {tested}"
    )
    print(f"Report: {outcome.folder / 'report.html'}\nModel:  {outcome.folder / 'model'}")
