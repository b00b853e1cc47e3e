"""Progress on standard error: bars on a terminal, and log lines anywhere else."""

import logging
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn
from rich.table import Column

console = Console(stderr=True)

# Under `flwr run` nobody sets up logging for an app, so the package does, as Flower does for itself.
log = logging.getLogger("flwr_cardio")
log.setLevel(logging.INFO)
log.propagate = False
log.addHandler(logging.StreamHandler())
log.handlers[0].setFormatter(logging.Formatter("[flwr-cardio] %(message)s"))

QUIET_SECONDS = 5.0

# One display for all bars, since simulated sites may work in threads.
_bars = Progress(
    TextColumn("{task.description}", markup=False),
    BarColumn(bar_width=12),
    MofNCompleteColumn(),
    TimeRemainingColumn(compact=True),
    TextColumn("{task.fields[note]}", markup=False, table_column=Column(ratio=1)),
    console=console,
    transient=True,
    expand=True,
    redirect_stdout=False,
)
_bars_lock = threading.Lock()


@contextmanager
def progress(title: str, total: int) -> Iterator[Callable[..., None]]:
    """Yields a function to call after each step, or several. Without a bar, a step with a note is always logged."""
    with _bars_lock:
        task = _bars.add_task(title, total=total, note="")
        if console.is_terminal:
            _bars.start()
    done, last_logged = 0, time.monotonic()

    def advance(note: str, steps: int = 1) -> None:
        nonlocal done, last_logged
        done += steps
        _bars.update(task, completed=done, note=note)
        if not console.is_terminal and (note or time.monotonic() - last_logged > QUIET_SECONDS):
            log.info("%s %d/%d%s", title, done, total, note and f": {note}")
            last_logged = time.monotonic()

    try:
        yield advance
    finally:
        with _bars_lock:
            _bars.remove_task(task)
            if console.is_terminal and not _bars.tasks:
                _bars.stop()
