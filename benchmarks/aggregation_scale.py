"""The CKKS sum at 25 times the values and at 20 times the sites. The server has a process of its own. Linux only."""

import multiprocessing
import re
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np

from flwr_cardio.crypto.sum.ckks import Ckks
from flwr_cardio.crypto.sum.fixed_point import sum_limit
from flwr_cardio.crypto.sum.summation import EncryptedVector, RunningSum, SiteKey
from flwr_cardio.progress import progress

SIZES = ((1, 5), (25, 5), (1, 100))
"""Millions of values, and sites."""


def run() -> dict[str, object]:
    costs = {f"{millions}M_values_{sites}_sites": _measure(millions, sites) for millions, sites in SIZES}
    return {"ratios": {}, **costs}


def _measure(millions: int, sites: int) -> dict[str, float]:
    secret, random, bound = Ckks(sites).generate_keys().secret, np.random.default_rng(0), sum_limit(sites) // sites
    expected, encrypting = np.zeros(millions * 10**6, np.int64), 0.0
    with tempfile.TemporaryDirectory() as scratch:
        files = [Path(scratch, str(site)) for site in range(sites)]
        with progress(f"{millions}M values, site", sites) as advance:
            for site, file in enumerate(files):
                key = SiteKey(
                    encryption="ckks",
                    sites=sites,
                    position=site,
                    min_contributors=3,
                    cipher_secret=secret,
                    tag_secret=b"benchmark",
                )
                values = random.integers(-bound, bound, len(expected))
                expected += values
                start = time.process_time()
                upload = key.seal(1, b"", values).to_bytes()
                encrypting += time.process_time() - start
                file.write_bytes(upload)
                advance("")
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as server:
            server_cpu, server_bytes, download = server.submit(_serve, files).result()
    start = time.process_time()
    opened = key.open(EncryptedVector.from_bytes(download))
    site_cpu = time.process_time() - start + encrypting / sites
    if not np.array_equal(opened, expected):
        raise AssertionError("The sum is not exact.")
    return {
        "site_cpu_per_million": site_cpu / millions,
        "server_cpu_per_million_and_site": server_cpu / millions / sites,
        "server_memory_mb": server_bytes / 1e6,
        "server_memory_in_uploads": server_bytes / len(upload),
    }


def _serve(files: list[Path]) -> tuple[float, int, bytes]:
    """CPU seconds, the growth of peak memory, and the sum."""
    before, start, running = _memory("VmRSS"), time.process_time(), None
    for file in files:
        upload = EncryptedVector.from_bytes(file.read_bytes())
        running = running or RunningSum("ckks", len(files), b"", like=upload)
        running.add(upload)
    del upload
    download = running.to_bytes()
    return time.process_time() - start, _memory("VmHWM") - before, download


def _memory(field: str) -> int:
    return 1024 * int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1])
