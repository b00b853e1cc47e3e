"""The pressure drop across an aortic coarctation, over a beat, before and after a virtual stent.

The heart ejects into the upper body's Windkessel, and the profile leads from there to the lower body's.
"""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import circulant
from scipy.optimize import least_squares

from flwr_cardio.errors import DataError, SettingsError
from flwr_cardio.physiology.vessels.limits import check_range
from flwr_cardio.physiology.vessels.losses import Losses
from flwr_cardio.physiology.vessels.lumen import Floats, Lumen
from flwr_cardio.physiology.vessels.profile import Calibre

AORTA = Calibre("an aorta", widest_diameter_mm=(4, 70), length_mm=(10, 700))
PEAK_TO_PEAK_THRESHOLD = 20.0
ADULT_OUTPUT = 5.0
"""l/min"""
DESCENDING_SHARE = 0.66
"""Of the cardiac output, where nothing obstructs it."""
LEAST_DESCENDING_SHARE = 0.5
"""What a measured flow lacks of this, it is taken to leave to collaterals."""
DESCENDING_VELOCITY = 0.2
"""m/s over the beat, by which a child's cardiac output follows from its aorta."""
PROXIMAL_SECONDS = 0.055
"""A Windkessel's proximal resistance times its compliance."""
INSTANTS = 192
# Of the arm's mean pressure. No lower body lives on less.
LEAST_DISTAL_SHARE = 0.25
# A lumen within this share of the stent's diameter needs no stent.
OPEN = 0.95
MOST_OVERSIZE = 1.5
# How far a stent reaches past either end of the narrowing.
LANDING_MM = 3


@dataclass(frozen=True, kw_only=True)
class Patient:
    systolic_mmhg: float = 120.0
    """In the right arm, as is the next."""
    diastolic_mmhg: float = 80.0
    heart_rate: float = 70.0
    cardiac_output_l_min: float | None = None
    flow_l_min: float | None = None
    """The mean through the coarctation, if measured."""

    def __post_init__(self) -> None:
        check_range("systolic pressure", self.systolic_mmhg, 50, 280, "mmHg")
        check_range("diastolic pressure", self.diastolic_mmhg, 20, self.systolic_mmhg - 10, "mmHg")
        check_range("heart rate", self.heart_rate, 30, 200, "beats a minute")
        check_range("cardiac output", self.cardiac_output_l_min, 0.2, 30, "l/min")
        check_range("flow through the coarctation", self.flow_l_min, 0.05, 25, "l/min")
        if self.flow_l_min and self.cardiac_output_l_min and self.flow_l_min > 0.9 * self.cardiac_output_l_min:
            raise SettingsError("The flow through the coarctation leaves the upper body under a tenth. Check both.")


@dataclass(frozen=True)
class Stent:
    diameter_mm: float
    start_mm: float
    end_mm: float

    def placed_in(self, lumen: Lumen) -> Lumen:
        """It opens fully, and narrows nothing."""
        inside = (lumen.distance >= self.start_mm) & (lumen.distance <= self.end_mm)
        return Lumen(lumen.distance, np.maximum(lumen.radius, inside * self.diameter_mm / 2))


@dataclass(frozen=True)
class Body:
    """All that a stent leaves as it was."""

    heart_rate: float
    cardiac_output: float
    compliance: float
    """Of each of the two Windkessels, in ml/mmHg."""
    upper_resistance: float
    """Distal, in mmHg s/ml, as is the next."""
    lower_resistance: float
    collaterals: float = 0.0
    """The conductance from the inlet to the outlet, past the lumen, in ml/(mmHg s)."""

    @property
    def period(self) -> float:
        return 60 / self.heart_rate

    def ejection(self, seconds: Floats) -> Floats:
        """Half a sine, which shortens as the heart beats faster."""
        lasts = max(0.413 - 0.0017 * self.heart_rate, 0.16)
        peak = np.pi / 2 * self.cardiac_output * self.period / lasts
        return np.asarray(peak * np.sin(np.pi * np.minimum(seconds % self.period / lasts, 1)))


