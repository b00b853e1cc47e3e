"""Commands that make a hospital's data fit to hand to others."""

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import flwr_cardio
from flwr_cardio.cli.options import AsJson, Labels, Overwrite
from flwr_cardio.cli.output import PARTIAL_STATUS, print_json, print_notes, print_table
from flwr_cardio.errors import SettingsError
from flwr_cardio.progress import log

if TYPE_CHECKING:
    from flwr_cardio.anonymisation.tables.workbook import Anonymized

SecretFile = Annotated[
    Path | None, typer.Option(metavar="FILE", help="The site's secret, made if absent. Default: the user's own.")
]
Report = Annotated[Path | None, typer.Option(metavar="FILE", help="Write an HTML report, which stays at the site.")]


def _columns(meaning: str) -> Any:
    return typer.Option(metavar="A,B", help=meaning)


def _names(lists: list[str] | None) -> list[str]:
    return [name.strip() for text in lists or () for name in text.split(",") if name.strip()]


def anonymize(
    table: Annotated[Path, typer.Argument(metavar="TABLE", help="A CSV or Excel file.")],
    quasi: Annotated[list[str], _columns("Columns that others may know of a person, such as age,sex,postcode.")],
    out: Annotated[Path, typer.Option(metavar="FILE", help="The CSV file to write.")],
    k: Annotated[int, typer.Option("-k", metavar="N", help="Fewest people who share their quasi-identifiers.")] = 5,
    sensitive: Annotated[str | None, typer.Option(metavar="COLUMN", help="Make each group l-diverse in this.")] = None,
    diversity: Annotated[
        int | None, typer.Option("-l", metavar="N", help="Fewest sensitive values in a group. Default: 2.")
    ] = None,
    person: Annotated[list[str] | None, _columns("Say whose row it is. Default: found by their headings.")] = None,
    pseudonymize: Annotated[list[str] | None, _columns("Replace by keyed pseudonyms.")] = None,
    drop: Annotated[list[str] | None, _columns("Leave out.")] = None,
    keep: Annotated[list[str] | None, _columns("Release exactly, although they look like identifiers.")] = None,
    categories: Annotated[list[str] | None, _columns("Quasi-identifiers that are codes, not amounts.")] = None,
    hierarchy: Annotated[
        list[str] | None, typer.Option(metavar="COLUMN=FILE", help="Rows of a value and ever wider names for it.")
    ] = None,
    header: Annotated[bool, typer.Option(help="Without a header, columns are named 1, 2 and so on.")] = True,
    keep_order: Annotated[bool, typer.Option("--keep-order", help="Keep the rows' order, which may identify.")] = False,
    secret: SecretFile = None,
    report: Report = None,
    overwrite: Overwrite = False,
    as_json: AsJson = False,
) -> None:
    """Drop a table's direct identifiers, make it k-anonymous, and measure the risk that remains."""
    if diversity is not None and not sensitive:
        raise SettingsError("`-l` needs the column to which it applies. Name it with `--sensitive`.")
    if not all("=" in text for text in hierarchy or ()):
        raise SettingsError("Give each hierarchy as `--hierarchy COLUMN=FILE`.")
    rules = flwr_cardio.Rules(
        quasi=_names(quasi),
        k=k,
        sensitive=sensitive,
        diversity=flwr_cardio.Rules.diversity if diversity is None else diversity,
        person=_names(person),
        pseudonymize=_names(pseudonymize),
        drop=_names(drop),
        keep=_names(keep),
        categories=_names(categories),
        keep_order=keep_order,
    )
    trees = {name: Path(file).expanduser() for name, file in (text.split("=", 1) for text in hierarchy or ())}
    result = flwr_cardio.anonymize(
        table, out, rules, header=header, hierarchies=trees, secret=secret, report=report, overwrite=overwrite
    )
    for name, reason in result.dropped.items():
        log.warning("Dropped `%s`: %s.", name, reason)
    print_notes(result.warnings)
    if as_json:
        print_json(result)
    else:
        _print_risks(result)


