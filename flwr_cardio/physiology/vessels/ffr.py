"""FFR, iFR and the hybrid decision for one coronary artery."""

from collections.abc import Callable
from dataclasses import asdict, dataclass
from typing import Literal

import numpy as np

from flwr_cardio.physiology.vessels import coronary as physics
from flwr_cardio.physiology.vessels.artery import Artery, Lesion
from flwr_cardio.physiology.vessels.coronary import Conditions, Significance
from flwr_cardio.physiology.vessels.limits import VALIDATION
from flwr_cardio.physiology.vessels.lumen import Lumen, along, noise_mm, resample, sampling_warnings

# Mean velocities under hyperaemia, in m/s, beyond which a given flow does not fit the artery.
LIKELY_VELOCITY = (0.1, 1.0)


@dataclass(frozen=True)
class LesionDrop(Lesion):
    ffr_drop: float
    ifr_drop: float


@dataclass(frozen=True)
class Indices:
    """At the end of the profile."""

    ffr: float
    ifr: float
    ffr_interval: tuple[float, float]
    interval_from: str


@dataclass(frozen=True)
class CoronaryResult(Indices):
    source: Literal["physics", "surrogate"]
    """Of the indices above. All else comes from the physics."""
    hybrid_rule: Significance
    refer: bool
    decision: Significance | Literal["refer"]
    physics: dict[str, float]
    lesions: list[LesionDrop]
    conditions: Conditions
    noise_mm: float
    along: dict[str, list[float]]
    warnings: list[str]
    validation: str = VALIDATION

    @property
    def lesion_table(self) -> list[list[str]]:
        """With a row of headings."""
        return [["Lesion, mm along", "Least diameter, mm", "Diameter stenosis", "Drop in FFR", "Drop in iFR"]] + [
            [
                f"{lesion.start_mm:.0f} to {lesion.end_mm:.0f}",
                f"{lesion.least_diameter_mm:.2f}",
                f"{lesion.diameter_stenosis_percent:.0f}%",
                *(f"{drop:.2f}" for drop in (lesion.ffr_drop, lesion.ifr_drop)),
            ]
            for lesion in self.lesions
        ]

    @property
    def rule_reason(self) -> str:
        low, high = physics.IFR_SIGNIFICANT_BELOW, physics.IFR_NOT_SIGNIFICANT_ABOVE
        return {
            "significant": f"iFR is below {low}.",
            "not significant": f"iFR is above {high}.",
            "measure": f"iFR is from {low} to {high}, so measure FFR with a pressure wire.",
        }[self.hybrid_rule]

    @property
    def reason(self) -> str:
        low, high = self.ffr_interval
        place = "contains" if self.refer else "lies above" if low > physics.FFR_THRESHOLD else "lies below"
        outcome = "a physician must decide" if self.refer else "the hybrid rule stands"
        return f"FFR's 95% interval, {low:.3f} to {high:.3f}, {place} {physics.FFR_THRESHOLD:.2f}, so {outcome}."


Surrogate = Callable[[Artery, Conditions, Indices], tuple[Indices, list[str]]]
"""Given the physics' indices too, it returns its own, or else those and its reasons for not answering."""


def assess_artery(
    rows: Lumen, conditions: Conditions, surrogate: Surrogate | None, *, branches: bool
) -> CoronaryResult:
    artery = Artery.of(resample(rows), branches=branches)
    hyperaemia, rest = physics.pullbacks(artery, conditions)
    exact = indices = Indices(
        hyperaemia.ratio,
        rest.ratio,
        physics.ffr_interval(artery, conditions),
        f"assumed standard deviations of {conditions.radius_error_mm:g} mm in the radius and "
        f"{conditions.flow_error_percent:g}% in the hyperaemic flow",
    )
    warnings = sampling_warnings(rows) + artery.warnings()
    if not LIKELY_VELOCITY[0] <= physics.healthy_velocity(artery, conditions) <= LIKELY_VELOCITY[1]:
        warnings.append(f"The flow is unlikely for an artery of {2 * artery.healthy.radius[0]:.1f} mm. Check both.")
    if surrogate:
        indices, doubts = surrogate(artery, conditions, exact)
        warnings += [f"The physics answers in place of the surrogate. {doubt}" for doubt in doubts]
    ffr, ifr = (pullback.pressure / pullback.aortic for pullback in (hyperaemia, rest))
    lesions = [
        LesionDrop(
            **asdict(lesion),
            **{
                name: float(np.subtract(*np.interp([lesion.start_mm, lesion.end_mm], artery.lumen.distance, ratio)))
                for name, ratio in {"ffr_drop": ffr, "ifr_drop": ifr}.items()
            },
        )
        for lesion in artery.lesions()
    ]
    verdict, refer = physics.hybrid_rule(indices.ifr), physics.must_refer(indices.ffr_interval)
    if not refer and verdict == ("not significant" if indices.ffr <= physics.FFR_THRESHOLD else "significant"):
        warnings.append("FFR and iFR disagree, as they can at an unusual pressure. Measure FFR with a pressure wire.")
    return CoronaryResult(
        **vars(indices),
        source="physics" if indices is exact else "surrogate",
        hybrid_rule=verdict,
        refer=refer,
        decision="refer" if refer else verdict,
        physics={
            "ffr": exact.ffr,
            "ifr": exact.ifr,
            "hyperaemic_flow_ml_min": 60 * hyperaemia.flow,
            "hyperaemic_drop_mmhg": hyperaemia.aortic - float(hyperaemia.pressure[-1]),
            "wave_free_flow_ml_min": 60 * rest.flow,
            "wave_free_drop_mmhg": rest.aortic - float(rest.pressure[-1]),
        },
        lesions=lesions,
        conditions=conditions,
        noise_mm=noise_mm(rows),
        along=along(
            artery.lumen,
            healthy_diameter_mm=2 * artery.healthy.radius,
            hyperaemic_pressure_mmhg=hyperaemia.pressure,
            wave_free_pressure_mmhg=rest.pressure,
            ffr=ffr,
            ifr=ifr,
        ),
        warnings=warnings,
    )
