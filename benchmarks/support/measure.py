"""What benchmarks share."""

import time
from collections.abc import Callable, Mapping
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
