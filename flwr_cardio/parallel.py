"""Work on many studies at once."""

from collections.abc import Callable, Iterator, Sequence
from functools import cache
from typing import TypeVar

import joblib
from threadpoolctl import ThreadpoolController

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
        for result in joblib.Parallel(workers, return_as="generator")(
            joblib.delayed(_with_one_blas_thread)(function, item) for item in items
        ):
            advance("")
            yield result


def map_in_batches(
    function: Callable[[Sequence[Item]], Result], items: Sequence[Item], size: int, title: str
) -> Iterator[Result]:
    """For items that take less time each than sending one to a worker."""
    return map_on_all_cores(function, [items[start : start + size] for start in range(0, len(items), size)], title)


@cache
def blas() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")


def _with_one_blas_thread(function: Callable[[Item], Result], item: Item) -> Result:
    """NumPy's rounding depends on its number of threads, and its idle threads spin against torch's."""
    with blas().limit(limits=1):
        return function(item)
