"""Table 1 through the encrypted sum, against pandas on the pooled rows."""

import io
import json

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from flwr_cardio import simulate
from flwr_cardio.data.site_data import SiteData
from flwr_cardio.data.study import Case, Skipped
from flwr_cardio.data.tables.rows import EncodedRow
from flwr_cardio.data.tables.schema import Column, Schema
from flwr_cardio.errors import BudgetError, SettingsError, TooFewPatientsError
from flwr_cardio.report.study.table1 import render_table1
from flwr_cardio.settings import Settings
from flwr_cardio.tasks.describe.statistic import CohortDescription
from flwr_cardio.tasks.describe.sums import Patients, Variable
from flwr_cardio.tasks.describe.table import exact_tables
from flwr_cardio.training.task import Setup


def describe(settings, out, **changes):
    changes = {key.replace("__", "."): value for key, value in changes.items()}
    return simulate(settings.replace({"task": "describe", "out": str(out), **changes})).folder


def read(path):
    text = path.read_text(encoding="utf-8-sig")
    table = pd.read_csv(io.StringIO(text), na_values=["withheld"], dtype={"level": str}).fillna({"level": ""})
    return table.drop(columns="section").set_index(["variable", "level", "statistic"]).sort_index()


def test_every_figure_equals_pandas_by_class_and_by_site(clinic, tmp_path):
    rows, settings = clinic
    out = describe(settings, tmp_path, anonymity__k=0)
    for name, by in {"table1.csv": "status", "table1-by-site.csv": "hospital"}.items():
        table = read(out / name)
        groups = {"All": rows} | {key.replace("=", "'="): own for key, own in rows.groupby(by)}
        assert list(table) == list(groups)
        for column, own in groups.items():
            found = table[column]
            assert found["Patients", "", "n"] == len(own)
            for variable in ("age", "marker"):
                values, figures = own[variable], found[variable, ""]
                expected = [values.count(), values.isna().sum(), values.mean(), values.std()]
                assert figures[["n", "missing", "mean", "sd"]].tolist() == pytest.approx(expected, rel=1e-9)
                # Within half a bin, where the value lies in the declared range.
                quartiles = values.quantile([0.25, 0.5, 0.75]).tolist()
                assert figures[["q1", "median", "q3"]].tolist() == pytest.approx(quartiles, abs=0.05)
            for level in ("none", "mild", "rare"):
                assert found["pain", level, "percent"] == pytest.approx(100 * (own.pain == level).mean())


def test_no_file_shows_a_small_count(clinic, tmp_path):
    rows, settings = clinic
    pd.concat([rows, rows.head(2).assign(status="")]).to_csv(tmp_path / "rows.csv", index=False)
    out = describe(settings, tmp_path / "out", data__path=str(tmp_path / "rows.csv"))
    assert {path.name for path in out.iterdir()} == {"table1.csv", "table1-by-site.csv", "report.html", "metrics.json"}
    for name in ("table1.csv", "table1-by-site.csv"):
        table = read(out / name)
        counts = table[table.index.isin(["n", "missing"], level="statistic")]
        assert not ((counts > 0) & (counts < 5)).any(axis=None)
        assert table.loc["pain", "All"].isna().sum() == 4
        assert table.loc["Rows found"].isna().all(axis=None)
        assert table.loc[("marker", "", "mean"), "All"] == pytest.approx(rows.marker.mean())
    assert set(json.loads((out / "metrics.json").read_text())["flow"].values()) == {"withheld"}
    assert "302" not in (out / "report.html").read_text()


def table_of(values, classes, variables=None):
    variables = variables or [Variable("", "x", range=(0, 100))]
    patients = Patients(variables, np.reshape(values, (len(classes), -1)).astype(float), np.array(classes), 3)
    return exact_tables(variables, "abc", {"": patients.totals()}, 5)[0]


def test_a_small_class_shares_a_column_and_a_quantile_needs_k_patients_on_each_side():
    table = table_of(range(34), [0] * 20 + [1] * 2 + [2] * 12)
    assert (table.columns, table.patients) == (["All", "a", "b + c"], [34, 20, 14])
    assert [(own["median"], own["q1"]) for own in table.rows[0].cells[1:]] == [(9.5, 4.75), (26.5, "withheld")]
    with pytest.raises(TooFewPatientsError):
        table_of(range(4), [0, 0, 1, 1])


def test_a_variable_has_the_same_decimals_in_every_column():
    table = table_of([9, 10] * 5 + [10, 11] * 5, [0] * 10 + [1] * 10)
    page = render_table1({"": table}, {}, {}, k=5, noise=0, synthetic=False)
    assert "<td>10.0 (0.7)</td><td>9.5 (0.5)</td><td>10.5 (0.5)</td>" in page


