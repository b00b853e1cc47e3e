"""Flower's view of our app: its run config, and a thin bundle that holds no code and names the installed package."""

from functools import cache
from typing import Any

import tomli_w
from flwr.app import UserConfig

from flwr_cardio import __version__
from flwr_cardio.runtime.flower_internals import build_fab
from flwr_cardio.settings import Settings


def run_config(settings: Settings) -> UserConfig:
    """`engine` is the one setting that means nothing to Flower."""
    return {key: value for key, value in settings.flatten().items() if key != "engine"}


def run_config_table(settings: Settings) -> dict[str, Any]:
    """As pyproject.toml declares it, since Flower accepts only declared keys."""
    table: dict[str, Any] = {}
    for key, value in run_config(settings).items():
        group, _, name = key.rpartition(".")
        (table.setdefault(group, {}) if group else table)[name] = value
    return table


@cache
def thin_app(server: str = "flwr_cardio.federation.server_app", *own_keys: str) -> bytes:
    """The same bytes wherever this version is installed. `server` is the ServerApp's module, and `own_keys` its own."""
    app = {
        "publisher": "flwr-cardio",
        "components": {"serverapp": f"{server}:app", "clientapp": "flwr_cardio.federation.client_app:app"},
        "config": dict.fromkeys(own_keys, "") | run_config_table(Settings()),
    }
    project = {"name": "flwr-cardio", "version": __version__, "license": "Apache-2.0", "dependencies": []}
    return build_fab({"pyproject.toml": tomli_w.dumps({"project": project, "tool": {"flwr": {"app": app}}}).encode()})
