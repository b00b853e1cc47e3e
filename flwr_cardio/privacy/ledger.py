"""A site's record of the privacy that it has spent, across runs.

A charge is on disk before the update that it pays for exists, and is never given back, so a crash cannot overspend.
A deployed site settles its charges before it sends anything. One that is still open paid for an update that a crash
destroyed unsent, and serves again when that step is repeated. Any other repetition, with new noise, is paid for again.
"""

import os
import sqlite3
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from flwr_cardio.errors import BudgetError
from flwr_cardio.files import sync_folder
from flwr_cardio.privacy.accounting import Mechanism, epsilon_of

FORMAT = 1
LOCK_SECONDS = 60


@dataclass(frozen=True, kw_only=True)
class Ledger:
    """`epsilon` and `delta` are the budget of a new ledger. One that exists keeps its own."""

    path: Path
    epsilon: float
    delta: float
    provisioned: bool = False
    """Whether the budget is always the one given, as a site's policy states it, and the file is never made unasked."""
    stated: bool = False
    """Whether the user gave `epsilon` as the budget, and so must be told if the ledger has another."""
    run: str = ""
    """The deployed run whose charges stay open until `settle`."""

    def spent(self) -> float:
        with self._transaction() as database:
            return epsilon_of(_charges(database), delta=self.delta)

    def check(self, planned: Sequence[Mechanism]) -> None:
        """Refuse at the start a run that could not finish. Another run may still spend the budget first."""
        with self._transaction() as database:
            self._refuse_overspending(database, planned)
            (budget,) = database.execute("SELECT epsilon FROM budget").fetchone()
            if self.stated and budget != self.epsilon:
                raise BudgetError(
                    f"`dp.budget={self.epsilon:g}` would have no effect: {self.path} keeps the budget of {budget:g} "
                    "with which it began. Leave it out."
                )

    def charge(self, mechanism: Mechanism, purpose: str) -> None:
        with self._transaction() as database:
            row = self.run, bool(self.run), purpose, mechanism.noise, mechanism.rate, mechanism.steps
            same = "SELECT 1 FROM charges WHERE open AND (run, open, purpose, noise, rate, steps) = (?, ?, ?, ?, ?, ?)"
            if not database.execute(same, row).fetchone():
                self._refuse_overspending(database, [mechanism])
                database.execute("INSERT INTO charges VALUES (datetime('now'), ?, ?, ?, ?, ?, ?)", row)

    def settle(self) -> None:
        """Call before anything that the run's charges paid for can leave the site."""
        with self._transaction() as database:
            database.execute("UPDATE charges SET open = 0 WHERE open AND run = ?", (self.run,))

    def _refuse_overspending(self, database: sqlite3.Connection, more: Sequence[Mechanism]) -> None:
        charges = _charges(database)
        stored = database.execute("SELECT epsilon, delta FROM budget").fetchall()
        for epsilon, delta in [(self.epsilon, self.delta)] if self.provisioned else stored:
            if (total := epsilon_of([*charges, *more], delta=delta)) > epsilon:
                raise BudgetError(
                    f"This would take the site's epsilon from {epsilon_of(charges, delta=delta):.3g} to {total:.3g}, "
                    f"over its budget of {epsilon:g} in {self.path}. Ask for a smaller `dp.epsilon`."
                )

    @contextmanager
    def _transaction(self) -> Iterator[sqlite3.Connection]:
        """Holds the write lock throughout, so that concurrent runs cannot both spend the same remainder."""
        try:
            if not self.path.exists():
                if self.provisioned:
                    raise BudgetError(f"The ledger {self.path} is missing. Restore it, or approve the plan again.")
                self.create()
            with closing(sqlite3.connect(self.path, LOCK_SECONDS, isolation_level=None)) as database, database:
                database.execute("PRAGMA synchronous = EXTRA")
                database.execute("BEGIN IMMEDIATE")
                (version,) = database.execute("PRAGMA user_version").fetchone()
                if version > FORMAT:
                    raise BudgetError(f"The ledger {self.path} is from a later version. Upgrade flwr-cardio.")
                yield database
        except (sqlite3.Error, OSError) as error:
            raise BudgetError(
                f"The ledger {self.path} cannot be read or written ({error}), so nothing may leave this site. "
                "Free its disk, or restore it from a backup."
            ) from error

    def create(self) -> None:
        """Whole or not at all, so that an emptied file can never pass for a new ledger."""
        self.path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=self.path.parent) as folder:
            draft = Path(folder, "ledger")
            with closing(sqlite3.connect(draft)) as database, database:
                database.execute("CREATE TABLE budget (epsilon REAL, delta REAL)")
                columns = "at TEXT, run TEXT, open INT, purpose TEXT, noise REAL, rate REAL, steps INT"
                database.execute(f"CREATE TABLE charges ({columns})")
                database.execute(f"PRAGMA user_version = {FORMAT}")
                database.execute("INSERT INTO budget VALUES (?, ?)", (self.epsilon, self.delta))
            draft.chmod(0o600)
            with suppress(FileExistsError):
                os.link(draft, self.path)
        sync_folder(self.path.parent)


def _charges(database: sqlite3.Connection) -> list[Mechanism]:
    rows = database.execute("SELECT noise, rate, SUM(steps) FROM charges GROUP BY noise, rate")
    return [Mechanism(noise=noise, rate=rate, steps=steps) for noise, rate, steps in rows]
