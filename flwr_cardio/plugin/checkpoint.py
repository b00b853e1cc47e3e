"""The server's checkpoint: ciphertext, sealed keys, and how far the run has come.

It is written before each message leaves. No site can then have opened a sum that the server has lost, and none can be
more than one upload ahead.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from flwr_cardio.crypto.sum.agreement import Grant, Terms
from flwr_cardio.crypto.wire import WireModel
from flwr_cardio.errors import OutputError, ProtocolError
from flwr_cardio.files import write_atomically
from flwr_cardio.plugin.protocol import Action

INDEX = "checkpoint.json"


@dataclass
class Cost:
    """Of one or more exchanges, all sites together."""

    seconds: float = 0.0
    crypto_seconds: float = 0.0
    bytes_up: int = 0
    bytes_down: int = 0
    absent_sites: int = 0


@dataclass
class Course:
    """The step of the plan that is under way, and what each stage's finished rounds have cost."""

    stage: int = 0
    step: int = -1
    costs: dict[int, list[Cost]] = field(default_factory=dict)
    idle: set[int] = field(default_factory=set)
    """The positions of the sites that have no examples in this stage, and sit out its rounds."""

    def enter(self, stage: int, step: int) -> bool:
        """False for a step that was finished before the run stopped."""
        if (stage, step) < (self.stage, self.step):
            return False
        self.stage, self.step = stage, step
        return True


class Snapshot(WireModel):
    """Sums are named by their numbers. Sites are named by their positions, since node ids change with a restart."""

    version: Literal[1] = 1
    course: Course
    terms: Terms
    grants: tuple[Grant, ...]
    min_contributors: int
    opened: dict[int, int]
    number: int
    """The sum that is about to be asked for, by `action`."""
    action: Action
    model: int | None
    census: int | None
    latest: int | None
    kept: tuple[int, ...]
    earlier_models: tuple[int, ...]


@dataclass(frozen=True)
class Logbook:
    folder: Path

    def write(self, snapshot: Snapshot, sums: Mapping[int, bytes]) -> None:
        """A sum is written once, and deleted only when the index no longer names it."""
        files = {self.folder / f"{number}.sum": data for number, data in sums.items()}
        try:
            for path, data in files.items():
                # A sum that was written just before a crash, and never indexed, is made anew.
                if not path.exists() or path.stem == str(snapshot.latest):
                    write_atomically(path, data)
            write_atomically(self.folder / INDEX, snapshot.to_bytes())
            for path in set(self.folder.glob("*.sum")) - files.keys():
                path.unlink()
        except OSError as error:
            raise OutputError(f"Cannot write a checkpoint in {self.folder} ({error.strerror}). Free room.") from error

    def read(self) -> tuple[Snapshot, dict[int, bytes]] | None:
        if not (self.folder / INDEX).exists():
            return None
        try:
            sums = {int(path.stem): path.read_bytes() for path in self.folder.glob("*.sum")}
            return Snapshot.from_bytes((self.folder / INDEX).read_bytes()), sums
        except (OSError, ValueError, ProtocolError) as error:
            raise OutputError(f"The checkpoint in {self.folder} is damaged. Start a new run.") from error
