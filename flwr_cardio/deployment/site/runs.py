"""What a site keeps of each run: a record for people to read, and the state from which it goes on after a restart."""

import re
import time
from datetime import UTC, datetime
from pathlib import Path
from typing import Literal

from flwr.app import RecordDict

from flwr_cardio.crypto.wire import WireModel
from flwr_cardio.deployment import documents
from flwr_cardio.errors import ProtocolError, RestoredStateError, UnapprovedRunError
from flwr_cardio.files import remove_drafts
from flwr_cardio.plugin.session_state import SessionState, delete_keys
from flwr_cardio.runtime.flower_internals import records_from_bytes, records_to_bytes
from flwr_cardio.settings import Value

STATE_FORMAT = b"flwr-cardio state 2\n"
# Of version 0.1.0. Its runs cannot be resumed, but still give up their last model.
OLD_STATE_FORMAT = b"flwr-cardio state 1\n"
# How long the keys of a run that the server never ends outlast its last new upload: 30 days.
KEY_SECONDS = 30 * 86_400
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
    last_sum: int = 0
    """That of the state when a reply last left, by which an older state is told."""
    keys_expire: float | None = None
    """Seconds since 1970. Each new upload puts it off, and it is None once the keys are deleted."""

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

    def load(self, *, any_version: bool = False) -> RecordDict:
        if not self._state_file.exists():
            return RecordDict()
        stored = self._state_file.read_bytes()
        if not stored.startswith((STATE_FORMAT, OLD_STATE_FORMAT) if any_version else STATE_FORMAT):
            raise ProtocolError(f"{self._state_file} is damaged, or from another version. Start a new run.")
        return records_from_bytes(stored[len(STATE_FORMAT) :])

    def save(self, state: RecordDict) -> None:
        """One file, so that the key's counters, the model and the last upload always belong together."""
        documents.save(self._state_file, STATE_FORMAT + records_to_bytes(state))

    def take_up(self) -> RecordDict:
        """The state, unless it is older than what the site has sent: that would put new contents under used masks."""
        state = self.load()
        if SessionState.load(state).last_sum < self.record().last_sum:
            raise RestoredStateError(f"{self._state_file} is older than what this site has sent. Start a new run.")
        return state

    def put_away(self, state: RecordDict) -> None:
        """Call before a reply leaves."""
        self.save(state)
        session, record = SessionState.load(state), self.record()
        expiry = record.keys_expire
        if session.closed:
            # The draft of a state that a crash interrupted holds the keys too.
            remove_drafts(self.folder)
            expiry = None
        # If any message put it off, a server could keep the keys alive for ever.
        elif expiry is None or session.last_sum > record.last_sum:
            expiry = time.time() + KEY_SECONDS
        self.note(last_sum=session.last_sum, keys_expire=expiry)

    def delete_expired_keys(self) -> None:
        if (expiry := self.record().keys_expire) and expiry < time.time():
            self.delete_keys()

    def delete_keys(self) -> None:
        delete_keys(state := self.load())
        self.put_away(state)


def runs_in(folder: Path) -> list[SiteRun]:
    """Oldest first."""
    runs = [SiteRun(folder, path.parent.name) for path in folder.glob("[0-9]*/run.json")]
    return sorted(runs, key=lambda run: run.record().started)
