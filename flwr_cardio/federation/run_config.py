"""A simulated run's settings, as they arrive from Flower."""

from pathlib import Path

from flwr.app import UserConfig

from flwr_cardio.errors import SettingsError
from flwr_cardio.plugin.host import run_folder
from flwr_cardio.settings import PATH_KEYS, Settings, parse_settings


def run_settings(run_id: int, run_config: UserConfig) -> Settings:
    """Flower's daemon keeps the working directory of whichever command first started it, so paths must be absolute."""
    settings = parse_settings(run_config)
    values = settings.flatten()
    for key in PATH_KEYS:
        if values[key] and not Path(str(values[key])).expanduser().is_absolute():
            raise SettingsError(f'`{key}` must be an absolute path under `flwr run`, such as "$PWD/{values[key]}".')
    out = settings.out or str(run_folder(run_id))
    return settings.replace({"out": out}).with_absolute_paths()
