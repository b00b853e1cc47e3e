"""Rounds of ResNet-18 at 3 sites on Flower's SuperLink and Ray, beside stock FedAvg. Use tools/offline.py."""

import json
import os
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.support import resnet_app
from flwr_cardio.progress import log
from flwr_cardio.runtime.superlink import control_at, follow, superlink
from tools.support.consortium import write_app

ROUNDS = 4
RECIPES = {"fedavg": "", "masks": "masks", "ckks": "ckks"}


def run() -> dict[str, object]:
    source, rounds = Path(resnet_app.__file__).read_text(), {}
    with tempfile.TemporaryDirectory() as scratch:
        config = {"encryption": "", "rounds": ROUNDS, "out": scratch, "benchmark": os.getpid()}
        fab = write_app(Path(scratch, "app"), f"{source}app = server", f"{source}app = client", **config)
        for name, encryption in RECIPES.items():
            log.info("ResNet-18 under %s", name)
            with (
                superlink(Path(scratch, name), ["--insecure", "--simulation"], {}) as (_, port),
                control_at(port) as control,
            ):
                follow(control, control.start(fab, {"encryption": encryption}, resnet_app.SITES), {})
            # The first round starts Ray and imports torch.
            marks = json.loads(Path(scratch, "marks.json").read_text())[1:]
            seconds, cpu = np.median(np.diff(marks, axis=0), axis=0).tolist()
            rounds[name] = {"seconds": seconds, "cpu_seconds": cpu}
    ratios = {
        f"{name}_cpu": rounds["fedavg"]["cpu_seconds"] / rounds[name]["cpu_seconds"] for name in ("masks", "ckks")
    }
    values = sum(tensor.numel() for tensor in resnet_app.resnet18().parameters())
    return {"ratios": ratios, "parameters": values, "per_round": rounds}
