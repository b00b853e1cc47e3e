"""From what a coordinator types to the study that a plan describes."""

from collections.abc import Mapping, Sequence
from typing import Any

from flwr.common.config import flatten_dict, get_fab_config
from pydantic import TypeAdapter, ValidationError

from flwr_cardio.deployment.plan import NOT_PLANNED, SERVERS_OWN, plannable
from flwr_cardio.errors import SettingsError
from flwr_cardio.settings import Settings, Value, check_keys, parse_settings
from flwr_cardio.tasks.registry import declare
from flwr_cardio.tasks.relevance import refuse_idle

Ranges = Mapping[str, tuple[float, float]]


def draft_study(values: Mapping[str, Any], classes: Sequence[str], ranges: Ranges, sites: int) -> dict[str, Any]:
    """The fields of a plan that trains one of our tasks."""
    check_keys([*values, *ranges])
    for key in {*values, *ranges} & {*NOT_PLANNED, *SERVERS_OWN} - {"table.schema"}:
        whose = "for `consortium run`" if key in SERVERS_OWN else "a site's own business, or a simulation's"
        raise SettingsError(f"`{key}` is {whose}. Leave it out of the plan.")
    settings = parse_settings(values)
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
        "settings": plannable(settings),
    }


def draft_own_app(fab: bytes, values: Mapping[str, Any], sites: int) -> dict[str, Any]:
    """The fields of a plan that runs the consortium's own app, whose run config it fixes."""
    declared = flatten_dict(get_fab_config(fab)["tool"]["flwr"]["app"].get("config", {}))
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
