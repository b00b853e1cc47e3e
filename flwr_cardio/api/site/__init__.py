"""What a hospital does: make its keys, approve a plan, serve, and show what has happened.

Each function takes the site's folder as `path`, and raises `DeploymentError` if that is missing or damaged.

Examples:
    >>> site.init(Path("north"), {"name": "north", "budget": "none", "data": {"path": "studies"}})
    >>> site.approve(Path("north"), Path("plan.json"), fingerprint_that_the_other_sites_see)
    >>> site.start(Path("north"))
"""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, NoReturn

from flwr_cardio.deployment import systemd
from flwr_cardio.deployment.plan import Plan
from flwr_cardio.deployment.roster import RosterEntry
from flwr_cardio.deployment.site import provisioning, recovery
from flwr_cardio.deployment.site.audit import Audit, AuditLog
from flwr_cardio.deployment.site.folder import SiteFolder
from flwr_cardio.deployment.site.gate import Gate
from flwr_cardio.deployment.site.node import run_node
from flwr_cardio.deployment.site.status import SiteStatus, status_of


def init(path: Path, policy: Mapping[str, Any]) -> RosterEntry:
    """Make the site's folder, with its keys, its policy.toml and the request.json to send to the coordinator.

    Args:
        path: A new or empty folder.
        policy: The keys of policy.toml. `name`, `budget` and `data.path` are required.

    Returns:
        The site's signed entry for the roster, which request.json holds.

    Raises:
        DataError: A path in the policy does not exist.
        DeploymentError: The policy is not valid, or the folder is not empty.
    """
    return provisioning.init(path, policy)


def request(path: Path) -> RosterEntry:
    """Write request.json anew after a change to the policy, and return the signed entry that it holds."""
    return provisioning.request(SiteFolder.open(path))


def rekey(path: Path) -> RosterEntry:
    """Replace the site's keys, write request.json anew, and return the signed entry that it holds.

    The site then takes part in nothing until it approves a plan with the new keys. Its ledger and audit log go on.
    """
    return provisioning.rekey(SiteFolder.open(path))


def review(path: Path, plan_file: Path, app: Path | None = None, model: Path | None = None) -> Plan:
    """Return the plan if the site could approve it. The arguments and errors are those of `approve`."""
    return provisioning.review(SiteFolder.open(path), plan_file, app, model)


def approve(path: Path, plan_file: Path, fingerprint: str, app: Path | None = None, model: Path | None = None) -> Plan:
    """Approve a plan in place of any earlier one, and return it.

    Args:
        path: The site's folder.
        plan_file: The coordinator's plan.json.
        fingerprint: The plan's fingerprint, as the other sites confirm it.
        app: The consortium's own app.fab, if the plan runs one.
        model: The folder of the model that the plan starts from, unless a run left it at this site.

    Raises:
        PolicyError: The plan is at odds with the site's policy, keys or app.
        ModelError: The model that the plan starts from is not at hand.
        DeploymentError: The plan is damaged, or has another fingerprint.
    """
    return provisioning.approve(SiteFolder.open(path), plan_file, fingerprint, app, model)


def start(path: Path) -> NoReturn:
    """Serve the approved plan until interrupted. Raises `PolicyError` if the site has approved none."""
    folder = SiteFolder.open(path)
    run_node(folder, Gate(folder))


def status(path: Path) -> SiteStatus:
    """Return the site's plan, its budget, its runs with their scores, and the folder of its latest model."""
    return status_of(SiteFolder.open(path, only_to_read=True))


def audit(path: Path, head: str = "") -> Audit:
    """Return the audit log's entries and the hash of the last. Raises `DeploymentError` if the log was altered.

    `head` is that hash from an earlier call, kept elsewhere. It also shows a log that was rewritten whole.
    """
    return AuditLog(SiteFolder.open(path, only_to_read=True).audit_file).verify(head)


def recover(path: Path, run: str, out: Path, checkpoint: Path | None = None) -> None:
    """Save the last summed weights of a run that cannot be resumed, as a file that `load_arrays` reads.

    Args:
        path: The site's folder.
        run: The run's number.
        out: A new .safetensors file.
        checkpoint: A copy of the coordinator's folder for that run, whose model may be a round ahead of the site's.

    Raises:
        DeploymentError: There is no such model, or the run's key that the checkpoint needs was deleted.
    """
    recovery.recover(SiteFolder.open(path), run, out, checkpoint)


def unit(path: Path) -> str:
    """Return the text of a systemd unit that keeps `start` running."""
    return systemd.unit("site", SiteFolder.open(path, only_to_read=True).path)
