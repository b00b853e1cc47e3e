"""`flwr-cardio serve` in a process of its own, and what it costs."""

import multiprocessing
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor, wait
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import httpx
import numpy as np
import psutil
from numpy.typing import NDArray

from flwr_cardio.inference.client import Client
from flwr_cardio.inference.options import Server
from flwr_cardio.models.files import fingerprint


@dataclass(frozen=True)
class Service:
    url: str
    model: Path
    process: psutil.Process

    def client(self, keys: Path | None = None) -> Client:
        return Client(Server(self.url), fingerprint(self.model), keys)

    def cpu_seconds(self) -> float:
        return sum(sum(process.cpu_times()[:2]) for process in self._family())

    def resident_bytes(self) -> int:
        return sum(process.memory_info().rss for process in self._family())

    def _family(self) -> list[psutil.Process]:
        return [self.process, *self.process.children()]


@contextmanager
def serving(model: Path, *options: object) -> Iterator[Service]:
    command = [sys.executable, "-m", "flwr_cardio", "serve", "--model", model, "--port", 0, *options]
    with subprocess.Popen(list(map(str, command)), stdout=subprocess.PIPE, text=True) as process:
        try:
            if not (url := process.stdout.readline().strip()):
                raise RuntimeError("The service did not start.")
            yield Service(url, model, psutil.Process(process.pid))
        finally:
            process.terminate()


def cost(service: Service, client: Client, work: Callable[[], object]) -> dict[str, float]:
    """Of the client and the service together."""

    def counters() -> NDArray[np.float64]:
        connection, cpu = client.connection, time.process_time() + service.cpu_seconds()
        return np.array([cpu, time.perf_counter(), connection.bytes_moved / 1e6, connection.exchanges])

    before = counters()
    work()
    return dict(zip(("cpu_seconds", "wall_seconds", "mb", "exchanges"), (counters() - before).tolist(), strict=True))


def at_once(service: Service, inputs: Sequence[NDArray[Any]]) -> tuple[list[NDArray[Any]], dict[str, float]]:
    """The logits of a client for each input, each with a key of its own, and how the service bore them."""
    peak, slowest = 0, 0.0
    # Processes, since clients that shared this one's lock would hold up the health check.
    with (
        ProcessPoolExecutor(len(inputs), multiprocessing.get_context("spawn")) as pool,
        httpx.Client(trust_env=False) as http,
    ):
        jobs = [pool.submit(_ask, service.url, service.model, own) for own in inputs]
        while wait(jobs, timeout=0.1).not_done:
            start = time.perf_counter()
            http.get(f"{service.url}/health").raise_for_status()
            slowest, peak = max(slowest, time.perf_counter() - start), max(peak, service.resident_bytes())
    return [job.result() for job in jobs], {"peak_gb": peak / 1e9, "slowest_health_check_seconds": slowest}


def memory_over(service: Service, cycles: NDArray[Any], requests: int) -> dict[str, float]:
    """The service's resident MB after the first tenth of the requests, and after all."""
    readings = []
    with service.client() as client:
        while client.connection.exchanges < requests:
            client.logits(cycles)
            readings.append(service.resident_bytes() / 1e6)
    return {"requests": client.connection.exchanges, "early_mb": readings[len(readings) // 10], "last_mb": readings[-1]}


def _ask(url: str, model: Path, cycles: NDArray[Any]) -> NDArray[Any]:
    with Client(Server(url), fingerprint(model)) as client:
        return client.logits(cycles)
