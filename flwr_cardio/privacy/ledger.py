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

from pydantic import TypeAdapter, ValidationError

from flwr_cardio.errors import BudgetError
from flwr_cardio.files import sync_folder
from flwr_cardio.privacy.accounting import Mechanism, epsilon_of, renyi_epsilon
from flwr_cardio.privacy.collusion import name_colluders
from flwr_cardio.privacy.filter import Limit, PrivacyFilter

FORMAT = 3
LOCK_SECONDS = 60
UPGRADES = {
    # The charges of format 1 keep NULL as their `sites`, by which they are known.
    1: ("ALTER TABLE charges ADD COLUMN sites INT", "ALTER TABLE budget ADD COLUMN colluders INT DEFAULT 0"),
    2: ("ALTER TABLE budget ADD COLUMN filter TEXT",),
}
"""From each format to the next."""

_FILTER = TypeAdapter(PrivacyFilter)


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
        """The epsilon of all charges, had they been planned together. Only the budget holds however they were chosen.

        It is against that many colluders, or by default as the budget is counted.
        """
        with self._transaction() as database:
            return self._spent(database, self._budget(database).colluders if colluders is None else colluders)

    def check(self, planned: Sequence[Mechanism]) -> None:
        """Refuse at the start a run that could not finish. Another run may still spend the budget first."""
        with self._transaction() as database:
            # What this run was charged before a crash is among `planned`, and will not be charged again.
            charges = [*_charges(database, but_open_in=self.run), *planned]
            self._refuse_overspending(database, self._filter(database, planned), charges)
            budget = self._budget(database).epsilon
            if self.stated and budget != self.epsilon:
                raise BudgetError(
                    f"`dp.budget={self.epsilon:g}` would have no effect: {self.path} keeps the budget of {budget:g} "
                    "with which it began. Leave it out."
                )

    def charge(
        self, mechanism: Mechanism, purpose: str, *, beside: str = "", planned: Sequence[Mechanism] = ()
    ) -> None:
        """`beside` is the purpose of a charge of this run for an equal release about other patients.

        No patient is in both, so that charge covers this one too, once. `planned` is the whole run, if it is more
        than this charge.
        """
        with self._transaction() as database:
            row = self.run, mechanism.noise, mechanism.rate, mechanism.sites, purpose, beside
            alike = "SELECT purpose, open, steps FROM charges WHERE (run, noise, rate, sites) = (?, ?, ?, ?)"
            earlier = database.execute(alike + " AND purpose IN (?, ?)", row).fetchall()
            if any((purpose, True, steps) in earlier for steps in (0, mechanism.steps)):
                return
            covered = {(name, steps) for name, _, steps in earlier} == {(beside, mechanism.steps)}
            paid = replace(mechanism, steps=0) if covered else mechanism
            privacy_filter = self._filter(database, planned or [mechanism])
            self._refuse_overspending(database, privacy_filter, [*_charges(database), paid])
            database.execute("UPDATE budget SET filter = ?", (_FILTER.dump_json(privacy_filter).decode(),))
            entry = self.run, self.provisioned, purpose, paid.noise, paid.rate, paid.steps, paid.sites
            database.execute("INSERT INTO charges VALUES (datetime('now'), ?, ?, ?, ?, ?, ?, ?)", entry)

    def settle(self) -> None:
        """Call before anything that the run's charges paid for can leave the site."""
        with self._transaction() as database:
            database.execute("UPDATE charges SET open = 0 WHERE open AND run = ?", (self.run,))

    def _budget(self, database: sqlite3.Connection) -> Limit:
        if self.provisioned:
            return Limit(self.epsilon, self.delta, self.colluders)
        return Limit(*database.execute("SELECT epsilon, delta, colluders FROM budget").fetchone())

    def _filter(self, database: sqlite3.Connection, planned: Sequence[Mechanism]) -> PrivacyFilter:
        """An earlier format kept none. Its first step then decides, since no result can have chosen that."""
        first_run = [replace(first, steps=1) for first in _charges(database)[:1]] or planned
        return _kept_filter(database) or PrivacyFilter.for_first_run(first_run, self._budget(database))

    def _spent(self, database: sqlite3.Connection, colluders: int) -> float:
        kept, charges = _kept_filter(database), _charges(database)
        counted = [mechanism.against(colluders) for mechanism in (kept.counted(charges) if kept else charges)]
        runs, old = database.execute("SELECT COUNT(DISTINCT run), MAX(sites IS NULL) FROM charges").fetchone()
        # The filter and format 1 count by Rényi costs, and a tighter figure would promise room that is not there.
        accountant = renyi_epsilon if runs > 1 or old else epsilon_of
        return accountant(counted, delta=self.delta)

    def _refuse_overspending(
        self, database: sqlite3.Connection, privacy_filter: PrivacyFilter, charges: Sequence[Mechanism]
    ) -> None:
        limit = self._budget(database)
        if (total := privacy_filter.epsilon(charges, limit)) > limit.epsilon:
            raise BudgetError(
                f"This would take the site's epsilon from {self._spent(database, limit.colluders):.3g} to {total:.3g}, "
                f"over its budget of {limit.epsilon:g} against {name_colluders(limit.colluders)} in {self.path}. "
                "Ask for a smaller `dp.epsilon`."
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
                for older in range(version, FORMAT) if version else ():
                    for statement in (*UPGRADES[older], f"PRAGMA user_version = {older + 1}"):
                        database.execute(statement)
                yield database
        except (sqlite3.Error, OSError, ValidationError) as error:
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
                database.execute("CREATE TABLE budget (epsilon REAL, delta REAL, colluders INT, filter TEXT)")
                columns = "at TEXT, run TEXT, open INT, purpose TEXT, noise REAL, rate REAL, steps INT, sites INT"
                database.execute(f"CREATE TABLE charges ({columns})")
                database.execute(f"PRAGMA user_version = {FORMAT}")
                budget = self.epsilon, self.delta, self.colluders
                database.execute("INSERT INTO budget VALUES (?, ?, ?, NULL)", budget)
            draft.chmod(0o600)
            with suppress(FileExistsError):
                os.link(draft, self.path)
        sync_folder(self.path.parent)


def _charges(database: sqlite3.Connection, *, but_open_in: str | None = None) -> list[Mechanism]:
    """One for each kind of step, the earliest first."""
    rows = database.execute(
        "SELECT noise, rate, SUM(steps), sites FROM charges WHERE NOT (open AND run IS ?) "
        "GROUP BY noise, rate, sites ORDER BY MIN(rowid)",
        (but_open_in,),
    )
    return [Mechanism(noise=noise, rate=rate, steps=steps, sites=sites or 1) for noise, rate, steps, sites in rows]


def _kept_filter(database: sqlite3.Connection) -> PrivacyFilter | None:
    (text,) = database.execute("SELECT filter FROM budget").fetchone()
    return _FILTER.validate_json(text) if text else None
