"""Tables with numeric targets, from files to intervals."""

import json

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn import metrics
from sklearn.linear_model import LinearRegression
from typer.testing import CliRunner

from flwr_cardio.api.predict_table import predict_table
from flwr_cardio.api.simulate import simulate
from flwr_cardio.api.simulate.sweep import run_job, summarise_sweep
from flwr_cardio.cli.main import app
from flwr_cardio.data.tables.completion import complete
from flwr_cardio.data.tables.schema import NumberRange, Schema
from flwr_cardio.errors import CardioError
from flwr_cardio.settings import Settings
from flwr_cardio.training.regression_metrics import RESIDUAL_EDGES, conformal_margin

A, B, NOISE = np.random.default_rng(0).uniform(1, 3, (3, 600))
# Units far beyond the encrypted sum's step and range
ROWS = pd.DataFrame({"a": A, "b": B, "tiny": 1e-14 * (A - 2 * B + NOISE), "huge": 1e13 * (3 * A + B + NOISE)})
ROWS["side"] = np.where(np.arange(600) < 400, "train", "test")


@pytest.fixture
def given(tmp_path):
    def settings(changes, rows=ROWS, schema=None):
        rows.to_csv(tmp_path / "rows.csv", index=False)
        (tmp_path / "schema.json").write_text(json.dumps(schema or {}))
        paths = {"data.path": "rows.csv", "table.schema": "schema.json", "out": "out"}
        usual = {"task": "table", "table.split": "side", "sites": 2, "encryption": "none"}
        return Settings().replace(usual | {key: str(tmp_path / name) for key, name in paths.items()} | changes)

    return settings


def test_encrypted_regression_agrees_with_scikit_learn_in_any_unit(given):
    settings = given({"table.targets": "tiny,huge", "table.ridge": 0, "encryption": "ckks", "rounds": 30})
    outcome = simulate(settings)
    rows = json.loads(
        CliRunner().invoke(app, ["predict", settings.data.path, "--model", settings.out, "--json"]).stdout
    )
    for name, scores in outcome.metrics["targets"].items():
        truth, ours = ROWS[name][400:].to_numpy(), np.array([row["values"][name] for row in rows[400:]])
        reference = LinearRegression().fit(ROWS[["a", "b"]][:400], ROWS[name][:400]).predict(ROWS[["a", "b"]][400:])
        np.testing.assert_allclose(ours, reference, atol=0.05 * truth.std())
        expected = {"pearson": stats.pearsonr(truth, ours).statistic, "r2": metrics.r2_score(truth, ours)}
        for prefix, values in {"": ours, "baseline_": np.full(200, ROWS[name][:400].mean())}.items():
            expected[f"{prefix}mae"] = metrics.mean_absolute_error(truth, values)
            expected[f"{prefix}rmse"] = metrics.root_mean_squared_error(truth, values)
            expected[f"{prefix}mape"] = 100 * np.abs(values / truth - 1).mean()
        assert {name: scores[name] for name in expected} == pytest.approx(expected, rel=1e-4, abs=0)
    assert "Always predicting the mean" in (outcome.folder / "report.html").read_text()


def test_intervals_from_the_folds_cover_new_rows(given, tmp_path):
    rows = ROWS[["a", "b", "huge"]]
    outcome = simulate(
        given({"table.targets": "huge", "table.split": "", "folds": 2, "rounds": 30, "sites": 1}, rows[:300])
    )
    rows[300:].to_csv(tmp_path / "new.csv", index=False)
    low, high = np.transpose([row.intervals["huge"] for row in predict_table(tmp_path / "new.csv", outcome.folder)])
    assert np.mean((low <= rows.huge[300:]) & (rows.huge[300:] <= high)) > 0.93
    assert (high - low).max() < 2.4e13


def test_whitening_finds_a_small_difference_between_inputs(given):
    rows = ROWS[["a", "side"]].assign(near=A + 0.03 * B, gap=B)
    changes = {"table.targets": "gap", "table.ridge": 0, "table.loss": "absolute", "rounds": 30}
    plain, whitened = (simulate(given(changes | {"table.whiten": on}, rows)).metrics["r2"] for on in (False, True))
    assert plain < 0.5 < 0.98 < whitened


def test_logarithms_make_a_power_law_linear(given):
    rows = ROWS[["a", "b", "side"]].assign(drop=A / B**4)
    assert simulate(given({"table.targets": "drop", "table.log": True}, rows)).metrics["mape"] < 1


def test_regression_learns_under_dp(given):
    schema = {"targets": {"huge": {"range": [4e13, 16e13]}}, "columns": {key: {"range": [1, 3]} for key in "ab"}}
    settings = given({"dp.epsilon": 8, "rounds": 15}, schema=schema | {"quasi": ["b"]})
    outcome = simulate(settings)
    assert outcome.metrics["r2"] > 0.7
    assert outcome.metrics["baseline"] == "the middle of the range"
    assert not predict_table(outcome.folder.parent / "rows.csv", outcome.folder)[0].intervals


def test_a_sweep_compares_r_squared_and_a_zero_has_no_mape(given, tmp_path):
    settings = given({"table.targets": "count", "rounds": 2}, ROWS.assign(count=np.arange(600) % 3))
    job = run_job(0, settings.flatten(), {}, tmp_path / "sweep/jobs/0")
    assert job.figures["mape"] is None
    sweep = summarise_sweep(tmp_path / "sweep")
    assert pd.read_csv(sweep.table).r2[0] == pytest.approx(job.figures["r2"])
    assert "R² on unseen" in sweep.page.read_text()


@pytest.mark.parametrize("value", [3e-9, -1e20])
def test_a_constant_target_gets_a_range_of_its_own_size(value):
    rows = pd.concat({"rows": ROWS[:9].assign(y=value)[["a", "y"]].astype(str)})
    low, high = complete(Schema(targets={"y": NumberRange()}), rows, private=False, log=False)[0].targets["y"].range
    assert value - abs(value) <= low <= value <= high <= value + abs(value)


@pytest.mark.parametrize("rows", [18, 19, 200])
def test_the_margin_is_the_conformal_order_statistic(rows):
    residuals = np.sort(np.random.default_rng(rows).uniform(0, 0.1, rows))
    margin = conformal_margin(np.histogram(residuals, [0, *RESIDUAL_EDGES])[0])
    exact = {18: None, 19: residuals[-1], 200: residuals[190 % rows]}[rows]
    assert margin is None if exact is None else exact <= margin <= 1.06 * exact


@pytest.mark.parametrize(
    ("changes", "schema", "message"),
    [
        ({"table.targets": "side", "table.split": ""}, None, "holds no numbers"),
        ({"table.targets": "c"}, None, "No table has a column `c`"),
        ({"table.targets": "a", "table.label": "b"}, None, "Leave one out"),
        ({"table.targets": "a", "dp.epsilon": 1}, {"columns": {"b": {"range": [1, 3]}}}, "target's `range`"),
        ({}, {"targets": {"a": {"range": [1, 2]}}}, "row 2 .* not a number from 1 to 2"),
        ({}, {"targets": {"a": {"range": [0, 3], "log": True}}}, "above zero"),
        ({}, {"targets": {"a": {}}, "columns": {"a": {"range": [1, 3]}}}, "only one of"),
    ],
)
def test_refusals_name_the_cause(given, changes, schema, message):
    with pytest.raises(CardioError, match=message):
        simulate(given(changes, schema=schema))
