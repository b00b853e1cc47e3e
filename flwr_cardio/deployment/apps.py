"""Flower App Bundles: making them, and loading the one that a site approved."""

import hashlib
import shutil
import sys
import tempfile
from functools import cache
from pathlib import Path
from typing import ClassVar

from flwr.cli.build import build_fab_from_disk
from flwr.cli.config_utils import get_fab_metadata
from flwr.cli.install import install_from_fab
from flwr.clientapp import ClientApp
from flwr.clientapp.utils import get_load_client_app_fn
from flwr.common.config import get_fab_config

from flwr_cardio.deployment.plan import RESUME
from flwr_cardio.errors import DeploymentError
from flwr_cardio.runtime.bundle import write_thin_app
from flwr_cardio.settings import Settings


@cache
def thin_app() -> bytes:
    """The same bytes wherever this version is installed, so a site needs no one's word for its hash."""
    with tempfile.TemporaryDirectory() as folder:
        write_thin_app(Path(folder, "app"), Settings(), "flwr_cardio.deployment.coordinator", {RESUME: ""})
        return build_fab_from_disk(Path(folder, "app"))


def bundle(app: Path) -> bytes:
    """`app` is a Flower app's folder, or the file that `flwr build` makes of it."""
    try:
        fab = build_fab_from_disk(app) if app.is_dir() else app.read_bytes()
        get_fab_config(fab)
    # Flower raises many kinds, among them click's.
    except Exception as error:
        raise DeploymentError(f"{app} is neither a Flower app's folder nor a .fab file: {error}") from error
    return fab


def hash_of(fab: bytes) -> str:
    return hashlib.sha256(fab).hexdigest()


class AppShelf:
    """Unpacks and imports one app at a time."""

    _on_path: ClassVar[set[str]] = set()

    def __init__(self, home: Path) -> None:
        self._home = home / "app"
        self._loaded: tuple[bytes, ClientApp] | None = None

    def load(self, fab: bytes) -> ClientApp:
        if self._loaded is None or self._loaded[0] != fab:
            self._loaded = None
            self._forget_earlier_apps()
            shutil.rmtree(self._home, ignore_errors=True)
            path = str(install_from_fab(fab, self._home, skip_prompt=True))
            self._on_path.add(path)
            self._loaded = fab, get_load_client_app_fn("", path, multi_app=True)(*get_fab_metadata(fab), "")
        return self._loaded[1]

    def _forget_earlier_apps(self) -> None:
        """Two apps may well name their modules alike."""
        for name, module in list(sys.modules.items()):
            if str(getattr(module, "__dict__", {}).get("__file__")).startswith(tuple(self._on_path)):
                del sys.modules[name]
        sys.path[:] = [entry for entry in sys.path if entry not in self._on_path]
