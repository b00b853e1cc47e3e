"""Scores from summed counts, against scikit-learn and SciPy on the pooled rows."""

import itertools
import json

import numpy as np
import pytest
from scipy import special, stats
from sklearn import linear_model, metrics

from flwr_cardio.data.study import Case, Covariates
from flwr_cardio.errors import TooFewPatientsError
from flwr_cardio.evaluation import agreement, intervals
from flwr_cardio.evaluation.performance import Scorer
from flwr_cardio.evaluation.predictions import Outcome, Predictions, add
from flwr_cardio.report.study.tables import page_tables
from flwr_cardio.settings import Settings
from flwr_cardio.training.reliability import reliability

K = 5


def cases_of(sexes, ages=None):
    ages = ages if ages is not None else [None] * len(sexes)
    return [
        Case(f"{n}", f"{n}", None, covariates=Covariates(*own)) for n, own in enumerate(zip(ages, sexes, strict=True))
    ]


def classified(shares, confidence, count=300):
    random = np.random.default_rng(0)
    truth = random.choice(len(shares), count, p=shares)
    logits = confidence * (np.eye(len(shares))[truth] + random.normal(size=(count, len(shares))))
    cases = cases_of(random.choice(["F", "M", None], count), random.integers(20, 90, count))
    return Predictions(cases, truth, special.softmax(logits, axis=1))


def by_site(rows):
    sites = np.digitize(np.arange(len(rows)), [0, 40, 120])
    return {f"site {n}": rows.where(sites == n) for n in range(4)}


def pooled(scorer, rows, k=0):
    return scorer.pooled(add([scorer.tally(own) for own in by_site(rows).values()]), k)


@pytest.mark.parametrize("confidence", [0.5, 3])
def test_many_classes_agree_with_scikit_learn_overall_and_in_each_group(confidence):
    rows, scorer = classified([0.5, 0.25, 0.15, 0.1], confidence), Scorer(Outcome.of(None, "abcd"))
    exact, summed = scorer.of_rows(by_site(rows)).as_json(), pooled(scorer, rows).as_json()
    ages = np.array([case.covariates.age for case in rows.cases])
    groups = [
        (lambda own: own, np.ones(len(rows), bool)),
        (lambda own: own["by_sex"]["female"], np.array([case.covariates.sex == "F" for case in rows.cases])),
        (lambda own: own["by_age"]["40 to 59"], (ages >= 40) & (ages < 60)),
    ]
    for find, chosen in groups:
        truth, probabilities = rows.truth[chosen], rows.answers[chosen]
        predicted, auc = probabilities.argmax(axis=1), metrics.roc_auc_score(truth, probabilities, multi_class="ovr")
        for scores in (find(exact), find(summed)):
            assert scores["confusion"] == metrics.confusion_matrix(truth, predicted).tolist()
            reference = metrics.precision_recall_fscore_support(truth, predicted, average="macro", zero_division=0)
            assert [scores[name] for name in ("precision", "recall", "f1")] == pytest.approx(reference[:3])
        assert (find(exact)["auc"], find(summed)["auc"]) == (pytest.approx(auc), pytest.approx(auc, abs=0.005))
    assert exact["by_site"]["site 1"]["accuracy"] == np.mean(rows.answers[:40].argmax(axis=1) == rows.truth[:40])
    assert "site 0" not in exact["by_site"]
    assert "by_site" not in summed


def test_two_classes_are_scored_for_the_positive_one():
    rows, scorer = classified([0.3, 0.7], 2), Scorer(Outcome.of(None, ["DCM", "NOR"]))
    scores, sick, risk = scorer.of_rows({"": rows}).as_json(), rows.truth == 0, rows.answers[:, 0]
    (cleared, mistaken), (missed, found) = metrics.confusion_matrix(sick, risk > 0.5)
    rates = {"sensitivity": (found, missed), "specificity": (cleared, mistaken), "ppv": (found, mistaken)}
    for name, (hits, misses) in (rates | {"npv": (cleared, missed)}).items():
        test = stats.binomtest(hits, hits + misses)
        assert [scores[name], *scores["intervals"][name]] == pytest.approx(
            [test.statistic, *test.proportion_ci(method="wilson")]
        )
    assert scores["brier"] == pytest.approx(metrics.brier_score_loss(sick, risk))
    assert scores["intervals"]["brier"] == pytest.approx(stats.ttest_1samp((risk - sick) ** 2, 0).confidence_interval())
    slope = linear_model.LogisticRegression(C=1e12, tol=1e-10).fit(special.logit(risk)[:, None], sick).coef_.item()
    assert scores["calibration_slope"] == pytest.approx(slope, rel=1e-5)
    assert pooled(scorer, rows).as_json()["calibration_slope"] == pytest.approx(slope, rel=0.01)
    assert special.expit(special.logit(risk) + scores["calibration_intercept"]).sum() == pytest.approx(sick.sum())


