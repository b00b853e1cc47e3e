"""From `key=value` texts to settings, which Hydra composes with the presets."""

import dataclasses
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import hydra
from hydra.core.config_store import ConfigStore
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override, Quote, QuotedString
from hydra.errors import HydraException
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from flwr_cardio.errors import SettingsError
from flwr_cardio.settings import PATH_KEYS, Settings, check_keys, is_task_setting, parse_settings
from flwr_cardio.settings.dotted import flatten
from flwr_cardio.tasks.relevance import drop_excused

PACKAGE = Path(__file__).parents[1]
# A wheel carries the folder inside the package; a checkout has it beside.
CONF = PACKAGE / "conf" if (PACKAGE / "conf").is_dir() else PACKAGE.parent / "conf"
GROUPS = {"preset": "A set of settings.", "sweep": "A ready-made sweep."}
HYDRA_VERSION = "1.3"

ConfigStore.instance().store("settings", dataclasses.asdict(Settings()))


def compose_settings(overrides: Sequence[str]) -> Settings:
    with hydra_errors(), hydra.initialize_config_dir(str(CONF), version_base=HYDRA_VERSION):
        lines = [str(override.input_line) for override in parse_overrides(overrides, sweep=False)]
        values = dotted_values(hydra.compose("config", lines))
    return drop_excused(parse_settings(values), typed=typed_values(lines))


def parse_overrides(overrides: Sequence[str], *, sweep: bool) -> list[Override]:
    parsed = OverridesParser.create().parse_overrides([_for_hydra(override, sweep) for override in overrides])
    check_keys(o.key_or_group for o in parsed if not o.key_or_group.startswith(("hydra", *GROUPS)))
    return parsed


def typed_values(overrides: Iterable[str]) -> dict[str, str]:
    parts = (override.lstrip("+~").partition("=") for override in overrides)
    return {key: text for key, _, text in parts}


def dotted_values(config: DictConfig) -> dict[str, Any]:
    values = OmegaConf.to_container(config, resolve=True)
    assert isinstance(values, dict)
    return flatten(values)


@contextmanager
def hydra_errors() -> Iterator[None]:
    try:
        yield
    except (HydraException, OmegaConfBaseException) as error:
        raise SettingsError(
            f"{str(error).partition('Config search path')[0].partition('See https')[0].strip()}\n"
            "Settings are written key=value."
        ) from error


def quoted(path: str) -> str:
    return QuotedString(path, Quote.single).with_quotes()


def _for_hydra(override: str, sweep: bool) -> str:
    """Unquoted, Hydra reads the folder 2024_01 as a number, and refuses ~ and letters beyond ASCII."""
    key, _, value = override.partition("=")
    if is_task_setting(key):
        # Hydra does not know the settings of another package's task.
        return f"++{override}"
    if key not in PATH_KEYS or value.startswith(("'", '"')):
        return override
    paths = value.split(",") if sweep and key != "out" else [value]
    return f"{key}={','.join(map(quoted, paths))}"
