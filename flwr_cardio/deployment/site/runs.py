"""What a site keeps of each run: a record for people to read, and the state from which it goes on after a restart."""

import re
from datetime import UTC, datetime
from pathlib import Path
from typing import Literal

from flwr.app import RecordDict

from flwr_cardio.crypto.wire import WireModel
from flwr_cardio.deployment import documents
from flwr_cardio.errors import ProtocolError, UnapprovedRunError
from flwr_cardio.runtime.flower_internals import records_from_bytes, records_to_bytes
from flwr_cardio.settings import Value

STATE_FORMAT = b"flwr-cardio state 1\n"
FINISHED = "finished"


class RunRecord(WireModel):
    format: Literal[1] = 1
    plan: str
    choices: dict[str, Value]
    started: str
    progress: str = ""
    failure: str = ""
    """What the server was told of the last request, if that failed, or else that the run ended early."""
    flower_run: int = 0
    """The id under which the server last ran it, which is new each time it is resumed."""

    @property
    def state(self) -> Literal["failed", "finished", "unfinished"]:
        return "finished" if self.progress == FINISHED else "failed" if self.failure else "unfinished"


class SiteRun:
    def __init__(self, runs: Path, name: str) -> None:
        # The server chooses the name.
        if not re.fullmatch("[0-9]{1,20}", name):
            raise UnapprovedRunError("The run to resume must be given by its number.")
        self.name, self.folder = name, runs / name
        self._record_file, self._state_file = self.folder / "run.json", self.folder / "state"

    def record(self) -> RunRecord:
        return documents.read(self._record_file, RunRecord, "the record of a run")

    def pin(self, plan: str, choices: dict[str, Value]) -> None:
        """A run keeps the plan and the settings of the first message that the site accepted."""
        if not (self._record_file.exists() and self.record().plan):
            self.note(plan=plan, choices=choices)
        if ((record := self.record()).plan, record.choices) != (plan, choices):
            raise UnapprovedRunError("The run began under another plan, or with other settings.")

    def note(self, **changes: object) -> None:
        now = datetime.now(UTC).isoformat(timespec="milliseconds")
        record = self.record() if self._record_file.exists() else RunRecord(plan="", choices={}, started=now)
        documents.write(self._record_file, record.model_copy(update=changes))

    def load(self) -> RecordDict:
        if not self._state_file.exists():
            return RecordDict()
        stored = self._state_file.read_bytes()
        if not stored.startswith(STATE_FORMAT):
            raise ProtocolError(f"{self._state_file} is damaged, or from another version. Start a new run.")
        return records_from_bytes(stored.removeprefix(STATE_FORMAT))

    def save(self, state: RecordDict) -> None:
        """One file, so that the key's counters, the model and the last upload always belong together."""
        documents.save(self._state_file, STATE_FORMAT + records_to_bytes(state))


def runs_in(folder: Path) -> list[SiteRun]:
    """Oldest first."""
    runs = [SiteRun(folder, path.parent.name) for path in folder.glob("[0-9]*/run.json")]
    return sorted(runs, key=lambda run: run.record().started)
