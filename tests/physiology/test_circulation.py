"""The circulation against SciPy, textbooks and its own inverse."""

import numpy as np
import pytest

from flwr_cardio.errors import CardioError
from flwr_cardio.physiology.circulation.indices import indices, simulate_many
from flwr_cardio.physiology.circulation.model import Circuit, simulate
from flwr_cardio.physiology.circulation.parameters import CONDITIONS, PARAMETERS, VARYING, patients
from flwr_cardio.physiology.circulation.personalise import Vitals, personalise
from flwr_cardio.physiology.circulation.population import INPUTS, TARGETS, draw_population
from flwr_cardio.physiology.circulation.sensitivity import linearise, log_spreads, rows_of
from simulations.circulation import spread_left_by_inputs
from tools.support.circulation import curves, error, solve

VITALS = Vitals(systolic=120, diastolic=80, heart_rate=70)
ILL = {name: [own.get(name, p.healthy) for own in CONDITIONS.values()] for name, p in PARAMETERS.items()}


@pytest.fixture(scope="module")
def beat():
    return simulate(ILL)


def test_blood_is_conserved_and_the_beat_repeats(beat):
    circuit = Circuit(patients(ILL))
    stressed = beat.volumes - circuit.dead
    np.testing.assert_allclose(stressed.sum(axis=1), 800, rtol=1e-11)
    integrate, later = circuit.integrator(circuit.steps()), stressed
    for _ in range(10):
        later = integrate(later[-1])
    np.testing.assert_allclose(later, stressed, atol=0.02)


@pytest.mark.parametrize(
    "values",
    [
        {},
        {"aortic_area": 0.8, "mitral_leak": 0.4, "heart_rate": 45},
        {"rv_max_elastance": 3.3, "pulmonary_ratio": 0.04},
    ],
)
def test_it_agrees_with_scipy(values):
    assert error(curves(simulate(values), values, 0), solve(values, tolerance=1e-7)) < 0.005


def test_a_healthy_adult_has_textbook_values(beat):
    found = indices(beat)
    normal = {
        "systemic_systolic": (105, 130),
        "systemic_diastolic": (65, 85),
        "systemic_mean": (70, 100),
        "cardiac_output": (4.5, 6.5),
        "lv_edv": (110, 150),
        "lv_ejection_fraction": (55, 68),
        "lv_atrial_pressure": (4, 12),
        "rv_atrial_pressure": (2, 6),
        "pulmonary_systolic": (20, 30),
        "pulmonary_diastolic": (8, 12),
    }
    assert {name: found[name][0] for name, (low, high) in normal.items() if not low < found[name][0] < high} == {}
    assert found["cardiac_output"][0] == pytest.approx((found["lv_edv"] - found["lv_esv"])[0] * 70 / 1000, rel=1e-3)


@pytest.mark.parametrize(
    ("condition", "higher", "lower"),
    [
        ("dilated", ["lv_edv", "lv_esv", "lv_edp"], ["lv_ejection_fraction", "lv_stroke_work"]),
        ("hypertrophic", ["lv_edp", "lv_ejection_fraction"], ["lv_edv", "lv_esv", "cardiac_output"]),
        ("aortic-stenosis", ["lv_peak_pressure", "lv_esv", "lv_ejection_time", "lv_stroke_work"], ["lv_peak_outflow"]),
        ("aortic-regurgitation", ["lv_edv", "lv_edp", "lv_stroke_work"], ["systemic_diastolic", "cardiac_output"]),
        ("mitral-stenosis", ["lv_atrial_pressure", "pulmonary_mean"], ["lv_edv", "lv_edp", "cardiac_output"]),
        (
            "mitral-regurgitation",
            ["lv_edv", "lv_atrial_pressure", "lv_ejection_fraction"],
            ["lv_esv", "cardiac_output"],
        ),
    ],
)
def test_disease_changes_the_loop_in_the_known_directions(beat, condition, higher, lower):
    ratios = {name: own[list(CONDITIONS).index(condition)] / own[0] for name, own in indices(beat).items()}
    assert [name for name in higher if ratios[name] < 1.05] + [name for name in lower if ratios[name] > 0.95] == []


