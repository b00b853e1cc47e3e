import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import logit, softmax

from flwr_cardio.privacy.accounting import Mechanism
from flwr_cardio.privacy.randomness import SeededRandomness
from flwr_cardio.privacy.sums import noisy_sums
from flwr_cardio.settings import ReferralSettings
from flwr_cardio.uncertainty.assessment import assess, count_for_assessment
from flwr_cardio.uncertainty.calibration import NOISE_VARIANCE, Calibration, calibration_rows, mean_by_patient
from flwr_cardio.uncertainty.referral import Oddity, judge, with_problems

CLASSES = ("a", "b", "c")


def patients(count, seed=0, temperature=1.0):
    """Logits, classes drawn from their softmax at `temperature`, and surprises."""
    random = np.random.default_rng(seed)
    logits = random.normal(0, 1.5, (count, 3))
    return logits, (logits / temperature + random.gumbel(size=logits.shape)).argmax(1), random.gamma(30, 0.7, count)


def fit(cohort, **settings):
    rows = calibration_rows(*cohort, private=False)
    return Calibration.fit({name: values.sum(0) for name, values in rows.items()}, ReferralSettings(**settings))


def true_probabilities(cohort):
    return softmax(cohort[0], axis=1)[np.arange(len(cohort[1])), cohort[1]]


@given(st.integers(19, 300), st.sampled_from([5, 10, 20]))
def test_thresholds_are_those_of_split_conformal_prediction_to_within_a_bin(count, percent):
    cohort = patients(count, seed=count)
    calibration = fit(cohort, coverage=1 - percent / 100, false_alarms=percent / 100)
    rank = percent * (count + 1) // 100
    assert 0 <= logit(np.sort(true_probabilities(cohort))[rank - 1]) - logit(calibration.least_probability) < 0.051
    assert 1 < calibration.most_surprise / np.sort(cohort[2])[-rank] < 1.012


def test_sets_cover_as_promised_on_average():
    unseen = true_probabilities(patients(5000, seed=1000))
    coverage = np.mean([np.mean(unseen >= fit(patients(39, seed)).least_probability) for seed in range(200)])
    assert 0.895 < coverage < 0.915


@pytest.mark.parametrize("temperature", [0.5, 1, 2])
def test_the_temperature_is_found(temperature):
    assert fit(patients(3000, temperature=temperature)).temperature == pytest.approx(temperature, rel=0.01)


@pytest.mark.parametrize("count", [0, 8])
def test_too_few_patients_rule_nothing_out(count):
    verdict = judge(CLASSES, fit(patients(count)), np.array([9.0, 0, 0]), Oddity(15, ""))
    assert (verdict.decision, verdict.prediction_set) == ("refer", ["a", "b", "c"])
    assert "too few patients" in verdict.reason


def test_one_failed_study_among_few_does_not_switch_the_check_off():
    logits, truth, surprises = patients(12)
    surprises[0] = 1e4
    assert fit((logits, truth, surprises)).most_surprise < 100


def test_a_patient_counts_once_however_many_studies_they_have():
    assert mean_by_patient(np.array([[1, 0], [0, 1], [1, 0]]), ["x", "y", "y"]).tolist() == [[1, 0], [0.5, 0.5]]


def private_sums(rows, noise, seed=0):
    randomness = SeededRandomness(torch.Generator().manual_seed(seed))
    return noisy_sums(rows, Mechanism(noise=noise, rate=1, steps=1), randomness)


@pytest.mark.parametrize(("count", "most"), [(30, 1), (5000, 0.96)])
def test_noise_errs_towards_larger_sets(count, most):
    unseen, coverage = true_probabilities(patients(5000, seed=1000)), []
    for seed in range(10):
        sums, variance = private_sums(calibration_rows(*patients(count, seed), private=True), 3, seed)
        calibration = Calibration.fit(sums | {NOISE_VARIANCE: variance}, ReferralSettings())
        coverage.append(np.mean(unseen >= calibration.least_probability))
    assert 0.9 <= min(coverage) <= max(coverage) <= most


@pytest.mark.parametrize("odd", [1e6, np.nan, np.inf])
def test_the_noise_matches_what_one_patient_can_change(odd):
    rows = {"a": np.full((2, 4000), [[0.001], [odd]]), "b": np.full((2, 2, 2000), [[[0.001]], [[odd]]])}
    (with_them, variance), (without, _) = (private_sums({n: a[:k] for n, a in rows.items()}, 2) for k in (2, 1))
    moved = np.linalg.norm([(with_them[name] - without[name]).ravel() for name in rows])
    # The noisy sums are rounded.
    assert 2 * moved <= math.sqrt(variance) + 1e-4
    assert without["b"].var() == pytest.approx(variance, rel=0.1)


def test_the_counts_agree_with_judging_each_study():
    calibration, cohort = fit(patients(60)), patients(300, seed=1)
    totals = assess(count_for_assessment(*cohort), calibration)
    verdicts = [judge(CLASSES, calibration, logits, Oddity(0, "")) for logits in cohort[0]]
    assert totals["covered"] == sum(CLASSES[t] in v.prediction_set for t, v in zip(cohort[1], verdicts, strict=True))
    assert totals["set members"] == sum(len(verdict.prediction_set) for verdict in verdicts)
    assert totals["unfamiliar"] == np.sum(cohort[2] >= calibration.most_surprise) > 0
    right = np.sum(cohort[0].argmax(1) == cohort[1])
    assert totals["reliability"].sum(1) == pytest.approx(
        [300, right, sum(max(v.probabilities.values()) for v in verdicts)]
    )


@pytest.mark.parametrize(
    ("probabilities", "least", "surprise", "possible", "reason"),
    [
        ((0.05, 0.9, 0.05), 0.3, 20, "b", "only b remains"),
        ((0.4, 0.5, 0.1), 0.3, 20, "ba", "cannot tell b and a apart"),
        ((0.4, 0.5, 0.1), 0.6, 20, "", "No diagnosis"),
        ((0.2, 0.7, 0.1), 0.3, 20, "b", "under 80%"),
        ((0.001, 0.998, 0.001), 0.3, 40, "bac", "odd"),
        ((0.001, 0.998, 0.001), 0.3, math.nan, "bac", "odd"),
    ],
)
def test_only_one_confident_class_of_a_familiar_study_is_accepted(probabilities, least, surprise, possible, reason):
    calibration = Calibration(
        settings=ReferralSettings(), patients=50, temperature=1, least_probability=least, most_surprise=30
    )
    verdict = judge(CLASSES, calibration, np.log(probabilities), Oddity(surprise, "odd"))
    assert (verdict.label, verdict.prediction_set) == ("b", list(possible))
    assert reason in verdict.reason
    assert (verdict.decision == "accept") == ("remains" in reason)
    assert (verdict.uncertainty.distribution >= 0.5) == verdict.uncertainty.unfamiliar == (reason == "odd")
    assert verdict.probabilities["b"] < 0.5 or reason != "odd"
    assert with_problems(verdict, ["Flawed."], misleading=False).decision == "refer"


def test_model_uncertainty_is_disagreement_and_not_overlap():
    def doubt(draws):
        return judge("ab", None, np.zeros(2), Oddity(0, ""), np.array(draws, float)).uncertainty

    assert (doubt([[0, 0], [0, 0]]).data, doubt([[0, 0], [0, 0]]).model) == pytest.approx((1, 0))
    assert doubt([[30, 0], [0, 30]]).model == pytest.approx(1)
