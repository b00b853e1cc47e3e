import csv
import json
import re
from collections import defaultdict
from datetime import date
from functools import partial

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.metrics import mutual_info_score

from flwr_cardio.anonymisation.tables.release import release, verify
from flwr_cardio.api.anonymize import Rules, anonymize
from flwr_cardio.errors import DataError, OutputError, SettingsError
from tools.support.anonymity import recount, tables


@pytest.fixture
def run(tmp_path):
    """Anonymises columns of text through files, and returns the result and the rows as `csv` reads them."""

    def run(columns, quasi, k=2, hierarchies=None, **rules):
        pd.DataFrame(columns).to_csv(tmp_path / "in.csv", index=False)
        rules = Rules(quasi=quasi, k=k, **rules)
        result = anonymize(
            tmp_path / "in.csv",
            tmp_path / "out.csv",
            rules,
            hierarchies=hierarchies,
            report=tmp_path / "report.html",
            overwrite=True,
        )
        with (tmp_path / "out.csv").open(newline="", encoding="utf-8") as file:
            return result, list(csv.DictReader(file))

    return run


def allows(cell, value):
    if bounds := re.fullmatch(r"\[(.+), (.+)\]", cell):
        order = str if "-" in value[1:] else float
        return bool(value) and order(bounds[1]) <= order(value) <= order(bounds[2])
    return cell in ("*", value) or (value or "(blank)") in cell.split(" | ")


ROWS = st.tuples(
    st.integers(0, 40).map("p{}".format),
    st.just("") | st.integers(-5, 90).map(str),
    st.sampled_from(["F", "M", "X", ""]),
    st.just("") | st.dates(pd.Timestamp("1950").date(), pd.Timestamp("2020").date()).map(str),
    st.sampled_from(["a", "a", "b", "c", ""]),
)


@settings(max_examples=60)
@given(st.lists(ROWS, min_size=12, max_size=120), st.integers(2, 6), st.sampled_from([None, "ill"]))
def test_every_class_has_k_people_and_true_cells(rows, k, sensitive):
    table, quasi = pd.DataFrame(rows, columns=["patient_id", "age", "sex", "born", "ill"]), ["age", "sex", "born"]
    rules = Rules(quasi=quasi, k=k, sensitive=sensitive, keep_order=True)
    firsts = table[table.ill != ""].groupby("patient_id").ill.first()
    if table.patient_id.nunique() < k or (sensitive and firsts.nunique() < 2):
        with pytest.raises(DataError, match="cannot be met"):
            release(table, rules)
        return
    released = release(table, rules).table
    classes = defaultdict(list)
    for old, new in zip(rows, released[quasi].to_numpy().tolist(), strict=True):
        assert all(map(allows, new, old[1:4]))
        classes[tuple(new)].append(old)
    assert all(len({row[0] for row in own}) >= k for own in classes.values())
    assert not sensitive or all(len({row[4] for row in own} - {""}) >= 2 for own in classes.values())
    assert "patient_id" not in released


def test_one_blank_is_not_left_as_a_unique_row(run):
    _, rows = run({"age": ["30", "30", "30", "", "50", "50"], "sex": ["F"] * 6}, ["age", "sex"])
    assert sorted(row["age"] for row in rows) == ["*", "*", "30", "30", "50", "50"]


def test_the_check_before_writing_counts_people():
    with pytest.raises(DataError, match="only 1 people"):
        verify(pd.DataFrame({"age": ["1", "1", "2", "2"]}), ["age"], np.array([0, 0, 1, 2]), Rules(quasi=["age"], k=2))


def test_people_are_told_apart_by_first_and_last_name(run):
    columns = {"First name": list("AAAB"), "Surname": list("XXYX"), "age": ["1", "1", "5", "5"]}
    result, rows = run(columns, ["AGE"])
    assert (result.people, rows) == (3, [{"age": "[1, 5]"}] * 4)


@pytest.mark.parametrize(
    "form", ["```csv\n{0}\n{1}\n```\n", "{0}\n,(years),kg\n{1}", "{0}\n{1}\nTotal,61,\nMean,30.5,"]
)
def test_units_totals_and_fences_are_not_people(tmp_path, form):
    (tmp_path / "in.csv").write_text(form.format("ward,age,weight", "a,30,70\nb,31,80"))
    assert anonymize(tmp_path / "in.csv", tmp_path / "out.csv", Rules(quasi=["age"], k=2)).people == 2


