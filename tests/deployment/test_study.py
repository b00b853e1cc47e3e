"""Describing and evaluating at deployed sites: what is pooled, and what stays with a site."""

import json

import pandas as pd
import pytest
from sklearn import metrics

from flwr_cardio.api import consortium
from tools.support.consortium import SCHEMA


def results(study, record):
    return {name: folder.runs / record.name for name, folder in study.sites.items()}


def test_every_site_writes_the_same_pooled_table_1(study):
    consortium.plan(study.hub.path, {"task": "describe", "table.schema": str(study.schema)})
    record = study.approve().run()
    (content,) = {(folder / "table1.csv").read_bytes() for folder in results(study, record).values()}
    folder, column = results(study, record)["north"], next(iter(SCHEMA["columns"]))
    rows = pd.concat(pd.read_csv(study.root / f"{name}.csv") for name in study.sites)
    table = pd.read_csv(folder / "table1.csv").set_index(["variable", "statistic"]).sort_index()
    assert float(table.loc[(column, "mean"), "All"].item()) == pytest.approx(rows[column].mean())
    assert b"north" not in content
    assert not (folder / "table1-by-site.csv").exists()
    assert record.scores is None


def test_an_evaluation_pools_scores_and_leaves_each_site_its_own_rows(study):
    trained = results(study, study.agree().run())
    assert len(pd.read_csv(trained["north"] / "local/predictions.csv")) == 12
    consortium.plan(study.hub.path, {"task": "evaluate", "init": str(trained["north"] / "model")})
    folders = results(study, study.approve().run())

    own = {name: pd.read_csv(folder / "local/predictions.csv") for name, folder in folders.items()}
    assert all(rows.id.str.startswith(name).all() for name, rows in own.items())
    rows = pd.concat(own.values()).query("scored == 'yes'")
    scores = json.loads((folders["north"] / "metrics.json").read_text())
    # Each site finds its own record of whom the model was trained on.
    assert (scores["tested"], scores["local"]["tested"]) == (36, 12)
    auc = metrics.roc_auc_score(rows.truth == scores["positive_class"], rows[f"probability {scores['positive_class']}"])
    assert scores["auc"] == pytest.approx(auc, abs=0.02)
    assert 0 < (rows.truth != rows.predicted).sum() < 5
    assert (scores["accuracy"], scores["confusion"], scores["withheld"]["accuracy"]) == (None, None, [31 / 36, 1])
    assert "by_site" not in scores
    for name in ("report.html", "tables/scores.csv", "figures/roc.svg"):
        assert len({(folder / name).read_bytes() for folder in folders.values()}) == 1