def test_the_intervals_of_auc_and_calibration_hold_the_truth_95_times_in_100():
    random, held = np.random.default_rng(0), []
    for _ in range(400):
        # Scores that are normal in both classes, with variance d² and means d² apart, are true log-odds.
        sick = random.random(120) < 0.5
        log_odds = random.normal(np.where(sick, 1, -1) * 1.5**2 / 2, 1.5)
        order = log_odds.argsort()
        counts = 1 * ~sick[order], 1 * sick[order]
        estimates = {
            stats.norm.cdf(1.5 / 2**0.5): intervals.area_under_roc(*counts),
            1: intervals.calibration_slope(log_odds[order], *counts),
            0: intervals.calibration_intercept(log_odds[order], *counts),
        }
        held.append([own.interval[0] < truth < own.interval[1] for truth, own in estimates.items()])
    assert np.mean(held, axis=0) == pytest.approx([0.95] * 3, abs=0.025)


def test_the_interval_of_a_mean_of_sensitivities_holds_the_truth():
    rates, sizes = np.array([0.95, 0.8, 0.6]), np.array([16, 40, 10])
    hits = np.random.default_rng(0).binomial(sizes, rates, (400, 3))
    means = [intervals.average(list(map(intervals.proportion, own, sizes - own)), independent=True) for own in hits]
    assert np.mean([own.interval[0] < rates.mean() < own.interval[1] for own in means]) == pytest.approx(0.95, abs=0.03)


def test_perfect_answers_and_absent_classes():
    rows = Predictions(cases_of([None] * 3), np.array([0, 1, 1]), np.eye(3)[[0, 1, 1]])
    scores = Scorer(Outcome.of(None, "abc")).of_rows({"": rows}).as_json()
    assert [scores[name] for name in ("precision", "recall", "f1", "auc")] == [1, 1, 1, 1]
    assert scores["per_class"]["a"]["calibration_slope"] is None
    assert scores["intervals"]["auc"][0] < 0.5
    assert scores["per_class"]["c"]["recall"] is None
    assert "by_sex" not in scores
    json.dumps(scores, allow_nan=False)


def test_no_test_patients_is_an_error():
    with pytest.raises(TooFewPatientsError):
        Scorer(Outcome.of(None, "ab")).of_rows({"": Predictions([], np.zeros(0, int), np.zeros((0, 2)))})


def test_numbers_agree_with_scikit_learn():
    random = np.random.default_rng(0)
    truth = random.normal(50, 10, 200)
    answers = 10 + 0.7 * truth + random.normal(0, 4, 200)
    columns = [own[:, None] for own in (truth, answers, np.full(200, 50.0))]
    rows = Predictions(cases_of(["F"] * 197 + ["M"] * 3), *columns, (answers[:, None] + [-9, 9])[:, None])
    scorer = Scorer(Outcome("ef", targets={"ef": (0, 100)}))
    scores, line = pooled(scorer, rows, K).as_json(), stats.linregress(answers, truth)
    expected = {
        "mae": metrics.mean_absolute_error(truth, answers),
        "rmse": metrics.root_mean_squared_error(truth, answers),
        "r2": metrics.r2_score(truth, answers),
        "calibration_slope": line.slope,
        "coverage": np.mean(abs(answers - truth) <= 9),
    }
    assert {name: scores[name] for name in expected} == pytest.approx(expected)
    assert scores["intervals"]["pearson"] == pytest.approx(stats.pearsonr(truth, answers).confidence_interval())
    assert scores["intervals"]["bias"] == pytest.approx(stats.ttest_rel(answers, truth).confidence_interval())
    assert np.square(scores["intervals"]["rmse"]) == pytest.approx(
        stats.ttest_1samp((answers - truth) ** 2, 0).confidence_interval()
    )
    # The three men would follow from the women.
    assert [(own["tested"], own["mae"]) for own in scores["by_sex"].values()] == [(None, None)] * 2


def test_bland_altman():
    rows = np.random.default_rng(0).normal(100, 5, (30, agreement.REFERENCE.stop))
    rows[:10, agreement.REFERENCE] = np.nan
    rows[3:, agreement.DICE] = np.nan
    differences = rows[10:, agreement.FOUND.start] - rows[10:, agreement.REFERENCE.start]
    dice, by_measure = agreement.score(add([agreement.tally(rows[:15]), agreement.tally(rows[15:])]), 30, K)
    found = by_measure["lv_edv_ml"]
    limits = [found.estimates[name].value for name in ("lower_limit", "bias", "upper_limit")]
    assert limits == pytest.approx(differences.mean() + np.array([-1.96, 0, 1.96]) * differences.std(ddof=1), abs=1e-3)
    assert found.studies == 20
    assert dice["LV"].estimates["mean"].withheld


