"""Tables as hospitals hand them over: nothing is misread, and nothing is left out unnamed."""

import csv
import io
import json
import re
from collections import Counter

import numpy as np
import openpyxl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from flwr_cardio.data.tables.cohort import open_tables
from flwr_cardio.data.tables.reader import read_table
from flwr_cardio.data.tables.schema import Column, Schema
from flwr_cardio.data.tables.values import read_numbers
from flwr_cardio.errors import DataError, SettingsError
from flwr_cardio.settings import Settings
from flwr_cardio.tasks.registry import deal_cohort

HEADER = ["patient_id", "outcome", "pain", "dose"]
SCHEMA = Schema(
    label="outcome",
    classes=("ill", "well"),
    columns={"pain": Column(categories=("none", "sharp")), "dose": Column(range=(0, 10))},
)


def records(first, count):
    return [
        [f"P{n}", ("ill", "well")[n % 2], ("none", "sharp")[n // 2 % 2], f"{n % 7}.5"]
        for n in range(first, first + count)
    ]


def save(path, rows, delimiter=",", newline="\n", quoting=csv.QUOTE_MINIMAL):
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix == ".xlsx":
        return save_sheets(path, {"data": rows})
    csv.writer(text := io.StringIO(), delimiter=delimiter, lineterminator=newline, quoting=quoting).writerows(rows)
    path.write_bytes(text.getvalue().encode())
    return path


def save_sheets(path, sheets, hidden=()):
    book = openpyxl.Workbook()
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        sheet.sheet_state = "hidden" if name in hidden else "visible"
        for row in rows:
            sheet.append(row)
    book.save(path)
    return path


def settings_for(path, schema=None, changes=None):
    settings = {"task": "table", "data.path": str(path), **(changes or {})}
    if schema:
        (file := path.parent / ".schema.json").write_text(schema.model_dump_json())
        settings["table.schema"] = str(file)
    return Settings().replace(settings)


def cohort_of(path, schema=None, changes=None):
    return open_tables(settings_for(path, schema, changes))


def contents(cohort):
    return [(cohort.written_ids[case.patient], case.label, case.source.fingerprint()) for case in cohort.cases]


@given(
    st.lists(st.none() | st.integers(0, 500_000), min_size=8, max_size=8),
    st.sampled_from(["a.csv", "a.txt", "a.xlsx"]),
    st.sampled_from(",;\t|"),
    st.sampled_from(["\n", "\r\n"]),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    st.sampled_from([",.", ".,", " ,", "'.", "_.", "_,"]),
    st.sampled_from(["", "NA", "?", "-", "n/a"]),
    st.sampled_from([str, str.upper, " {} ".format]),
    st.sampled_from([[], [["Our clinic"], []]]),
    st.permutations(range(4)),
)
def test_any_spelling_of_a_table_reads_the_same(
    tmp_path_factory, cents, name, delimiter, newline, quoting, marks, blank, spell, title, order
):
    def rows(write, missing):
        doses = [missing if own is None else write(own / 100) for own in [250, *cents]]
        return [HEADER, *([*row[:3], dose] for row, dose in zip(records(0, 9), doses, strict=True))]

    def local(dose):
        return f"{dose:,.2f}".translate(str.maketrans(",.", marks)).replace("_", "")

    folder = tmp_path_factory.mktemp("spelling")
    schema = SCHEMA.model_copy(update={"columns": SCHEMA.columns | {"dose": Column(range=(0, 5000))}})
    spelt = [[spell(row[n]) for n in order] for row in rows(local, blank)]
    odd = cohort_of(save(folder / name, title + spelt, delimiter, newline, quoting), schema)
    assert contents(odd) == contents(cohort_of(save(folder / "clean.csv", rows(str, "")), schema))


PLACES = ["b.csv", "c.txt", "d.tsv", "e/f.csv", "e/g/h.csv", "i.xlsx", "j.ods", "k/l.json", "m.dat"]
FAULTS = {
    "none": lambda row: row,
    "no label": lambda row: [row[0], "", *row[2:]],
    "no patient": lambda row: ["?", *row[1:]],
    "cut short": lambda row: [*row[:2], row[2][:3]],
}


@given(st.dictionaries(st.sampled_from(PLACES), st.lists(st.sampled_from(list(FAULTS)), max_size=3), max_size=4))
def test_every_file_and_row_is_used_or_named(tmp_path_factory, files):
    folder = tmp_path_factory.mktemp("sites")
    files = {place: ["none", "none", *faults] for place, faults in {"a.csv": ["none"], **files}.items()}
    for place, faults in files.items():
        rows = [FAULTS[fault](row) for fault, row in zip(faults, records(1, len(faults)), strict=True)]
        save(folder / place, [HEADER, *rows])
    cohort = cohort_of(folder)
    seen = [case.id for case in cohort.cases] + [item.path for item in cohort.skipped]
    unread = [place for place in files if place.endswith((".ods", ".json"))]
    assert all(place in " ".join(cohort.warnings) for place in unread)
    rows = {f"{place}, row {n + 2}": fault for place in files.keys() - unread for n, fault in enumerate(files[place])}
    assert sorted(seen) == sorted(rows)
    assert {row for row, fault in rows.items() if fault == "none"} <= {case.id for case in cohort.cases}


def test_each_file_and_subfolder_is_a_hospital_and_a_note_is_none(tmp_path):
    for n, place in enumerate(["north.csv", "east.txt", "west/2020.csv", "west/2021.csv"]):
        save(tmp_path / "all" / place, [HEADER, *records(0, 4 + n)], "\t")
    (tmp_path / "all/README.txt").write_text("The outcome is ill or well.\nAsk us, please.\n")
    cohort = cohort_of(tmp_path)
    assert Counter(cohort.hospitals[case.patient] for case in cohort.cases) == {
        "north.csv": 4,
        "east.txt": 5,
        "west": 13,
    }
    assert "Not read: all/README.txt." in cohort.warnings[0]


def test_at_a_deployed_site_one_id_in_two_files_is_one_patient(tmp_path):
    for name in ("2020.csv", "2021.csv"):
        save(tmp_path / name, [HEADER, *records(0, 6)])
    assert len({case.patient for case in open_tables(settings_for(tmp_path), SCHEMA).cases}) == 6


@pytest.mark.parametrize("schema", [None, SCHEMA])
def test_every_sheet_is_used_or_named(tmp_path, schema):
    sheets = {
        "2020": [HEADER, *records(0, 5)],
        "Codes": [["code", "meaning"], ["ill", "admitted"]],
        "2021": [["Second year"], [name.upper() for name in HEADER], *records(5, 5)],
        "2022": [row[::-1] for row in [HEADER, *records(10, 5)]],
        "Old": [HEADER, *records(0, 5)],
    }
    cohort = cohort_of(book := save_sheets(tmp_path / "years.xlsx", sheets, hidden=["Old"]), schema)
    assert contents(cohort) == contents(cohort_of(save(tmp_path / "all.csv", [HEADER, *records(0, 15)]), schema))
    assert set(cohort.hospitals.values()) == {"years.xlsx"}
    assert [re.findall(r"`(\w+)`", warning) for warning in cohort.warnings[:3]] == [["Codes"], ["Old"], ["2021"]]
    with pytest.raises(DataError, match="The sheets `2020`, `2021`, `2022` of years"):
        read_table(book)


def test_stray_quotes_swallow_no_rows(tmp_path):
    (tmp_path / "a.csv").write_text('id,note,age\n1,"tall,50\n2,,60\n3,6 ft 2",70\n4,,80\n')
    with pytest.raises(DataError, match="quote in row 2"):
        read_table(tmp_path / "a.csv")


def labelled(tmp_path, labels, pains=("none", "sharp")):
    rows = [[f"P{n}", labels[n % len(labels)], pains[n // 5 % len(pains)], n % 7] for n in range(144)]
    return cohort_of(save(tmp_path / "a.csv", [HEADER, *rows]))


@pytest.mark.parametrize("values", [("+", "++", "-"), ("-", "1+", "2+"), ("+", "-"), ("AS", "EU", "NA")])
def test_a_dash_among_signs_and_na_among_codes_are_values(tmp_path, values):
    cohort = labelled(tmp_path, values, values)
    assert (cohort.schema.classes, cohort.schema.columns["pain"].categories, len(cohort.cases)) == (values, values, 144)


@pytest.mark.parametrize("labels", [("no", "yes", "NA"), ("0", "1", "-"), ("ill", "well") * 10 + ("NA",)])
def test_elsewhere_they_are_blanks(tmp_path, labels):
    cohort = labelled(tmp_path, labels)
    assert cohort.schema.classes == labels[:2]
    assert {item.reason for item in cohort.skipped} == {f"Its `outcome` is blank (`{labels[-1]}`)."}


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        (("DCM", "HCM", "NA"), "`NA` in 48 rows of `outcome` may be a class"),
        (range(72), "regression, with `table.targets=outcome`"),
        (range(40, 52), "regression"),
        (np.arange(9) / 4, "regression"),
    ],
)
def test_labels_that_may_be_no_classes_are_refused(tmp_path, labels, message):
    with pytest.raises(DataError, match=message):
        labelled(tmp_path, labels)


@pytest.mark.parametrize(
    ("cells", "within", "value"),
    [
        (["1,250", "7,5"], None, 1.25),
        (["1,250", "7.5"], None, 1250),
        (["1.250", "7,5"], None, 1250),
        (["1.250", "7"], None, 1.25),
        (["1.250", "1.000.000"], None, 1250),
        (["1,250", "7,5"], (100, 3000), 1250),
        (["1,250", "7.5"], (0, 10), 1.25),
        (["1.250", "7"], (2, 3000), 1.25),
    ],
)
def test_the_range_or_the_column_settles_a_separator(cells, within, value):
    assert read_numbers(cells, "x", within=within)[0][0] == value


CELLS = st.sampled_from(["1,250", "2,500", "1.250", "7,5", "7.5", "1.010,5", "1,010.5", "1,000,000", "3", "", "-", "+"])


@given(
    st.lists(st.sampled_from(["1,250", "2,500", "1.250", "3", "-"]), min_size=4, max_size=4),
    st.lists(st.tuples(st.sampled_from(["ill", "well", "NA"]), CELLS), min_size=2, max_size=2),
    st.sampled_from([(0, 10), (100, 3000), (0, 3000)]),
    st.booleans(),
)
def test_under_dp_changing_one_row_changes_no_other(tmp_path_factory, doses, changed, span, named):
    folder = tmp_path_factory.mktemp("private")
    schema = SCHEMA.model_copy(update={"columns": SCHEMA.columns | {"dose": Column(range=span)}})
    others = [[*row[:3], dose] for row, dose in zip(records(1, 4), doses, strict=True)]
    readings = []
    for extra in [[], *([["P0", label, "none", dose]] for label, dose in changed)]:
        file = save(folder / "a.csv", [row[0 if named else 1 :] for row in [HEADER, *extra, *others]])
        try:
            cohort = open_tables(settings := settings_for(file, schema, {"dp.epsilon": 1}))
        except DataError:
            continue
        folds = cohort.site_data(settings).folds
        readings.append(tuple((c.label, c.source.fingerprint(), folds[c.patient]) for c in cohort.cases[-4:]))
    assert len(set(readings)) <= 1


def test_under_dp_no_other_cell_settles_a_separator():
    assert read_numbers(["1,250", "2,500", "7.5"], "x", within=(0, 10), alone=True)[0].tolist() == [1.25, 2.5, 7.5]
    with pytest.raises(DataError, match="`1,250` in `x` may have a decimal comma"):
        read_numbers(["1,250", "2,500", "7,5"], "x", within=(0, 3000), alone=True)


def test_a_row_and_its_copy_share_a_fold(tmp_path):
    rows = [[*row[1:3], n * 37 % 101] for n, row in enumerate(records(0, 80))]
    settings = settings_for(save(tmp_path / "a.csv", [HEADER[1:], *rows, *rows]))
    cohort = open_tables(settings)
    folds = list(cohort.site_data(settings).folds.values())
    assert folds[:80] == folds[80:]
    assert len(set(folds)) == 5


@pytest.mark.parametrize("changes", [{"table.loss": "absolute"}, {"table.targets": "dose", "table.balance": True}])
def test_a_setting_without_effect_is_refused(tmp_path, changes):
    with pytest.raises(SettingsError, match="would have no effect"):
        deal_cohort(settings_for(save(tmp_path / "a.csv", [HEADER, *records(0, 9)]), changes=changes), 1)


def test_a_table_without_rows_is_named(tmp_path):
    with pytest.raises(DataError, match="has no rows"):
        cohort_of(save(tmp_path / "a.csv", [HEADER]))
    save(tmp_path / "b.csv", [HEADER, *records(0, 9)])
    assert "a.csv has no rows under its header." in cohort_of(tmp_path).warnings


def test_declared_ranges_that_logarithms_pass_over_are_named(tmp_path):
    (tmp_path / "a.csv").write_text("x,y,z,outcome\n1,2,3,a\n4,5,6,b\n")
    columns = {"x": {"range": [1, 9]}, "y": {"range": [1, 9], "log": True}, "z": {"range": [0, 9]}}
    (tmp_path / "schema.json").write_text(json.dumps({"label": "outcome", "columns": columns}))
    changes = {"table.schema": str(tmp_path / "schema.json"), "table.log": True}
    (warning,) = cohort_of(tmp_path / "a.csv", changes=changes).warnings
    assert "ranges of x. Write `log: true`" in warning
