"""A round of the real strategy and mod at 100 times the values, and at 20 times the sites. Linux only, and 12 GB."""

import gc
import logging
import multiprocessing
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import joblib

from benchmarks.support.measure import memory_growth
from benchmarks.support.rounds import OnFlower, Updates
from flwr_cardio.crypto.sum.summation import EncryptedVector, RunningSum
from flwr_cardio.plugin.inbox import Inbox
from flwr_cardio.plugin.protocol import Reply, disclose, size_of
from flwr_cardio.progress import log

SIZES = ((1, 100), (100, 3))
"""Millions of values, and sites."""
MAX_ERROR = 1e-4


def run() -> dict[str, object]:
    logging.getLogger("flwr").setLevel(logging.ERROR)
    costs = {}
    # The CPU time of worker processes would not be counted.
    with joblib.parallel_config("sequential"):
        for millions, sites in SIZES:
            updates = Updates.draw(sites, 1000 * millions, 1000)
            for encryption in ("masks", "ckks"):
                gc.collect()
                log.info("%dM values at %d sites, under %s", millions, sites, encryption)
                costs[f"{encryption}_{millions}M_values_{sites}_sites"] = _measure(updates, encryption)
    return {"ratios": {}, **costs}


def _measure(updates: Updates, encryption: str) -> dict[str, float]:
    """Of the second round, which also opens the first one's sum."""
    recipe, sites, millions = OnFlower(updates, encryption), len(updates.values), updates.values[0].size / 1e6
    first, deliver, peaks, last = min(recipe.grid.contexts), recipe.grid.deliver, [], {}

    def watch(message):
        if message.metadata.dst_node_id != first:
            return deliver(message)
        state = recipe.grid.contexts[first].state
        before = size_of(state) - Inbox(state).model.count_bytes() + size_of(message.content)
        with memory_growth() as growth:
            reply = deliver(message)
        peaks.append(before + growth())
        last["reply"] = reply
        return reply

    recipe()
    recipe.grid.deliver = watch
    cost = recipe()
    if cost["error"] > MAX_ERROR:
        raise AssertionError(f"The mean is off by {cost['error']:g}.")
    (upload,) = disclose(last["reply"].content, Reply)[1]
    with tempfile.NamedTemporaryFile() as file, ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as server:
        Path(file.name).write_bytes(upload)
        server_bytes = server.submit(_add_copies, Path(file.name), encryption, sites).result()
    return {
        "site_cpu_per_million": cost["site_cpu"] / millions,
        "server_cpu_per_million_and_site": cost["server_cpu"] / millions / sites,
        "upload_mb": len(upload) / 1e6,
        "site_memory_in_uploads": max(peaks) / len(upload),
        "server_memory_in_uploads": server_bytes / len(upload),
        "error": cost["error"],
    }


def _add_copies(file: Path, encryption: str, sites: int) -> int:
    """The growth of a fresh process's memory while it reads and adds that many uploads, and writes their sum."""
    with memory_growth() as growth:
        running = None
        for site in range(sites):
            upload = EncryptedVector.from_bytes(file.read_bytes())
            running = running or RunningSum(encryption, sites, b"", like=upload)
            header = upload.header.model_copy(update={"contributors": (site,)})
            running.add(EncryptedVector(header, upload.manifest, upload.ciphertext))
            del upload
        running.to_bytes()
    return growth()
