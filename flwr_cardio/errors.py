"""Failures that a user can act on.

An error's message names the cause and the remedy, and may hold file names and patient values, so it stays on the
machine that raised it. Its `public` wording is fixed, and is all that a site tells the server.
"""

from typing import ClassVar


class CardioError(Exception):
    """Base of every expected failure."""

    public: ClassVar[str] = (
        "The site failed, and keeps the details in failure.txt in its own folder: in simulation, ~/flwr-cardio/run-ID."
    )


class SettingsError(CardioError):
    """A setting is unknown, out of range or at odds with another."""

    public = "The site does not accept the run's settings. Check that it runs the same version as the server."


class DataError(CardioError):
    """Input cannot be read, or cannot serve for what was asked."""

    public = "The site found no usable labelled studies. `flwr-cardio inspect PATH` on its data shows why."


class TooFewPatientsError(DataError):
    """The cohort is too small for the number of sites or folds."""

    public = "There are too few patients for this many sites and folds. Lower either, or add patients."


class LeakError(DataError):
    """A split would test the model on a patient or an image that it was trained on."""

    public = "The same patient or image would be both trained and tested on. `flwr-cardio inspect PATH` shows which."


class NoExamplesError(DataError):
    """Every patient was left out."""

    public = "No site has an example to train on. For cine studies, `flwr-cardio inspect PATH` shows why."


class OutputError(CardioError):
    """Results cannot be written."""

    public = "The site cannot write its results. Set `out`, or the mod's `folder`, to a writable folder with room."


class ModelError(CardioError):
    """A model folder is missing, damaged or unsuited to the job."""

    public = "The site cannot read the model folder."


class TrainingError(CardioError):
    """Local training diverged."""

    public = "Training diverged: the loss is not finite. Lower `train.learning_rate`."


class RangeError(CardioError):
    """A value is not finite, or too large to be summed without overflow."""

    public = "The update is not finite or too large to encrypt. Lower the learning rate, or raise `value_range`."


class ProtocolError(CardioError):
    """A message is malformed, out of order or from another version."""

    public = "The site refused a message that is malformed, out of order or from another version."


class PlainMessageError(ProtocolError):
    """A message did not come from the encrypted strategy, or a reply not from the mod."""

    public = "The message is not encrypted. Use `EncryptedFedAvg` and `encryption_mod` together, also for queries."


class IntegrityError(ProtocolError):
    """A sum or a sealed key failed authentication."""

    public = "A sum or key failed authentication, so the site retired the key. Start a new run."


class HandlerError(CardioError):
    """An app's handler replied with something that cannot be averaged."""

    public = (
        "A handler must reply with at most one ArrayRecord of real NumPy arrays, and with its number of examples in a "
        "MetricRecord, under the name that the strategy has as `weighted_by_key`."
    )


class AbsentError(CardioError):
    """A simulated site sits a round out."""

    public = "The site dropped out of this round, as `dropout` asks."


class PolicyError(CardioError):
    """The run asks for less protection than the site allows."""

    public = "The run asks for less protection than the site allows."


class BudgetError(PolicyError):
    """A release would overspend the site's privacy budget, or cannot be recorded."""

    public = "The site's privacy budget does not allow this run. Ask for a smaller `dp.epsilon`."


class NotASiteError(PolicyError):
    """The ClientApp runs outside a simulator."""

    public = "This node is not a simulated site and has no policy of its own, so it takes part in nothing."


class FederationError(CardioError):
    """The run as a whole cannot go on, for instance without its quorum."""


class QuorumError(FederationError):
    """Too few sites contributed to a sum."""