def test_identifiers_are_dropped_by_heading_or_content(run, tmp_path):
    def each(text):
        return [text.format(n=n, c=chr(97 + n)) for n in range(12)]

    secret = {
        "PatientName": each("Marker {c}"),
        "home_address": each("Marker"),
        "MRN": each("{n}"),
        "a": ["x"] * 11 + ["marker@example.org"],
        "b": each("Marker{c} Smith"),
        "c": each("4400{n:03}"),
        "d": each("555-010-00{n:02}"),
        "e": each("2020-01-11"),
        "f": each("the marker was seen again on the ward"),
    }
    harmless = {"age": each("4{n}"), "ef": each("55.{n}"), "label": ["DCM", "NOR"] * 6}
    result, rows = run(secret | harmless, ["age", "PatientName"])
    assert (list(rows[0]), list(result.dropped)) == (list(harmless), list(secret))
    assert "marker" not in (tmp_path / "out.csv").read_text().lower() + (tmp_path / "report.html").read_text().lower()


def test_pseudonyms_are_keyed_and_the_order_says_nothing(run, tmp_path, monkeypatch):
    columns = {"patient": ["A", "A", "B", "C"], "age": ["3", "3", "2", "1"]}
    first = run(columns, ["age"], pseudonymize=["patient"])[1]
    assert len({row["patient"] for row in first} - set("ABC")) == 3
    many = run({"patient": list("ABCDEFGHIJ"), "age": ["3"] * 10}, ["age"], pseudonymize=["patient"])[1]
    assert [row["patient"] for row in many] == sorted(row["patient"] for row in many)
    assert run({name: own[::-1] for name, own in columns.items()}, ["age"], pseudonymize=["patient"])[1] == first
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "another site"))
    assert not {row["patient"] for row in first} & {
        r["patient"] for r in run(columns, ["age"], pseudonymize=["patient"])[1]
    }


def test_cells_stay_text_in_a_spreadsheet_and_in_the_report(run, tmp_path):
    _, rows = run({"<b>": ["=1+1", "=1+1", "@x", "@x"], "+h": ["-2.5", "+e1", "a;=b", "-2.5"]}, ["<b>"])
    assert {cell for row in rows for cell in row.values()} == {"'=1+1", "'@x", "-2.5", "'+e1", "a;'=b"}
    assert list(rows[0]) == ["<b>", "'+h"]
    assert "<b>" not in (tmp_path / "report.html").read_text()


def test_a_hierarchy_gives_the_lowest_common_name(run, tmp_path):
    (tmp_path / "tree.csv").write_text("nurse,care\nmidwife,care\nwelder,trade\nmason,trade\npilot,travel\n")
    jobs = ["nurse", "welder", "Midwife", "mason", "pilot", "pilot"]
    trees = {"job": tmp_path / "tree.csv"}
    _, rows = run({"job": jobs, "n": ["1"] * 6}, ["job"], hierarchies=trees, keep_order=True)
    assert [row["job"] for row in rows] == ["care", "trade", "care", "trade", "pilot", "pilot"]
    with pytest.raises(DataError, match="no row for `cook`"):
        run({"job": [*jobs, "cook"], "n": ["1"] * 7}, ["job"], hierarchies=trees)


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["1,5", "2,25", "1.010,5", "1011"], {"[1.5, 2.25]", "[1010.5, 1011]"}),
        (["01067", "01069", "10115", "10117"], {"[01067, 01069]", "[10115, 10117]"}),
        (
            ["13.01.2020", "1.2.2020", "5 Mar 2021", "2021-04-01 10:30"],
            {"[2020-01-13, 2020-02-01]", "[2021-03-05, 2021-04-01]"},
        ),
    ],
)
def test_numbers_and_dates_as_people_write_them(run, cells, expected):
    assert {row["x"] for row in run({"x": cells, "y": ["1"] * 4}, ["x"])[1]} == expected


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["01/02/2020", "03/04/2020", "05/05/2020"], "day or the month first"),
        (["1,234", "2,500", "7"], "decimal comma or a thousands"),
        (["40", "50", ">89"], "`>89` in row 4"),
        (["40"], "k = 2 cannot be met"),
    ],
)
def test_what_is_ambiguous_or_impossible_is_refused(run, tmp_path, cells, message):
    with pytest.raises(DataError, match=message):
        run({"x": cells, "y": ["1"] * len(cells)}, ["x"])
    assert not (tmp_path / "out.csv").exists()


