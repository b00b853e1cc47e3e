"""Make a table k-anonymous."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path

from flwr_cardio.anonymisation.output import as_csv, check_apart, write_new
from flwr_cardio.anonymisation.secret import Secret
from flwr_cardio.anonymisation.tables.release import Rules as Rules
from flwr_cardio.anonymisation.tables.workbook import Anonymized, release_file
from flwr_cardio.data.tables.reader import read_table
from flwr_cardio.errors import OutputError
from flwr_cardio.report.page import render_page


def anonymize(
    table: Path,
    out: Path,
    rules: Rules,
    *,
    header: bool = True,
    hierarchies: Mapping[str, Path] | None = None,
    secret: Path | None = None,
    report: Path | None = None,
    overwrite: bool = False,
) -> Anonymized:
    """Drop a table's direct identifiers, and write it as CSV once a separate count has confirmed k.

    Args:
        table: A CSV or Excel file.
        out: The CSV file to write.
        rules: The quasi-identifiers, k, and what to do with other columns.
        header: Without one, the columns are named 1, 2 and so on.
        hierarchies: By column, a file whose rows hold a value and ever wider names for it.
        secret: The site's secret for pseudonyms, made if absent. By default, the user's own.
        report: Where to write a page about the risks, which stays at the site.
        overwrite: Whether to replace a file that holds something else.

    Returns:
        What became of each column, and the risk of re-identification before and after.

    Raises:
        CardioError: The table cannot be read or made k-anonymous, or `out` cannot be written.

    Examples:
        >>> anonymize(Path("clinic.csv"), Path("release.csv"), Rules(quasi=["age", "sex"], k=10)).risk_bound
    """
    hierarchies = hierarchies or {}
    check_apart([table, *hierarchies.values(), *filter(None, [secret])], [out, report])
    if out.suffix.casefold() in (".xlsx", ".xls"):
        raise OutputError(f"The release is written as CSV. Name it {out.with_suffix('.csv').name}.")
    trees = {name: read_table(file, header=False) for name, file in hierarchies.items()}
    rules = replace(rules, hierarchies={**rules.hierarchies, **trees})
    rows, result = release_file(table, rules, header=header, secret=partial(Secret.at, secret, outside=out.resolve()))
    contents = {out: as_csv(rows)}
    if report:
        contents[report] = render_page("anonymity.html", synthetic=False, result=result).encode()
    write_new(contents, overwrite=overwrite)
    return result
