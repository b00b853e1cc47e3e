"""Asking every site whether it is ready for the plan. It takes a ServerApp, since nothing else can send a message."""

import json
import os
import time
from pathlib import Path

from flwr.app import ConfigRecord, Context, Message, RecordDict
from flwr.serverapp import Grid, ServerApp

from flwr_cardio.deployment import documents
from flwr_cardio.deployment.coordinator.folder import ConsortiumFolder
from flwr_cardio.deployment.readiness import READINESS_QUERY, READINESS_RECORD, Readiness
from flwr_cardio.errors import StorageError
from flwr_cardio.plugin.exchange import LOST, exchange, pause

# A site that has just been started, or has just approved the plan, takes a few seconds to connect.
GRACE_SECONDS = 10

app = ServerApp()


@app.main()
def main(grid: Grid, context: Context) -> None:
    folder = ConsortiumFolder.open(Path(os.environ[ConsortiumFolder.VARIABLE]))
    codes = ask_sites(folder, grid, float(context.run_config["timeout"]))
    documents.save(folder.readiness_file, json.dumps({site: code.name for site, code in codes.items()}).encode())


def ask_sites(folder: ConsortiumFolder, grid: Grid, timeout: float) -> dict[str, Readiness]:
    plan, nodes, began = folder.plan(), folder.link().nodes, time.monotonic()
    names = {nodes[member.name]: member.name for member in plan.members}
    while not (online := set(grid.get_node_ids())).issuperset(names) and time.monotonic() < began + GRACE_SECONDS:
        pause(began)
    codes = {name: Readiness.NO_ANSWER if node in online else Readiness.OFFLINE for node, name in names.items()}
    question = RecordDict({READINESS_RECORD: ConfigRecord({"plan": plan.fingerprint})})
    messages = [Message(question, node, READINESS_QUERY) for node in names.keys() & online]
    for reply in exchange(grid, messages, timeout):
        codes[names[reply.metadata.src_node_id]] = _code_in(reply)
    return codes


def _code_in(reply: Message) -> Readiness:
    if reply.has_error() and reply.error.code in LOST:
        return Readiness.OFFLINE
    if reply.has_error():
        # A site that cannot write its audit log answers nothing. Version 0.1.0 does not know the question.
        return Readiness.DISK if reply.error.reason == StorageError.public else Readiness.OTHER_VERSION
    return Readiness.__members__.get(str(reply.content[READINESS_RECORD]["code"]), Readiness.OTHER_VERSION)
