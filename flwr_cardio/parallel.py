"""Work on many studies, or on the parts of a large array, at once."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import Any, TypeVar

import joblib
from numpy.typing import NDArray
from threadpoolctl import ThreadpoolController

from flwr_cardio.progress import progress

Item = TypeVar("Item")
Result = TypeVar("Result")

# Starting a worker process takes about as long as this many studies.
ITEMS_PER_WORKER = 6
# Of an array, for each thread's task. A smaller one is not worth a thread.
PART_BYTES = 2**23


def map_on_all_cores(
    function: Callable[[Item], Result], items: Sequence[Item], title: str, *, threads: bool = False
) -> Iterator[Result]:
    """Results in order, with progress.

    `threads` is for a function that lets go of the GIL, and that fills the cores by itself in the main thread. It runs
    there if the items are too few to fill them.
    """
    if not items:
        return
    cores = joblib.cpu_count()
    processes = max(1, min(cores, len(items) // ITEMS_PER_WORKER))
    workers = (cores if len(items) >= cores else 1) if threads else processes
    with progress(title, len(items)) as advance:
        for result in joblib.Parallel(workers, prefer="threads" if threads else None, return_as="generator")(
            joblib.delayed(_with_one_blas_thread)(function, item) for item in items
        ):
            advance("")
            yield result


def map_in_batches(
    function: Callable[[Sequence[Item]], Result], items: Sequence[Item], size: int, title: str
) -> Iterator[Result]:
    """For items that take less time each than sending one to a worker."""
    return map_on_all_cores(function, [items[start : start + size] for start in range(0, len(items), size)], title)


def in_threads(function: Callable[[slice], Result], array: NDArray[Any]) -> list[Result]:
    """For each part of the array's rows, in order. `function` should release the GIL, as NumPy and AES do."""
    rows = PART_BYTES // max(1, array[:1].nbytes)
    parts = [slice(start, start + rows) for start in range(0, len(array), rows)]
    if len(parts) < 2:
        return list(map(function, parts))
    with ThreadPoolExecutor(joblib.cpu_count()) as pool:
        return list(pool.map(function, parts))


@cache
def blas() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")


def _with_one_blas_thread(function: Callable[[Item], Result], item: Item) -> Result:
    """NumPy's rounding depends on its number of threads, and its idle threads spin against torch's."""
    with blas().limit(limits=1):
        return function(item)
