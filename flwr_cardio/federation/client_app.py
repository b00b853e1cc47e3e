"""The ClientApp. Its handlers deal in plain records; the mod around them encrypts."""

from collections.abc import Callable, Mapping
from contextvars import ContextVar
from dataclasses import asdict
from typing import TYPE_CHECKING

import numpy as np
from flwr.app import ArrayRecord, Context, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from pydantic import TypeAdapter

from flwr_cardio.crypto.sum.packing import Arrays
from flwr_cardio.federation.history import file_under
from flwr_cardio.federation.stages import SKIP
from flwr_cardio.federation.turnout import Turnout
from flwr_cardio.federation.update import Mean, read_mean
from flwr_cardio.plugin.checkpoint import Cost
from flwr_cardio.plugin.host import Mode, host_of
from flwr_cardio.plugin.mod import ClientAppCallable, encryption_mod
from flwr_cardio.plugin.protocol import ARRAYS, DECIDE, DESCRIBE, EVALUATE, EXAMPLES, FINISH, MISSED, TOTALS
from flwr_cardio.plugin.records import to_arrays, to_record

if TYPE_CHECKING:
    from flwr_cardio.federation.site import Site

deployed_site: ContextVar[Callable[[], "Site"]] = ContextVar("deployed_site")
"""Builds the site. A deployed site's gate sets it, since that alone knows where the data is."""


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
    site, stage, _ = _begin(message, context, DESCRIBE)
    return _reply(message, site.describe(stage))


@app.query("decide")
def decide(message: Message, context: Context) -> Message:
    """The server cannot read whether enough sites have examples. The names in a sum are public, so a name tells it."""
    site, stage, _ = _begin(message, context, DECIDE)
    skip = file_under("cohort", stage, {SKIP: np.array(1)})
    return _reply(message, skip if site.turnout(stage) is Turnout.NOBODY else {})


@app.train()
def train(message: Message, context: Context) -> Message:
    round_ = int(str(message.content["config"]["server-round"]))
    site, stage, means = _begin(message, context, round_)
    update = site.take_part(stage, round_, means)
    reply = _reply(message, update.totals)
    reply.content.update({ARRAYS: to_record(update.model), "metrics": MetricRecord({EXAMPLES: update.examples})})
    return reply


@app.evaluate()
def evaluate(message: Message, context: Context) -> Message:
    site, stage, _ = _begin(message, context, EVALUATE)
    return _reply(message, site.evaluate(stage))


@app.query("finish")
def finish(message: Message, context: Context) -> Message:
    (site, _, _), reply = _begin(message, context, FINISH), _reply(message, {})
    if site.host.policy.keeps_results:
        from flwr_cardio.federation.results import write_results

        costs = TypeAdapter(list[list[Cost]]).validate_json(str(message.content["config"]["costs"]))
        pooled = write_results(site, [list(map(asdict, rounds)) for rounds in costs])
        if pooled and site.host.policy.releases == "final":
            reply.content["metrics"] = MetricRecord({EXAMPLES: 1, **pooled})
    return reply


def _begin(message: Message, context: Context, step: int) -> tuple["Site", int, Mapping[int, Mean]]:
    """The site, the stage, and the means of the stage's rounds that the message brings."""
    from flwr_cardio.federation.sites import simulated_site  # torch, only now, so that the handshake is quick

    site = deployed_site.get()() if host_of(context).mode is Mode.DEPLOYED else simulated_site(context)
    records, stage = message.content.array_records, int(str(message.content["config"]["stage"]))
    means = [read_mean(to_arrays(records[name])) for name in records if name == ARRAYS or name.startswith(MISSED)]
    site.begin(context.state, stage, step, records.get(TOTALS, ArrayRecord()), means)
    return site, stage, {mean.round: mean for mean in means if mean.stage == stage}


def _reply(message: Message, totals: Arrays) -> Message:
    return Message(RecordDict({TOTALS: to_record(totals)}), reply_to=message)
