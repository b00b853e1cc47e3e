"""How far a model's confidence held on unseen patients."""

import numpy as np

from flwr_cardio.evaluation.intervals import proportion
from flwr_cardio.evaluation.predictions import Totals
from flwr_cardio.evaluation.scores import Performance
from flwr_cardio.evaluation.small_cells import is_small
from flwr_cardio.report.content import Reliability
from flwr_cardio.settings import Settings


def reliability(counts: Totals, settings: Settings, performance: Performance) -> Reliability | None:
    """From the totals of `uncertainty.assessment.assess`. None if it would show a count from 1 to k - 1."""
    studies, right, confidence = counts["reliability"][:, counts["reliability"][0] > 0]
    total, covered = studies.sum(), float(counts["covered"])
    shown = np.r_[right, studies - right, covered, total - covered, counts["unfamiliar"]].round()
    # The accuracies by confidence add up to the overall one.
    if is_small(shown, performance.k).any() or performance.overall.estimates["accuracy"].withheld:
        return None
    interval = proportion(covered, total - covered).interval
    assert interval
    return Reliability(
        cross_checked=settings.folds > 1,
        wanted_coverage=settings.referral.coverage,
        coverage=float(covered / total),
        coverage_interval=interval,
        mean_set_size=float(counts["set members"] / total),
        unfamiliar=float(counts["unfamiliar"] / total),
        calibration_error=float(np.abs(right - confidence).sum() / total),
        studies=studies.round().astype(int).tolist(),
        confidence=(confidence / studies).tolist(),
        accuracy=(right / studies).tolist(),
    )