def test_slopes_from_one_beat_are_those_of_the_periodic_state(beat):
    values = {name: own[0] for name, own in ILL.items()}
    free, measured = ["stressed_volume", "lv_min_elastance"], ["lv_edv", "systemic_systolic", "rv_ejection_time"]
    start = (beat.volumes[0] - Circuit(patients(ILL)).dead)[:, 0]
    nudges = np.exp(0.05 * log_spreads(free)[:, None] * np.array([[1, 0, -1, 0], [0, 1, 0, -1]]))
    found = simulate_many({name: values[name] * own for name, own in zip(free, nudges, strict=True)})
    logs = np.log([found[name] for name in measured])
    slopes = linearise(values, free, start).slopes[rows_of(measured)]
    np.testing.assert_allclose(slopes, (logs[:, :2] - logs[:, 2:]) / 0.1, atol=0.003)


@pytest.mark.parametrize(
    ("vitals", "lv", "rv", "known"),
    [
        (VITALS, (140, 55), (150, 65), {}),
        (Vitals(systolic=100, diastolic=65, heart_rate=110), (350, 300), None, {"mitral_leak": 0.2}),
        (Vitals(systolic=170, diastolic=95, heart_rate=50), (85, 15), None, {"aortic_area": 1}),
    ],
)
def test_a_personalised_heart_gives_the_measurements_when_simulated_afresh(vitals, lv, rv, known):
    fit = personalise(vitals, lv, rv, known)
    assert fit.fixed.items() >= known.items()
    found = simulate_many(fit.fixed | {name: own.value for name, own in fit.parameters.items()})
    names = ["systemic_systolic", "systemic_diastolic", "lv_edv", "lv_esv"] + ["rv_edv"] * bool(rv)
    wanted = [vitals.systolic, vitals.diastolic, *lv, *(rv or ())[:1]]
    np.testing.assert_allclose([found[name][0] for name in names], wanted, rtol=0.005)
    assert not fit.warnings
    # With healthy valves the output is the stroke volume times the rate, whose error follows from the volumes' 5%.
    if not known:
        output, error = fit.indices["cardiac_output"], 0.05 * np.hypot(*lv) / (lv[0] - lv[1])
        assert np.log(output.interval[1] / output.value) == pytest.approx(1.96 * error, rel=0.02)


def test_what_is_called_unidentified_can_change_without_changing_the_measurements():
    fit = personalise(VITALS, (140, 55), (140, 100))
    assert "stroke volume" in fit.warnings[0]
    assert fit.indices["lv_stroke_work"].identified == "yes"
    other = {"lv_dead_volume": 35, "lv_peak_time": 0.26, "pulmonary_compliance": 7, "pulmonary_resistance": 0.2}
    assert {fit.parameters[name].identified for name in other} == {fit.indices["pulmonary_mean"].identified} == {"no"}
    twin = personalise(VITALS, (140, 55), (140, 100), other)
    low, high = fit.indices["lv_stroke_work"].interval
    assert high / 2 < low < twin.indices["lv_stroke_work"].value < high


def test_the_population_spans_its_ranges_and_its_inputs_identify_the_targets():
    population = draw_population(100, seed=0)
    alike = np.corrcoef(*(np.log([population[name] for name in names]) for names in (TARGETS, INPUTS)))
    assert np.abs(alike[: len(TARGETS), len(TARGETS) :]).max() < 0.97
    spreads = np.log([population[name] for name in TARGETS]).std(axis=1)
    assert (spreads > 0.8 * log_spreads(TARGETS)).all()
    again = simulate_many({name: population[name][:3] for name in VARYING})
    np.testing.assert_allclose(again["lv_esv"], population["lv_esv"][:3], rtol=1e-3)
    assert spread_left_by_inputs({name: own[:3] for name, own in population.items()})["systemic_resistance"] < 0.05


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda: simulate({"aortic_aria": 1}), "Did you mean `aortic_area`"),
        (lambda: simulate({"systemic_resistance": [1, -1]}), "cannot be -1"),
        (lambda: simulate({"heart_rate": np.nan}), "cannot be nan"),
        (lambda: simulate({"lv_max_elastance": 0.05}), "above its minimum"),
        (lambda: simulate({"heart_rate": 150, "lv_peak_time": 0.4}), "no time to fill"),
        (lambda: Vitals.parse("80/120", 70), "first above the second"),
        (lambda: Vitals.parse("16/10", 70), "in mmHg"),
        (lambda: Vitals.parse("120", 70), "as 120/80"),
        (lambda: Vitals.parse("120/80", 1.2), "beats a minute"),
        (lambda: personalise(VITALS, (0.14, 0.055)), "in ml"),
        (lambda: personalise(VITALS, (900, 10)), "No plausible circulation"),
        (lambda: personalise(VITALS, (140, 55), (50, 20)), "more than the RV holds"),
    ],
)
def test_what_is_not_physical_is_refused(attempt, message):
    with pytest.raises(CardioError, match=message):
        attempt()
