"""From a table to its k-anonymous release."""

import difflib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import reduce
from typing import Any

import numpy as np
import pandas as pd

from flwr_cardio.anonymisation.secret import Secret
from flwr_cardio.anonymisation.tables.attributes import Attribute, Cells, Codes, read_attribute, under_hierarchy
from flwr_cardio.anonymisation.tables.mondrian import partition
from flwr_cardio.data.tables.identifiers import QUASI_KINDS, is_demographic, person_by_content, person_columns, suspect
from flwr_cardio.data.tables.reader import BLANKS, blanks_among
from flwr_cardio.data.tables.sheet import find_columns
from flwr_cardio.errors import DataError, SettingsError
from flwr_cardio.progress import progress

COLUMN_LISTS = ("quasi", "person", "pseudonymize", "drop", "keep", "categories")


@dataclass(frozen=True, kw_only=True)
class Rules:
    """What `anonymize` does with each column of a table."""

    quasi: Sequence[str]
    """Columns that someone may know of a person from elsewhere."""
    k: int
    sensitive: str | None = None
    diversity: int = 2
    """The l of l-diversity: how many different values of `sensitive` each group must hold."""
    person: Sequence[str] = ()
    """Columns that together say whose row it is. If none is given, found or pseudonymised, each row is a person."""
    pseudonymize: Sequence[str] = ()
    drop: Sequence[str] = ()
    keep: Sequence[str] = ()
    """Released exactly, although they look like identifiers or quasi-identifiers."""
    categories: Sequence[str] = ()
    """Quasi-identifiers that are codes, even if they look like numbers."""
    hierarchies: Mapping[str, pd.DataFrame] = field(default_factory=dict)
    keep_order: bool = False

    def spelt_as(self, columns: Sequence[str]) -> "Rules":
        """Case counts only where it tells two columns apart."""
        folded = {name.casefold(): name for name in columns}

        def own(name: str) -> str:
            return name if name in columns else folded.get(name.casefold(), name)

        lists: dict[str, Any] = {role: [own(name) for name in getattr(self, role)] for role in COLUMN_LISTS}
        trees = {own(name): tree for name, tree in self.hierarchies.items()}
        return replace(self, **lists, sensitive=self.sensitive and own(self.sensitive), hierarchies=trees)

    def check(self, columns: Sequence[str]) -> None:
        if self.k < 2 or self.diversity < 2 or not self.quasi:
            raise SettingsError("Give at least one quasi-identifier, and a k and an l of at least 2.")
        roles = [*self.quasi, *self.pseudonymize, *self.drop, *filter(None, [self.sensitive])]
        for name in (*roles, *self.keep, *self.person):
            if name not in columns:
                guess = difflib.get_close_matches(name, columns, n=1)
                hint = f"Did you mean `{guess[0]}`?" if guess else f"Its columns are: {', '.join(columns[:30])}."
                raise SettingsError(f"The table has no column `{name}`. {hint}")
            if roles.count(name) > 1:
                raise SettingsError(f"`{name}` is named twice. Give each column one role.")
        if stray := [name for name in (*self.categories, *self.hierarchies) if name not in self.quasi]:
            raise SettingsError(f"`{stray[0]}` is not a quasi-identifier. Add it to `--quasi`.")


@dataclass(frozen=True)
class Generalisation:
    attribute: Attribute
    cells: Cells
    penalty: float
    """The mean over rows."""


@dataclass(frozen=True)
class ReleasedTable:
    table: pd.DataFrame
    columns: Sequence[Generalisation]
    unchanged: Mapping[str, Codes]
    """The columns that are released exactly."""
    linked: bool
    """Whether pseudonyms may show which rows are one person's."""
    groups: Codes
    """For each row of the original, as are `unchanged` and `people`."""
    people: Codes
    person: Sequence[str]
    dropped: Mapping[str, str]
    """With the reason."""
    warnings: Sequence[str]


