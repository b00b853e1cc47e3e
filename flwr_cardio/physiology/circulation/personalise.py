"""The likeliest circulation that has a patient's cuff pressure, heart rate and ventricular volumes."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, Self

import numpy as np

from flwr_cardio.errors import DataError, SettingsError
from flwr_cardio.physiology.circulation.indices import INDICES, Loop, indices, loops
from flwr_cardio.physiology.circulation.model import Circuit
from flwr_cardio.physiology.circulation.parameters import (
    HEART_RATES,
    LATEST_PEAK,
    PARAMETERS,
    VARYING,
    Reals,
    patients,
)
from flwr_cardio.physiology.circulation.sensitivity import (
    EXACT,
    Linearised,
    gain,
    linearise,
    log_spreads,
    rows_of,
    verdict,
)

# The relative error that the intervals assume of each pressure and volume, as one standard deviation.
MEASUREMENT_ERROR = 0.05
PRESSURES, VOLUMES = (20, 300), (3, 1000)
# Of the end-systolic volume. One beat cannot tell it from the peak elastance; published models have 0.1 to 0.7.
DEAD_SHARE = 0.3
MOST_STEPS = 20
# After these, the search stops seeking a likelier fit and only closes the gap.
SEEKING_STEPS = 6
LONGEST_STEP = 1.0
MATCHED, SETTLED_ML = 2e-3, 0.05
# In standard deviations of the population.
STRANGEST_SCORE = 7
UNEQUAL_STROKES = 0.2
# In l/min and ml. Under 1% of the population lies beyond each.
HIGH_OUTPUT, SMALL_LV = 10, 60


@dataclass(frozen=True, kw_only=True)
class Vitals:
    systolic: float
    diastolic: float
    heart_rate: float

    def __post_init__(self) -> None:
        _check_pair("systolic and diastolic pressure", self.systolic, self.diastolic, PRESSURES, "mmHg")
        if not HEART_RATES[0] <= self.heart_rate <= HEART_RATES[1]:
            low, high = HEART_RATES
            raise DataError(
                f"A heart rate of {self.heart_rate:g} is not possible. Give {low} to {high} beats a minute."
            )

    @classmethod
    def parse(cls, pressure: str, heart_rate: float | str) -> Self:
        """`pressure` is written as `120/80`."""
        number = r"\s*(\d+(?:[.,]\d+)?)\s*"
        if not (cuff := re.fullmatch(rf"{number}/{number}(?:mm ?hg)?\s*", pressure.lower())):
            raise DataError("The cuff pressure cannot be read. Write systolic over diastolic in mmHg, as 120/80.")
        if not (rate := re.fullmatch(rf"{number}(?:bpm|/min)?\s*", str(heart_rate).lower())):
            raise DataError("The heart rate cannot be read. Write it as a number of beats a minute, such as 70.")
        systolic, diastolic, beats = (float(text.replace(",", ".")) for text in (*cuff.groups(), rate[1]))
        return cls(systolic=systolic, diastolic=diastolic, heart_rate=beats)


@dataclass(frozen=True)
class FittedValue:
    value: float
    interval: tuple[float, float]
    """95%, linearised, for patients like the synthetic population, measured with `MEASUREMENT_ERROR`."""
    identified: Literal["yes", "partly", "no"]
    """Whether exact measurements would fix it. If not, value and interval are largely assumptions."""


@dataclass(frozen=True)
class Personalised:
    measured: dict[str, float]
    """The indices that were matched."""
    parameters: dict[str, FittedValue]
    """Those that were fitted."""
    fixed: dict[str, float]
    indices: dict[str, FittedValue]
    loops: dict[str, Loop]
    """Of `lv` and `rv`."""
    warnings: list[str]


def personalise(
    vitals: Vitals,
    lv: tuple[float, float],
    rv: tuple[float, float] | None = None,
    known: Mapping[str, float] | None = None,
) -> Personalised:
    """`lv` and `rv` are end-diastolic and end-systolic volumes in ml. `known` fixes parameters, such as a valve's area.

    Both ventricles of a closed loop pump the same, so the RV's end-systolic volume serves only as a check.
    """
    known = dict(known or {})
    if "heart_rate" in known:
        raise SettingsError("The heart rate is a measurement. Give it as that, not as a parameter.")
    _check_pair("LV end-diastolic and end-systolic volume", *lv, VOLUMES, "ml")
    measured = {"systemic_systolic": vitals.systolic, "systemic_diastolic": vitals.diastolic}
    measured |= {"lv_edv": lv[0], "lv_esv": lv[1]}
    if rv:
        _check_pair("RV end-diastolic and end-systolic volume", *rv, VOLUMES, "ml")
        if rv[0] <= lv[0] - lv[1] and not any(known.get(f"{valve}_leak") for valve in ("mitral", "aortic")):
            raise DataError(
                "The LV ejects more than the RV holds. Check the volumes, or give a leaking valve's orifice."
            )
        measured["rv_edv"] = rv[0]
    known["heart_rate"] = vitals.heart_rate
    free = [name for name in VARYING if name not in known]
    if len(free) < len(measured):
        raise SettingsError("Too many parameters are fixed to fit the measurements. Leave some out.")
    assumed = {name: float(own[0]) for name, own in patients(known).items()} | {"lv_dead_volume": DEAD_SHARE * lv[1]}
    values, near = _fit(measured, assumed | known, free)

    slopes, spreads = near.slopes[rows_of(list(measured))], log_spreads(free)
    offsets = np.array([np.log(PARAMETERS[name].range).mean() - np.log(assumed[name]) for name in free]) / spreads
    found = {name: float(own[0]) for name, own in indices(near.beat).items()}
    return Personalised(
        measured,
        _estimates({name: values[name] for name in free}, np.diag(spreads), slopes, offsets),
        {name: value for name, value in values.items() if name not in free},
        _estimates({name: found[name] for name in INDICES}, near.slopes, slopes, offsets),
        loops(near.beat),
        list(_doubts(found, rv)),
    )


def _fit(
    measured: Mapping[str, float], given: dict[str, float], free: Sequence[str]
) -> tuple[dict[str, float], Linearised]:
    """Gauss-Newton, in which each step also moves the beat towards periodicity, and so costs a single beat.

    `given` holds assumed values for the free parameters, from which they move as little as the measurements allow.
    """
    centres, spreads = np.log([given[name] for name in free]), log_spreads(free)
    latest = LATEST_PEAK * 60 / given["heart_rate"]
    highest = (np.log([latest if name.endswith("peak_time") else np.inf for name in free]) - centres) / spreads
    guess = given | _first_guess(measured, given["heart_rate"])
    scores = ((np.log([guess[name] for name in free]) - centres) / spreads).clip(-STRANGEST_SCORE, STRANGEST_SCORE)
    rows, wanted, start = rows_of(list(measured)), np.log(list(measured.values())), None
    for step in range(MOST_STEPS):
        values = given | dict(zip(free, np.exp(centres + spreads * scores).tolist(), strict=True))
        if np.abs(scores).max() > STRANGEST_SCORE:
            break
        if start is None:
            start = Circuit({name: np.array([value]) for name, value in values.items()}).first_guess()[:, 0]
        near = linearise(values, free, start)
        missed, slopes = wanted - near.logs[rows], near.slopes[rows]
        if step > SEEKING_STEPS and np.abs(missed).max() < MATCHED and near.drift_ml < SETTLED_ML:
            return values, near
        home = -scores if step < SEEKING_STEPS else np.zeros_like(scores)
        change = home + gain(slopes, EXACT) @ (missed - slopes @ home)
        change = np.minimum(scores + change / max(1, np.abs(change).max() / LONGEST_STEP), highest) - scores
        scores, start = scores + change, np.maximum(near.start + near.start_slopes @ change, start / 4)
    raise DataError(
        "No plausible circulation has these volumes, pressures and heart rate together. Check them and their units."
    )


def _first_guess(measured: Mapping[str, float], heart_rate: float) -> dict[str, float]:
    systolic, diastolic, edv, esv = list(measured.values())[:4]
    dead, stroke = DEAD_SHARE * esv, edv - esv
    return {
        "lv_max_elastance": 0.9 * systolic / (esv - dead),
        "lv_min_elastance": 12 / (edv - dead),
        "rv_min_elastance": 4 / stroke,
        "systemic_resistance": (systolic + diastolic) / 2 / (stroke * heart_rate / 60),
        "systemic_compliance": 0.8 * stroke / (systolic - diastolic),
    }


def _estimates(
    values: Mapping[str, float], slopes: Reals, measured_slopes: Reals, offsets: Reals
) -> dict[str, FittedValue]:
    """`slopes` are of the values' logarithms, and `offsets` are the population's mean scores less the assumed ones.

    The fit follows the measurements exactly, so their errors pass into it whole. What they do not see stays as
    assumed, and errs by the population's spread and by its distance from the assumption.
    """
    by_measurement = slopes @ gain(measured_slopes, EXACT)
    unseen = slopes - by_measurement @ measured_slopes
    left = np.hypot(np.linalg.norm(unseen, axis=1), unseen @ offsets)
    deviations = np.hypot(left, MEASUREMENT_ERROR * np.linalg.norm(by_measurement, axis=1))
    factors = np.exp((1.96 * deviations).clip(max=10)).tolist()
    shares = left / np.linalg.norm(slopes, axis=1).clip(min=1e-300)
    return {
        name: FittedValue(value, (value / factor, value * factor), verdict(share))
        for (name, value), factor, share in zip(values.items(), factors, shares, strict=True)
    }


def _doubts(found: Mapping[str, float], rv: tuple[float, float] | None) -> Iterator[str]:
    stroke = found["rv_edv"] - found["rv_esv"]
    if rv and abs(rv[0] - rv[1] - stroke) > UNEQUAL_STROKES * stroke:
        yield (
            f"The RV's stroke volume is measured as {rv[0] - rv[1]:.0f} ml, but the LV's implies {stroke:.0f}. A valve "
            "may leak, there may be a shunt, or a contour may be wrong. The fit follows the LV."
        )
    if found["cardiac_output"] > HIGH_OUTPUT:
        yield (
            f"An output of {found['cardiac_output']:.1f} l/min is rare at rest. If the mitral or aortic valve leaks "
            "more than was allowed for, the true output is lower and the systemic resistance higher."
        )
    if found["lv_edv"] < SMALL_LV:
        yield "The LV is small for an adult. The assumptions and intervals are an adult's, and do not hold for a child."


def _check_pair(name: str, high: float, low: float, limits: tuple[int, int], unit: str) -> None:
    if not limits[0] <= low < high <= limits[1]:
        raise DataError(
            f"The {name} cannot be {high:g} and {low:g}. Give them in {unit}, from {limits[0]} to {limits[1]}, with "
            "the first above the second."
        )
