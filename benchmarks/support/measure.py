"""What benchmarks share."""

import re
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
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


@contextmanager
def memory_growth() -> Iterator[Callable[[], int]]:
    """Yields a function that gives the bytes by which this process's peak memory has risen since. Linux only."""

    def memory(field: str) -> int:
        return 1024 * int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1])

    # Writing 5 there resets the peak.
    Path("/proc/self/clear_refs").write_text("5")
    before = memory("VmRSS")
    yield lambda: memory("VmHWM") - before
