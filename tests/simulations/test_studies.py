"""Each study, cut down to a few phantom patients and steps."""

import re
from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

from flwr_cardio.data.cohort import open_cohort
from flwr_cardio.imaging.analysis import only_frames
from flwr_cardio.settings import Settings
from simulations import baselines, federation, hyperkinesia
from simulations.common import cross_validation, with_interval
from simulations.defaults import segmenter, selection
from tools.support.faults import InMemory


def first_figures(output):
    """Each row's name, and the first number in each of its cells."""
    rows = (line.strip("| ").split(" | ") for line in output.splitlines() if re.match(r"\|.*\d\.\d", line))
    return [(name, [float(cell.split()[0].replace(",", "")) for cell in cells if cell]) for name, *cells in rows]


@pytest.fixture
def settings(cohort_folder, monkeypatch):
    for study in (baselines, federation, hyperkinesia):
        monkeypatch.setattr(study, "SEEDS", (0,))
    return cross_validation(str(cohort_folder), folds=3).replace({"rounds": 2, "sites": 2})


def test_the_interval_is_about_the_binomial_one_however_many_seeds_agree():
    right = np.arange(400) < 300
    mean, low, high = map(float, re.findall(r"[\d.]+", with_interval(np.tile(right, (3, 1)))))
    assert (mean, low, high) == pytest.approx((0.75, *stats.binomtest(300, 400).proportion_ci()), abs=0.011)


def test_the_federation_study_reports_what_the_runs_scored(settings, tmp_path, capsys):
    federation.compare(settings, tmp_path, "NOR")
    *rows, (_, gaps), _ = first_figures(capsys.readouterr().out)
    accuracy = {name: figures[0] for name, figures in rows}
    reported = float(re.search(r'"accuracy": ([\d.]+)', (tmp_path / "even 0/metrics.json").read_text())[1])
    assert accuracy["Federated, even"] == pytest.approx(reported, abs=1e-3)
    assert gaps[0] == pytest.approx(reported - accuracy["Pooled"], abs=2e-3)
    assert accuracy["Best site alone, even"] >= accuracy["Mean site alone, even"]


def test_every_baseline_is_scored_with_and_without_equalisation(settings, capsys):
    baselines.compare(settings)
    rows = first_figures(capsys.readouterr().out)
    assert [name for name, _ in rows] == 3 * list(baselines.METHODS)
    (_, with_ghe), (_, without) = rows[11], rows[17]
    assert with_ghe[0] > 0.3
    assert without[1] == pytest.approx(with_ghe[0] - without[0], abs=2e-3)


@pytest.mark.usefixtures("settings")
def test_a_split_by_image_flatters_a_model_that_has_learnt_nothing_general(cohort_folder, capsys):
    one_of_each_class = open_cohort(cohort_folder).cases[:5]
    small = Settings().replace(hyperkinesia.PAPER | {"lstm.hidden": 16, "lstm.layers": 1, "train.learning_rate": 0.02})
    hyperkinesia.compare(one_of_each_class, small)
    accuracy = {name: figures[1:2] for name, figures in first_figures(capsys.readouterr().out)}
    assert accuracy["Image"] > [0.7]
    assert accuracy["Examination"] == [0]


def test_selection_prefers_the_simpler_of_two_equals_but_not_a_clearly_worse_one():
    best = 1.0 * (np.arange(60) < 54)
    equal, worse = np.roll(best, 3), 1.0 * (np.arange(60) < 40)
    equal[3] = 0
    assert selection.simplest_of_the_best(np.array([worse, equal, best])) == 1


def test_nested_selection_passes_over_a_model_that_has_not_learnt(settings, capsys, monkeypatch):
    monkeypatch.setattr(selection, "INNER_FOLDS", 2)
    selection.select(settings, {"untrained": {"rounds": 1}, "trained": {"rounds": 25}})
    (_, untrained), (_, trained) = first_figures(capsys.readouterr().out)
    assert trained[0] > untrained[0]
    assert trained[1] > untrained[1]


def test_the_segmenter_study_finds_no_error_in_the_true_masks(cohort_folder, capsys):
    case = open_cohort(cohort_folder).cases[0]
    study = case.source.read()
    pair = only_frames(study, sorted(study.masks))
    truth = np.stack([pair.masks[0], pair.masks[1]])
    segmenter.compare([(replace(case, source=InMemory(pair)), lambda _: truth)], turn=False)
    figures = dict(first_figures(capsys.readouterr().out))
    assert [figures[name] for name in segmenter.FIGURES[:6]] == [[1], [1], [1], [0], [0], [0]]