def test_equal_quartiles_are_both_shown():
    page = render_table1({"": table_of([7] * 30, [0] * 20 + [1] * 10)}, {}, {}, k=5, noise=0, synthetic=False)
    assert "<td>7.00 (7.00, 7.00)</td><td>7.00 (*)</td>" in page


def test_means_give_away_neither_a_few_patients_nor_a_withheld_count():
    values = np.r_[np.arange(30) ** 1.3, np.arange(20), 50, 60, [np.nan] * 8]
    everyone, first, second, third = table_of(values, [0] * 30 + [1] * 20 + [2] * 10).rows[0].cells
    assert (first["mean"], second["mean"], third["mean"]) == (pytest.approx(values[:30].mean()), "withheld", "withheld")
    values = np.r_[np.nan, values[1:50]]
    everyone = table_of(values, [0] * 30 + [1] * 20).rows[0].cells[0]
    assert (everyone["n"], everyone["mean"]) == ("withheld", round(np.nanmean(values)))


@pytest.mark.parametrize("patients", [6, 11, 21, 24])
def test_which_figures_are_withheld_does_not_tell_how_many_values_are_missing(patients):
    def withheld(missing):
        values = np.r_[[np.nan] * missing, np.arange(missing, patients)]
        return {name for name, own in table_of(values, [0] * patients).rows[0].cells[0].items() if own == "withheld"}

    assert withheld(1) == withheld(2) == withheld(4)


def test_two_counts_of_missing_values_do_not_differ_by_a_small_one():
    variables = [Variable("", "height", range=(0, 9)), Variable("", "index", range=(0, 9), within=["height"])]
    values = np.where(np.arange(30)[:, None] < [7, 9], np.nan, 1)
    assert [row.cells[0]["missing"] for row in table_of(values, [0] * 30, variables).rows] == [7, "withheld"]


SCHEMA = Schema(
    label="y", classes=("a", "b"), columns={"x": Column(range=(10, 20)), "z": Column(categories=("p", "q"))}
)
ROWS = st.tuples(st.integers(0, 3), st.sampled_from("ab"), st.floats(), st.sampled_from([0, 1, np.nan]))


@given(st.lists(ROWS, min_size=1, max_size=12))
def test_under_dp_one_patient_moves_each_sum_by_a_norm_of_at_most_one(rows):
    def sums(rows):
        cases = [Case("", f"{who}", EncodedRow(None, np.array(cells)), label) for who, label, *cells in rows]
        data = SiteData(cases, {}, SCHEMA.classes, [Skipped("", "")] * len(rows), schema=SCHEMA)
        statistic = CohortDescription(Setup(Settings().replace({"dp.epsilon": 1}), SCHEMA.classes, schema=SCHEMA))
        return {name: own.sum(axis=0) for name, own in statistic.rows(data).items()}

    # The sums are taken here without the clipping that a site applies as well.
    whole, neighbour = sums(rows), sums([row for row in rows if row[0] != rows[0][0]])
    assert whole.keys() == neighbour.keys()
    assert max(np.linalg.norm(whole[name] - neighbour[name]) for name in whole) == pytest.approx(1)


def test_under_dp_the_table_is_noisy_and_charged_to_the_budget(clinic, tmp_path):
    rows, settings = clinic
    private = {"dp__epsilon": 8, "dp__ledger": str(tmp_path / "ledgers")}
    out = describe(settings, tmp_path / "out", **private)
    table, metrics = read(out / "table1.csv"), json.loads((out / "metrics.json").read_text())
    assert metrics["privacy"]["epsilon_all_runs"] == pytest.approx(8, rel=0.01)
    assert not (out / "table1-by-site.csv").exists()
    assert metrics["flow"] == {}
    age = table.loc["age", "All"].loc[""]
    assert 0 < abs(age["mean"] - rows.age.mean()) < 6 * age["noise of mean"] < 15
    assert abs(age["n"] - len(rows)) < 9 * metrics["count_noise"]
    with pytest.raises(BudgetError):
        describe(settings, tmp_path / "again", **private)


def test_studies_are_described_with_their_measures(cohort_folder, tmp_path):
    out = describe(Settings(), tmp_path, data__path=str(cohort_folder), anonymity__k=1, segmenter="contours", sites=3)
    table = read(out / "table1.csv")
    heights = [float(path.read_text().split()[3]) for path in cohort_folder.glob("*/Info.cfg")]
    assert table.loc[("Height, cm", "", "mean"), "All"] == pytest.approx(np.mean(heights))
    fractions = table.loc[("LV ejection fraction, %", "", "mean")]
    assert fractions["DCM"] < 40 < fractions["NOR"]
    assert "Not recorded for any patient: Age, years; Sex; Scanner" in (out / "report.html").read_text()


def test_settings_of_training_are_refused(clinic, tmp_path):
    with pytest.raises(SettingsError, match="`rounds` would have no effect"):
        describe(clinic[1], tmp_path, rounds=3)
