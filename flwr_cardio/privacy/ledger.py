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
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from flwr_cardio.errors import BudgetError
from flwr_cardio.files import sync_folder
from flwr_cardio.privacy.accounting import Mechanism, epsilon_of, renyi_epsilon
from flwr_cardio.privacy.collusion import name_colluders

FORMAT = 2
LOCK_SECONDS = 60

_Charge = tuple[str | None, Mechanism]
"""With its run's name, or None if it was made in format 1."""


class _Limit(NamedTuple):
    epsilon: float
    delta: float
    colluders: int


@dataclass(frozen=True, kw_only=True)
class Ledger:
    """`epsilon`, `delta` and `colluders` are the budget of a new ledger. One that exists keeps its own."""

    path: Path
    epsilon: float
    delta: float
    provisioned: bool = False
    """Whether the budget is always the one given, as a site's policy states it, and the file is never made unasked."""
    stated: bool = False
    """Whether the user gave `epsilon` as the budget, and so must be told if the ledger has another."""
    run: str = ""
    """Names the run that is charged. At a provisioned site, its charges stay open until `settle`."""
    colluders: int = 0
    """The most hospitals that the budget assumes to side with the server. 0: all others."""

    def spent(self, colluders: int | None = None) -> float:
        """Against that many colluders, or by default as the budget is counted."""
        with self._transaction() as database:
            assumed = self._budget(database).colluders if colluders is None else colluders
            return _epsilon(_charges(database), self.delta, assumed)

    def check(self, planned: Sequence[Mechanism]) -> None:
        """Refuse at the start a run that could not finish. Another run may still spend the budget first."""
        with self._transaction() as database:
            # What this run was charged before a crash is among `planned`, and will not be charged again.
            self._refuse_overspending(database, _charges(database, but_open_in=self.run), planned)
            budget = self._budget(database).epsilon
            if self.stated and budget != self.epsilon:
                raise BudgetError(
                    f"`dp.budget={self.epsilon:g}` would have no effect: {self.path} keeps the budget of {budget:g} "
                    "with which it began. Leave it out."
                )

    def charge(self, mechanism: Mechanism, purpose: str, *, beside: str = "") -> None:
        """`beside` is the purpose of a charge of this run for an equal release about other patients.

        No patient is in both, so that charge covers this one too, once.
        """
        with self._transaction() as database:
            row = self.run, mechanism.noise, mechanism.rate, mechanism.sites, purpose, beside
            alike = "SELECT purpose, open, steps FROM charges WHERE (run, noise, rate, sites) = (?, ?, ?, ?)"
            earlier = database.execute(alike + " AND purpose IN (?, ?)", row).fetchall()
            if any((purpose, True, steps) in earlier for steps in (0, mechanism.steps)):
                return
            covered = {(name, steps) for name, _, steps in earlier} == {(beside, mechanism.steps)}
            paid = replace(mechanism, steps=0) if covered else mechanism
            self._refuse_overspending(database, _charges(database), [paid])
            entry = self.run, self.provisioned, purpose, paid.noise, paid.rate, paid.steps, paid.sites
            database.execute("INSERT INTO charges VALUES (datetime('now'), ?, ?, ?, ?, ?, ?, ?)", entry)

    def settle(self) -> None:
        """Call before anything that the run's charges paid for can leave the site."""
        with self._transaction() as database:
            database.execute("UPDATE charges SET open = 0 WHERE open AND run = ?", (self.run,))

    def _budget(self, database: sqlite3.Connection) -> _Limit:
        if self.provisioned:
            return _Limit(self.epsilon, self.delta, self.colluders)
        return _Limit(*database.execute("SELECT epsilon, delta, colluders FROM budget").fetchone())

    def _refuse_overspending(
        self, database: sqlite3.Connection, before: Sequence[_Charge], more: Sequence[Mechanism]
    ) -> None:
        budget, delta, colluders = self._budget(database)
        after = [*before, *((self.run, mechanism) for mechanism in more)]
        # The tight bound takes a while, and most charges leave room for the loose one.
        if all(_epsilon(after, delta, colluders, quick=quick) > budget for quick in (True, False)):
            spent, total = (_epsilon(charges, delta, colluders) for charges in (before, after))
            raise BudgetError(
                f"This would take the site's epsilon from {spent:.3g} to {total:.3g}, over its budget of {budget:g} "
                f"against {name_colluders(colluders)} in {self.path}. Ask for a smaller `dp.epsilon`."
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
                if version == 1:
                    # Its charges keep NULL as their `sites`, by which they are known.
                    database.execute("ALTER TABLE charges ADD COLUMN sites INT")
                    database.execute("ALTER TABLE budget ADD COLUMN colluders INT DEFAULT 0")
                    database.execute(f"PRAGMA user_version = {FORMAT}")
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
                database.execute("CREATE TABLE budget (epsilon REAL, delta REAL, colluders INT)")
                columns = "at TEXT, run TEXT, open INT, purpose TEXT, noise REAL, rate REAL, steps INT, sites INT"
                database.execute(f"CREATE TABLE charges ({columns})")
                database.execute(f"PRAGMA user_version = {FORMAT}")
                database.execute("INSERT INTO budget VALUES (?, ?, ?)", (self.epsilon, self.delta, self.colluders))
            draft.chmod(0o600)
            with suppress(FileExistsError):
                os.link(draft, self.path)
        sync_folder(self.path.parent)


def _charges(database: sqlite3.Connection, *, but_open_in: str | None = None) -> list[_Charge]:
    rows = database.execute(
        "SELECT run, noise, rate, SUM(steps), sites FROM charges WHERE NOT (open AND run IS ?) "
        "GROUP BY run, noise, rate, sites",
        (but_open_in,),
    )
    return [
        (run if sites else None, Mechanism(noise=noise, rate=rate, steps=steps, sites=sites or 1))
        for run, noise, rate, steps, sites in rows
    ]


def _epsilon(charges: Sequence[_Charge], delta: float, colluders: int, *, quick: bool = False) -> float:
    """One run's steps are fixed before it starts, but a later run may be chosen by the results of an earlier one."""
    runs, mechanisms = {run for run, _ in charges}, [mechanism.against(colluders) for _, mechanism in charges]
    if None in runs:
        # Format 1 was counted thus, and what it had spent must not seem to come back.
        return renyi_epsilon(mechanisms, delta=delta)
    return epsilon_of(mechanisms, delta=delta, adaptive=quick or len(runs) > 1)
