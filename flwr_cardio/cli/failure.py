"""How a command ends when it cannot do its job."""

import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from flwr_cardio.errors import CardioError
from flwr_cardio.progress import log


def unwind_on_signals() -> None:
    """By default these end Python without running `finally`, which would leave workers and services behind."""
    for name in ("SIGTERM", "SIGHUP"):
        number = getattr(signal, name, None)
        # `nohup` asks for SIGHUP to be ignored.
        if number and signal.getsignal(number) is signal.SIG_DFL:
            signal.signal(number, signal.default_int_handler)


@contextmanager
def exit_on_failure() -> Iterator[None]:
    try:
        yield
    except CardioError as error:
        log.error("Error: %s", error)
        sys.exit(1)
