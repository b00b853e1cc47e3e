"""The pressure drop across an aortic coarctation, before and after a virtual stent."""

from dataclasses import dataclass

from flwr_cardio.physiology.vessels import coarctation as physics
from flwr_cardio.physiology.vessels.coarctation import AorticBeat, Body, Patient, Stent
from flwr_cardio.physiology.vessels.limits import VALIDATION
from flwr_cardio.physiology.vessels.lumen import Lumen, along, noise_mm, resample, sampling_warnings

DIAMETER_ERROR_MM = 0.5
# A mean gradient that few patients bear without collaterals.
COLLATERALS_LIKELY_MMHG = 15
# Of the aorta's diameter.
OVERSIZED = 1.1


@dataclass(frozen=True)
class Gradients:
    """From the first point of the profile to the last."""

    peak_to_peak_mmhg: float
    peak_to_peak_range_mmhg: tuple[float, float]
    """With the lumen half a millimetre wider, and narrower."""
    significant: bool
    mean_mmhg: float
    peak_instantaneous_mmhg: float
    peak_velocity_m_s: float
    flow_l_min: float
    collateral_flow_l_min: float
    least_diameter_mm: float
    proximal_mmhg: tuple[float, float]
    """Systolic and diastolic, as is the next."""
    distal_mmhg: tuple[float, float]
    along: dict[str, list[float]]


@dataclass(frozen=True)
class CoarctationResult:
    before: Gradients
    after: Gradients
    stent: Stent | None
    """None where there is no narrowing."""
    patient: Patient
    cardiac_output_l_min: float
    aortic_diameter_mm: float
    noise_mm: float
    warnings: list[str]
    validation: str = VALIDATION

    @property
    def comparison(self) -> list[tuple[str, str, str]]:
        """With a row of headings."""
        before, after = (
            {
                "Peak-to-peak gradient, mmHg": f"{state.peak_to_peak_mmhg:.1f}",
                f"The same, with the lumen {DIAMETER_ERROR_MM} mm wider or narrower": "{:.1f} to {:.1f}".format(
                    *state.peak_to_peak_range_mmhg
                ),
                f"At least {physics.PEAK_TO_PEAK_THRESHOLD:g} mmHg": "yes" if state.significant else "no",
                "Mean gradient over the beat, mmHg": f"{state.mean_mmhg:.1f}",
                "Peak instantaneous gradient, mmHg": f"{state.peak_instantaneous_mmhg:.1f}",
                "Peak velocity, m/s": f"{state.peak_velocity_m_s:.1f}",
                "Proximal pressure, mmHg": "{:.0f}/{:.0f}".format(*state.proximal_mmhg),
                "Distal pressure, mmHg": "{:.0f}/{:.0f}".format(*state.distal_mmhg),
                "Flow, l/min": f"{state.flow_l_min:.2f}",
                "Assumed flow in collaterals, l/min": f"{state.collateral_flow_l_min:.2f}",
                "Least diameter, mm": f"{state.least_diameter_mm:.1f}",
            }
            for state in (self.before, self.after)
        )
        return [("", "Before the stent", "After"), *((name, before[name], after[name]) for name in before)]

    @property
    def premises(self) -> dict[str, str]:
        patient, stent = self.patient, self.stent
        assumed = "" if patient.cardiac_output_l_min else ", assumed"
        cuff = patient.systolic_mmhg, patient.diastolic_mmhg
        usual = ", the default" if cuff == (Patient.systolic_mmhg, Patient.diastolic_mmhg) else ""
        return {
            "Stent": f"{stent.diameter_mm:.1f} mm wide, from {stent.start_mm:.0f} to {stent.end_mm:.0f} mm"
            if stent
            else "none",
            "Right arm": f"{cuff[0]:g}/{cuff[1]:g} mmHg{usual}",
            "Heart rate": f"{patient.heart_rate:g} a minute",
            "Cardiac output": f"{self.cardiac_output_l_min:.1f} l/min{assumed}",
            "Flow through the coarctation": "as measured" if patient.flow_l_min else "computed, with no collaterals",
        }


def try_stent(
    rows: Lumen, patient: Patient, diameter_mm: float | None, length_mm: float | None, centre_mm: float | None
) -> tuple[CoarctationResult, list[AorticBeat]]:
    """With a beat before the stent and one after."""
    lumen = resample(rows)
    stent = physics.choose_stent(lumen, diameter_mm, length_mm, centre_mm)
    body, aorta = physics.fit_body(lumen, patient), physics.aortic_diameter(lumen)
    beats = [physics.beat(own, body) for own in (lumen, stent.placed_in(lumen) if stent else lumen)]
    before, after = (_gradients(beat, body) for beat in beats)
    doubts = {
        "No narrowing was found to stent. The profile must start before the coarctation and end well beyond it.": (
            stent is None
        ),
        f"The stent is wider than the aorta beyond it, of {aorta:.1f} mm.": (
            stent is not None and stent.diameter_mm > OVERSIZED * aorta
        ),
        "A coarctation this tight usually has collaterals, without which the gradient and the fall in pressure after "
        "the stent are overstated. Give the flow measured through it as `--flow`, to have them fitted.": (
            before.mean_mmhg > COLLATERALS_LIKELY_MMHG and not patient.flow_l_min
        ),
    }
    warnings = sampling_warnings(rows) + [doubt for doubt, holds in doubts.items() if holds]
    result = CoarctationResult(
        before, after, stent, patient, 0.06 * body.cardiac_output, aorta, noise_mm(rows), warnings
    )
    return result, beats


def _gradients(beat: AorticBeat, body: Body) -> Gradients:
    lumen, proximal, distal = beat.lumen, beat.pressure[:, 0], beat.pressure[:, -1]
    wider, narrower = (physics.beat(lumen.widened(sign * DIAMETER_ERROR_MM / 2), body) for sign in (1, -1))
    return Gradients(
        peak_to_peak_mmhg=beat.peak_to_peak,
        peak_to_peak_range_mmhg=(wider.peak_to_peak, narrower.peak_to_peak),
        significant=beat.peak_to_peak >= physics.PEAK_TO_PEAK_THRESHOLD,
        mean_mmhg=float((proximal - distal).mean()),
        peak_instantaneous_mmhg=float((proximal - distal).max()),
        peak_velocity_m_s=float(beat.flow.max() / lumen.area.min()),
        flow_l_min=float(0.06 * beat.flow.mean()),
        collateral_flow_l_min=float(0.06 * body.collaterals * (proximal - distal).mean()),
        least_diameter_mm=float(2 * lumen.radius.min()),
        proximal_mmhg=(float(proximal.max()), float(proximal.min())),
        distal_mmhg=(float(distal.max()), float(distal.min())),
        along=along(lumen, systolic_mmhg=beat.pressure.max(axis=0), mean_mmhg=beat.pressure.mean(axis=0)),
    )
