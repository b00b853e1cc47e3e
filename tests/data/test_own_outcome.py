"""Real hospitals, and an outcome and covariates of one's own, from the labels sheet."""

import shutil
from collections import Counter

import nibabel
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from flwr_cardio.anonymisation.covariates import Hierarchy
from flwr_cardio.data.cohort.labelled import StudyReader, open_for_model
from flwr_cardio.data.site_data import Codebook
from flwr_cardio.data.study import Case, Covariates
from flwr_cardio.data.tables.schema import Column, Schema, class_title
from flwr_cardio.deployment.coordinator.drafting import draft_study
from flwr_cardio.errors import DataError, SettingsError
from flwr_cardio.settings import parse_settings
from flwr_cardio.tasks.registry import deal_cohort

HOSPITALS = ["Leeds"] * 7 + ["St Mary's"] * 3 + ["Zürich"] * 2
SHEET = pd.DataFrame(
    {
        "Patient ID": [f"p{n}" for n in range(12)],
        "Hospital": HOSPITALS,
        "Death (1 y)": [0, 1] * 6,
        "NYHA": [1, 2, 3] * 4,
        "BNP": [10.5 + 30 * n for n in range(12)],
        "Smoker": ["yes", "no", "no"] * 4,
        "Age": range(40, 52),
    }
)
RANGES = "columns:\n  bnp: {range: [0, 200]}\n  smoker: {categories: [no, yes]}\n"


def write_study(file, seed):
    file.parent.mkdir(parents=True, exist_ok=True)
    pixels = np.random.default_rng(seed).random((8, 8, 3, 4), np.float32)
    nibabel.save(nibabel.Nifti1Image(pixels, np.diag([1.5, 1.5, 8, 1])), file)


@pytest.fixture
def root(tmp_path):
    for n, hospital in enumerate(HOSPITALS):
        write_study(tmp_path / "data" / hospital / f"p{n}" / f"p{n}.nii", n)
    SHEET.to_csv(tmp_path / "data/labels.csv", index=False)
    return tmp_path / "data"


def settings_for(root, **changes):
    values = {"path": str(root), "outcome": "death 1y"} | changes
    return parse_settings({key if key in ("split", "dp.epsilon") else f"data.{key}": v for key, v in values.items()})


def dealt(root, **changes):
    return deal_cohort(settings_for(root, **changes), 0)


def cases_of(sites):
    return {case.id: case for site in sites for case in site.cases}


@pytest.mark.parametrize("site", ["hospital", "folders"])
def test_hospitals_keep_their_names_and_patients_and_are_left_out_in_turn(root, site):
    sites = dealt(root, site=site, split="sites")
    assert {own.name: len(own.cases) for own in sites} == Counter(HOSPITALS)
    for fold in range(3):
        assert [len(own.split(fold)[1]) for own in sites] == [len(own.cases) * (own is sites[fold]) for own in sites]


def test_every_hospital_gives_its_share_to_each_fold(root):
    leeds = dealt(root, site="hospital")[0]
    assert sorted(Counter(leeds.folds[case.patient] for case in leeds.cases).values()) == [1, 1, 1, 2, 2]


def test_a_hospitals_spellings_are_one_and_a_study_without_one_is_left_out(root):
    SHEET.assign(Hospital=["LEEDS ", "", *HOSPITALS[2:]]).to_csv(root / "labels.csv", index=False, sep=";", decimal=",")
    leeds, *_ = dealt(root, site="Hospital")
    assert (leeds.name, len(leeds.cases), [item.path for item in leeds.skipped]) == ("Leeds", 6, ["p1"])


@pytest.mark.parametrize("own_sheets", [False, True])
def test_hospitals_may_number_their_patients_alike(tmp_path, own_sheets):
    rows = pd.DataFrame(
        [(f"p{n}", name, (n + shift) % 2) for shift, name in enumerate(["north", "south"]) for n in range(5)],
        columns=["patient", "centre", "death 1y"],
    )
    for seed, (patient, name, _) in enumerate(rows.to_numpy()):
        write_study(tmp_path / name / patient / f"{patient}.nii", seed)
    for name, own in rows.groupby("centre") if own_sheets else [("", rows)]:
        own.drop(columns=["centre"] * own_sheets).to_csv(tmp_path / name / "labels.csv", index=False)
    north, south = dealt(tmp_path, site="folders")
    assert ["".join(case.label for case in own.cases) for own in (north, south)] == ["01010", "10101"]
    assert [north.folds[case.patient] for case in north.cases] == [south.folds[case.patient] for case in south.cases]


def test_a_scan_that_two_hospitals_hold_is_not_trained_on_while_it_is_tested(root):
    shutil.copy(root / "Leeds/p0/p0.nii", root / "Zürich/p10/p10.nii")
    sites = dealt(root, site="folders", split="sites")
    assert [item.path for item in sites[0].skipped] == ["p10"]
    assert "p10" not in cases_of(sites)


def test_tables_take_the_same_settings(tmp_path):
    SHEET.drop(columns="Patient ID").to_csv(tmp_path / "rows.csv", index=False)
    values = {"task": "table", "data.path": str(tmp_path / "rows.csv"), "split": "sites"}
    sites = deal_cohort(
        parse_settings(values | {"data.site": "hospital", "data.outcome": "nyha", "data.positive": 3}), 0
    )
    assert {own.name: len(own.split(n)[1]) for n, own in enumerate(sites)} == Counter(HOSPITALS)
    assert Counter(case.label for case in cases_of(sites).values()) == {"not 3": 8, "3": 4}


