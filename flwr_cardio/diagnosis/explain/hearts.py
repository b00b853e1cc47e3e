"""Hearts made from a dozen numbers: the average training patient's, and the most typical of each class.

A search among the network's inputs themselves would end at curves that no heart has, such as a volume that falls while
its share of the end-diastolic volume rises.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import ArrayLike
from scipy.optimize import least_squares

from flwr_cardio.data.study import Covariates
from flwr_cardio.diagnosis.explain.probe import Probe
from flwr_cardio.imaging.features import FEATURES, cycle_features
from flwr_cardio.imaging.measures import SECTORS, Floats

# A ventricle also shortens as it empties, so its diameter falls more slowly than the square root of its volume.
DIAMETER_EXPONENT = 0.42
# The pull towards a textbook heart, which settles only what the training means leave open.
TEXTBOOK_PULL = 0.03
# What a class's log-probability pays for each squared standard deviation of a measure from the average heart.
ODDNESS_COST = 0.06
ASCENT_STEPS = 30
FIRST_STEP_DEVIATIONS = 0.5


class IdealHeart(NamedTuple):
    """At end-diastole, in a patient of typical size. The defaults are a textbook's."""

    lv_ml: float = 150
    rv_ml: float = 150
    lv_left: float = 0.4
    """The share of the volume that remains at end-systole."""
    rv_left: float = 0.45
    mass_g: float = 120
    diameter_mm: float = 50
    wall_mm: float = 8
    systolic_wall_mm: float = 12
    bulge: float = 0.15
    """How far the thickest sector exceeds the mean, as a share of it."""
    thickening_range_mm: float = 2
    """Between the sectors that thicken most and least."""
    slice_spread: float = 0.1
    """As a share of the wall's thickness."""
    emptying_pace: float = 1
    filling_pace: float = 1.3
    """The higher a pace, the earlier in its half of the beat the volume changes."""

    def curves(self, beat: ArrayLike) -> Floats:
        """(moment, measure) at these shares of a beat, with end-diastole at 0 and end-systole at a half."""
        squeeze = np.sin(np.pi * np.asarray(beat)) ** 2
        squeeze **= np.where(np.asarray(beat) < 0.5, 1 / self.emptying_pace, self.filling_pace)
        lv, rv = (1 - (1 - min(left, 0.99)) * squeeze for left in (self.lv_left, self.rv_left))
        wall = self.wall_mm + (self.systolic_wall_mm - self.wall_mm) * squeeze
        around = np.arange(SECTORS)[:, None] * 2 * np.pi / SECTORS
        walls = wall + self.wall_mm * self.bulge * np.cos(around)
        walls = (walls + self.thickening_range_mm / np.sqrt(3) * np.sin(around) * np.sqrt(squeeze)).clip(min=0)
        return np.column_stack(
            [
                *(self.lv_ml * lv, self.rv_ml * rv, np.full_like(wall, self.mass_g)),
                *(*walls, walls.min(axis=0), walls.max(axis=0)),
                *(self.slice_spread * wall, self.diameter_mm * lv**DIAMETER_EXPONENT),
            ]
        )

    def cycle(self, phases: int) -> Floats:
        """(phase, measure)"""
        return self.curves(np.arange(phases) / phases)

    def features(self, phases: int) -> Floats:
        """(phase, feature). Age, sex and build are unknown."""
        return cycle_features(self.cycle(phases), Covariates(), phases).astype(np.float64)

    def changed(self, logarithms: Floats) -> "IdealHeart":
        """With its first fields multiplied by the exponentials of these."""
        return IdealHeart(*(np.exp(logarithms) * self[: len(logarithms)]).tolist(), *self[len(logarithms) :])


def average_heart(model: Probe, phases: int) -> IdealHeart:
    """The heart whose measures have the training patients' means, which are all that a model keeps of them."""
    mean, gain = (own[: len(FEATURES)].numpy() for own in (model.classifier.mean, model.classifier.gain))

    def misfit(change: Floats) -> Floats:
        deviations = np.nan_to_num((IdealHeart().changed(change).features(phases).mean(axis=0) - mean) * gain)
        return np.append(deviations, TEXTBOOK_PULL * change)

    # Means over the beat say nothing about its timing, so the paces stay.
    start = np.zeros(IdealHeart._fields.index("emptying_pace"))
    fit = least_squares(misfit, start, lambda change: _slopes(misfit, change), (-5, 3), ftol=1e-3)
    return IdealHeart().changed(fit.x)


def typical_hearts(model: Probe, average: IdealHeart, phases: int) -> list[IdealHeart]:
    """Activation maximisation: for each class, the heart that makes it most probable at the least oddness."""

    def inputs(change: Floats) -> Floats:
        return np.asarray(model.inputs(average.changed(change).features(phases)).numpy(), np.float64)

    start = np.zeros(len(average))
    centre = torch.tensor(inputs(start), dtype=torch.float32)
    # Steps are measured by how far they move the inputs. One set of slopes is near enough to steer all of them.
    slopes = _slopes(lambda change: inputs(change).ravel(), start)
    metric = slopes.T @ slopes / phases + np.eye(len(average))
    changes = np.tile(start, (model.logits(centre[None]).shape[1], 1))
    for length in np.geomspace(FIRST_STEP_DEVIATIONS, FIRST_STEP_DEVIATIONS / 10, ASCENT_STEPS):
        now = torch.tensor(np.array([inputs(change) for change in changes]), dtype=torch.float32, requires_grad=True)
        merit = model.logits(now).log_softmax(dim=1).trace() - ODDNESS_COST * (now - centre).square().sum() / phases
        uphill = torch.autograd.grad(merit, now)[0].flatten(1).numpy() @ slopes - 2 * ODDNESS_COST * changes
        steps = np.linalg.solve(metric, uphill.T).T
        changes += length * steps / np.sqrt((steps * uphill).sum(axis=1, keepdims=True)).clip(min=1e-12)
    return [average.changed(change) for change in changes]


def _slopes(function: Callable[[Floats], Floats], at: Floats, step: float = 0.01) -> Floats:
    """(output, input), over a step that is wide beside the rounding of float32."""
    here = function(at)
    return np.column_stack([(function(at + step * unit) - here) / step for unit in np.eye(len(at))])
