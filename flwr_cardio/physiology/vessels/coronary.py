"""Fractional flow reserve and the instantaneous wave-free ratio of one coronary artery, and what to do about them."""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
from scipy.special import ndtri

from flwr_cardio.physiology.vessels.artery import Artery
from flwr_cardio.physiology.vessels.limits import check_range
from flwr_cardio.physiology.vessels.losses import DENSITY, PASCALS_PER_MMHG, Losses
from flwr_cardio.physiology.vessels.lumen import Floats

FFR_THRESHOLD = 0.80
IFR_SIGNIFICANT_BELOW = 0.86
IFR_NOT_SIGNIFICANT_ABOVE = 0.93

USUAL_PRESSURE = 90.0
VENOUS_PRESSURE = 5.0
HYPERAEMIC_VELOCITY = 0.35
"""m/s at the usual pressure, if the artery itself cost no pressure."""
FLOW_RESERVE = 2.78
# Late in diastole, over the means of the resting beat.
WAVE_FREE_FLOW = 1.35
WAVE_FREE_PRESSURE = 0.9
COVERAGE = 0.95
# Equally likely errors, in standard deviations.
_ERRORS = ndtri((np.arange(100) + 0.5) / 100)

Significance = Literal["significant", "not significant", "measure"]


@dataclass(frozen=True, kw_only=True)
class Conditions:
    pressure_mmhg: float = USUAL_PRESSURE
    """The mean in the aorta."""
    flow_ml_min: float | None = None
    """What the artery would take in under hyperaemia if it cost no pressure. By default it follows from the calibre."""
    radius_error_mm: float = 0.05
    """A standard deviation, as is the next."""
    flow_error_percent: float = 20.0

    def __post_init__(self) -> None:
        check_range("mean aortic pressure", self.pressure_mmhg, 40, 200, "mmHg")
        check_range("hyperaemic flow", self.flow_ml_min, 10, 1500, "ml/min")
        check_range("radius error", self.radius_error_mm, 0, 0.5, "mm")
        check_range("flow error", self.flow_error_percent, 0, 100, "percent")


@dataclass(frozen=True)
class Pullback:
    """A steady state. Over a whole beat inertia cancels, and late in diastole flow changes little."""

    flow: float
    aortic: float
    pressure: Floats

    @property
    def ratio(self) -> float:
        """Distal over aortic pressure, at the outlet."""
        return float(self.pressure[-1] / self.aortic)


def hybrid_rule(ifr: float) -> Significance:
    if ifr < IFR_SIGNIFICANT_BELOW:
        return "significant"
    return "not significant" if ifr > IFR_NOT_SIGNIFICANT_ABOVE else "measure"


def must_refer(ffr_interval: tuple[float, float]) -> bool:
    return ffr_interval[0] <= FFR_THRESHOLD <= ffr_interval[1]


def pullbacks(artery: Artery, conditions: Conditions) -> tuple[Pullback, Pullback]:
    """Under hyperaemia, for FFR, and at rest in the wave-free period, for iFR."""
    losses, bed = artery_losses(artery), _bed_resistance(artery, conditions)
    aortic = conditions.pressure_mmhg
    hyperaemic = float(_flow(losses, aortic, bed))
    # Autoregulation holds the resting flow, whatever the lesion and the pressure, until the bed is fully dilated.
    needed = (USUAL_PRESSURE - VENOUS_PRESSURE) / bed / FLOW_RESERVE * WAVE_FREE_FLOW
    diastolic = WAVE_FREE_PRESSURE * aortic
    resting = min(needed, float(_flow(losses, diastolic, bed)))
    return (
        Pullback(hyperaemic, aortic, aortic - losses.drop(hyperaemic)),
        Pullback(resting, diastolic, diastolic - losses.drop(resting)),
    )


def ffr_interval(artery: Artery, conditions: Conditions) -> tuple[float, float]:
    """The central 95% of FFR, if all radii share one normal error, and the bed's resistance has a log-normal one."""
    beds = _bed_resistance(artery, conditions) * np.exp(_ERRORS * conditions.flow_error_percent / 100)
    distal = []
    for error in _ERRORS * conditions.radius_error_mm:
        losses = artery_losses(replace(artery, lumen=artery.lumen.widened(error)))
        distal.append(VENOUS_PRESSURE + beds * _flow(losses, conditions.pressure_mmhg, beds))
    tail = (1 - COVERAGE) / 2
    low, high = np.quantile(distal, [tail, 1 - tail]) / conditions.pressure_mmhg
    return float(low), float(high)


def artery_losses(artery: Artery) -> Losses:
    """Blood arrives at the healthy velocity, so an ostial lesion must speed it up, as any other does.

    It cannot leave with more pressure than that: what ectasia at the outlet recovers is lost again beyond it.
    """
    losses = Losses.of(artery.lumen, artery.share)
    healthy, inlet = artery.healthy.area[0], artery.lumen.area[0]
    entry = DENSITY / 2 * (inlet**-2 - healthy**-2) / PASCALS_PER_MMHG
    return replace(losses, convective=np.maximum(losses.convective + entry, 0))


def healthy_velocity(artery: Artery, conditions: Conditions) -> float:
    """What takes the place of `HYPERAEMIC_VELOCITY` where the flow is given."""
    if conditions.flow_ml_min is None:
        return HYPERAEMIC_VELOCITY
    to_usual = (USUAL_PRESSURE - VENOUS_PRESSURE) / (conditions.pressure_mmhg - VENOUS_PRESSURE)
    return float(conditions.flow_ml_min / 60 / artery.healthy.area[0] * to_usual)


def _bed_resistance(artery: Artery, conditions: Conditions) -> float:
    """Of the fully dilated microcirculation, which does not depend on the lesions."""
    return float((USUAL_PRESSURE - VENOUS_PRESSURE) / (healthy_velocity(artery, conditions) * artery.healthy.area[0]))


def _flow(losses: Losses, aortic: float, bed: Floats | float) -> Floats:
    """The flow at which the artery and the bed together use up the pressure: the root of a quadratic."""
    linear, square = losses.viscous[-1] + bed, losses.convective[-1] + losses.expansion[-1]
    driving = aortic - VENOUS_PRESSURE
    return np.asarray(2 * driving / (linear + np.sqrt(linear**2 + 4 * square * driving)))
