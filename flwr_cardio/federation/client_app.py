"""The ClientApp. Its handlers deal in plain records; the mod around them encrypts."""

from collections.abc import Callable, Mapping
from contextvars import ContextVar
from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING

import numpy as np
from flwr.app import ArrayRecord, Context, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from flwr.clientapp.typing import ClientAppCallable
from pydantic import TypeAdapter

from flwr_cardio.crypto.sum.packing import Arrays
from flwr_cardio.errors import AbsentError, EmptySiteError, ProtocolError
from flwr_cardio.federation.dropout import absentees
from flwr_cardio.federation.history import file_under
from flwr_cardio.federation.stages import SKIP
from flwr_cardio.federation.turnout import Turnout, turnout_of
from flwr_cardio.federation.update import Mean, bare_update, read_mean, wrap_update
from flwr_cardio.plugin.checkpoint import Cost
from flwr_cardio.plugin.host import Mode, host_of
from flwr_cardio.plugin.mod import encryption_mod
from flwr_cardio.plugin.protocol import ARRAYS, DECIDE, DESCRIBE, EVALUATE, EXAMPLES, FINISH, MISSED, TOTALS
from flwr_cardio.plugin.records import to_arrays, to_record

if TYPE_CHECKING:
    from flwr_cardio.federation.site import Site
    from flwr_cardio.federation.state import SiteState

deployed_site: ContextVar[Callable[[], "Site"]] = ContextVar("deployed_site")
"""Builds the site. A deployed site's gate sets it, since that alone knows where the data is."""


@dataclass(frozen=True)
class Step:
    site: "Site"
    stage: int
    notebook: "SiteState"
    means: Mapping[int, Mean]
    """Those of the stage's rounds that the message brings."""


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
    step = _begin(message, context, DESCRIBE)
    return _reply(message, step.site.describe(step.stage, step.notebook))


@app.query("decide")
def decide(message: Message, context: Context) -> Message:
    """The server cannot read whether enough sites have examples. The names in a sum are public, so a name tells it."""
    step = _begin(message, context, DECIDE)
    skip = file_under("cohort", step.stage, {SKIP: np.array(1)})
    return _reply(message, skip if _turnout(step, context) is Turnout.NOBODY else {})


@app.train()
def train(message: Message, context: Context) -> Message:
    round_ = int(str(message.content["config"]["server-round"]))
    step = _begin(message, context, round_)
    site, stage, notebook = step.site, step.stage, step.notebook
    if _drops_out(step, round_):
        raise AbsentError(AbsentError.public)
    turnout = _turnout(step, context)
    if turnout is Turnout.NOBODY:
        raise ProtocolError("The server asks for a stage for which too few sites have examples.")
    if not 1 <= round_ <= site.stages[stage].rounds:
        raise ProtocolError("The server asks for a round that is not in the plan.")
    unseen = range(max(1, notebook.last_round(stage)), round_)
    if not step.means.keys() >= set(unseen):
        raise ProtocolError("The server did not send the sums that this site missed.")
    site.catch_up(stage, round_, [step.means[number].model for number in unseen[:-1]], notebook)
    last = step.means.get(round_ - 1)
    update = site.train(stage, round_, last.model if last else {}, notebook)
    if not update.examples and turnout is Turnout.SOURCES:
        raise EmptySiteError(EmptySiteError.public)
    state = notebook.server_state(stage, round_)
    assert state is not None
    if last and last.bare:
        model = bare_update(update.model, stage=stage, round_=round_)
    else:
        model = wrap_update(
            update.model, state.model, stage=stage, round_=round_, value_range=site.settings.value_range
        )
    reply = _reply(message, update.totals)
    reply.content.update({ARRAYS: to_record(model), "metrics": MetricRecord({EXAMPLES: update.examples})})
    return reply


@app.evaluate()
def evaluate(message: Message, context: Context) -> Message:
    step = _begin(message, context, EVALUATE)
    return _reply(message, step.site.evaluate(step.stage, step.notebook.model(step.stage), step.notebook))


@app.query("finish")
def finish(message: Message, context: Context) -> Message:
    step, policy, reply = _begin(message, context, FINISH), host_of(context).policy, _reply(message, {})
    if policy.keeps_results:
        from flwr_cardio.federation.results import write_results

        costs = TypeAdapter(list[list[Cost]]).validate_json(str(message.content["config"]["costs"]))
        pooled = write_results(step.site, step.notebook, [list(map(asdict, rounds)) for rounds in costs])
        if pooled and policy.releases == "final":
            reply.content["metrics"] = MetricRecord({EXAMPLES: 1, **pooled})
    return reply


def _begin(message: Message, context: Context, step: int) -> Step:
    """Imports torch only now, so that the handshake is quick."""
    from flwr_cardio.federation.sites import simulated_site
    from flwr_cardio.federation.state import SiteState

    site = deployed_site.get()() if host_of(context).mode is Mode.DEPLOYED else simulated_site(context)
    notebook, stage = SiteState(context.state), int(str(message.content["config"]["stage"]))
    if not 0 <= stage < len(site.stages):
        raise ProtocolError("The server asks for a stage that is not in the plan.")
    notebook.advance_to(stage, step)
    records, means = message.content.array_records, {}
    notebook.file(records.get(TOTALS, ArrayRecord()))
    for mean in (read_mean(to_arrays(records[name])) for name in records if name == ARRAYS or name.startswith(MISSED)):
        if mean.round == site.stages[mean.stage].rounds:
            notebook.keep_model(mean.stage, mean.model)
        if mean.stage == stage:
            means[mean.round] = mean
            if mean.start:
                notebook.agree_on_start(stage, mean.start)
    return Step(site, stage, notebook, means)


def _turnout(step: Step, context: Context) -> Turnout:
    site, policy = step.site, host_of(context).policy
    if not site.stages[step.stage].optional:
        return Turnout.SOURCES if site.mode is Mode.DEPLOYED else Turnout.EVERYONE
    # A simulated site misses no round of a stage that some have no examples for.
    quorum = policy.min_contributors if site.mode is Mode.DEPLOYED else site.sites
    sources = step.notebook.examples(step.stage)
    return turnout_of(sources=sources, sites=site.sites, quorum=quorum, min_sources=policy.min_sources)


def _drops_out(step: Step, round_: int) -> bool:
    site = step.site
    if not site.settings.dropout or (
        site.stages[step.stage].optional and step.notebook.examples(step.stage) < site.sites
    ):
        return False
    return site.index in absentees(site.settings, site.sites, step.stage, round_)


def _reply(message: Message, totals: Arrays) -> Message:
    return Message(RecordDict({TOTALS: to_record(totals)}), reply_to=message)
