"""Running a SuperLink, for a simulation or a consortium, and following a run on it."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from pathlib import Path

from flwr_cardio.errors import FederationError
from flwr_cardio.progress import log
from flwr_cardio.runtime.flower_internals import Control
from flwr_cardio.runtime.processes import LOOPBACK, Child, end_processes, free_port, keep_loopback_direct, running

OUR_LOG_LINE = re.compile(r"\[flwr-cardio\] (.*)")
FAILURE_PREFIX = re.compile(r"^\w+ failed with exception: ")
COLOURS = re.compile(r"\x1b\[[0-9;]*m")


@contextmanager
def superlink(home: Path, flags: Sequence[object], variables: Mapping[str, str]) -> Iterator[tuple[Child, int]]:
    """Yields the process and its port on loopback. All that it started ends with it."""
    port = free_port()
    keep_loopback_direct()
    command = ["flower-superlink", "--host", LOOPBACK, "--port", port, *flags]
    with running("SuperLink", command, home, variables) as child:
        try:
            child.wait_for_port(port)
            yield child, port
        finally:
            end_processes(home)


def control_at(port: int, authority: bytes | None = None) -> closing[Control]:
    keep_loopback_direct()
    return closing(Control(f"{LOOPBACK}:{port}", authority))


def follow(control: Control, run_id: int, nodes: Mapping[str, int], *, every_line: bool = False) -> None:
    """Relays the ServerApp's log until the run ends, and raises unless it completed. `nodes` names the sites."""
    for line in (name_sites(line, nodes) for line in control.log(run_id)):
        if (ours := OUR_LOG_LINE.search(line)) or (every_line and line.strip()):
            log.info("%s", ours[1] if ours else line)
    if failure := control.failure(run_id):
        raise FederationError(name_sites(FAILURE_PREFIX.sub("", failure), nodes))


def name_sites(text: str, nodes: Mapping[str, int]) -> str:
    for name, node in nodes.items():
        text = text.replace(f"Node {node}", name)
    return COLOURS.sub("", text)