def with_errors(*groups):
    """Each group is a sex, and its true positives, false negatives, true negatives and false positives."""
    sexes = np.repeat([sex for sex, _ in groups], [sum(table) for _, table in groups])
    kinds = np.concatenate([np.repeat(range(4), table) for _, table in groups])
    answers = np.array([[0.2, 0.8], [0.8, 0.2]])[np.isin(kinds, (1, 2)) * 1]
    scorer = Scorer(Outcome.of(None, ["no", "yes"]))
    return scorer.pooled(scorer.tally(Predictions(cases_of(sexes), 1 * (kinds < 2), answers)), K).as_json()


def test_no_small_count_of_errors_can_be_worked_out_from_the_rates():
    alike = {}
    for missed, mistaken in itertools.product(range(12), repeat=2):
        scores = with_errors(("F", (40 - missed, missed, 30 - mistaken, mistaken)))
        names = ("accuracy", "sensitivity", "specificity", "ppv", "npv", "precision", "recall", "f1")
        shown = [[scores[name], scores["intervals"][name], scores.get("withheld", {}).get(name)] for name in names]
        alike.setdefault(repr([shown, scores["confusion"]]), []).append((missed, mistaken))
        if any(0 < count < K for count in (missed, mistaken)):
            assert (
                scores["withheld"]["sensitivity"][0] <= 1 - missed / 40 <= scores["withheld"]["sensitivity"][1] + 1e-9
            )
        else:
            assert scores["sensitivity"] == (40 - missed) / 40
    for tables in alike.values():
        for counts in zip(*tables, strict=True):
            assert len(set(counts)) > 1 or not 0 < counts[0] < K


def test_a_small_cell_of_three_classes_does_not_follow_from_large_totals_of_errors():
    def shown(b_as_a):
        confusion = np.array([[40, 0, 0], [b_as_a, 40, 6], [6, 7, 40]])
        truth, predicted = np.indices(confusion.shape).reshape(2, -1).repeat(confusion.ravel(), axis=1)
        rows = Predictions(cases_of(["F"] * len(truth)), truth, 0.1 + 0.7 * np.eye(3)[predicted])
        scores = pooled(Scorer(Outcome.of(None, "abc")), rows, K).as_json()
        return [own["per_class"]["b"]["sensitivity"] for own in (scores, scores["by_sex"]["female"])]

    # Those of b that were missed, less those that were mistaken for c, are the cell.
    assert shown(2) == [None, None]
    assert shown(5) == [40 / 51] * 2


@pytest.mark.parametrize(("missed", "shown"), [(1, False), (5, True)])
def test_the_accuracy_by_confidence_does_not_give_a_withheld_accuracy_away(missed, shown):
    truth, predicted = np.repeat([[1, 1, 0, 0], [1, 0, 0, 1]], [40 - missed, missed, 24, 6], axis=1)
    rows = Predictions(cases_of([None] * 70), truth, 0.1 + 0.8 * np.eye(2)[predicted])
    counts = {"reliability": np.array([[70], [64 - missed], [63]]), "covered": 63, "unfamiliar": 0, "set members": 70}
    assert bool(reliability(counts, Settings(), pooled(Scorer(Outcome.of(None, "ab")), rows, K))) == shown


def test_two_patients_have_no_correlation_and_their_group_is_not_shared():
    truth = np.arange(20.0)[:, None]
    rows = Predictions(cases_of(["F"] * 2 + ["M"] * 6 + [None] * 12), truth, truth**1.1, 0 * truth)
    performance = Scorer(Outcome("y", targets={"y": (0, 30)})).of_rows({"": rows})
    assert [own["pearson"] is None for own in performance.as_json()["by_sex"].values()] == [True, False, False]
    assert list(performance.without_small_groups(K).groups["sex"]) == ["not known"]


def test_a_model_that_favours_one_class_does_not_look_calibrated_on_average():
    rows = classified([0.4, 0.3, 0.3], 1)
    rows = Predictions(rows.cases, rows.truth, special.softmax(np.log(rows.answers) + np.array([2, 0, 0]), axis=1))
    performance = Scorer(Outcome.of(None, ["DCM", "HCM", "NOR"])).of_rows({"": rows})
    assert "calibration_intercept" not in performance.as_json()
    intercepts = {row[0]: row[3][0] for row in page_tables(performance)["calibration by group"]}
    assert float(intercepts["Sex: female, DCM"]) < -1 < 1 < float(intercepts["Sex: female, HCM"])


def test_a_group_is_withheld_as_far_as_its_counts_are_small_and_another_with_it():
    many, unknown = ("M", (50, 10, 50, 10)), (None, (90, 20, 90, 20))

    def shown(women):
        groups = with_errors(("F", women), many, unknown)["by_sex"]
        assert groups["not known"]["sensitivity"] == 90 / 110
        return [[groups[sex][name] is not None for name in ("tested", "auc", "accuracy")] for sex in ("female", "male")]

    assert shown((10, 5, 10, 5)) == [[True, True, True]] * 2
    assert shown((10, 2, 10, 5)) == [[True, True, False]] * 2
    assert shown((2, 0, 10, 5)) == [[True, False, False]] * 2
    assert shown((2, 0, 1, 0)) == [[False, False, False]] * 2
