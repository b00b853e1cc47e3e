"""Tables, from files to predictions."""

import json

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.linear_model import LogisticRegression
from typer.testing import CliRunner

from flwr_cardio.api.predict_table import predict_table
from flwr_cardio.api.simulate import simulate
from flwr_cardio.cli.main import app
from flwr_cardio.data.tables.synthetic import SCHEMA, synthetic_table
from flwr_cardio.errors import CardioError
from flwr_cardio.settings import Settings
from flwr_cardio.tasks.registry import deal_cohort
from flwr_cardio.tasks.table.regression import table_task
from flwr_cardio.training.task import Setup, Task

ROWS = synthetic_table(600, 0)


@pytest.fixture
def given(tmp_path):
    def settings(rows=ROWS, changes=None, *, declared=False):
        rows.to_csv(tmp_path / "rows.csv", index=False)
        (tmp_path / "schema.json").write_text(SCHEMA.model_dump_json())
        schema = {"table.schema": str(tmp_path / "schema.json")} if declared else {"table.label": "disease"}
        paths = {"data.path": str(tmp_path / "rows.csv"), "out": str(tmp_path / "out")}
        return Settings().replace({"task": "table", **paths, **schema, **(changes or {})})

    return settings


def pooled(settings):
    (site,) = deal_cohort(settings, 1)
    return site, table_task(Setup(settings, site.classes, schema=site.schema))


def test_encrypted_federation_finds_scikit_learns_model(given):
    rows = ROWS[["age", "pressure", "disease"]].assign(side=np.where(np.arange(600) < 500, "train", "test"))
    settings = given(rows, {"table.split": "side", "anonymity.k": 0, "sites": 2})
    outcome = simulate(settings)
    inputs = rows[["age", "pressure"]].to_numpy(float)
    inputs = (inputs - inputs[:500].mean(0)) / inputs[:500].std(0)
    # Two logits share each coefficient, which halves the penalty.
    reference = LogisticRegression(C=2 / settings.table.ridge).fit(inputs[:500], rows.disease[:500])
    result = CliRunner().invoke(app, ["predict", settings.data.path, "--model", settings.out, "--json"])
    risks = [row["probabilities"]["yes"] for row in json.loads(result.stdout)]
    np.testing.assert_allclose(risks, reference.predict_proba(inputs)[:, 1], atol=0.02)
    assert outcome.metrics["rows"] == 600
    assert outcome.metrics["accuracy"] == np.mean((np.array(risks[500:]) > 0.5) == (rows.disease[500:] == "yes"))


def test_private_mlp_learns_and_saves_nothing_of_the_rows(given, tmp_path):
    changes = {"dp.epsilon": 8, "model": "mlp", "sites": 2, "rounds": 15, "encryption": "none"}
    outcome = simulate(given(changes=changes, declared=True))
    assert outcome.metrics["auc"] > 0.8
    assert json.loads((outcome.folder / "model/model.json").read_text())["table"] == SCHEMA.model_dump(mode="json")

    ROWS.head(2).assign(pain=["new", "?"]).drop(columns="disease").to_excel(tmp_path / "new.xlsx", index=False)
    new, unknown = predict_table(tmp_path / "new.xlsx", outcome.folder)
    assert "new category" in new.warnings[0]
    assert unknown.reason.startswith("`pain` is blank")


def test_each_file_is_a_site_whatever_its_form(given, tmp_path):
    folder = tmp_path / "sites"
    folder.mkdir()
    first, second = ROWS[ROWS.pain != "typical"], ROWS[ROWS.pain == "typical"]
    first.to_csv(folder / "a.csv", index=False, header=False, sep=";")
    second.iloc[:, ::-1].rename(columns=str.upper).to_excel(folder / "b.xlsx", index=False)
    sites = deal_cohort(given(changes={"data.path": str(folder), "table.columns": list(ROWS)}), 0)
    clean, _ = pooled(given(pd.concat([first, second])))
    assert [len(site.cases) for site in sites] == [len(first), len(second)]
    np.testing.assert_array_equal(
        [case.source.values for site in sites for case in site.cases], [case.source.values for case in clean.cases]
    )


