"""Identifiers where no heading or tag announces them."""

import csv
from collections import defaultdict

import numpy as np
import pandas as pd
import pydicom
import pytest
from pydicom.data import get_testdata_file

from flwr_cardio.anonymisation.tables.release import Rules, release
from flwr_cardio.api.deidentify import deidentify
from flwr_cardio.errors import OutputError

SURNAMES = ["Meier", "Kim", "Li", "Rossi", "Novak", "Dupont", "Silva", "Wang", "Berg", "Kaya", "Popov", "Sato"]
IDENTIFIERS = {
    "Patientennummer": lambda n: str(101 + 37 * n),
    "Familienname": SURNAMES.__getitem__,
    "Фамилия": SURNAMES.__getitem__,
    "姓名": lambda n: "王李张刘陈杨黄赵周吴徐孙"[n] + "伟",
    "a": SURNAMES.__getitem__,
    "b": lambda n: f"H{10 + n}",
    "c": lambda n: f"19{50 + n}0312",
    "d": lambda n: f"0171/23456{n:02}",
    "e": lambda n: f"0101{50 + n}-1234",
}


@pytest.mark.parametrize("visits", [1, 6])
@pytest.mark.parametrize("heading", IDENTIFIERS)
def test_an_identifier_under_any_heading_is_dropped_and_counts_people(heading, visits):
    rows = [(n, 30 + 4 * n + visit // 3, 40 + (n + visit) % 5) for visit in range(visits) for n in range(12)]
    table = pd.DataFrame([(IDENTIFIERS[heading](n), *rest) for n, *rest in rows], columns=[heading, "Alter", "ef"])
    released = release(table.astype(str), Rules(quasi=["Alter"], k=5, keep_order=True)).table
    assert list(released) == ["Alter", "ef"]
    people = defaultdict(set)
    for (person, *_), age in zip(rows, released["Alter"], strict=True):
        people[age].add(person)
    assert min(map(len, people.values())) >= 5


def test_one_sentence_or_many_rare_names_drop_a_column_and_measurements_stay():
    random = np.random.default_rng(0)
    harmless = {
        "age": random.integers(20, 90, 300),
        "pressure": random.integers(90, 190, 300),
        "volume": random.normal(150, 40, 300).round(2),
        "valve": random.choice(["MR Severe", "MS Mild"], 300),
        "finding": random.choice(["normal", "heart failure with reduced ejection fraction"], 300),
    }
    telling = {
        "a": ["well"] * 299 + ["seen with her daughter Anna Meier at home"],
        "c": ["MR severe", "none"] * 149 + ["none", "Mrs Meier"],
        "b": SURNAMES * 22 + [name + ending for name in SURNAMES for ending in ("son", "ez", "ini")],
    }
    done = release(pd.DataFrame(harmless | telling).astype(str), Rules(quasi=["age"], k=5))
    assert (list(done.table), done.person) == (list(harmless), [])


def test_neither_a_grade_in_a_sorted_table_nor_a_band_of_ages_is_taken_for_a_person():
    random = np.random.default_rng(0)
    ages = np.sort(random.integers(20, 90, 200))
    bands = [f"{age // 5 * 5}-{age // 5 * 5 + 4}" for age in ages]
    table = pd.DataFrame({"age": ages, "grade": random.integers(0, 7, 200), "band": bands}).astype(str)
    assert release(table, Rules(quasi=["age"], k=5)).person == []


@pytest.fixture
def export(tmp_path):
    (folder := tmp_path / "in").mkdir()
    for number, name in enumerate(["Li^Wu", "Long^Ann", "A^B", "C^D", "E^F", "G^H", "I^J"]):
        dataset = pydicom.dcmread(get_testdata_file("MR_small.dcm", download=False))
        dataset.PatientName, dataset.PatientID = name, f"K-77{number}"
        dataset.Manufacturer, dataset.StackID, dataset.ImageType = "GE Li Wu", "12-03-61", ["ORIGINAL", "LI_WU", "T1"]
        dataset.save_as(folder / f"{number}.dcm")
    return folder


def test_short_names_and_dates_in_pairs_of_digits_leave_the_header(export, tmp_path):
    deidentify(export, tmp_path / "out")
    copy = pydicom.dcmread(next((tmp_path / "out").glob("*.dcm")))
    assert copy.ImageType == ["ORIGINAL", "X_X", "T1"]
    assert {"GE", "Li", "Wu"} & set(copy.Manufacturer.split()) == {"GE"}
    assert not {"12", "03", "61"} & set(copy.StackID.split("-"))


@pytest.mark.parametrize("label", ["DCM (Mrs Wu)", "DCM since 12.03.61", "see K-771"])
def test_a_sheet_loses_personal_labels_and_dated_ids_but_no_class(export, tmp_path, label):
    rows = ["patient,label", f"K-770,{label}", *(f"K-77{n},long QT" for n in range(1, 7)), "K-771_20200301,long QT"]
    (sheet := tmp_path / "sheet.csv").write_text("\n".join(rows))
    deidentify(export, tmp_path / "out", labels=sheet)
    text = (tmp_path / "out" / "labels.csv").read_text()
    assert sorted(row["label"] for row in csv.DictReader(text.splitlines())) == ["", *["long QT"] * 6]
    assert "20200301" not in text


@pytest.mark.parametrize("name", ["labels.csv", "manifest.csv"])
def test_a_users_own_sheet_in_the_output_is_neither_released_nor_overwritten(export, tmp_path, name):
    (export / "sheet.csv").write_text("patient,label\nK-770,DCM\n")
    (tmp_path / "out").mkdir()
    (own := tmp_path / "out" / name).write_text("patient,name\nK-770,Li Wu\n")
    with pytest.raises(OutputError, match="not from this export"):
        deidentify(export, tmp_path / "out")
    assert "Li Wu" in own.read_text()


def test_a_second_run_with_a_sheet_is_accepted(export, tmp_path):
    (export / "sheet.csv").write_text("patient,label\nK-770,DCM\n")
    assert deidentify(export, tmp_path / "out") == deidentify(export, tmp_path / "out")


def test_the_secret_is_not_made_inside_the_input(export, tmp_path):
    with pytest.raises(OutputError, match="would change"):
        deidentify(export, tmp_path / "out", secret=export / "key")
    assert not (export / "key").exists()
