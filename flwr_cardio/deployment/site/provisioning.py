"""Making a site's keys and its request to join, and approving a plan."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from flwr_cardio.crypto.identity import Identity
from flwr_cardio.deployment import documents
from flwr_cardio.deployment.apps import bundle, consortium_app, hash_of
from flwr_cardio.deployment.certificates import new_node_key, public_pem
from flwr_cardio.deployment.folders import A_PLAN
from flwr_cardio.deployment.plan import Plan
from flwr_cardio.deployment.roster import RosterEntry
from flwr_cardio.deployment.site.audit import AuditLog
from flwr_cardio.deployment.site.folder import SiteFolder
from flwr_cardio.deployment.site.policy import SitePolicy
from flwr_cardio.errors import DataError, DeploymentError, ModelError, OversizedAppError, UnapprovedAppError
from flwr_cardio.files import digest_files
from flwr_cardio.models.files import CARD_NAME, model_digest, model_files
from flwr_cardio.settings import PATH_KEYS


def init(path: Path, policy: Mapping[str, Any]) -> RosterEntry:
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
    return request(folder)


def request(folder: SiteFolder) -> RosterEntry:
    policy = folder.policy()
    member = RosterEntry.signed(policy.name, folder.identity(), public_pem(folder.node_key()), policy.demands)
    documents.write(folder.request_file, member)
    AuditLog(folder.audit_file).append("request", {"fingerprint": member.fingerprint, **policy.demands.model_dump()})
    return member


def rekey(folder: SiteFolder) -> RosterEntry:
    folder.policy()
    _make_keys(folder)
    return request(folder)


def review(folder: SiteFolder, plan_file: Path, app: Path | None, model: Path | None) -> Plan:
    plan = documents.read(plan_file, Plan, A_PLAN)
    folder.admit(plan)
    if plan.own_app and app is None:
        raise UnapprovedAppError(
            "The plan runs the consortium's own code beside this site's data and keys. Get its app.fab from the "
            "coordinator, read the code in that zip file, and give it as `--app`."
        )
    try:
        fab = bundle(app) if app and plan.own_app else consortium_app()
    except OversizedAppError:
        AuditLog(folder.audit_file).append("refused", {"plan": plan.fingerprint, "reason": "The app is oversized."})
        raise
    if hash_of(fab) != plan.app:
        which = app if plan.own_app else "the thin app of this installation of flwr-cardio and Flower"
        raise UnapprovedAppError(f"The plan's app is not {which}. Ask the coordinator.")
    if plan.init:
        _find_model(folder, plan.init, model)
    return plan


def approve(folder: SiteFolder, plan_file: Path, fingerprint: str, app: Path | None, model: Path | None) -> Plan:
    plan = review(folder, plan_file, app, model)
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
    if app and plan.own_app:
        documents.save(folder.app_file, bundle(app))
    if plan.init:
        _keep_model(_find_model(folder, plan.init, model), folder.models / plan.init)
    documents.write(folder.plan_file, plan, as_read=True)
    return plan


def _find_model(folder: SiteFolder, digest: str, given: Path | None) -> Path:
    own = [
        card.parent for pattern in ("runs/*/model", "models/*") for card in folder.path.glob(f"{pattern}/{CARD_NAME}")
    ]
    for model in [given] if given else own:
        if model_digest(model) == digest:
            return model
    problem = f"{given} is another" if given else "no run left it at this site"
    raise ModelError(
        f"The plan starts from the model {digest}, but {problem}. Get that model's folder from a site that holds it, "
        "and give it as `--model`."
    )


def _keep_model(model: Path, copy: Path) -> None:
    contents = {copy / file.name: file.read_bytes() for file in model_files(model)}
    for file, content in contents.items():
        documents.save(file, content)
    # Any other weights in the copy would change its digest.
    for file in set(model_files(copy)) - contents.keys():
        file.unlink()


def _make_keys(folder: SiteFolder) -> None:
    documents.write(folder.identity_file, Identity.generate())
    documents.save(folder.node_key_file, new_node_key())
