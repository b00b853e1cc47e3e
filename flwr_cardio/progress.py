"""Progress on standard error: a bar on a terminal, and log lines anywhere else."""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

console = Console(stderr=True)

# Under `flwr run` nobody sets up logging for an app, so the package does, as Flower does for itself.
log = logging.getLogger("flwr_cardio")
log.setLevel(logging.INFO)
log.propagate = False
log.addHandler(logging.StreamHandler())
log.handlers[0].setFormatter(logging.Formatter("[flwr-cardio] %(message)s"))

QUIET_SECONDS = 5.0


@contextmanager
def progress(title: str, total: int) -> Iterator[Callable[[str], None]]:
    """Yields a function to call after each step. Without a bar, a step with a note is always logged."""
    bar = Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(bar_width=20),
        MofNCompleteColumn(),
        TimeRemainingColumn(),
        TextColumn("{task.fields[note]}", markup=False),
        console=console,
        transient=True,
        disable=not console.is_terminal,
    )
    task = bar.add_task(title, total=total, note="")
    last_logged = time.monotonic()

    def advance(note: str) -> None:
        nonlocal last_logged
        bar.update(task, advance=1, note=note)
        if bar.disable and (note or time.monotonic() - last_logged > QUIET_SECONDS):
            log.info("%s %d/%d%s", title, bar.tasks[0].completed, total, note and f": {note}")
            last_logged = time.monotonic()

    with bar:
        yield advance
