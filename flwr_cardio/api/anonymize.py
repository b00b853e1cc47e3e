"""Make a table k-anonymous."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from flwr_cardio.anonymize.output import as_csv, check_apart, write
from flwr_cardio.anonymize.secret import Secret
from flwr_cardio.anonymize.tables.measures import Measures, measure
from flwr_cardio.anonymize.tables.release import Rules as Rules
from flwr_cardio.anonymize.tables.release import release
from flwr_cardio.data.table import read_table
from flwr_cardio.errors import OutputError


@dataclass(frozen=True)
class Anonymized:
    rows: int
    people: int
    person_columns: list[str]
    k: int
    risk_bound: float
    sensitive: str | None
    diversity: int | None
    dropped: Mapping[str, str]
    pseudonymized: list[str]
    unchanged: list[str]
    measures: Measures
    warnings: list[str]


def anonymize(
    table: Path,
    out: Path,
    rules: Rules,
    *,
    header: bool = True,
    hierarchies: Mapping[str, Path] | None = None,
    secret: Path | None = None,
    report: Path | None = None,
) -> Anonymized:
    """Writes `out` as CSV, once a separate count has confirmed k. Without `header`, columns are 1, 2..."""
    hierarchies = hierarchies or {}
    check_apart([table, *hierarchies.values(), *filter(None, [secret])], [out, report])
    if out.suffix.casefold() in (".xlsx", ".xls"):
        raise OutputError(f"The release is written as CSV. Name it {out.with_suffix('.csv').name}.")
    trees = {name: read_table(file, header=False) for name, file in hierarchies.items()}
    wanted = set(map(str.casefold, rules.quasi))
    original = read_table(table, header=header and (lambda row: wanted <= set(map(str.casefold, row))))
    rules = replace(rules, hierarchies={**rules.hierarchies, **trees}).spelt_as(list(original.columns))
    done = release(original, rules, Secret.at(secret, outside=out.resolve()) if rules.pseudonymize else None)
    result = Anonymized(
        rows=len(original),
        people=int(done.people.max()) + 1,
        person_columns=list(done.person),
        k=rules.k,
        risk_bound=1 / rules.k,
        sensitive=rules.sensitive,
        diversity=rules.diversity if rules.sensitive else None,
        dropped=done.dropped,
        pseudonymized=list(rules.pseudonymize),
        unchanged=[name for name in done.table.columns if name not in (*rules.quasi, *rules.pseudonymize)],
        measures=measure(done),
        warnings=list(done.warnings),
    )
    write(out, as_csv(done.table))
    if report:
        from flwr_cardio.report.page import render_page

        write(report, render_page("anonymity.html", synthetic=False, result=result).encode())
    return result
