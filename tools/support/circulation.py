"""The circulation written out again for one patient, in plain floats, for SciPy's integrators."""

import math
from collections.abc import Callable, Mapping

import numpy as np
from scipy import integrate, optimize

from flwr_cardio.physiology.circulation.model import Beat, Circuit, settle
from flwr_cardio.physiology.circulation.parameters import Reals, patients

PHASES = np.linspace(0, 1, 101)


def _hill(time: float) -> float:
    return (time / 0.303) ** 1.32 / (1 + (time / 0.303) ** 1.32) / (1 + (time / 0.508) ** 21.9)


PEAK_TIME = float(optimize.minimize_scalar(lambda time: -_hill(time), bounds=(0.3, 0.6)).x)
PEAK = _hill(PEAK_TIME)


def _valve(drop: float, resistance: float, area: float, leak: float) -> float:
    orifice = area if drop > 0 else leak
    if not orifice:
        return 0.0
    loss = 4e-4 / orifice**2
    return math.copysign((math.sqrt(resistance**2 + 4 * loss * abs(drop)) - resistance) / (2 * loss), drop)


def equations(p: Mapping[str, float]) -> tuple[Callable[..., list[float]], Callable[..., list[float]]]:
    """The pressures, and the rates of change, at a time and eight stressed volumes."""
    rate = p["heart_rate"] / 60
    body, lung = (p[f"{bed}_resistance"] / (1 + p[f"{bed}_ratio"]) for bed in ("systemic", "pulmonary"))

    def pressures(time: float, volumes: Reals) -> list[float]:
        la, lv, artery, vein, ra, rv, lung_artery, lung_vein = volumes.tolist()
        since = (time * rate - 0.8) % 1
        atrial = 0.05 * (1 - math.cos(2 * math.pi * since / 0.34)) if since < 0.34 else 0
        left = _hill(PEAK_TIME * time / p["lv_peak_time"]) / PEAK
        right = _hill(PEAK_TIME * time / p["rv_peak_time"]) / PEAK
        return [
            la * (p["la_elastance"] + atrial),
            lv * (left * p["lv_max_elastance"] + (1 - left) * p["lv_min_elastance"]),
            artery / p["systemic_compliance"],
            vein / p["systemic_vein_compliance"],
            ra * (p["ra_elastance"] + atrial),
            rv * (right * p["rv_max_elastance"] + (1 - right) * p["rv_min_elastance"]),
            lung_artery / p["pulmonary_compliance"],
            lung_vein / p["pulmonary_vein_compliance"],
        ]

    def rates(time: float, volumes: Reals) -> list[float]:
        la, lv, artery, vein, ra, rv, lung_artery, lung_vein = pressures(time, volumes)
        flows = [
            _valve(la - lv, 0.0075, p["mitral_area"], p["mitral_leak"]),
            _valve(lv - artery, 0.0075 + body * p["systemic_ratio"], p["aortic_area"], p["aortic_leak"]),
            (artery - vein) / body,
            (vein - ra) / 0.075,
            _valve(ra - rv, 0.0075, p["tricuspid_area"], p["tricuspid_leak"]),
            _valve(rv - lung_artery, 0.0075 + lung * p["pulmonary_ratio"], p["pulmonary_area"], p["pulmonary_leak"]),
            (lung_artery - lung_vein) / lung,
            (lung_vein - la) / 0.006,
        ]
        return [flows[n - 1] - flows[n] for n in range(8)]

    return pressures, rates


def solve(values: Mapping[str, float], method: str = "LSODA", tolerance: float = 1e-8) -> Reals:
    """Stressed volumes and pressures, as (2, phase, compartment). It gets our first guess and our `settle`."""
    complete = patients(values)
    pressures, rates = equations({name: float(own[0]) for name, own in complete.items()})
    times = PHASES * 60 / complete["heart_rate"][0]

    def beat(start: Reals) -> Reals:
        path = integrate.solve_ivp(rates, (0, times[-1]), start[:, 0], method, times, rtol=tolerance, atol=tolerance)
        return path.y.T[..., None]

    volumes = settle(beat, Circuit(complete).first_guess(), max(1e-4, 300 * tolerance))[..., 0]
    return np.array([volumes, list(map(pressures, times.tolist(), volumes))])


def curves(beat: Beat, values: Mapping[str, Reals | float], patient: int) -> Reals:
    """Ours, as `solve` gives them."""
    ours = np.array([beat.volumes - Circuit(patients(values)).dead, beat.pressures])[..., patient]
    return np.apply_along_axis(lambda curve: np.interp(PHASES, np.linspace(0, 1, len(curve)), curve), 1, ours)


def error(found: Reals, reference: Reals) -> float:
    """The largest gap in any volume or pressure, as a share of that curve's peak."""
    return float((np.abs(found - reference).max(axis=1) / reference.max(axis=1)).max())
