"""Flower App Bundles: making them, and loading the one that a site approved."""

import hashlib
import io
import shutil
import sys
import zipfile
from pathlib import Path

from flwr.clientapp import ClientApp

from flwr_cardio.deployment.plan import PLAN, RESUME
from flwr_cardio.errors import DeploymentError, OversizedAppError
from flwr_cardio.runtime.bundle import thin_app
from flwr_cardio.runtime.flower_internals import MAX_FAB_BYTES, build_fab, declared_config, load_client_app

_homes: set[str] = set()


def consortium_app() -> bytes:
    """A site builds it too, and so needs no one's word for its hash."""
    return thin_app("flwr_cardio.deployment.coordinator.server_app", RESUME, PLAN)


def bundle(app: Path) -> bytes:
    """`app` is a Flower app's folder, or the file that `flwr build` makes of it."""
    try:
        fab = build_fab(app) if app.is_dir() else _read_within_limit(app)
        declared_config(fab)
    except OversizedAppError:
        raise
    # Flower raises many kinds, among them click's.
    except Exception as error:
        raise DeploymentError(f"{app} is neither a Flower app's folder nor a .fab file: {error}") from error
    return fab


def _read_within_limit(file: Path) -> bytes:
    """Flower would unpack a bundle whole, whatever its size."""
    with file.open("rb") as stream:
        fab = stream.read(MAX_FAB_BYTES + 1)
    if len(fab) > MAX_FAB_BYTES or _unpacks_beyond(fab, MAX_FAB_BYTES):
        raise OversizedAppError(
            f"{file} holds more than {MAX_FAB_BYTES >> 20} MiB, packed or unpacked, so it is not used. Narrow the "
            "app's `fab-include`, and build it again."
        )
    return fab


def _unpacks_beyond(fab: bytes, room: int) -> bool:
    with zipfile.ZipFile(io.BytesIO(fab)) as archive:
        for entry in archive.infolist():
            if entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
                raise ValueError("it is not compressed as `flwr build` does it")
            # An entry may understate its size, and zipfile would read no further than that.
            entry.file_size = sys.maxsize
            with archive.open(entry) as content:
                room -= len(content.read(room + 1))
            if room < 0:
                return True
    return False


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
