"""The ClientApp. Its handlers deal in plain records; the mod around them encrypts."""

import json
from typing import TYPE_CHECKING

import numpy as np
from flwr.app import ArrayRecord, Context, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp

from flwr_cardio.crypto.packing import Arrays
from flwr_cardio.errors import AbsentError
from flwr_cardio.federation.dropout import absentees
from flwr_cardio.federation.mod import encryption_mod
from flwr_cardio.federation.plan import SKIP
from flwr_cardio.federation.protocol import ARRAYS, EXAMPLES, MISSED, TOTALS
from flwr_cardio.federation.records import to_arrays, to_record

if TYPE_CHECKING:
    from flwr_cardio.federation.notebook import Notebook
    from flwr_cardio.federation.site import Site

# A stage's steps in order. Its rounds count from 1.
DESCRIBE, DECIDE, EVALUATE, FINISH = -1, 0, 2**31, 2**31 + 1

app = ClientApp(mods=[encryption_mod])


@app.query("describe")
def describe(message: Message, context: Context) -> Message:
    site, stage, notebook = _begin(message, context, DESCRIBE)
    return _reply(message, site.describe(stage, notebook))


@app.query("decide")
def decide(message: Message, context: Context) -> Message:
    """The server cannot read whether any site has examples. The names in a sum are public, so a name tells it."""
    _, stage, notebook = _begin(message, context, DECIDE)
    return _reply(message, {} if notebook.has_examples(stage) else {f"cohort/{stage}/0/{SKIP}": np.array(1)})


@app.train()
def train(message: Message, context: Context) -> Message:
    round_ = int(str(message.content["config"]["server-round"]))
    site, stage, notebook = _begin(message, context, round_)
    if site.settings.dropout and site.index in absentees(site.settings, site.sites, stage, round_):
        raise AbsentError(AbsentError.public)
    records = message.content.array_records
    missed = [to_arrays(records[f"{MISSED}{n}"]) for n in range(sum(name.startswith(MISSED) for name in records))]
    site.catch_up(stage, round_, missed, notebook)
    update = site.train(stage, round_, _mean(message), notebook)
    reply = _reply(message, update.totals)
    reply.content.update({ARRAYS: to_record(update.model), "metrics": MetricRecord({EXAMPLES: update.examples})})
    return reply


@app.evaluate()
def evaluate(message: Message, context: Context) -> Message:
    site, stage, notebook = _begin(message, context, EVALUATE)
    return _reply(message, site.evaluate(stage, _mean(message), notebook))


@app.query("finish")
def finish(message: Message, context: Context) -> Message:
    site, stage, notebook = _begin(message, context, FINISH)
    if site.index == 0:
        from flwr_cardio.federation.results import write_results

        notebook.keep_model(stage, _mean(message))
        write_results(site, notebook, costs=json.loads(str(message.content["config"]["costs"])))
    return _reply(message, {})


def _begin(message: Message, context: Context, step: int) -> tuple["Site", int, "Notebook"]:
    """Imports torch only now, so that the handshake is quick."""
    from flwr_cardio.federation.notebook import Notebook
    from flwr_cardio.federation.simulated_sites import site_of

    notebook, stage = Notebook(context.state), int(str(message.content["config"]["stage"]))
    notebook.advance_to(stage, step)
    notebook.file(message.content.array_records.get(TOTALS, ArrayRecord()))
    return site_of(context), stage, notebook


def _mean(message: Message) -> Arrays:
    return to_arrays(message.content.array_records.get(ARRAYS, ArrayRecord()))


def _reply(message: Message, totals: Arrays) -> Message:
    return Message(RecordDict({TOTALS: to_record(totals)}), reply_to=message)
