"""Flower's view of the app: the table in pyproject.toml, and a thin app that only calls the installed package."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import tomli_w

from flwr_cardio import __version__
from flwr_cardio.settings import Settings

# Flower looks for an assignment to `app` in the source, so an import alone will not do.
THIN_MODULE = "from {package} import {module}\n\napp = {module}.app\n"
HOME = "flwr_cardio.federation"


def run_config_table(settings: Settings) -> dict[str, Any]:
    """Flower accepts only declared keys. `engine` is the one setting that means nothing to it."""
    table: dict[str, Any] = {}
    for key, value in settings.flatten().items():
        group, _, name = key.rpartition(".")
        if key != "engine":
            (table.setdefault(group, {}) if group else table)[name] = value
    return table


def write_thin_app(folder: Path, settings: Settings, server: str = HOME, keys: Mapping[str, str] | None = None) -> None:
    """The same arguments always give the same FAB. `server` is the ServerApp's package, and `keys` are its own."""
    modules = {
        "cardio_server.py": THIN_MODULE.format(package=server, module="server_app"),
        "cardio_client.py": THIN_MODULE.format(package=HOME, module="client_app"),
    }
    project = {
        "project": {"name": "flwr-cardio", "version": __version__, "license": "Apache-2.0", "dependencies": []},
        "tool": {
            "flwr": {
                "app": {
                    "publisher": "flwr-cardio",
                    "fab-include": list(modules),
                    "components": {"serverapp": "cardio_server:app", "clientapp": "cardio_client:app"},
                    "config": {**(keys or {}), **run_config_table(settings)},
                }
            }
        },
    }
    folder.mkdir(parents=True)
    for name, text in {"pyproject.toml": tomli_w.dumps(project), **modules}.items():
        (folder / name).write_text(text, encoding="utf-8")