def release(table: pd.DataFrame, rules: Rules, secret: Secret | None = None) -> ReleasedTable:
    """`table` is of text, as `read_table` gives it. `secret` is needed only for pseudonyms."""
    rules.check(list(table.columns))
    person = rules.person or person_columns(table) or rules.pseudonymize[:1]
    # From here on, each step handles codes and distinct values, not every cell's text.
    table = table.astype("category")
    unexplained = [name for name in table.columns if name not in (*rules.quasi, *rules.keep, rules.sensitive)]
    person = person or person_by_content(table, rules.quasi, unexplained)
    parts = [table[name].astype(str) for name in person]
    people = _folded(reduce(lambda a, b: a + " " + b, parts)) if parts else np.arange(len(table))
    # Rows that name nobody may all be one person's.
    unnamed, (people, distinct) = int((people < 0).sum()), pd.factorize(people)
    if len(distinct) < rules.k:
        counted = f", counted by `{', '.join(person)}`" if person else ""
        raise DataError(f"The table has {len(distinct)} people{counted}, so k = {rules.k} cannot be met. Add people.")
    dropped = dict(_to_drop(table, rules, person, len(distinct)))
    added = _known_to_others(list(table.columns.drop(list(dropped))), rules)
    attributes = [
        under_hierarchy(table[name], rules.hierarchies[name])
        if name in rules.hierarchies
        else read_attribute(table[name], categorical=name in rules.categories)
        for name in (*rules.quasi, *added)
        if name not in dropped
    ]
    if not attributes:
        raise SettingsError("Every quasi-identifier looks like a direct identifier. Name others, or `--keep` one.")
    groups = _group(table, attributes, people, rules)[people]

    released = table.drop(columns=list(dropped))
    order = np.argsort(groups, kind="stable")
    sizes = np.bincount(groups)
    starts, columns = np.cumsum(sizes) - sizes, []
    for attribute in attributes:
        codes = attribute.codes[order]
        cells, penalty = attribute.release(codes, starts), attribute.penalty(codes, starts) @ sizes / len(table)
        released[attribute.name] = pd.Categorical(cells.texts).take(groups)
        columns.append(Generalisation(attribute, cells, float(penalty)))
    for name in rules.pseudonymize:
        if secret is None:
            raise SettingsError("Pseudonyms need a secret.")
        names = {value: "" if value.casefold() in BLANKS else secret.pseudonym(value) for value in table[name].unique()}
        # As categories they would sort like the names that they replace.
        released[name] = table[name].astype(str).map(names)
    exact = [name for name in released.columns if name not in (*rules.quasi, *added, *rules.pseudonymize)]
    unchanged = {name: np.asarray(table[name].cat.codes, np.intp) for name in exact}
    verify(released, [attribute.name for attribute in attributes], people, rules)
    if not rules.keep_order:
        # The original order may be that of names or of birth dates. This one says nothing that the rows do not.
        released = released.iloc[np.lexsort([pd.factorize(released[name], sort=True)[0] for name in released][::-1])]
    released = released.reset_index(drop=True).astype(object)
    warnings = [
        f"`{name}` was generalised too, since others may know it. `--keep` releases it exactly." for name in added
    ]
    warnings += [f"{unnamed} rows name no person, and were counted as one."] * (unnamed > 1)
    return ReleasedTable(
        released, columns, unchanged, bool(rules.pseudonymize), groups, people, person, dropped, warnings
    )


def verify(released: pd.DataFrame, quasi: Sequence[str], people: Codes, rules: Rules) -> None:
    """Counts anew from the released text, in which a blank and a `*` are values like any other."""
    classes = released.groupby(list(quasi), sort=False, observed=True).ngroup().to_numpy()
    counts = {"people": (pd.Series(people), rules.k)}
    if rules.sensitive:
        values = pd.Series(_folded(released[rules.sensitive]))
        counts[f"values of `{rules.sensitive}`"] = values.where(values >= 0), rules.diversity
    for what, (values, needed) in counts.items():
        if (least := values.groupby(classes).nunique().min()) < needed:
            raise DataError(f"A group would hold only {least} {what}, so nothing was written. Please report this.")


def _group(table: pd.DataFrame, attributes: Sequence[Attribute], people: Codes, rules: Rules) -> Codes:
    """A person is placed by their first row, and adds one sensitive value, however many rows they have."""
    rows, sensitive = np.unique(people, return_index=True)[1], None
    if rules.sensitive:
        values, sensitive = _folded(table[rules.sensitive]), np.full(len(rows), -1)
        told, first = np.unique(people[values >= 0], return_index=True)
        sensitive[told] = values[values >= 0][first]
        if (distinct := len(np.unique(sensitive[told]))) < rules.diversity:
            raise DataError(
                f"People have {distinct} different values of `{rules.sensitive}`, so l = {rules.diversity} cannot be "
                "met. Lower it, or drop the column."
            )
    with progress("Grouping people", len(rows)) as advance:
        return partition(attributes, rows, rules.k, sensitive, rules.diversity, lambda placed: advance("", placed))


def _folded(cells: "pd.Series[str]") -> Codes:
    """Codes that ignore case and spacing, with -1 for a blank."""
    codes, values = pd.factorize(cells)
    folded = [" ".join(value.casefold().split()) for value in values.tolist()]
    blanks = blanks_among(values.tolist())
    return pd.factorize(np.array([None if value in blanks else value for value in folded], object))[0][codes]


def _to_drop(table: pd.DataFrame, rules: Rules, person: Sequence[str], people: int) -> Iterator[tuple[str, str]]:
    for name in table.columns:
        if name in rules.drop:
            yield name, "as asked"
        elif name in rules.keep or name in rules.pseudonymize:
            continue
        elif name in person:
            yield name, "it tells people apart"
        elif (found := suspect(table[name], people)) and not (found.generalisable and name in rules.quasi):
            if name == rules.sensitive:
                raise SettingsError(f"`{name}` looks like {found.reason}. If it is safe, add `--keep {name}`.")
            yield name, f"it looks like {found.reason}"


def _known_to_others(columns: list[str], rules: Rules) -> list[str]:
    """The usual quasi-identifiers among the columns that have no role."""
    free = [name for name in columns if name not in (*rules.quasi, *rules.keep, *rules.pseudonymize, rules.sensitive)]
    return [name for name in free if is_demographic(name) or QUASI_KINDS & find_columns([name]).keys()]
