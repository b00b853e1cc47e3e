"""Work on many studies at once."""

from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

import joblib

from flwr_cardio.progress import progress

Item = TypeVar("Item")
Result = TypeVar("Result")

# Starting a worker process takes about as long as this many studies.
ITEMS_PER_WORKER = 6


def map_on_all_cores(function: Callable[[Item], Result], items: Sequence[Item], title: str) -> Iterator[Result]:
    """Results in order, with progress."""
    if not items:
        return
    workers = max(1, min(joblib.cpu_count(), len(items) // ITEMS_PER_WORKER))
    with progress(title, len(items)) as advance:
        for result in joblib.Parallel(workers, return_as="generator")(map(joblib.delayed(function), items)):
            advance("")
            yield result
