"""A plan in words, for whoever must approve it, and a run's scores."""

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING

from flwr_cardio.privacy.collusion import name_colluders
from flwr_cardio.settings import Settings

if TYPE_CHECKING:
    from flwr_cardio.deployment.plan import Plan

SHOWN_APART = (
    "task",
    "init",
    "segmenter",
    "encryption",
    "quorum",
    "anonymity.k",
    "dp.epsilon",
    "dp.colluders",
    "dp.secure",
)


def print_plan(plan: "Plan") -> None:
    for heading, text in _lines(plan):
        # The coordinator chose these words, and must not move the cursor with them.
        print(f"{heading:<13}{''.join(c if c.isprintable() else repr(c)[1:-1] for c in text)}")


def _lines(plan: "Plan") -> Iterator[tuple[str, str]]:
    values, width = plan.settings, max(len(member.name) for member in plan.members)
    warning = ", which is also a member and so sees the model" if plan.coordinator_is_member else ""
    yield "Server", f"{plan.address}, run by {plan.coordinator}{warning}"
    for number, member in enumerate(plan.members):
        yield "" if number else "Members", f"{member.name:<{width}}  {member.fingerprint}"
    yield "App", ("THE CONSORTIUM'S OWN CODE, " if plan.own_app else "the installed flwr-cardio, ") + plan.app
    if plan.own_app:
        yield "Privacy", "whatever that code does: the site enforces neither DP nor k-anonymity in it"
    else:
        yield from _study(plan)
    scheme = "encrypted" if plan.own_app else f"encrypted ({values['encryption']})"
    yield "Leaves", f"{scheme} uploads, opened by members only as sums of at least {plan.quorum} sites"
    yield from (("" if n else "Collusion", line) for n, line in enumerate(_collusion(plan)))
    yield "Server sees", "who took part, sizes and timing" + (", and the final pooled scores" * plan.releases_totals)
    defaults = {} if plan.own_app else Settings().flatten() | {key: values[key] for key in SHOWN_APART}
    changed = " ".join(f"{key}={value}" for key, value in values.items() if defaults.get(key) != value)
    yield "Settings", changed if plan.own_app else f"{changed}, and the defaults"
    if plan.ranges:
        yield "May vary", ", ".join(f"{key} from {low:g} to {high:g}" for key, (low, high) in plan.ranges.items())
    yield "Fingerprint", plan.fingerprint


def _collusion(plan: "Plan") -> Iterator[str]:
    colluders = f"{plan.coordinator} alone" if plan.coordinator_is_member else "the server and one member together"
    others = len(plan.members) - 1
    if plan.allows_absent_sites:
        yield f"{colluders} CAN READ THIS SITE'S UPDATE, by pretending that the site is absent:"
        yield f"the quorum is {plan.quorum} of {len(plan.members)}, and two sums with and without it can be subtracted"
    elif others == 1:
        yield "each site CAN READ THE OTHER'S UPDATE, by subtracting its own from the sum"
    else:
        yield f"{colluders} can learn the sum of the other {others} sites, but no single update"
        if plan.own_app:
            yield "unless the app lets a message's config, which can differ between sites, stop the others learning"


def _study(plan: "Plan") -> Iterator[tuple[str, str]]:
    values, table, sheet = plan.settings, plan.table, plan.sheet
    yield "Task", str(values["task"])
    if table:
        yield "Outcome", table.label or ", ".join(table.targets)
        yield "Columns", ", ".join(table.columns)
    elif plan.classes or sheet:
        named = [sheet.outcome] if sheet and (sheet.label or sheet.targets) else []
        yield "Outcome", ": ".join(filter(None, [*named, ", ".join(plan.classes)]))
        segmenter = str(plan.study_settings["segmenter"])
        yield "Segmenter", "that of the model" if segmenter == "auto" and plan.init else segmenter
    if plan.init:
        yield "Model", plan.init
    covariates = ", ".join([*(sheet.columns if sheet else ()), "age, sex and body size"])
    quasi = (", ".join(table.quasi) or "NO COLUMN") if table else covariates
    if plan.is_private:
        against = name_colluders(int(values.get("dp.colluders", 0)))
        yield "Privacy", f"DP at epsilon {values['dp.epsilon']:g} a run, against {against}; public bands for {quasi}"
    else:
        yield "Privacy", f"no DP; k-anonymity at k={values['anonymity.k']} for {quasi}"


def scores_in_words(scores: Mapping[str, float] | None) -> str:
    return ", ".join(f"{name} {round(value, 3):g}" for name, value in (scores or {}).items())
