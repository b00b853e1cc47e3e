"""A deployed round in wall-clock time: ours under CKKS, beside stock FedAvg's train and evaluate in plaintext.

Both apps run in turn on the same SuperLink, proxy and three SuperNodes, in the same lasting workers. A round is the
time from one train message's arrival at a site to the next, once the model exists.
"""

import contextlib
import json
import os
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path
from statistics import mean

from flwr.app import Context, Message

from benchmarks.support import plain_app
from flwr_cardio.cli.failure import exit_on_failure, unwind_on_signals
from flwr_cardio.deployment.coordinator.folder import ConsortiumFolder
from flwr_cardio.deployment.coordinator.runs import connected
from flwr_cardio.deployment.site.folder import SiteFolder
from flwr_cardio.deployment.site.gate import Gate
from flwr_cardio.deployment.site.node import run_node
from flwr_cardio.runtime.processes import search_path
from flwr_cardio.runtime.superlink import follow
from tools.deploy_demo import provision
from tools.support.consortium import ROOT, write_app

ROUNDS = 6
TURNS = 2
PATIENTS = 5
ARRIVALS = "arrivals.jsonl"


class TimedGate(Gate):
    """Notes each round's arrival, and lets the peer in without the checks, checkpoint and audit that ours pays for."""

    def __init__(self, folder: SiteFolder) -> None:
        super().__init__(folder)
        self._own, self._thin_app = folder.path, folder.approved().app

    def answer(self, message: Message, context: Context, app: str) -> Message:
        ours, config = app == self._thin_app, message.content.config_records.get("config", {})
        # Our first stage trains the small model of what is familiar.
        if message.metadata.message_type == "train" and config.get("server-round", 0) > 1 and config.get("stage", 1):
            name = "ours" if ours else "fedavg polled as ours" if context.run_config["eager"] else "fedavg"
            with (self._own / ARRIVALS).open("a") as file:
                print(json.dumps([name, context.run_id, time.time()]), file=file)
        if ours:
            return super().answer(message, context, app)
        context.node_config = {"folder": str(self._own)}
        return plain_app.client(message, context)


def run() -> dict[str, object]:
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))
    unwind_on_signals()
    with exit_on_failure(), tempfile.TemporaryDirectory() as root, contextlib.redirect_stdout(sys.stderr):
        os.environ["PATH"] = os.pathsep.join([search_path(), root])
        subprocess.run(["sh", ROOT / "tools/fetch_caddy.sh", root], stdout=sys.stderr, check=True)
        imports = "from benchmarks.support import plain_app\n\napp = plain_app.{}\n"
        peer = write_app(
            Path(root, "peer"), imports.format("server"), imports.format("client"), rounds=ROUNDS, eager=False
        )
        with provision(Path(root), ROUNDS, PATIENTS).start(program=(sys.executable, "-m", __name__)) as consortium:
            consortium.wait_for_sites()
            for _ in range(TURNS):
                consortium.command("consortium", "run", consortium.hub)
                with connected(ConsortiumFolder(consortium.hub)) as control:
                    for eager in (False, True):
                        follow(control, control.start(peer, {"eager": eager}), {})
        times = defaultdict(list)
        for name, run_id, moment in map(json.loads, (consortium.sites["north"] / ARRIVALS).read_text().splitlines()):
            times[name, run_id].append(moment)
    seconds = {
        name: mean((own[-1] - own[0]) / (len(own) - 1) for (other, _), own in times.items() if other == name)
        for name, _ in times
    }
    ratios = {"round": seconds["fedavg"], "round_same_polling": seconds["fedavg polled as ours"]}
    return {"ratios": {name: peer / seconds["ours"] for name, peer in ratios.items()}, "seconds": seconds}


if __name__ == "__main__":
    unwind_on_signals()
    with contextlib.suppress(KeyboardInterrupt):
        run_node(site := SiteFolder.open(Path(sys.argv[1])), TimedGate(site))
