"""Everything that could keep a site out of a run, tried beforehand."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from flwr_cardio.deployment.site.audit import AuditLog
from flwr_cardio.deployment.site.fleet import Probe, fleet_of, joined, probe_server
from flwr_cardio.deployment.site.folder import SiteFolder
from flwr_cardio.deployment.site.own_data import own_data, own_paths, own_settings
from flwr_cardio.errors import CardioError, DataError, DeploymentError
from flwr_cardio.tasks.registry import declare
from flwr_cardio.tasks.screening import screen_sites


@dataclass(frozen=True)
class CheckResult:
    topic: str
    ok: bool
    detail: str


def check_site(folder: SiteFolder) -> Iterator[CheckResult]:
    probe = cache(lambda: probe_server(folder.approved()))
    checks: dict[str, tuple[Callable[[], str], str]] = {
        "keys": (lambda: _keys(folder), ""),
        "audit log": (lambda: f"{sum(1 for _ in AuditLog(folder.audit_file).entries())} entries, unbroken", ""),
        "plan": (lambda: folder.approved().fingerprint, "keys"),
        "certificate": (lambda: f"trusted, and valid until {probe().certificate_ends:%Y-%m-%d}", "plan"),
        "clock": (lambda: _clock(probe()), "certificate"),
        "connection": (lambda: _connection(folder, probe()), "clock"),
        "budget": (lambda: _budget(folder), "plan"),
        "data": (lambda: _data(folder), "plan"),
    }
    passed = {""}
    for topic, (test, needs) in checks.items():
        if needs not in passed:
            yield CheckResult(topic, False, f"Not checked, for want of the {needs}.")
            continue
        try:
            result = CheckResult(topic, True, test())
            passed.add(topic)
        except CardioError as error:
            result = CheckResult(topic, False, str(error))
        yield result


def _keys(folder: SiteFolder) -> str:
    folder.identity()
    folder.node_key()
    return "readable by this user alone"


def _clock(probe: Probe) -> str:
    probe.check_clock()
    return f"within {abs(probe.seconds_ahead) + 1:.0f} s of the server's"


def _connection(folder: SiteFolder, probe: Probe) -> str:
    if not probe.control_is_closed:
        raise DeploymentError(
            "Anyone who can reach the server can start runs on it. Ask the coordinator for its proxy."
        )
    with fleet_of(folder, folder.approved()) as fleet:
        # A running service is online already, and must stay so.
        if not (folder.is_started() and fleet.beat()):
            with joined(folder, folder.approved()):
                pass
    return "the server accepts this site's key, and its Control API is closed"


def _budget(folder: SiteFolder) -> str:
    plan, ledger = folder.approved(), folder.ledger()
    if ledger is None:
        return "none, as the policy states"
    from flwr_cardio.federation.budget import Budget

    settings = own_settings(folder, plan, {}, folder.runs)
    Budget(settings, declare(settings).stages(), ledger).check()
    return f"{ledger.spent():.3g} of epsilon {ledger.epsilon:g} is spent, and a run at {settings.dp.epsilon:g} fits"


def _data(folder: SiteFolder) -> str:
    plan, path = folder.approved(), own_paths(folder)["data.path"]
    if plan.own_app:
        if not Path(path).exists():
            raise DataError(f"{path} does not exist. Correct {folder.policy_file}.")
        return f"{path} exists, and only the app can read it"
    settings = own_settings(folder, plan, {}, folder.runs)
    data = own_data(settings, plan, folder.position(plan))
    screening = screen_sites(settings, [data], thorough=True)
    unusable, untrained = {item.path for item in screening.failed}, screening.untrained
    usable = [case for case in data.cases if case.id not in unusable]
    if not usable:
        raise DataError(f"None of the {data.unit} in {path} can be used, for the reasons above.")
    labels, folds = Counter(case.label for case in usable), Counter(data.folds[case.patient] for case in usable)
    tested = [folds[fold] for fold in range(settings.folds)]
    classes = ", ".join(f"{labels[name]} {name}" for name in data.classes)
    summary = (
        f"{len(usable)} {data.unit}{classes and f' ({classes})'}, {' + '.join(map(str, tested))} to test on; "
        f"{len(data.skipped) + len(unusable)} left out"
    )
    if untrained:
        summary += f"; {len(untrained)} tested but not trained on"
    summary = "; ".join([summary, *screening.notes])
    trained = {data.folds[case.patient] for case in usable if case.id not in untrained}
    if not plan.is_private and not all(folds[fold] and trained - {fold} for fold in range(settings.folds)):
        raise DataError(f"{summary}. Each fold needs some to train on and some to test on. Add or mend {data.unit}.")
    return summary
