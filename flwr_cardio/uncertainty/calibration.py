"""Temperature and conformal thresholds, from sums over patients whom the model was not fitted on."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict, Field
from scipy import special

from flwr_cardio.settings import ReferralSettings

Floats = NDArray[np.float64]
Totals = Mapping[str, NDArray[Any]]

# Processors round exp and log differently, and every site must write the same calibration.
DIGITS = 7
TEMPERATURES = np.geomspace(1 / 4, 4, 17).round(DIGITS)
# Pulls the log of the temperature to 0, in units of the Brier score. A few patients who are all right prove little.
TEMPERATURE_PRIOR = 0.5
# Brings a patient's Brier scores, each at most 2, within a norm of 1.
BRIER_SCALE = 1 / (2 * math.sqrt(len(TEMPERATURES)))
# The edges of the histograms' bins. Probabilities are even in log-odds.
PROBABILITIES = special.expit(np.linspace(-8, 8, 321)).round(DIGITS)
# In nats. The last edge caps the threshold, so that a failed study among few cannot switch the check off.
SURPRISES = np.geomspace(10, 60, 161).round(DIGITS)
# Under DP every bin carries noise, so few edges are used: log-odds of -3 to 2, and 31 to 60 nats.
PRIVATE_PROBABILITIES = PROBABILITIES[100:201:20]
PRIVATE_SURPRISES = SURPRISES[100::20]
NOISE_MARGIN = 2
"""In deviations."""
NOISE_VARIANCE = "noise variance"


def calibration_rows(logits: Floats, truth: NDArray[np.int64], surprises: Floats, *, private: bool) -> Totals:
    """Each study's part of the sums, along the first axis. No row's norm exceeds 1."""
    is_true = truth[:, None] == np.arange(logits.shape[1])
    errors = tempered(logits[:, None], TEMPERATURES[:, None]) - is_true[:, None]
    return {
        "brier": BRIER_SCALE * np.square(errors).sum(axis=2),
        "true probability": in_bins(tempered(logits)[is_true], PRIVATE_PROBABILITIES if private else PROBABILITIES),
        "surprise": surprise_rows(surprises, private=private),
    }


def surprise_rows(surprises: Floats, *, private: bool) -> NDArray[np.bool_]:
    return in_bins(surprises, PRIVATE_SURPRISES if private else SURPRISES)


def mean_by_patient(rows: NDArray[Any], patients: Sequence[str]) -> Floats:
    """A patient with several studies counts once, since it is patients who are exchangeable."""
    _, owners, studies = np.unique(patients, return_inverse=True, return_counts=True)
    means = np.zeros((len(studies), rows.shape[1]))
    np.add.at(means, owners, rows / studies[owners, None])
    return means


def tempered(logits: Floats, temperature: float | Floats = 1.0) -> Floats:
    return np.asarray(special.softmax(logits / temperature, axis=-1))


def in_bins(values: Floats, edges: Floats) -> NDArray[np.bool_]:
    """One-hot. Bin i holds the values from edge i - 1 up to edge i."""
    return np.asarray(np.digitize(values, edges)[..., None] == np.arange(len(edges) + 1))


class Calibration(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    settings: ReferralSettings
    patients: int
    """How many it rests on. Under DP, a noisy count."""
    temperature: float = Field(gt=0)
    least_probability: float
    """A class is in the prediction set from this probability on, taken before the temperature is applied."""
    most_surprise: float = Field(gt=0)
    """From this negative log-likelihood on, in nats, a study is unfamiliar."""

    @classmethod
    def fit(cls, totals: Totals, settings: ReferralSettings) -> Self:
        """`totals` holds the sums of `calibration_rows`, each patient counted once."""
        noise = math.sqrt(totals.get(NOISE_VARIANCE, 0))
        scores = totals["true probability"]
        edges = PRIVATE_PROBABILITIES if len(scores) < len(PROBABILITIES) else PROBABILITIES
        patients = max(0, round(scores.sum()))

        prior = (TEMPERATURE_PRIOR + 2 * NOISE_MARGIN * noise / BRIER_SCALE) * np.log(TEMPERATURES) ** 2
        # Split conformal prediction: a new patient falls below the k-th of n with a chance of at most k / (n + 1).
        misses = math.floor(round((1 - settings.coverage) * (patients + 1), 9))
        low_edges = edges_before(scores, misses, noise)
        return cls(
            settings=settings,
            patients=patients,
            temperature=TEMPERATURES[np.argmin((totals["brier"] / BRIER_SCALE + prior).round(DIGITS))],
            least_probability=edges[low_edges - 1] if low_edges else 0.0,
            most_surprise=surprise_limit(totals, patients, settings),
        )


def surprise_limit(totals: Totals, patients: int, settings: ReferralSettings) -> float:
    """From the sums of `surprise_rows`: the surprise from which a study is unfamiliar."""
    surprises, noise = totals["surprise"], math.sqrt(totals.get(NOISE_VARIANCE, 0))
    edges = PRIVATE_SURPRISES if len(surprises) < len(SURPRISES) else SURPRISES
    # With too few patients for so rare an alarm, the strangest of them sets the threshold.
    alarms = max(1, math.floor(round(settings.false_alarms * (patients + 1), 9)))
    high_edges = edges_before(surprises[::-1], alarms, noise) if patients else 0
    return float(edges[-max(high_edges, 1)])


def edges_before(histogram: Floats, rank: int, noise: float) -> int:
    """How many edges lie wholly before the value of this rank, counted from 1. Noise errs towards fewer."""
    passed = np.cumsum(histogram[:-1]) + NOISE_MARGIN * noise * np.sqrt(np.arange(1, len(histogram)))
    return int(np.cumprod(passed.round(6) <= rank - 1).sum())
