"""Sharing the cores frame by frame, rather than within each of torch's operations.

Those are so short that torch's threads spend much of their time waiting for each other, above all on a busy machine.
With one thread for each operation, the rounding does not depend on the number of cores either.
"""

import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache

import joblib
import torch
from threadpoolctl import ThreadpoolController

from flwr_cardio.parallel import Item, Result


@contextmanager
def inference_on_one_core() -> Iterator[None]:
    """OpenMP's limit holds for the calling thread alone, unlike that of `torch.set_num_threads`."""
    # torch sets a thread's limit when that thread first asks for it, which would undo ours.
    torch.get_num_threads()
    with _openmp().limit(limits=1), torch.inference_mode():
        yield


def map_frames(function: Callable[[Item], Result], frames: Iterable[Item]) -> list[Result]:
    """Outside the main thread, other studies or sites already fill the cores."""

    def on_one_core(frame: Item) -> Result:
        with inference_on_one_core():
            return function(frame)

    if threading.current_thread() is not threading.main_thread():
        return list(map(on_one_core, frames))
    with ThreadPoolExecutor(joblib.cpu_count()) as pool:
        return list(pool.map(on_one_core, frames))


@cache
def _openmp() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="openmp")
