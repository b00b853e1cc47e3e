"""What a training run and an evaluation write, against scikit-learn and `predict`."""

import shutil

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics

from flwr_cardio import Settings, evaluate, predict, predict_table, simulate
from flwr_cardio.data.tables.synthetic import synthetic_table
from flwr_cardio.errors import LeakError, OutputError, SettingsError


@pytest.fixture(scope="module")
def run(clinic, tmp_path_factory):
    return simulate(clinic[1].replace({"task": "table", "rounds": 6, "out": str(tmp_path_factory.mktemp("run"))}))


def check_scores(scores, rows):
    ill = rows.truth == "ill"
    assert scores["tested"] == len(rows)
    assert scores["auc"] == pytest.approx(metrics.roc_auc_score(ill, rows["probability ill"]))
    assert scores["sensitivity"] == pytest.approx(metrics.recall_score(ill, rows.predicted == "ill"))
    assert scores["brier"] == pytest.approx(metrics.brier_score_loss(ill, rows["probability ill"]))


def test_a_run_s_scores_follow_from_each_site_s_own_predictions(run):
    by_site = {name: pd.read_csv(run.folder / f"predictions/{name.strip('=')}.csv") for name in run.metrics["by_site"]}
    assert list(by_site) == ["=north", "south", "west"]
    for name, rows in by_site.items():
        check_scores(run.metrics["by_site"][name], rows)
    rows = pd.concat(by_site.values())
    check_scores(run.metrics, rows)
    check_scores(run.metrics["by_sex"]["male"], rows[rows.sex == "male"])


def test_the_card_states_protection_and_scores_but_no_path(run):
    card = (run.folder / "model/model-card.html").read_text()
    assert all(text in card for text in ("TRIPOD+AI", "CKKS", "k = 5", f"{run.metrics['auc']:.3f}", "Sex: male"))
    assert not any(text in card for text in (str(run.folder.parent), "lstm", "dp.clip"))


def test_under_dp_the_card_holds_nothing_that_the_guarantee_does_not_cover(clinic, write_clinic, tmp_path):
    cards = []
    for seed in (0, 1):
        write_clinic(tmp_path / "rows.csv", seed).iloc[seed:].to_csv(tmp_path / "rows.csv", index=False)
        private = {"task": "table", "rounds": 1, "dp.epsilon": 2, "data.path": str(tmp_path / "rows.csv")}
        folder = simulate(clinic[1].replace({**private, "out": str(tmp_path / f"{seed}")})).folder
        cards.append((folder / "model/model-card.html").read_text())
    assert cards[0] == cards[1]
    assert all(text in cards[0] for text in ("epsilon 2 at each site, delta 1e-05", "The noise was secret."))


def test_patients_from_training_are_not_scored(run, clinic, tmp_path):
    path, model = clinic[1].data.path, run.folder / "model"
    again = evaluate(path, model, tmp_path / "a").metrics
    assert (again["confusion"], again["auc"]) == (run.metrics["confusion"], pytest.approx(run.metrics["auc"]))
    rows = pd.read_csv(tmp_path / "a/predictions.csv")
    assert rows.scored.value_counts().to_dict() == {"no": 240, "yes": 60}

    clinic[0][rows.scored == "no"].iloc[::-1].to_csv(seen := tmp_path / "renamed.csv", index=False)
    with pytest.raises(LeakError, match="--include-trained"):
        evaluate(seen, model, tmp_path / "b")
    assert "too high" in evaluate(seen, model, tmp_path / "b", include_trained=True).metrics["warnings"][0]
    copied = evaluate(seen, shutil.copytree(model, tmp_path / "copy"), tmp_path / "c").metrics
    assert "could not be checked" in copied["warnings"][0]
    with pytest.raises(OutputError, match="holds a model"):
        evaluate(path, model, run.folder)


def test_rows_that_equal_training_rows_by_chance_are_scored(tmp_path):
    for seed in (0, 1):
        synthetic_table(3000, seed).drop(columns="cholesterol").to_csv(tmp_path / f"{seed}.csv", index=False)
    assert len(pd.merge(*(pd.read_csv(tmp_path / f"{seed}.csv") for seed in (0, 1)))) > 100
    given = {"task": "table", "rounds": 1, "data.path": str(tmp_path / "0.csv"), "table.label": "disease"}
    model = simulate(Settings(out=str(tmp_path / "run")).replace(given)).folder
    assert evaluate(tmp_path / "1.csv", model, tmp_path / "new").metrics["tested"] == 3000
    assert evaluate(tmp_path / "0.csv", model, tmp_path / "same").metrics["tested"] == pytest.approx(600, abs=30)


