"""A number from cine, across real hospitals, through to `predict` and `evaluate`."""

import json
import math

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from typer.testing import CliRunner

from flwr_cardio import CaseReports, ReadingOptions, evaluate, predict, simulate
from flwr_cardio.cli.main import app
from flwr_cardio.data.cohort import open_cohort
from flwr_cardio.errors import DataError
from flwr_cardio.settings import ReferralSettings, parse_settings
from flwr_cardio.uncertainty.intervals import IntervalCalibration, interval_rows

HOSPITALS = ["Leeds"] * 8 + ["Dijon"] * 5 + ["Oslo"] * 2


@pytest.fixture(scope="module")
def sheet(cohort_folder, tmp_path_factory):
    """With each phantom's true ejection fraction."""
    rows = []
    for case, hospital in zip(open_cohort(cohort_folder).cases, HOSPITALS, strict=True):
        volumes = [np.count_nonzero(mask == 3) for mask in case.source.read().masks.values()]
        rows.append((case.id, hospital, round(100 * (1 - min(volumes) / max(volumes)), 1), "ab"[len(rows) % 2]))
    file = tmp_path_factory.mktemp("sheet") / "sheet.csv"
    pd.DataFrame(rows, columns=["patient", "hospital", "EF", "drug"]).to_csv(file, index=False)
    return file


@pytest.fixture(scope="module")
def settings(cohort_folder, sheet, tmp_path_factory):
    data = {"path": str(cohort_folder), "labels": str(sheet), "site": "hospital", "target": "EF", "covariates": "drug"}
    values = {"segmenter": "contours", "encryption": "none", "out": str(tmp_path_factory.mktemp("run"))}
    return parse_settings(values | {f"data.{key}": value for key, value in data.items()})


@pytest.fixture(scope="module")
def run(settings):
    return simulate(settings.replace({"split": "sites", "rounds": 12, "anonymity.k": 2}))


def test_each_hospital_is_tested_by_a_model_that_beats_the_mean(run):
    assert {name: own["tested"] for name, own in run.metrics["by_site"].items()} == {"Leeds": 8, "Dijon": 5, "Oslo": 2}
    errors = run.metrics["targets"]["EF"]
    assert errors["mae"] < 0.8 * errors["baseline_mae"]


def test_predict_gives_the_number_and_its_interval_as_evaluate_does(run, cohort_folder, sheet, tmp_path):
    arguments = ["predict", str(cohort_folder), "--model", str(run.folder), "--labels", str(sheet), "--json"]
    answers = json.loads(CliRunner().invoke(app, arguments).stdout)
    values = np.array([own["values"]["EF"] for own in answers])
    ends = np.array([own["intervals"]["EF"] for own in answers if own["intervals"]])
    assert len(ends) > 10
    assert (ends[:, 0] < ends[:, 1]).all()
    scores = evaluate(cohort_folder, run.folder, tmp_path, labels=sheet, include_trained=True).metrics
    assert scores["targets"]["EF"]["mae"] == pytest.approx(abs(values - pd.read_csv(sheet).EF).mean(), abs=1e-3)


def test_a_study_without_a_covariate_is_refused_or_referred(run, cohort_folder, tmp_path):
    study = cohort_folder / "patient003"
    with pytest.raises(DataError, match="No sheet has the column `drug`"):
        predict(study, run.folder)
    (tmp_path / "new.csv").write_text("patient,drug,age\npatient003,,50\n")
    (answer,) = predict(study, run.folder, ReadingOptions(labels=tmp_path / "new.csv"), CaseReports(tmp_path))
    assert (answer.decision, "`drug`" in answer.reason) == ("refer", True)
    assert f"About {answer.values['EF']:.4g}" in (tmp_path / "patient003.html").read_text()


def test_under_dp_declared_ranges_are_enough(settings, tmp_path):
    (tmp_path / "ranges.yaml").write_text("targets: {ef: {range: [5, 85]}}\ncolumns: {drug: {categories: [a, b]}}")
    changes = {"dp.epsilon": 4, "dp.secure": False, "data.schema": str(tmp_path / "ranges.yaml"), "out": str(tmp_path)}
    assert simulate(settings.replace(changes)).metrics["privacy"]["epsilon"] <= 4
    assert json.loads((tmp_path / "model/model.json").read_text())["sheet"]["targets"]["EF"]["range"] == [5, 85]


@given(st.integers(0, 300), st.sampled_from([0.5, 0.8, 0.9, 0.95]), st.integers(0, 99))
def test_the_margin_is_the_conformal_quantile_rounded_up_to_a_bin(patients, coverage, seed):
    errors = np.random.default_rng(seed).uniform(0.01, 1, patients)
    rows = interval_rows(errors, np.zeros(patients), private=False)
    totals = {name: own.sum(axis=0) for name, own in rows.items()}
    margin = IntervalCalibration.fit(totals, ReferralSettings(coverage=coverage)).margin
    rank = math.ceil(round(coverage * (patients + 1), 9))
    if rank > patients:
        assert margin is None
    else:
        assert 1 <= margin / np.sort(errors)[rank - 1] < 1.04
