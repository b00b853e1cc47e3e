"""What a hospital does: make its keys, approve a plan, serve, and show what has happened."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NoReturn

from flwr_cardio.crypto.identity import Identity
from flwr_cardio.deployment import documents, systemd
from flwr_cardio.deployment.certificates import new_node_key, public_pem
from flwr_cardio.deployment.folders import A_PLAN, SiteFolder
from flwr_cardio.deployment.plan import Plan
from flwr_cardio.deployment.roster import Member
from flwr_cardio.deployment.site.audit import AuditLog
from flwr_cardio.deployment.site.policy import SitePolicy
from flwr_cardio.errors import DataError, DeploymentError, UnapprovedAppError
from flwr_cardio.files import digest_files
from flwr_cardio.settings import PATH_KEYS


@dataclass(frozen=True)
class Status:
    name: str
    started: bool
    plan: str | None
    budget: dict[str, float] | None
    """`epsilon`, `spent` and `delta`; None where the policy has none."""
    runs: list[dict[str, Any]]
    model: str | None
    """The latest that a run left here."""


@dataclass(frozen=True)
class Audit:
    entries: list[dict[str, Any]]
    head: str
    """The last entry's hash, which vouches for all before it."""


def init(path: Path, policy: Mapping[str, Any]) -> Member:
    """`policy` has the keys of policy.toml, and its paths start at the working directory. Writes request.json."""
    data = dict(policy.get("data", {}))
    for key, text in data.items():
        if f"data.{key}" in PATH_KEYS and text:
            data[key] = str(Path(text).expanduser().resolve())
            if not Path(data[key]).exists():
                raise DataError(f"{data[key]} does not exist. Give the path of this site's own data.")
    checked = SitePolicy.parse({**policy, "data": data}, "the options")
    folder = SiteFolder.create(path)
    _make_keys(folder)
    documents.save(folder.policy_file, checked.to_toml().encode())
    return request(path)


def request(path: Path) -> Member:
    """Writes request.json anew: the site's public keys and its policy's demands, signed."""
    folder = SiteFolder.open(path)
    policy = folder.policy()
    member = Member.signed(policy.name, folder.identity(), public_pem(folder.node_key()), policy.demands)
    documents.write(folder.request_file, member)
    AuditLog(folder.audit_file).append("request", {"fingerprint": member.fingerprint, **policy.demands.model_dump()})
    return member


def rekey(path: Path) -> Member:
    """The site then takes part in nothing until it approves a plan with the new keys. Its ledger and log go on."""
    folder = SiteFolder.open(path)
    folder.policy()
    _make_keys(folder)
    return request(path)


def review(path: Path, plan_file: Path, app: Path | None = None) -> Plan:
    """The plan, if this site could approve it. `app` is the site's own copy of the consortium's app, if it has one."""
    from flwr_cardio.deployment.apps import bundle, hash_of, thin_app

    plan = documents.read(plan_file, Plan, A_PLAN)
    SiteFolder.open(path).admit(plan)
    if plan.own_app and app is None:
        raise UnapprovedAppError(
            "The plan runs the consortium's own code beside this site's data and keys. Get its app.fab from the "
            "coordinator, read the code in that zip file, and give it as `--app`."
        )
    if hash_of(bundle(app) if app and plan.own_app else thin_app()) != plan.app:
        which = app if plan.own_app else "the thin app of this installation of flwr-cardio and Flower"
        raise UnapprovedAppError(f"The plan's app is not {which}. Ask the coordinator.")
    return plan


def approve(path: Path, plan_file: Path, fingerprint: str, app: Path | None = None) -> Plan:
    """`fingerprint` is the one that the other sites see too. The plan takes the place of any earlier one."""
    folder, plan = SiteFolder.open(path), review(path, plan_file, app)
    if not documents.same_fingerprint(fingerprint, plan.fingerprint):
        raise DeploymentError(
            "That is not this plan's fingerprint, so nothing was approved. If you typed it as the other sites read "
            "it, they were sent another plan."
        )
    log = AuditLog(folder.audit_file)
    # A ledger is opened once. One that is lost later must not come back empty.
    if not folder.ledger_file.exists() and (ledger := folder.ledger()):
        if any(entry["event"] == "ledger" for _, entry in log.entries()):
            raise DeploymentError(f"{folder.ledger_file} is missing. Restore it from a backup.")
        ledger.create()
        log.append("ledger", {"budget": ledger.epsilon, "delta": ledger.delta})
    members = {member.name: member.identity.fingerprint for member in plan.members}
    policy = digest_files([folder.policy_file])
    log.append("approved", {"plan": plan.fingerprint, "app": plan.app, "members": members, "policy": policy})
    documents.write(folder.plan_file, plan, as_read=True)
    return plan


def start(path: Path) -> NoReturn:
    """Serves until it is interrupted."""
    from flwr_cardio.deployment.site.gate import Gate
    from flwr_cardio.deployment.site.node import run_node

    folder = SiteFolder.open(path)
    run_node(folder, Gate(folder))


def status(path: Path) -> Status:
    from flwr_cardio.deployment.site.runs import runs_in

    folder = SiteFolder.open(path)
    plan = documents.read(folder.plan_file, Plan, A_PLAN).fingerprint if folder.plan_file.exists() else None
    budget = None
    if ledger := folder.ledger():
        budget = {"epsilon": ledger.epsilon, "spent": ledger.spent() if plan else 0.0, "delta": ledger.delta}
    runs = [
        {"run": run.name, **run.record().model_dump(exclude={"format"}), **_results(run.folder)}
        for run in runs_in(folder.runs)
    ]
    models = [run["model"] for run in runs if run["model"]]
    return Status(folder.policy().name, folder.is_started(), plan, budget, runs, models[-1] if models else None)


def audit(path: Path, head: str = "") -> Audit:
    """Raises if the log was altered. `head` is an earlier result's, kept elsewhere, which shows a rewritten log too."""
    chain = dict(AuditLog(SiteFolder.open(path).audit_file).entries())
    if head and head.strip().casefold() not in chain:
        raise DeploymentError("No entry has that hash, so the log was rewritten since, or the hash is mistyped.")
    return Audit(list(chain.values()), next(reversed(chain)))


def unit(path: Path) -> str:
    return systemd.unit("site", SiteFolder.open(path).path)


def _make_keys(folder: SiteFolder) -> None:
    documents.write(folder.identity_file, Identity.generate())
    documents.save(folder.node_key_file, new_node_key())


def _results(folder: Path) -> dict[str, Any]:
    metrics = json.loads((folder / "metrics.json").read_bytes()) if (folder / "metrics.json").exists() else {}
    models = sorted(folder.glob("model*"), key=lambda path: path.stat().st_mtime_ns)
    return {
        "local": metrics.get("local"),
        "pooled": metrics.get("pooled"),
        "model": str(models[-1]) if models else None,
        "report": str(folder / "report.html") if (folder / "report.html").exists() else None,
    }
