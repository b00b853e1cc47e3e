"""Everything that could keep a site out of a run, tried beforehand."""

import shutil
import time
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path

from flwr_cardio.data.site_data import SiteData
from flwr_cardio.deployment import documents
from flwr_cardio.deployment.apps import import_app
from flwr_cardio.deployment.plan import Plan
from flwr_cardio.deployment.readiness import Readiness
from flwr_cardio.deployment.site.audit import AuditLog
from flwr_cardio.deployment.site.fleet import ServerCheck, connected_under, joined, probe_server
from flwr_cardio.deployment.site.folder import SiteFolder
from flwr_cardio.deployment.site.own_data import own_data, own_paths, own_settings
from flwr_cardio.deployment.site.versions import describe_versions
from flwr_cardio.errors import CardioError, DataError, DeploymentError, StorageError
from flwr_cardio.settings import Settings
from flwr_cardio.tasks.registry import declare
from flwr_cardio.tasks.screening import screen_sites

# Many times what a run with the largest built-in model stores.
LEAST_FREE_MB = 200
# In which a running service follows a new approval, or finds a server that has just started.
RECONNECT_SECONDS = 15


@dataclass(frozen=True)
class CheckResult:
    topic: str
    ok: bool
    detail: str


@dataclass(frozen=True)
class Check:
    topic: str
    test: Callable[[], str]
    """Returns what it found, or raises."""
    needs: str = ""
    """The topic that must have passed."""
    code: Readiness | None = None
    """What the coordinator is told if it fails. None where a site that answers at all has passed it."""


def check_site(folder: SiteFolder) -> Iterator[CheckResult]:
    passed = {""}
    for check in _checks(folder):
        if check.needs not in passed:
            yield CheckResult(check.topic, False, f"Not checked, since `{check.needs}` did not pass.")
            continue
        result = _try(check)
        if result.ok:
            passed.add(check.topic)
        yield result


def readiness_of(folder: SiteFolder, fingerprint: str) -> tuple[Readiness, str]:
    """The code for the plan with that fingerprint, and details that must stay at the site.

    Under DP the code tells no more of the data than a run's first message would.
    """
    for check in _checks(folder):
        if check.topic == "data" and (plan := folder.approved()).is_private:
            result = _try(Check("data", partial(_read_data, folder, plan)))
            return (Readiness.READY, "") if result.ok else (Readiness.DATA, result.detail)
        if check.code and not (result := _try(check)).ok:
            return check.code, result.detail
        if check.topic == "plan" and folder.approved().fingerprint != fingerprint:
            return Readiness.OTHER_PLAN, "The coordinator has another plan. Ask it for that one, and approve it."
    return Readiness.READY, ""


def _checks(folder: SiteFolder) -> list[Check]:
    plan = cache(folder.approved)
    probe = cache(lambda: probe_server(folder, plan()))
    settings = cache(lambda: own_settings(folder, plan(), {}, folder.runs))
    data = cache(lambda: own_data(settings(), plan(), folder.position(plan())))

    def data_fits() -> str:
        return _own_apps_data(folder) if plan().own_app else _data(settings(), data())

    def rehearsal() -> str:
        return _own_app(folder, plan()) if plan().own_app else _rehearsal(folder, settings(), data())

    return [
        Check("keys", partial(_keys, folder), code=Readiness.FOLDER),
        Check("audit log", partial(_audit_log, folder), code=Readiness.FOLDER),
        Check("disk", partial(_disk, folder), code=Readiness.DISK),
        Check("versions", describe_versions),
        Check("plan", lambda: _plan(folder, plan()), "keys", Readiness.OTHER_PLAN),
        Check("certificate", lambda: f"trusted, and valid until {probe().certificate_ends:%Y-%m-%d}", "plan"),
        Check("clock", lambda: _clock(probe()), "certificate"),
        Check("connection", lambda: _connection(folder, probe()), "clock"),
        Check("budget", partial(_budget, folder), "plan", Readiness.BUDGET),
        Check("data", data_fits, "plan", Readiness.DATA),
        Check("rehearsal", rehearsal, "data", Readiness.REHEARSAL),
    ]


def _try(check: Check) -> CheckResult:
    try:
        return CheckResult(check.topic, True, check.test())
    except CardioError as error:
        return CheckResult(check.topic, False, str(error))
    # Such as another package's task may raise, or an app whose dependencies are not installed.
    except Exception as error:
        return CheckResult(check.topic, False, f"{type(error).__name__}: {error}")


def _audit_log(folder: SiteFolder) -> str:
    return f"{sum(1 for _ in AuditLog(folder.audit_file).entries())} entries, unbroken"