def test_a_mistyped_column_or_writing_over_the_input_is_refused(run, tmp_path):
    with pytest.raises(SettingsError, match="Did you mean `age`"):
        run({"age": ["1", "2"], "y": ["1", "1"]}, ["ages"])
    with pytest.raises(OutputError, match="would change"):
        anonymize(tmp_path / "in.csv", tmp_path / "in.csv", Rules(quasi=["age"], k=2))


def test_the_measures_agree_with_a_separate_count(run):
    random = np.random.default_rng(1)
    table = pd.DataFrame({"age": random.integers(20, 90, 400), "ward": random.choice(list("abcde"), 400)}).astype(str)
    result, rows = run(table, ["age", "ward"], k=10, keep_order=True)
    measures, released = result.measures, pd.DataFrame(rows)
    smallest, penalty = recount(table, released, ["age", "ward"])
    assert (measures.after.smallest_group, measures.certainty_penalty) == (smallest, pytest.approx(penalty))
    assert measures.before.mean == pytest.approx(len(table.drop_duplicates()) / 400)
    assert 0.02 < measures.after.linkage <= measures.after.mean <= 0.1 < measures.before.linkage
    age = measures.columns[0]
    assert age.mutual_information_bits == pytest.approx(mutual_info_score(table.age, released.age) / np.log(2))
    assert age.before == pytest.approx(np.histogram(table.age.astype(int), 12)[0] / 400, abs=0.03)
    assert age.after == pytest.approx(age.before, abs=0.04)


def test_the_public_tables_lose_little(real_data):
    for (table, quasi), limit in zip(tables().values(), (0.008, 0.055), strict=True):
        smallest, penalty = recount(table, release(table, Rules(quasi=quasi, k=10)).table, quasi)
        assert smallest >= 10
        assert penalty <= limit


def test_the_command(command, tmp_path):
    (tmp_path / "in.csv").write_text("Ward list\n\nname;age;sex\nA B;30;F\nC D;31;F\nE F;50;M\nG H;52;M\n")
    done = command("anonymize", "in.csv", "--quasi", "age, sex", "-k", "2", "--out", "out.csv", "--json", cwd=tmp_path)
    assert json.loads(done.stdout)["measures"]["after"]["highest"] == 0.5
    assert "Dropped `name`" in done.stderr
    assert (tmp_path / "out.csv").read_text() == 'age,sex\n"[30, 31]",F\n"[30, 31]",F\n"[50, 52]",M\n"[50, 52]",M\n'


DATE_FORMS = (
    "%Y", "%Y.0", "%Y-%m", "%m/%Y", "%Y%m", "%Y%m%d", "%Y%m%d.0", "%d%m%Y", "%y%m%d", "%d%m%y", "%Y%m%dT%H%M",
    "%Y%m%d%H%M%S", "%d%b%Y", "%b-%y", "%B %Y", "%B", "%d. %B %Y", "%A, %B %d, %Y", "%d.%m.", "%d.%m.%y",
    "%Y年%m月%d日", "%G-W%V", "MI in %b %Y", "%Y_%m_%d", "%d_%m_%Y", "%Y:%m:%d", "%m-%y", "%YM%m", "FY%Y",
)  # fmt: skip
DAY_COUNTS = {
    "Excel": lambda day: str((day - date(1899, 12, 30)).days),
    "Excel with a time": lambda day: f"{(day - date(1899, 12, 30)).days},25",
    "with commas": lambda day: f"{int(day.strftime('%Y%m%d')):,}",
    "with points": lambda day: f"{(day - date(1899, 12, 30)).days:,}".replace(",", "."),
    "Unix": lambda day: str(86_400 * (day - date(1970, 1, 1)).days),
    "without its first zero": lambda day: f"{day:%d%m%Y}".lstrip("0"),
}


@settings(max_examples=5)
@given(
    st.lists(st.dates(date(1999, 1, 1), date(2026, 1, 1)), min_size=6, max_size=6, unique=True),
    st.sampled_from(["", "0"]),
)
def test_dates_in_any_spelling_are_dropped(days, never):
    spellings = {form: lambda day, form=form: day.strftime(form) for form in DATE_FORMS} | DAY_COUNTS
    days = [*days, date(2001, 2, 13), date(2010, 7, 25)]
    table = pd.DataFrame({f"c{n}": [*map(spell, days), never] * 5 for n, spell in enumerate(spellings.values())})
    done = release(table.assign(age="50"), Rules(quasi=["age"], k=5))
    assert [form for n, form in enumerate(spellings) if f"c{n}" in done.table] == []


