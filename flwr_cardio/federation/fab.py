"""Flower's view of the app: the table in pyproject.toml, and a thin app that only calls the installed package."""

from pathlib import Path
from typing import Any

import tomli_w

from flwr_cardio import __version__
from flwr_cardio.settings import Settings

# Flower looks for an assignment to `app` in the source, so an import alone will not do.
THIN_MODULES = {
    "cardio_server.py": "from flwr_cardio.federation import server_app\n\napp = server_app.app\n",
    "cardio_client.py": "from flwr_cardio.federation import client_app\n\napp = client_app.app\n",
}


def run_config_table(settings: Settings) -> dict[str, Any]:
    """Flower accepts only declared keys. `engine` is the one setting that means nothing to it."""
    table: dict[str, Any] = {}
    for key, value in settings.flatten().items():
        group, _, name = key.rpartition(".")
        if key != "engine":
            (table.setdefault(group, {}) if group else table)[name] = value
    return table


def write_thin_app(folder: Path, settings: Settings) -> None:
    """The same version and settings always give the same FAB."""
    project = {
        "project": {"name": "flwr-cardio", "version": __version__, "license": "Apache-2.0", "dependencies": []},
        "tool": {
            "flwr": {
                "app": {
                    "publisher": "flwr-cardio",
                    "fab-include": list(THIN_MODULES),
                    "components": {"serverapp": "cardio_server:app", "clientapp": "cardio_client:app"},
                    "config": run_config_table(settings),
                }
            }
        },
    }
    folder.mkdir(parents=True)
    for name, text in {"pyproject.toml": tomli_w.dumps(project), **THIN_MODULES}.items():
        (folder / name).write_text(text, encoding="utf-8")