def test_a_positive_class_among_several_is_set_against_the_rest(root):
    sites = dealt(root, outcome="NYHA", positive=3)
    assert [case.label for _, case in sorted(cases_of(sites).items())].count("not 3") == 8
    assert [class_title("NYHA", name) for name in (*sites[0].classes, "DCM")] == [
        "NYHA other than 3",
        "NYHA = 3",
        "DCM",
    ]


def test_covariates_are_encoded_by_their_ranges_and_a_new_patient_without_them_is_in_doubt(root, tmp_path):
    (tmp_path / "ranges.yaml").write_text(RANGES)
    sites = dealt(root, covariates=["BNP", "smoker", "age"], schema=str(tmp_path / "ranges.yaml"), **{"dp.epsilon": 1})
    assert cases_of(sites)["p3"].covariates.extra == pytest.approx((2.5 * (100.5 - 100) / 100, 0, 1))

    SHEET.assign(Smoker=["", "sometimes", *SHEET.Smoker[2:]]).to_csv(root / "labels.csv", index=False)
    doubts = {case.id: " ".join(case.doubts) for case in open_for_model(root, None, sites[0].sheet).cases}
    assert ("not known" in doubts["p0"], "no category" in doubts["p1"], doubts["p2"]) == (True, True, "")
    assert "`BNP` is beyond the range" in doubts["p11"]
    with pytest.raises(DataError, match="No sheet has the column `BNP`, `smoker`"):
        open_for_model(root / "Leeds", None, sites[0].sheet)


def test_a_number_is_read_as_written_and_is_no_input(root):
    SHEET.assign(EF=[f"{30 + n},5 %" for n in range(11)] + ["n/a"]).to_excel(root / "sheet.xlsx", index=False)
    sites = dealt(root, outcome="", target="ef", labels=str(root / "sheet.xlsx"))
    assert (cases_of(sites)["p4"].target, [item.reason for item in sites[0].skipped]) == (34.5, ["It has no `ef`."])
    case = cases_of(dealt(root, outcome="", target="age"))["p4"]
    assert (case.target, case.covariates.age) == (44, None)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"outcome": "stroke"}, "(?s)No sheet has the column `stroke`.*It has: Patient ID, Hospital"),
        ({"site": "clinic"}, "data.site=folders"),
        ({"site": "BNP"}, "12 hospitals for 12 patients"),
        ({"split": "sites"}, "leaves out real hospitals"),
        ({"positive": "dead"}, "one of 0, 1"),
        ({"covariates": "Death (1 y)"}, "also the outcome"),
        ({"covariates": "Patient ID"}, "looks like"),
        ({"covariates": "BNP", "dp.epsilon": 1}, "Under DP no range"),
        ({"outcome": "BNP"}, "`data.target`"),
        ({"outcome": "", "target": "Smoker"}, "holds no numbers"),
    ],
    ids=str,
)
def test_a_mistake_is_refused_with_its_remedy(root, changes, message):
    with pytest.raises((DataError, SettingsError), match=message):
        dealt(root, **changes)


def test_a_plan_holds_the_sheet_and_a_site_reads_by_it(root, tmp_path):
    (tmp_path / "ranges.yaml").write_text(RANGES)
    values = {"data.outcome": "nyha", "data.positive": "3", "data.covariates": "bnp"}
    with pytest.raises(SettingsError, match="agree on their columns"):
        draft_study(values, ["1", "2", "3"], {}, 3)
    with pytest.raises(SettingsError, match="is for simulation"):
        draft_study({"split": "sites"}, ["a", "b"], {}, 3)
    plan = draft_study(values | {"data.schema": str(tmp_path / "ranges.yaml")}, ["1", "2", "3"], {}, 3)
    own = parse_settings(plan["settings"] | {"data.path": str(root)})
    data = StudyReader().read(own, Codebook(plan["classes"], sheet=plan["sheet"]), 0)
    assert Counter((case.label, len(case.covariates.extra)) for case in data.cases) == {("not 3", 1): 8, ("3", 1): 4}


@given(st.integers(2, 5), st.integers(0, 40), st.integers(0, 100))
def test_k_people_share_the_covariates_of_the_sheet_together_with_the_others(k, people, seed):
    random = np.random.default_rng(seed)
    sheet = Schema(columns={"bnp": Column(range=(0, 1)), "scar": Column(categories=("a", "b", "c"))})
    cases = [
        Case(str(n), str(n), None, covariates=Covariates(random.uniform(20, 90), "FM"[n % 2], 170, 70, extra))
        for n in range(people)
        for extra in [(random.choice([np.nan, *random.uniform(-2.5, 2.5, 5)]), *np.eye(3)[random.integers(3)])]
    ]
    shared = Counter(repr(case.covariates) for case in Hierarchy.of(sheet).k_anonymous(cases, k))
    blank = repr(Hierarchy.of(sheet).finest(Covariates(extra=(np.nan,) * 4)))
    assert all(count >= k for values, count in shared.items() if values != blank)
