"""From what a coordinator types to the plan."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter, ValidationError

from flwr_cardio.deployment import documents
from flwr_cardio.deployment.apps import bundle, consortium_app, hash_of
from flwr_cardio.deployment.coordinator.folder import ConsortiumFolder
from flwr_cardio.deployment.earlier_models import pinned
from flwr_cardio.deployment.plan import NOT_PLANNED, RETIRED_UNET, SERVERS_OWN, Plan, plannable
from flwr_cardio.errors import DeploymentError, SettingsError
from flwr_cardio.runtime.flower_internals import declared_config
from flwr_cardio.settings import Settings, Value, check_keys, parse_settings
from flwr_cardio.tasks.registry import declare
from flwr_cardio.tasks.relevance import refuse_idle

Ranges = Mapping[str, tuple[float, float]]
STUDY_FIELDS = ("own_app", "classes", "table", "sheet", "settings", "ranges")


def write_plan(
    folder: ConsortiumFolder, settings: Mapping[str, Any], classes: Sequence[str], ranges: Ranges, app: Path | None
) -> Plan:
    roster = folder.roster()
    sites = len(roster.members)
    if sites < 2:
        raise DeploymentError("A plan needs its sites. Add their requests with `flwr-cardio consortium add` first.")
    if app and classes:
        raise SettingsError("`--classes` is for the built-in tasks. Leave it out with `--app`.")
    if settings or classes or ranges or app or not folder.plan_file.exists():
        fab = bundle(app) if app else consortium_app()
        study = draft_own_app(fab, settings, sites) if app else draft_study(settings, classes, ranges, sites)
        study["ranges"] = {key: (float(low), float(high)) for key, (low, high) in ranges.items()}
    else:
        last = folder.plan()
        fab, study = folder.app(last) if last.own_app else consortium_app(), _same_study(last, sites)
    shared = {name: getattr(roster, name) for name in ("coordinator", "address", "members")}
    drafted = Plan(**shared, **study, app=hash_of(fab), authority=folder.authority_file.read_text("ascii"))
    drafted.check()
    documents.save(folder.app_file, fab)
    documents.write(folder.plan_file, drafted)
    return folder.plan()


def _same_study(last: Plan, sites: int) -> dict[str, Any]:
    quorum = sites if last.quorum == len(last.members) else min(last.quorum, sites)
    study = {name: getattr(last, name) for name in STUDY_FIELDS} | {"quorum": quorum}
    if not last.own_app:
        if last.format == 1 and last.settings["segmenter"] == "unet":
            raise DeploymentError(RETIRED_UNET)
        study["settings"] = plannable(parse_settings(last.study_settings | {"quorum": quorum}))
    return study


def draft_study(values: Mapping[str, Any], classes: Sequence[str], ranges: Ranges, sites: int) -> dict[str, Any]:
    """The fields of a plan that trains one of our tasks."""
    check_keys([*values, *ranges])
    if values.get("split") == "sites":
        raise SettingsError(
            "`split=sites` is for simulation: the sums with and without a hospital would differ by its own figures. "
            "Train without that hospital, and let it run `flwr-cardio evaluate` on the model."
        )
    for key in {*values, *ranges} & {*NOT_PLANNED, *SERVERS_OWN} - {"table.schema", "data.schema"}:
        whose = "for `consortium run`" if key in SERVERS_OWN else "a site's own business, or a simulation's"
        raise SettingsError(f"`{key}` is {whose}. Leave it out of the plan.")
    settings = parse_settings(values)
    if settings.init:
        settings = settings.replace({"init": pinned(settings.init)})
    _refuse_idle(settings, ranges)
    implied: dict[str, Value] = {"quorum": settings.quorum or sites, "data.split_seed": settings.split_seed}
    if settings.dp.secure == "auto":
        implied["dp.secure"] = bool(settings.dp.epsilon)
    declaration = declare(settings)
    declaration.check()
    settings = settings.replace(implied | declaration.planned())
    agreed = declaration.reader.agree(settings, classes)
    return {
        "quorum": settings.quorum,
        "classes": agreed.classes,
        "table": agreed.schema,
        "sheet": agreed.sheet,
        "settings": plannable(settings),
    }


def draft_own_app(fab: bytes, values: Mapping[str, Any], sites: int) -> dict[str, Any]:
    """The fields of a plan that runs the consortium's own app, whose run config it fixes."""
    declared = declared_config(fab)
    chosen = typed_like(values, {"quorum": 0, **declared})
    settings = {key: chosen.get(key, default) for key, default in declared.items()}
    return {"quorum": chosen.get("quorum") or sites, "own_app": True, "settings": settings}


def typed_like(values: Mapping[str, Any], examples: Mapping[str, Value]) -> dict[str, Value]:
    typed = {}
    for key, value in values.items():
        if key not in examples:
            raise SettingsError(f"The plan's app has no setting `{key}`. `plan.json` lists those that it has.")
        try:
            typed[key] = TypeAdapter(type(examples[key])).validate_python(value)
        except ValidationError as error:
            raise SettingsError(f"Bad setting `{key}={value}`: {error.errors()[0]['msg']}.") from error
    return typed


def _refuse_idle(settings: Settings, ranges: Ranges) -> None:
    """Also at the ends of each range. Every site has a path of its own, and may demand a k even under DP."""
    settings, values = settings.replace({"data.path": "own"}), settings.flatten()
    numbers = {key: ends for key, ends in ranges.items() if type(values[key]) in (int, float)}
    for change in ({}, *({key: end} for key, ends in numbers.items() for end in ends)):
        refuse_idle(settings.replace(change), but=["anonymity.k"])