def _print_risks(result: "Anonymized") -> None:
    measures = result.measures
    counted = f"by {', '.join(result.person_columns)}" if result.person_columns else "one a row"
    print(f"{result.rows:,} rows of {result.people:,} people ({counted}).")
    print(f"Generalised, to k = {result.k}: {', '.join(column.name for column in measures.columns)}.")
    print(f"Released exactly: {', '.join(result.unchanged) or 'nothing'}.")
    risks = (measures.before, measures.after, measures.quasi_before, measures.quasi_after)
    shares = {
        "highest": "Highest risk",
        "mean": "Mean risk",
        "unique_share": "Unique",
        "linkage": "Linked by similarity",
    }
    print_table(
        ["", "All columns, before", "After", "Generalised ones alone, before", "After"],
        [
            ["Smallest group", *(risk.smallest_group for risk in risks)],
            *([title, *(f"{getattr(risk, key):.1%}" for risk in risks)] for key, title in shares.items()),
        ],
    )
    print(f"Mutual information kept: {measures.information_kept:.1%}.")
    print(f"Certainty penalty: {measures.certainty_penalty:.4f}.")
    print(f"Counting all that is released, the risk is at most {result.risk_bound:.1%}.")
    if result.risk_bound > 1 / result.k:
        print("To lower it, add the exact columns that others may know to `--quasi`, or `--drop` them.")


def deidentify(
    path: Annotated[Path, typer.Argument(metavar="IN", help="DICOM files, in a folder or a zip archive.")],
    out: Annotated[Path, typer.Argument(metavar="OUT", help="A new folder for the copy.")],
    labels: Labels = None,
    shift_dates: Annotated[
        bool, typer.Option("--shift-dates/--remove-dates", help="Move each patient's dates by a secret number of days.")
    ] = True,
    keep_characteristics: Annotated[
        bool, typer.Option("--keep-characteristics", help="Keep age, sex, height and weight, which training can use.")
    ] = False,
    secret: SecretFile = None,
    overwrite: Overwrite = False,
    as_json: AsJson = False,
) -> None:
    """Copy DICOM files and their labels without what identifies patients, and list what was held back."""
    from flwr_cardio.api.deidentify import Options
    from flwr_cardio.data.tree import group_by

    options = Options(shift_dates=shift_dates, keep_characteristics=keep_characteristics)
    result = flwr_cardio.deidentify(path, out, options, labels=labels, secret=secret, overwrite=overwrite)
    print_notes(result.warnings)
    if not keep_characteristics:
        log.info("Age, sex, height and weight were removed. Training uses them: see `--keep-characteristics`.")
    if as_json:
        print_json(result)
    else:
        for reason, items in group_by(result.held_back, lambda item: item.reason).items():
            print(f"Held back. {reason}", *(item.path for item in items), sep="\n  ")
        sheets = "".join(f" and {name}" for name in result.sheets)
        print(f"Wrote {result.written:,} DICOM files{sheets} to {out}. Held back: {len(result.held_back):,}.")
    if result.lost:
        log.error("Files held back that a study may need: %d. The copy may be incomplete.", result.lost)
        raise typer.Exit(PARTIAL_STATUS)


def deface(
    path: Annotated[Path, typer.Argument(metavar="IN", help="An MRI of a head, as NIfTI.")],
    out: Annotated[Path, typer.Argument(metavar="OUT", help="The .nii or .nii.gz file to write.")],
    report: Report = None,
    overwrite: Overwrite = False,
    as_json: AsJson = False,
) -> None:
    """Remove the face, eyes included, from a head volume."""
    result = flwr_cardio.deface(path, out, report=report, overwrite=overwrite)
    if as_json:
        print_json(result)
        return
    measures = {"atlas_fit": result.fit, **asdict(result.similarity)}
    rows = [[name.replace("_", " ").capitalize(), f"{value:.4g}"] for name, value in measures.items()]
    print_table(["Measure", "Value"], [["Voxels changed", f"{result.voxels_changed:,}"], *rows])
