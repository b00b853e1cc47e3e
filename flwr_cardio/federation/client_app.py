"""The ClientApp. Its handlers deal in plain records; the mod around them encrypts."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import asdict
from typing import TYPE_CHECKING

from flwr.app import Context, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from pydantic import TypeAdapter

from flwr_cardio.crypto.sum.packing import Arrays
from flwr_cardio.federation.attendance import Turnout
from flwr_cardio.federation.steps import DECIDE, DESCRIBE, EVALUATE, FINISH, StepLabel
from flwr_cardio.federation.update import Mean
from flwr_cardio.plugin.coordinator import Cost
from flwr_cardio.plugin.mod import ClientAppCallable, encryption_mod
from flwr_cardio.plugin.protocol import ARRAYS, EXAMPLES, TOTALS
from flwr_cardio.plugin.records import labelled, to_record

if TYPE_CHECKING:
    from flwr_cardio.federation.site import Site

given_site: ContextVar[Callable[[], "Site"] | None] = ContextVar("given_site", default=None)
"""Builds the site. A deployed site sets it, since that alone knows where its data is."""


@contextmanager
def serving(site: Callable[[], "Site"]) -> Iterator[None]:
    token = given_site.set(site)
    try:
        yield
    finally:
        given_site.reset(token)


def all_or_nothing(message: Message, context: Context, call_next: ClientAppCallable) -> Message:
    """A step that fails has sent nothing and leaves no trace, so it can be tried again."""
    before = dict(context.state)
    try:
        return call_next(message, context)
    except Exception:
        context.state.clear()
        context.state.update(before)
        raise


app = ClientApp(mods=[encryption_mod, all_or_nothing])


@app.query("describe")
def describe(message: Message, context: Context) -> Message:
    site, label, _ = _begin(message, context, DESCRIBE)
    return _reply(message, label, site.describe(label.stage))


@app.query("decide")
def decide(message: Message, context: Context) -> Message:
    site, label, _ = _begin(message, context, DECIDE)
    return _reply(message, label.model_copy(update={"skips_stage": site.turnout(label.stage) is Turnout.NOBODY}), {})


@app.train()
def train(message: Message, context: Context) -> Message:
    round_ = int(str(message.content["config"]["server-round"]))
    site, label, means = _begin(message, context, round_)
    update = site.take_part(label.stage, round_, means)
    reply = _reply(message, label, update.totals)
    reply.content.update({ARRAYS: to_record(update.model), "metrics": MetricRecord({EXAMPLES: update.examples})})
    return reply


@app.evaluate()
def evaluate(message: Message, context: Context) -> Message:
    site, label, _ = _begin(message, context, EVALUATE)
    return _reply(message, label, site.evaluate(label.stage))


@app.query("finish")
def finish(message: Message, context: Context) -> Message:
    site, label, _ = _begin(message, context, FINISH)
    reply = _reply(message, label, {})
    if site.host.policy.keeps_results:
        from flwr_cardio.federation.results import write_results

        costs = TypeAdapter(list[list[Cost]]).validate_json(str(message.content["config"]["costs"]))
        pooled = write_results(site, [list(map(asdict, rounds)) for rounds in costs])
        if pooled and site.host.policy.releases == "final":
            reply.content["metrics"] = MetricRecord({EXAMPLES: 1, **pooled})
    return reply


def _begin(message: Message, context: Context, step: int) -> tuple["Site", StepLabel, Mapping[int, Mean]]:
    """The site, the label of its reply, and the means of the stage's rounds that the message brings."""
    from flwr_cardio.federation.sites import simulated_site  # torch, only now, so that the handshake is quick

    site = build() if (build := given_site.get()) else simulated_site(context)
    stage = int(str(message.content["config"]["stage"]))
    return site, StepLabel(stage=stage, step=step), site.begin(context.state, stage, step)


def _reply(message: Message, label: StepLabel, totals: Arrays) -> Message:
    return Message(RecordDict({TOTALS: to_record(totals), **labelled(label.model_dump_json())}), reply_to=message)
