"""The ClientApp. Its handlers deal in plain records; the mod around them encrypts."""

import json
from typing import TYPE_CHECKING

from flwr.app import ArrayRecord, ConfigRecord, Context, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp

from flwr_cardio.errors import ProtocolError
from flwr_cardio.federation.journal import Journal
from flwr_cardio.federation.mod import encryption_mod
from flwr_cardio.federation.protocol import ARRAYS, EXAMPLES, TOTALS
from flwr_cardio.federation.records import to_arrays, to_record

if TYPE_CHECKING:
    from flwr_cardio.federation.site import Site

JOURNAL = "flwr-cardio.journal"
POSITION = "flwr-cardio.position"
# A stage's steps in order; its rounds lie between the first two.
DESCRIBE, EVALUATE, FINISH = 0, 2**31, 2**31 + 1

app = ClientApp(mods=[encryption_mod])


@app.query("describe")
def describe(message: Message, context: Context) -> Message:
    totals = _site(message, context, DESCRIBE).describe(_number(message, "stage"))
    return Message(RecordDict({TOTALS: to_record(totals)}), reply_to=message)


@app.train()
def train(message: Message, context: Context) -> Message:
    stage, round_ = _number(message, "stage"), _number(message, "server-round")
    site = _site(message, context, round_)
    if round_ == 1:
        model = site.new_model(stage, Journal(to_arrays(context.state.array_records[JOURNAL])))
    else:
        model = site.load_model(stage, to_arrays(message.content.array_records[ARRAYS]))
    update = site.train(stage, round_, model)
    records = {
        ARRAYS: to_record(update.model),
        TOTALS: to_record(update.totals),
        "metrics": MetricRecord({EXAMPLES: update.examples}),
    }
    return Message(RecordDict(records), reply_to=message)  # type: ignore[arg-type]


@app.evaluate()
def evaluate(message: Message, context: Context) -> Message:
    site, stage = _site(message, context, EVALUATE), _number(message, "stage")
    totals = site.evaluate(stage, site.load_model(stage, to_arrays(message.content.array_records[ARRAYS])))
    return Message(RecordDict({TOTALS: to_record(totals)}), reply_to=message)


@app.query("finish")
def finish(message: Message, context: Context) -> Message:
    site = _site(message, context, FINISH)
    if site.index == 0:
        from flwr_cardio.federation.results import write_results

        write_results(
            site,
            weights=to_arrays(message.content.array_records[ARRAYS]),
            journal=Journal(to_arrays(context.state.array_records[JOURNAL])),
            costs=json.loads(str(message.content["config"]["costs"])),
        )
    return Message(RecordDict(), reply_to=message)


def _site(message: Message, context: Context, step: int) -> "Site":
    """Files the totals that came with the message. Imports torch only now, so that the handshake is quick."""
    from flwr_cardio.federation.site import site_of

    # A step repeated with other sites would give two sums that differ by one site's update.
    position = [_number(message, "stage"), step]
    if POSITION in context.state and position <= context.state[POSITION]["last"]:  # type: ignore[operator]
        raise ProtocolError("The server asks for a step that this site has already passed.")
    context.state[POSITION] = ConfigRecord({"last": position})
    if JOURNAL not in context.state:
        context.state[JOURNAL] = ArrayRecord()
    context.state.array_records[JOURNAL].update(message.content.array_records.get(TOTALS, {}))
    return site_of(context)


def _number(message: Message, key: str) -> int:
    return int(str(message.content["config"][key]))