def _disk(folder: SiteFolder) -> str:
    documents.save(trial := folder.runs / ".trial", b"")
    trial.unlink(missing_ok=True)
    free = min(shutil.disk_usage(path).free for path in (folder.path, folder.runs)) // 10**6
    if free < LEAST_FREE_MB:
        raise StorageError(f"Only {free} MB is free for {folder.path}. Make room for at least {LEAST_FREE_MB} MB.")
    return f"writable, with {free / 1000:.1f} GB free"


def _keys(folder: SiteFolder) -> str:
    folder.identity()
    folder.node_key()
    return "readable by this user alone"


def _plan(folder: SiteFolder, plan: Plan) -> str:
    """With the files that the approval brought."""
    if plan.init:
        folder.earlier_model(plan.init)
    if plan.own_app:
        folder.own_app(plan)
    return plan.fingerprint


def _clock(probe: ServerCheck) -> str:
    probe.check_clock()
    return f"within {abs(probe.seconds_ahead) + 1:.0f} s of the server's"


def _connection(folder: SiteFolder, probe: ServerCheck) -> str:
    if not probe.control_is_closed:
        raise DeploymentError(
            "Anyone who can reach the server can start runs on it. Ask the coordinator for its proxy."
        )
    plan, found = folder.approved(), "the server accepts this site's key, and its Control API is closed"
    if not folder.is_started():
        with joined(folder, plan):
            return f"{found}; the site is offline until `site start` runs"
    deadline = time.monotonic() + RECONNECT_SECONDS
    while (report := folder.connection()) != connected_under(plan):
        if time.monotonic() > deadline:
            raise DeploymentError(
                f"This command reaches the server, but the running service is not connected under this plan. It says: "
                f'"{report}" Mend that, or restart it. It does not see this shell\'s variables, such as HTTPS_PROXY.'
            )
        time.sleep(0.2)
    return found


def _budget(folder: SiteFolder) -> str:
    plan, ledger = folder.approved(), folder.ledger()
    if ledger is None:
        return "none, as the policy states"
    from flwr_cardio.federation.budget import Budget

    settings = own_settings(folder, plan, {}, folder.runs)
    Budget(settings, declare(settings).stages(), ledger, sites=len(plan.members)).check()
    return f"{ledger.spent():.3g} of epsilon {ledger.epsilon:g} is spent, and a run at {settings.dp.epsilon:g} fits"


def _own_apps_data(folder: SiteFolder) -> str:
    if not Path(path := own_paths(folder)["data.path"]).exists():
        raise DataError(f"{path} does not exist. Correct {folder.policy_file}.")
    return f"{path} exists, and only the app can read it"


def _own_app(folder: SiteFolder, plan: Plan) -> str:
    import_app(folder.own_app(plan), folder.service / "checked-app")
    return "the app and all that it imports can be loaded"


def _rehearsal(folder: SiteFolder, settings: Settings, data: SiteData) -> str:
    from flwr_cardio.deployment.site.rehearsal import rehearse  # torch is slow to import

    rehearse(settings, data, folder.path)
    return "one round of each stage ran here, and nothing was sent"


def _read_data(folder: SiteFolder, plan: Plan) -> str:
    return own_data(own_settings(folder, plan, {}, folder.runs), plan, folder.position(plan)).unit


def _data(settings: Settings, data: SiteData) -> str:
    screening = screen_sites(settings, [data], thorough=True)
    unusable, untrained = {item.path for item in screening.failed}, screening.untrained
    usable = [case for case in data.cases if case.id not in unusable]
    if not usable:
        raise DataError(f"None of the {data.unit} in {settings.data.path} can be used, for the reasons above.")
    labels, folds = Counter(case.label for case in usable), Counter(data.folds[case.patient] for case in usable)
    tested = sorted({stage.fold for stage in declare(settings).stages() if stage.fold is not None})
    classes = ", ".join(f"{labels[name]} {name}" for name in data.classes)
    summary = f"{len(usable)} {data.unit}{classes and f' ({classes})'}"
    if tested:
        summary += f", {' + '.join(str(folds[fold]) for fold in tested)} to test on"
    summary += f"; {len(data.skipped) + len(unusable)} left out"
    if untrained:
        summary += f"; {len(untrained)} tested but not trained on"
    summary = "; ".join([summary, *screening.notes])
    trained = {data.folds[case.patient] for case in usable if case.id not in untrained}
    if not settings.dp.epsilon and not all(folds[fold] and trained - {fold} for fold in tested):
        raise DataError(f"{summary}. Each fold needs some to train on and some to test on. Add or mend {data.unit}.")
    return summary
