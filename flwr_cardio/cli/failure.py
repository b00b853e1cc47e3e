"""How a command ends when it cannot do its job."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

from flwr_cardio.errors import CardioError
from flwr_cardio.progress import log


@contextmanager
def exit_on_failure() -> Iterator[None]:
    try:
        yield
    except CardioError as error:
        log.error("Error: %s", error)
        sys.exit(1)
