"""The batched circulation beside a loop over SciPy's `solve_ivp`, and personalising's time and error, on one thread."""

import time
from contextlib import suppress
from functools import partial
from itertools import product
from statistics import median

import numpy as np

from benchmarks.support.measure import in_turn
from flwr_cardio.errors import DataError, SettingsError
from flwr_cardio.parallel import blas
from flwr_cardio.physiology.circulation.indices import simulate_many
from flwr_cardio.physiology.circulation.model import simulate
from flwr_cardio.physiology.circulation.parameters import VARYING, Patients
from flwr_cardio.physiology.circulation.personalise import MEASUREMENT_ERROR, Vitals, personalise
from flwr_cardio.physiology.circulation.population import draw_population
from tools.support.circulation import curves, error, solve

PATIENTS, PEER_PATIENTS = 1000, 10
METHODS, TOLERANCES = ("RK23", "RK45", "LSODA"), (1e-3, 3e-4, 1e-4, 3e-5, 1e-5, 1e-6)
ACCURACY = 0.005
FITTED_PATIENTS = 100
MEASURED = ("systemic_systolic", "systemic_diastolic", "lv_edv", "lv_esv")
ESTIMATED = (
    *("cardiac_output", "lv_peak_pressure", "lv_stroke_work", "lv_edp"),
    *("systemic_resistance", "systemic_compliance", "stressed_volume", "lv_max_elastance"),
)


def run() -> dict[str, object]:
    blas().limit(limits=1)
    population = draw_population(PATIENTS, seed=0)
    values = {name: population[name] for name in VARYING}
    few = [{name: float(own[n]) for name, own in population.items()} for n in range(PEER_PATIENTS)]
    parameters = [{name: own[name] for name in VARYING} for own in few]
    references = list(map(solve, parameters))

    def loop(method: str, tolerance: float) -> list[object]:
        return [solve(own, method, tolerance) for own in parameters]

    # Each of SciPy's methods runs at the loosest tolerance that is accurate enough, and the quickest counts.
    peers, errors = (
        {},
        {"ours": max(error(curves(simulate(p), p, 0), r) for p, r in zip(parameters, references, strict=True))},
    )
    for method, tolerance in product(METHODS, TOLERANCES):
        # Too loose a tolerance never settles.
        with suppress(SettingsError):
            if method not in peers and (worst := max(map(error, loop(method, tolerance), references))) <= ACCURACY:
                peers[method], errors[method] = partial(loop, method, tolerance), worst
    seconds = in_turn({"ours": partial(simulate_many, values), **peers}, repeats=2)
    speeds = {name: (PATIENTS if name == "ours" else PEER_PATIENTS) / own for name, own in seconds.items()}
    fits = list(map(_personalise, few))
    return {
        "ratios": {"circulation": speeds["ours"] / max(speeds[method] for method in peers)},
        "patients_per_cpu_second": speeds,
        "largest_error_percent": {name: 100 * own for name, own in errors.items()},
        "personalise_seconds": {"median": median(fits), "slowest": max(fits)},
        "personalise_exact_inputs": _recovery(population, 0),
        "personalise_noisy_inputs": _recovery(population, MEASUREMENT_ERROR),
    }


def _recovery(population: Patients, noise: float) -> dict[str, object]:
    """How well the cuff and the LV's volumes, with this relative error, give back each patient's true values."""
    random, fits = np.random.default_rng(0), {}
    for n in range(FITTED_PATIENTS):
        systolic, diastolic, edv, esv = (population[name][n] * random.lognormal(0, noise) for name in MEASURED)
        with suppress(DataError):
            vitals = Vitals(systolic=systolic, diastolic=diastolic, heart_rate=population["heart_rate"][n])
            fit = personalise(vitals, (edv, esv))
            fits[n] = fit.indices | fit.parameters
    found: dict[str, object] = {"refused": FITTED_PATIENTS - len(fits)}
    for name in ESTIMATED:
        truth = population[name][list(fits)]
        value, low, high = np.transpose([(own[name].value, *own[name].interval) for own in fits.values()])
        inside = (low <= truth) & (truth <= high)
        found[name] = {"mape": 100 * np.abs(value / truth - 1).mean(), "percent_in_interval": 100 * inside.mean()}
    return found


def _personalise(own: dict[str, float]) -> float:
    """Wall time."""
    start = time.perf_counter()
    personalise(
        Vitals(systolic=own["systemic_systolic"], diastolic=own["systemic_diastolic"], heart_rate=own["heart_rate"]),
        (own["lv_edv"], own["lv_esv"]),
        (own["rv_edv"], own["rv_esv"]),
    )
    return time.perf_counter() - start
