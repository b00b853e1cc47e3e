"""What a coordinator does: keep the roster, write the plan, serve the sites and run the study.

Each function takes the consortium's folder as `path`, and raises `DeploymentError` if that is missing or damaged.

Examples:
    >>> consortium.init(Path("hub"), "Heart Trials Unit", "fl.example.org:8443")
    >>> consortium.add(Path("hub"), [Path("north.json"), Path("south.json"), Path("west.json")])
    >>> consortium.plan(Path("hub"), {"rounds": 20}, classes=["DCM", "NOR"])
    >>> consortium.run(Path("hub"))  # once `start` runs in another process, and the sites have approved
"""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NoReturn

from flwr_cardio.deployment.coordinator import provisioning, runs, server
from flwr_cardio.deployment.coordinator.drafting import Ranges, write_plan
from flwr_cardio.deployment.coordinator.folder import ConsortiumFolder
from flwr_cardio.deployment.coordinator.server_app import ServerRecord
from flwr_cardio.deployment.plan import Plan
from flwr_cardio.deployment.readiness import Readiness
from flwr_cardio.deployment.roster import RosterEntry


def init(path: Path, name: str, address: str) -> None:
    """Make a new folder, with a certificate authority and the server's certificate.

    `name` is the organisation that runs the server, and `address` is the HOST:PORT at which sites reach it.
    """
    provisioning.init(path, name, address)


def add(path: Path, requests: Sequence[Path], *, replace: bool = False, coordinator: bool = False) -> list[RosterEntry]:
    """Put sites on the roster, and return their entries.

    Args:
        path: The consortium's folder.
        requests: Each site's request.json.
        replace: Take a member's new keys or demands. Otherwise they raise `DeploymentError`.
        coordinator: The one site that is added also runs the server.
    """
    return provisioning.add(ConsortiumFolder.open(path), requests, replace=replace, coordinator=coordinator)


def remove(path: Path, name: str) -> None:
    """Take the site of that name off the roster. A running server shuts it out at once."""
    provisioning.remove(ConsortiumFolder.open(path), name)


def plan(
    path: Path,
    settings: Mapping[str, Any] | None = None,
    classes: Sequence[str] = (),
    ranges: Ranges | None = None,
    app: Path | None = None,
) -> Plan:
    """Write plan.json for the sites to approve, and return it. With only `path`, it is the last study again.

    Args:
        path: The consortium's folder.
        settings: Those that differ from their defaults, as in `{"dp.epsilon": 2}`.
            `init` is a model's folder or its digest.
        classes: The diagnoses, for cine studies.
        ranges: The least and greatest value of each setting that a run may choose.
        app: The folder or .fab file of your own Flower app, to run in place of ours.

    Raises:
        SettingsError: A setting is unknown, or cannot be part of a plan.
        DeploymentError: A site's policy would refuse the plan.
    """
    return write_plan(ConsortiumFolder.open(path), settings or {}, classes, ranges or {}, app)


def start(path: Path, listen: str = "") -> NoReturn:
    """Serve the sites until interrupted. `listen` is HOST:PORT, where that differs from what the sites dial."""
    server.serve(ConsortiumFolder.open(path), listen)


def check(path: Path, timeout: float = 3600) -> dict[str, Readiness]:
    """Ask each site of the plan to check itself, and return the fixed code that it answers, by its name.

    `timeout` is how many seconds to wait for the answers. Raises `DeploymentError` while a run is going on.
    """
    return runs.check_sites(ConsortiumFolder.open(path), timeout)


def run(path: Path, settings: Mapping[str, Any] | None = None, *, resume: bool = False) -> ServerRecord | None:
    """Run the plan, and wait for the end.

    Args:
        path: The consortium's folder.
        settings: Values within the plan's ranges, and `timeout`.
        resume: Go on with the latest run from its checkpoint.

    Returns:
        The run's name, the sites that hold its model and any released scores. None for an app of your own.

    Raises:
        FederationError: The run failed or was stopped.
    """
    return runs.run_study(ConsortiumFolder.open(path), settings or {}, resume=resume)


def stop(path: Path) -> list[int]:
    """End any run that is going on, and return their ids. A stopped run can be resumed."""
    with runs.connected(ConsortiumFolder.open(path)) as control:
        for run_id in (active := control.active_runs()):
            control.stop(run_id)
    return active


def status(path: Path) -> runs.ConsortiumStatus:
    """Return the server's state, the plan's fingerprint, which sites are online, and the runs."""
    return runs.status_of(ConsortiumFolder.open(path, only_to_read=True))


def unit(path: Path, listen: str = "") -> str:
    """Return the text of a systemd unit that keeps `start` running. `listen` is as for `start`."""
    return server.unit(ConsortiumFolder.open(path, only_to_read=True), listen)