@dataclass(frozen=True)
class AorticBeat:
    lumen: Lumen
    seconds: Floats
    flow: Floats
    pressure: Floats
    """(instant, point)"""

    @property
    def peak_to_peak(self) -> float:
        """None is left where the pulse grows on its way, as it does in an open aorta."""
        return max(float(self.pressure[:, 0].max() - self.pressure[:, -1].max()), 0.0)


def beat(lumen: Lumen, body: Body) -> AorticBeat:
    losses = Losses.of(lumen)
    flow, acceleration, inlet, _ = _periodic_state(losses, body)
    return AorticBeat(lumen, _instants(body), flow, inlet[:, None] - losses.drop(flow, acceleration))


def fit_body(lumen: Lumen, patient: Patient) -> Body:
    """The body that gives the arm's pressures, and the measured flow or else the usual ratio of resistances."""
    output, measured = _cardiac_output(lumen, patient), (patient.flow_l_min or 0) / 0.06
    tight = 2 * lumen.radius.min() < aortic_diameter(lumen) / 2
    bypassing = max(LEAST_DESCENDING_SHARE * output - measured, 0) if measured and tight else 0
    losses, cuff = Losses.of(lumen), np.array([patient.systolic_mmhg, patient.diastolic_mmhg])

    def body(logs: Floats) -> Body:
        return Body(patient.heart_rate, output, *np.exp(logs).tolist())

    def misfit(logs: Floats) -> Floats:
        trial = body(logs)
        flow, _, inlet, bypass = _periodic_state(losses, trial)
        if measured:
            split = flow.mean() / measured
        else:
            proximal = PROXIMAL_SECONDS / trial.compliance
            upper, lower = trial.upper_resistance + proximal, trial.lower_resistance + proximal
            split = upper / (upper + lower) / DESCENDING_SHARE
        ratios = [inlet.max() / cuff[0], inlet.min() / cuff[1], split]
        return np.asarray(np.subtract([*ratios, bypass / bypassing] if bypassing else ratios, 1))

    resistance, stroke = cuff.mean() / output, output * 60 / patient.heart_rate
    guess = np.log([stroke / np.ptp(cuff) / 2, resistance / (1 - DESCENDING_SHARE), resistance / DESCENDING_SHARE])
    if bypassing:
        guess = np.append(guess, np.log(bypassing / abs(losses.drop(measured)[-1])))
    # The bound on the lower bed keeps a measured flow from being met with next to no pressure in the legs.
    least = guess - [4, 4, 1.6, 4][: len(guess)]
    fit = least_squares(misfit, guess, bounds=(least, guess + 5), max_nfev=30, xtol=1e-6)
    if np.abs(fit.fun).max() > 1e-3:
        raise DataError(
            f"No circulation with {cuff[0]:g}/{cuff[1]:g} mmHg in the arm drives this flow through a lumen of "
            f"{2 * lumen.radius.min():.1f} mm. Check the pressures, and that the flow leaves out collaterals."
        )
    proximal, *_, distal = beat(lumen, body(fit.x)).pressure.mean(axis=0)
    if distal < LEAST_DISTAL_SHARE * proximal and not measured:
        raise DataError(
            f"A lumen of {2 * lumen.radius.min():.1f} mm would leave the lower body {distal:.0f} mmHg, so it depends "
            "on collaterals. Give the flow measured through it as `--flow`, from which those are fitted."
        )
    return body(fit.x)


def aortic_diameter(lumen: Lumen) -> float:
    """At the far end, beyond any dilatation behind the coarctation."""
    return float(2 * np.median(lumen.radius_at(lumen.distance[-1] - np.linspace(0, lumen.length / 10, 20))))


