"""What benchmarks share."""

import os
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from statistics import median


def in_turn(contestants: Mapping[str, Callable[[], object]], repeats: int) -> dict[str, float]:
    """Median CPU seconds of this process. Taking turns exposes all to the same load; a first turn warms caches."""
    seconds: dict[str, list[float]] = {name: [] for name in contestants}
    for _ in range(repeats + 1):
        for name, work in contestants.items():
            start = time.process_time()
            work()
            seconds[name].append(time.process_time() - start)
    return {name: median(own[1:]) for name, own in seconds.items()}


def real_data(name: str) -> Path | None:
    """A public data set in the folder that FLWR_CARDIO_DATA names, if it is there."""
    root = os.environ.get("FLWR_CARDIO_DATA")
    return Path(root, name) if root and Path(root, name).exists() else None