def test_identifiers_are_no_inputs_and_a_patient_stays_together(given):
    rows = ROWS.assign(patient_id=np.arange(600) // 3, phone="555", n=range(600), ward=["A", "B"] * 300)
    site, _ = pooled(given(rows, {"table.site": "ward"}))
    assert list(site.schema.columns) == list(SCHEMA.columns)
    assert len({(row // 3, site.folds[case.patient]) for row, case in enumerate(site.cases)}) == 200
    assert [len(site.cases) for site in deal_cohort(given(rows, {"table.site": "ward"}), 0)] == [300, 300]


def test_a_header_of_few_columns_is_still_a_header(given, tmp_path):
    ROWS[["disease", "age"]].to_csv(tmp_path / "few.csv", index=False)
    site, _ = pooled(given(changes={"data.path": str(tmp_path / "few.csv"), "table.columns": list(ROWS)}))
    assert list(site.schema.columns) == ["age"]


def test_hospitals_number_their_own_patients(given, tmp_path):
    folder = tmp_path / "sites"
    folder.mkdir()
    for n in range(10):
        own = ROWS[30 * n : 30 * n + 30].assign(patient_id=range(30), side="train" if n else "test")
        own.to_csv(folder / f"{n}.csv", index=False)
    site, _ = pooled(given(changes={"data.path": str(folder), "table.split": "side"}))
    assert len(site.folds) == 300
    assert list(site.schema.columns) == list(SCHEMA.columns)
    assert any("tested on at another: 30" in warning for warning in site.warnings)


def test_the_hospital_the_split_and_the_labels_copy_are_no_inputs(given):
    rows = ROWS.assign(Centre=["A", "B"] * 300, part=["Train", "test"] * 300, ill=(ROWS.disease == "no") * 1)
    site, _ = pooled(given(rows))
    assert list(site.schema.columns) == list(SCHEMA.columns)
    assert sum("is no input" in warning for warning in site.warnings) == 3


def test_a_hospitals_number_is_no_patient(given):
    sites = deal_cohort(given(ROWS.assign(hospital_id=[1, 2] * 300), {"table.site": "hospital_id"}), 0)
    assert [len({case.patient for case in site.cases}) for site in sites] == [300, 300]


def test_one_mistyped_age_leaves_the_others_their_bands(given):
    site, task = pooled(given(ROWS.assign(age=["999", *ROWS.age[1:]])))
    assert len(task.examples(site.cases).inputs[:, 0].unique()) > 6
    assert any("`age` beyond its range" in warning for warning in site.warnings)


def test_a_declared_class_is_never_blank(given, tmp_path):
    settings = given(ROWS.assign(disease=["-", "+", "++"] * 200), declared=True)
    (tmp_path / "schema.json").write_text(SCHEMA.model_copy(update={"classes": ("-", "+", "++")}).model_dump_json())
    assert len(pooled(settings)[0].cases) == 600


def test_the_command_speaks_of_rows_and_shows_warnings(tmp_path, caplog):
    settings = ["task=table", "table.rows=50", "rounds=1", "dp.epsilon=1", f"out={tmp_path / 'out'}"]
    result = CliRunner().invoke(app, ["simulate", *settings])
    assert " rows of unseen synthetic patients" in result.stdout
    warnings = json.loads((tmp_path / "out/metrics.json").read_text())["warnings"]
    assert warnings
    assert all(caplog.messages.count(warning) == 1 for warning in warnings)


def test_k_people_share_their_quasi_identifiers(given):
    site, task = pooled(given(ROWS.assign(patient_id=np.arange(600) // 2), {"anonymity.k": 7}))
    seen = pd.DataFrame(task.training_examples(site.cases).inputs[:, :3].numpy())
    people = seen.assign(who=[case.patient for case in site.cases]).groupby([0, 1, 2]).who.nunique()
    assert people.min() >= 7
    assert len(people) > 5
    assert task.training_examples(site.cases[:12]).inputs[:, :3].isnan().all()


def test_under_dp_no_patient_affects_another(given):
    def made(rows):
        site, task = pooled(given(rows, {"dp.epsilon": 1}, declared=True))
        return task.training_examples(site.cases), [site.folds[case.patient] for case in site.cases]

    (every, folds), (fewer, fewer_folds) = made(ROWS), made(ROWS[1:])
    torch.testing.assert_close(every.inputs[1:], fewer.inputs, equal_nan=True, rtol=0, atol=0)
    assert folds[1:] == fewer_folds
    dealt = [deal_cohort(given(rows, {"dp.epsilon": 1}, declared=True), 3) for rows in (ROWS, ROWS[1:])]
    before, after = ({(n, c.source.fingerprint()) for n, own in enumerate(run) for c in own.cases} for run in dealt)
    assert after < before

    site, task = pooled(given(ROWS[:30].assign(patient_id=np.arange(30) // 3), {"dp.epsilon": 1}, declared=True))
    ours, one_by_one = task.private_examples(site.cases), Task.private_examples(task, site.cases)
    torch.testing.assert_close(vars(ours), vars(one_by_one), equal_nan=True)


def test_balance_finds_a_rare_class(given):
    changes = {"table.label": "pressure", "table.threshold": 155, "sites": 1, "rounds": 10, "encryption": "none"}
    plain, balanced = (simulate(given(changes=changes | {"table.balance": on})).metrics for on in (False, True))
    assert plain["per_class"]["above 155"]["recall"] < 0.2 < 0.4 < balanced["per_class"]["above 155"]["recall"]
    assert any("table.balance" in warning for warning in plain["warnings"])


@pytest.mark.parametrize(
    ("rows", "changes", "declared", "message"),
    [
        (ROWS, {"dp.epsilon": 1}, False, "Give a `table.schema`"),
        (ROWS, {"table.label": "ill"}, False, "No table has a column `ill`"),
        (ROWS, {"table.label": "age"}, False, "table.threshold"),
        (pd.DataFrame([[63, 1, 1]], columns=[40, 1, 1]), {}, False, "no header row"),
        (ROWS, {"model": "lstm"}, False, "`logistic` or `mlp`"),
        (ROWS, {"table.site": "sex", "sites": 3}, False, "2 hospitals"),
        (ROWS, {"table.patient": "age"}, True, "only one of"),
        (ROWS.assign(hospital_id=[1, 2] * 300), {}, False, "hospitals or patients"),
        (ROWS.assign(side="test"), {"table.split": "side"}, False, "some rows `train`"),
        (ROWS.assign(pain="sharp"), {}, True, "`sharp` in row 2 .* not one of none"),
        (ROWS.assign(age="old"), {}, True, "`old` in row 2 .* not a number"),
        (ROWS.assign(id=1, side=["train", "test"] * 300), {"table.split": "side"}, True, "both training and test"),
    ],
)
def test_refusals_name_the_cause(given, rows, changes, declared, message):
    with pytest.raises(CardioError, match=message):
        simulate(given(rows, changes, declared=declared))


@pytest.fixture
def trained(given):
    """On rows that lack only `cholesterol` now and then."""
    return lambda **changes: simulate(given(changes={"rounds": 3, "sites": 1, "encryption": "none", **changes})).folder


@pytest.mark.parametrize("model", ["logistic", "mlp"])
def test_rows_for_which_the_model_has_no_ground_are_referred(trained, tmp_path, model):
    lines = {
        "50,F,none,130,200,no": "",
        "50,F,none,130,,no": "",
        "50,F,none,,200,no": "`pressure` is blank",
        "50,,,,,no": "Most of its inputs",
        "50,F,sharp,130,200,no": "`pain` is a new category",
        "50,F,none,130,5.2,no": "`cholesterol` is beyond",
        "50,F,none,130,20": "cut short",
        "50,F,none,130": "cut short",
    }
    (file := tmp_path / "new.csv").write_text("\n".join([",".join(ROWS), *lines]))
    arguments = ["predict", str(file), "--model", str(trained(model=model))]
    result = CliRunner().invoke(app, [*arguments, "--json"])
    assert result.exit_code == 3
    for row, reason in zip(json.loads(result.stdout), lines.values(), strict=True):
        assert row["decision"] == ("refer" if reason else "accept")
        assert reason in row["reason"]
    assert "Row 4 is referred. `pressure` is blank" in CliRunner().invoke(app, arguments).stdout


def test_every_sheet_is_predicted(trained, tmp_path):
    with pd.ExcelWriter(tmp_path / "years.xlsx") as book:
        ROWS[:2].to_excel(book, sheet_name="2020", index=False)
        ROWS[2:3].to_excel(book, sheet_name="2021", index=False)
    folder = trained()
    rows, plain = predict_table(tmp_path / "years.xlsx", folder), predict_table(tmp_path / "rows.csv", folder)[:3]
    assert [(row.sheet, row.row) for row in rows] == [("2020", 2), ("2020", 3), ("2021", 2)]
    assert [row.probabilities["yes"] for row in rows] == pytest.approx([row.probabilities["yes"] for row in plain])


def test_weights_that_are_zeroed_or_of_another_run_are_refused(trained, tmp_path):
    other = (trained(rounds=1) / "model/table.safetensors").read_bytes()
    weights = trained() / "model/table.safetensors"
    for content in (weights.read_bytes()[:-16] + bytes(16), other):
        weights.write_bytes(content)
        with pytest.raises(CardioError, match="does not match its digest"):
            predict_table(tmp_path / "rows.csv", weights.parent)
