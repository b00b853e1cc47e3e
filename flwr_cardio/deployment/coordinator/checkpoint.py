"""The server's checkpoint: ciphertext, sealed keys, and how far the run has come.

It is written before each message leaves. No site can then have opened a sum that the server has lost, and none can be
more than one upload ahead.
"""

from pathlib import Path
from typing import Literal

from flwr_cardio.crypto.wire import WireModel
from flwr_cardio.deployment import documents
from flwr_cardio.errors import OutputError, writing
from flwr_cardio.federation.steps import RunProgress
from flwr_cardio.files import write_atomically
from flwr_cardio.plugin.coordinator import Coordinator, CoordinatorState
from flwr_cardio.plugin.handshake import KeyAgreement

INDEX = "checkpoint.json"


class Checkpoint(WireModel):
    version: Literal[2] = 2
    progress: RunProgress
    agreement: KeyAgreement
    coordinator: CoordinatorState


def write_checkpoint(folder: Path, progress: RunProgress, coordinator: Coordinator) -> None:
    """A sum is written once, and deleted only when the index no longer names it."""
    index = Checkpoint(progress=progress, agreement=coordinator.membership.agreement, coordinator=coordinator.state)
    files = {folder / f"{number}.sum": each for number, each in coordinator.sums.items()}
    with writing(folder):
        for path, each in files.items():
            # A sum that was written just before a crash, and never indexed, is made anew.
            if not path.exists() or each.number == coordinator.state.latest:
                write_atomically(path, each.data)
        write_atomically(folder / INDEX, index.to_bytes())
        for path in set(folder.glob("*.sum")) - files.keys():
            path.unlink()


def read_checkpoint(folder: Path) -> tuple[Checkpoint, list[bytes]]:
    checkpoint = documents.read(folder / INDEX, Checkpoint, "a checkpoint")
    try:
        return checkpoint, [(folder / f"{number}.sum").read_bytes() for number in checkpoint.coordinator.needed]
    except OSError as error:
        raise OutputError(f"The checkpoint in {folder} is damaged. Start a new run.") from error
