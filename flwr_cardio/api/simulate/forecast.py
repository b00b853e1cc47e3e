"""What to expect of a run under differential privacy, before any budget is spent."""

import math
from dataclasses import dataclass

from flwr_cardio.errors import SettingsError
from flwr_cardio.federation.budget import Budget
from flwr_cardio.settings import DEFAULT_SITES, parse_settings
from flwr_cardio.tasks.cine.pretrained.forecast import Expectation, expect
from flwr_cardio.tasks.registry import declare

PATIENTS = (5, 10_000_000)


@dataclass(frozen=True)
class Forecast:
    epsilon: float
    own_classes: Expectation
    """Where all that tells the classes apart is learnt from the patients."""
    named_classes: Expectation
    """Where the classes are named as the phantom's conditions, so that the model knows them from the start."""


def forecast(patients: int, epsilon: float, *, sites: int = DEFAULT_SITES, colluders: int = 0) -> Forecast:
    """Say what accuracy to expect of the cine model under differential privacy, from the phantom alone.

    Args:
        patients: At all sites together. As in a run, one in five is kept for testing and calibration.
        epsilon: As `dp.epsilon`, for a run with one hold-out.
        sites: The number of hospitals.
        colluders: As `dp.colluders`.

    Returns:
        The accuracy and the size of the prediction sets, on synthetic patients of five equally common classes.

    Raises:
        SettingsError: A number is out of range.

    Examples:
        >>> forecast(200, epsilon=2).own_classes.accuracy
    """
    if not (PATIENTS[0] <= patients <= PATIENTS[1] and epsilon > 0 and sites > 0):
        raise SettingsError(f"Give from {PATIENTS[0]} to {PATIENTS[1]:,} patients, an epsilon above 0 and some sites.")
    settings = parse_settings({"sites": sites, "dp.epsilon": epsilon, "dp.colluders": colluders, "dp.method": "head"})
    own = Budget(settings, declare(settings).stages(), None, sites=sites).charge_once(0, "statistics")
    noise, calibrating = own.noise * math.sqrt(sites), patients // settings.parts
    unnamed, named = (
        expect(training=patients - calibrating, calibrating=calibrating, noise=noise, named=named)
        for named in (False, True)
    )
    return Forecast(epsilon, unnamed, named)