def choose_stent(
    lumen: Lumen, diameter_mm: float | None = None, length_mm: float | None = None, centre_mm: float | None = None
) -> Stent | None:
    """By default as wide as the narrower of the aorta before and beyond, and as long as the narrowing, if any."""
    distance, throat = lumen.distance, int(lumen.radius.argmin())
    check_range("stent's centre", centre_mm, distance[0], distance[-1], "mm along this profile")
    check_range("stent's length", length_mm, 5, 150, "mm")
    check_range("stent's diameter", diameter_mm, 2, round(MOST_OVERSIZE * aortic_diameter(lumen), 1), "mm here")
    diameter = diameter_mm or min(aortic_diameter(lumen), 2 * float(lumen.radius[: throat + 1].max()))
    if centre_mm is not None:
        throat = int(np.abs(distance - centre_mm).argmin())
    is_open = 2 * lumen.radius >= OPEN * diameter
    if length_mm:
        centre = distance[throat] if centre_mm is not None else _middle_of_throat(lumen)
        start, end = centre - length_mm / 2, centre + length_mm / 2
    else:
        start = distance[: throat + 1][is_open[: throat + 1]].max(initial=distance[0]) - LANDING_MM
        end = distance[throat:][is_open[throat:]].min(initial=distance[-1]) + LANDING_MM
    if not is_open[(distance >= start) & (distance <= end)].all():
        return Stent(diameter, *np.clip([start, end], distance[0], distance[-1]).tolist())
    if diameter_mm or length_mm or centre_mm is not None:
        raise SettingsError(
            f"A stent of {diameter:.1f} mm at {distance[throat]:.0f} mm would open nothing. The lumen is narrowest at "
            f"{_middle_of_throat(lumen):.0f} mm, with {2 * lumen.radius.min():.1f} mm. Widen or move the stent."
        )
    return None


def _middle_of_throat(lumen: Lumen) -> float:
    """Of the stretch that is about as narrow as the narrowest point."""
    throat = int(lumen.radius.argmin())
    stretch = np.cumsum(OPEN * lumen.radius > lumen.radius[throat])
    inside = lumen.distance[stretch == stretch[throat]]
    return float(inside[0] + inside[-1]) / 2


def _cardiac_output(lumen: Lumen, patient: Patient) -> float:
    """In ml/s."""
    if patient.cardiac_output_l_min:
        return patient.cardiac_output_l_min / 0.06
    by_size = DESCENDING_VELOCITY * np.pi * aortic_diameter(lumen) ** 2 / 4 / DESCENDING_SHARE
    return max(min(ADULT_OUTPUT / 0.06, by_size), (patient.flow_l_min or 0) / 0.06 / DESCENDING_SHARE)


def _instants(body: Body) -> Floats:
    return np.linspace(0, body.period, INSTANTS, endpoint=False)


def _periodic_state(losses: Losses, body: Body) -> tuple[Floats, Floats, Floats, float]:
    """The flow, its rate of change, the inlet's pressure and the collaterals' mean flow.

    Newton's method takes the whole beat at once, so no start-up has to die away. All but the squared terms is linear,
    and so a product for each harmonic.
    """
    rate = 2j * np.pi * np.fft.rfftfreq(INSTANTS, body.period / INSTANTS)
    upper, lower = (
        PROXIMAL_SECONDS / body.compliance + resistance / (1 + rate * resistance * body.compliance)
        for resistance in (body.upper_resistance, body.lower_resistance)
    )
    ejection = body.ejection(_instants(body))
    ejected = np.fft.rfft(ejection * body.cardiac_output / ejection.mean())
    # To the lumen, the heart, both beds and the collaterals are one pressure behind one impedance.
    shunted = 1 + (upper + lower) * body.collaterals
    source, impedance = upper * ejected / shunted, (upper + lower) / shunted
    driving = np.fft.irfft(source)
    linear = circulant(np.fft.irfft(impedance + losses.viscous[-1] + rate * losses.inertial[-1]))
    flow = np.zeros(INSTANTS)
    for _ in range(60):
        resistance = losses.convective[-1] * flow + losses.expansion[-1] * np.abs(flow)
        step = np.linalg.solve(linear + np.diag(2 * resistance), driving - linear @ flow - resistance * flow)
        flow = flow + step
        if np.abs(step).max() < 1e-7 * np.abs(flow).max():
            harmonics = np.fft.rfft(flow)
            bypass = body.collaterals * (source - impedance * harmonics)
            inlet = np.fft.irfft(upper * (ejected - harmonics - bypass))
            return flow, np.fft.irfft(rate * harmonics), inlet, float(bypass[0].real) / INSTANTS
    raise DataError("The flow through this profile does not settle. Start and end it in aorta of normal width.")
