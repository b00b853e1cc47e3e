"""Flower App Bundles: making them, and loading the one that a site approved."""

import hashlib
import shutil
import sys
from pathlib import Path

from flwr.clientapp import ClientApp

from flwr_cardio.deployment.plan import RESUME
from flwr_cardio.errors import DeploymentError
from flwr_cardio.runtime.bundle import thin_app
from flwr_cardio.runtime.flower_internals import build_fab, declared_config, load_client_app

_homes: set[str] = set()


def consortium_app() -> bytes:
    """A site builds it too, and so needs no one's word for its hash."""
    return thin_app("flwr_cardio.deployment.coordinator.server_app", RESUME)


def bundle(app: Path) -> bytes:
    """`app` is a Flower app's folder, or the file that `flwr build` makes of it."""
    try:
        fab = build_fab(app) if app.is_dir() else app.read_bytes()
        declared_config(fab)
    # Flower raises many kinds, among them click's.
    except Exception as error:
        raise DeploymentError(f"{app} is neither a Flower app's folder nor a .fab file: {error}") from error
    return fab


def hash_of(fab: bytes) -> str:
    return hashlib.sha256(fab).hexdigest()


def import_app(fab: bytes, home: Path) -> ClientApp:
    """In place of any that was imported before, since two apps may well name their modules alike."""
    _homes.add(str(home))
    for name, module in list(sys.modules.items()):
        if str(getattr(module, "__dict__", {}).get("__file__")).startswith(tuple(_homes)):
            del sys.modules[name]
    sys.path[:] = [entry for entry in sys.path if not entry.startswith(tuple(_homes))]
    shutil.rmtree(home, ignore_errors=True)
    return load_client_app(fab, home)