def test_every_row_is_accounted_for_and_answered_as_by_predict(run, write_clinic, tmp_path):
    new = write_clinic(path := tmp_path / "new.csv", seed=1).drop(columns="hospital")
    new.loc[:2, "status"], new.loc[3, "status"], new.loc[4, "pain"] = "=unheard of", "", "new"
    new.loc[5, "status"] = new.status[5].upper()
    new.to_csv(path, index=False)
    scores = evaluate(path, run.folder, tmp_path / "out").metrics
    rows = pd.read_csv(tmp_path / "out/predictions.csv", index_col="id").loc[
        [f"new.csv, row {n + 2}" for n in new.index]
    ]
    assert list(scores["flow"].values()) == [300, 1, 3, 296]
    assert (rows.truth.iloc[0], rows.note.iloc[4]) == ("'=unheard of", "`pain` is a new category.")
    check_scores(scores, rows[rows.scored == "yes"])
    check_scores(scores["by_decision"]["referred"], rows[(rows.scored == "yes") & (rows.decision == "referred")])
    answers = np.delete(predict_table(path, run.folder), 3)
    assert [own.probabilities["ill"] for own in answers] == pytest.approx(
        rows["probability ill"].dropna().tolist(), abs=1e-6
    )
    assert [own.decision == "refer" for own in answers] == (rows.decision.dropna() == "referred").tolist()


def test_across_sites_the_scores_are_those_of_one_place(run, write_clinic, tmp_path):
    write_clinic(path := tmp_path / "new.csv", seed=1)
    settings = Settings(task="evaluate", init=str(run.folder), out=str(tmp_path / "a")).replace(
        {"data.path": str(path)}
    )
    across, alone = simulate(settings).metrics, evaluate(path, run.folder, tmp_path / "b").metrics
    assert across["by_site"] == alone["by_site"]
    check_scores(across, pd.read_csv(tmp_path / "b/predictions.csv"))
    with pytest.raises(SettingsError, match="not pooled under DP"):
        simulate(settings.replace({"dp.epsilon": 1}))


def test_numbers_are_scored_even_beyond_the_range_of_training(clinic, write_clinic, tmp_path):
    settings = {"task": "table", "rounds": 3, "data.path": clinic[1].data.path, "table.targets": "age"}
    model = simulate(Settings().replace({**settings, "table.site": "hospital", "out": str(tmp_path / "run")})).folder
    new = write_clinic(path := tmp_path / "new.csv", seed=1)
    new.assign(age=new.age.where(new.index > 0, 300)).to_csv(path, index=False)
    scores, rows = evaluate(path, model, tmp_path / "out").metrics, pd.read_csv(tmp_path / "out/predictions.csv")
    assert scores["r2"] == pytest.approx(metrics.r2_score(rows["true age"], rows["predicted age"]))
    assert scores["coverage"] == pytest.approx(rows["true age"].between(rows["low age"], rows["high age"]).mean())
    assert scores["by_sex"]["female"]["intervals"]["mae"]


def test_studies_are_scored_with_their_contours(small_run, cohort_folder, write_patient, tmp_path):
    run = simulate(small_run.replace({"rounds": 1}))
    folder = shutil.copytree(cohort_folder, tmp_path / "studies")
    # Under another name, a patient is still known by their images.
    for path in sorted(folder.rglob("patient00*"), reverse=True):
        path.rename(path.with_name(path.name.replace("patient", "other")))
    info = write_patient(folder, 15) / "Info.cfg"
    info.write_text("Group: amyloid\n")
    (folder / "broken").mkdir()
    (folder / "broken/broken_4d.nii.gz").write_bytes(b"no image")

    scores, rows = evaluate(folder, run.folder, tmp_path / "e").metrics, pd.read_csv(tmp_path / "e/predictions.csv")
    assert (list(scores["flow"].values()), len(rows)) == ([17, 1, 1, 12, 3], 17)
    assert scores["confusion"] == run.metrics["confusion"]
    assert scores["dice"]["LV"]["mean"] == pytest.approx(run.metrics["segmentation"]["LV Dice"])
    assert abs(scores["bland_altman"]["lv_edv_ml"]["bias"]) < 20
    assert (tmp_path / "e/figures/bland-altman-lv-mass-g.svg").exists()
    first = rows[rows.scored == "yes"].iloc[0]
    (answer,) = predict(folder / first.id, run.folder)
    assert first.filter(like="probability").tolist() == pytest.approx(list(answer.probabilities.values()), abs=1e-5)
