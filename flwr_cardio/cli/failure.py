"""How a command ends when it cannot do its job."""

import io
import os
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from flwr_cardio.errors import CardioError, OutputError
from flwr_cardio.progress import log

if TYPE_CHECKING:
    from _typeshed import ReadableBuffer

STDOUT = 1
# As a shell reports a program that SIGPIPE ended.
BROKEN_PIPE_STATUS = 141


def unwind_on_signals() -> None:
    """By default these end Python without running `finally`, which would leave workers and services behind."""
    for name in ("SIGTERM", "SIGHUP"):
        number = getattr(signal, name, None)
        # `nohup` asks for SIGHUP to be ignored.
        if number and signal.getsignal(number) is signal.SIG_DFL:
            signal.signal(number, signal.default_int_handler)


class _StandardOutput(io.FileIO):
    """Turns a failed write into an expected failure, wherever a command prints."""

    def write(self, data: "ReadableBuffer", /) -> int:
        try:
            return super().write(data)
        except OSError as error:
            # What is still buffered would fail again at exit.
            os.dup2(os.open(os.devnull, os.O_WRONLY), STDOUT)
            if isinstance(error, BrokenPipeError):
                # The reader has all that it wants, as `head` has.
                sys.exit(BROKEN_PIPE_STATUS)
            raise OutputError(f"Cannot write to standard output ({error.strerror}). Send it elsewhere.") from error


def guard_standard_output() -> None:
    """Python would drop all results unseen if it is closed, and print a traceback if it is full."""
    if sys.stdout is None:
        # Read-only, so that writing fails, and no file that is opened later takes its place.
        os.dup2(os.open(os.devnull, os.O_RDONLY), STDOUT)
    elif sys.stdout.isatty():
        return
    raw = _StandardOutput(STDOUT, "w", closefd=False)
    encoding, errors = (sys.stdout.encoding, sys.stdout.errors) if sys.stdout else (None, None)
    sys.stdout = io.TextIOWrapper(io.BufferedWriter(raw), encoding, errors, line_buffering=True)


@contextmanager
def exit_on_failure() -> Iterator[None]:
    try:
        try:
            yield
        finally:
            sys.stdout.flush()
    except CardioError as error:
        log.error("Error: %s", error)
        sys.exit(1)
