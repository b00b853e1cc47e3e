"""Flower's SuperNode, with its fixed waits shortened while a run is going on. It takes `flower-supernode`'s flags."""

import os
import time

from flwr.supernode import start_client_internal
from flwr.supernode.cli.flower_supernode import flower_supernode

from flwr_cardio.plugin.exchange import pause
from flwr_cardio.runtime.processes import fetch_eagerly

IDLE_SECONDS = 3


class EagerClock:
    """Flower's loop sleeps 3 s when it finds no message, and 0.5 s while the app works on one."""

    def __init__(self) -> None:
        self._last_message = time.monotonic()

    def sleep(self, seconds: float) -> None:
        if seconds < IDLE_SECONDS:
            self._last_message = time.monotonic()
        pause(self._last_message, IDLE_SECONDS, shortest=0.02 if seconds < IDLE_SECONDS else 0.1)


if __name__ == "__main__":
    vars(start_client_internal)["time"] = EagerClock()
    fetch_eagerly()
    flower_supernode()
    # It returns once it has lost the server, and its HTTP thread would then keep the process alive for nothing.
    os._exit(1)
