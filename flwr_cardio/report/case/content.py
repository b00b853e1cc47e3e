"""What a case report shows."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from flwr_cardio.data.study import Covariates, Cuff
from flwr_cardio.imaging.function import CardiacFunction
from flwr_cardio.imaging.heart import OutlinedHeart
from flwr_cardio.imaging.measures import Floats
from flwr_cardio.imaging.quality.problems import Problem, misleads
from flwr_cardio.uncertainty.referral import Verdict


@dataclass(frozen=True, eq=False)
class Neighbour:
    id: str
    label: str | None
    """As the site recorded it."""
    distance: float
    curves: Floats
    """(frame, measure)"""
    function: CardiacFunction


@dataclass(frozen=True, eq=False)
class Explanations:
    """Evidence is in log-odds of `label`, and positive where it speaks for it."""

    label: str
    inputs: Sequence[str]
    """`FEATURES`, and then the sheet's covariates."""
    attribution: Floats
    """(phase, input)"""
    segments: Floats
    """By `SEGMENTS`; NaN where the study does not show one."""
    rv: Floats
    """By `LEVELS`."""
    average: Floats
    """(phase, measure) of the average training patient, at a typical body size."""
    average_label: str
    """What the model makes of that heart."""
    typical: Mapping[str, Floats]
    """(phase, measure) of the most typical heart of each class."""
    similar: Sequence[Neighbour]
    cohort_patients: int
    """0 if no cohort was given."""


@dataclass(frozen=True, eq=False)
class CaseReport:
    verdict: Verdict
    coverage: float | None
    """The share of patients whose prediction set should hold their diagnosis; None for an uncalibrated model."""
    heart: OutlinedHeart | None
    """None if none could be outlined."""
    explanations: Explanations | None
    """None without a diagnosis, and without the network's weights."""
    model: Mapping[str, str]
    """Facts about it."""
    phantom_model: bool = False
    corrected_frames: Sequence[int] = ()
    """From 0."""
    warnings: Sequence[str] = ()
    identifier: str | None = None
    """The study's id. With None, the page names neither it nor any similar patient."""
    cuff: Cuff | None = None
    patient: Covariates = field(default_factory=Covariates)
    """It chooses the normal ranges."""
    outcome: str = "diagnosis"
    """The name of what the model predicts."""
    problems: Sequence[Problem] = ()
    origin: str = ""
    """A digest of the study, in hexadecimal, by which its own page is told from another's."""

    @property
    def has_diagnosis(self) -> bool:
        return not (self.verdict.uncertainty.unfamiliar or misleads(self.problems))