def test_parts_of_dates_and_a_single_date_go_and_measurements_stay():
    random = np.random.default_rng(0)

    def between(low, high, step=1):
        return random.integers(low, high, 300) // step * step

    dated = {
        "birth_month": between(1, 13),
        "day of death": between(1, 29),
        "YOB": between(30, 99),
        "scan_year": between(15, 24),
        "monthofbirth": between(1, 13),
        "count_taken": between(44_000, 44_050),
        "status": ["alive"] * 299 + ["died 3 May 2021"],
    }
    harmless = {
        "age": between(20, 90),
        "birth_weight": between(2500, 4500, 10),
        "cigarettes_per_day": between(0, 30),
        "follow_up_months": between(0, 60),
        "death_1_year": between(0, 2),
        "pack_year": between(0, 60),
        "income": between(20_000, 50_000, 777),
        "NT-proBNP (pg/ml)": between(9000, 35_000, 777),
        "rent": between(9000, 35_000, 500),
        "leucocytes": between(4000, 11_000, 100),
        "platelets": between(150_000, 400_000, 5000),
        "proBNP": np.exp(random.normal(7, 1.5, 300)).astype(int) // 50 * 50,
        "pressure": [f"{a}/{b}" for a, b in zip(between(100, 160, 10), between(60, 100, 10), strict=True)],
        "bmi": between(18_000, 45_000) / 1000,
        "creatinine": between(50, 200) / 100,
    }
    assert list(release(pd.DataFrame(dated | harmless).astype(str), Rules(quasi=["age"], k=5)).table) == list(harmless)


def test_the_risk_counts_every_released_column(run):
    random = np.random.default_rng(2)
    columns = {name: random.integers(count, size=300) for name, count in {"age": 60, "ward": 4, "dx": 5}.items()}
    result, rows = run(columns, ["age"], k=10)
    crowds = pd.DataFrame(rows).value_counts()
    after = result.measures.after
    assert (after.unique_share, after.mean) == pytest.approx(((crowds == 1).sum() / 300, len(crowds) / 300))
    assert result.measures.quasi_after.highest <= 0.1 < after.linkage <= after.mean < result.risk_bound == 1


def test_the_risk_counts_what_pseudonyms_link(run):
    result, _ = run({"patient": list("AAABCD"), "age": ["3"] * 6}, ["age"], pseudonymize=["patient"])
    assert (result.measures.after.unique_share, result.measures.quasi_after.highest) == (0.25, 0.25)


def test_the_usual_quasi_identifiers_are_generalised_unless_kept(run):
    columns = {
        "age": ["30"] * 4,
        "Height (cm)": ["150", "160", "190", "205"],
        "ethnicity": list("aaab"),
        "ef": list("1212"),
    }
    result, rows = run(columns, ["age"])
    assert (result.unchanged, {row["Height (cm)"] for row in rows}) == (["ef"], {"[150, 160]", "[190, 205]"})
    assert run(columns, ["age"], keep=["ethnicity"])[0].unchanged == ["ethnicity", "ef"]


def test_every_sheet_is_released_and_a_copy_never_counts_towards_k(tmp_path):
    def released(**sheets):
        with pd.ExcelWriter(tmp_path / "in.xlsx") as book:
            for name, ages in sheets.items():
                pd.DataFrame({"age": ages, "ef": 55}).to_excel(book, sheet_name=name, index=False)
        return anonymize(tmp_path / "in.xlsx", tmp_path / "out.csv", Rules(quasi=["age"], k=2))

    assert released(first=[30, 30, 31], second=[50, 52]).rows == 5
    with pytest.raises(DataError, match=r"raw, cleaned of .* have equal rows"):
        released(raw=[30, 50], cleaned=[30, 50])


@pytest.mark.parametrize("taken", ["out.csv", "report.html"])
def test_no_other_file_is_replaced_unasked(tmp_path, taken):
    (tmp_path / "in.csv").write_text("age,ef\n30,55\n31,55\n")
    (tmp_path / taken).write_text("mine")
    run = partial(
        anonymize, tmp_path / "in.csv", tmp_path / "out.csv", Rules(quasi=["age"], k=2), report=tmp_path / "report.html"
    )
    with pytest.raises(OutputError, match="--overwrite"):
        run()
    assert ((tmp_path / taken).read_text(), len(list(tmp_path.iterdir()))) == ("mine", 2)
    assert run(overwrite=True) == run()
