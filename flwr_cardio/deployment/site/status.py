"""What a site can tell its own staff of its budget and its runs."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from flwr_cardio.deployment import documents
from flwr_cardio.deployment.folders import A_PLAN
from flwr_cardio.deployment.plan import Plan
from flwr_cardio.deployment.site.folder import SiteFolder
from flwr_cardio.deployment.site.runs import SiteRun, runs_in
from flwr_cardio.models.files import CARD_NAME, model_digest


@dataclass(frozen=True)
class SiteStatus:
    name: str
    started: bool
    connection: str | None
    """What the running service says of it."""
    plan: str | None
    budget: dict[str, float] | None
    """`epsilon`, `spent`, `delta`, `colluders` (0: all) and `spent_against_all`; None where the policy has none."""
    runs: list[dict[str, Any]]
    model: str | None
    """The latest that a run left here."""
    model_digest: str | None
    """By which a later plan can start from that model."""


def status_of(folder: SiteFolder) -> SiteStatus:
    plan = documents.read(folder.plan_file, Plan, A_PLAN).fingerprint if folder.plan_file.exists() else None
    budget = None
    if ledger := folder.ledger():
        budget = {"epsilon": ledger.epsilon, "spent": ledger.spent() if plan else 0.0, "delta": ledger.delta}
        budget |= {"colluders": ledger.colluders, "spent_against_all": ledger.spent(0) if plan else 0.0}
    runs = [_summary(run) for run in runs_in(folder.runs)]
    model = next((run["model"] for run in reversed(runs) if run["model"]), None)
    digest = model_digest(Path(model)) if model and Path(model, CARD_NAME).exists() else None
    return SiteStatus(folder.policy().name, folder.is_started(), folder.connection(), plan, budget, runs, model, digest)


def _summary(run: SiteRun) -> dict[str, Any]:
    folder, record = run.folder, run.record()
    metrics = json.loads((folder / "metrics.json").read_bytes()) if (folder / "metrics.json").exists() else {}
    models = sorted(folder.glob("model*"), key=lambda path: path.stat().st_mtime_ns)
    return {
        "run": run.name,
        "state": record.state,
        **record.model_dump(exclude={"format", "flower_run", "last_sum"}),
        "local": metrics.get("local"),
        "pooled": metrics.get("pooled"),
        "model": str(models[-1]) if models else None,
        "report": str(folder / "report.html") if (folder / "report.html").exists() else None,
    }
