"""Failures that a user can act on.

An error's message names the cause and the remedy, and may hold file names and patient values, so it stays on the
machine that raised it. Its `public` wording is fixed, and is all that a site tells the server.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import ClassVar


class CardioError(Exception):
    """Base of every expected failure."""

    public: ClassVar[str] = (
        "The site failed, and keeps the details: in its site.log, or in simulation in ~/flwr-cardio/run-ID/failure.txt."
    )


class SettingsError(CardioError):
    """A setting is unknown, out of range or at odds with another."""

    public = (
        "The site cannot work with the run's settings. `flwr-cardio site check` at that site shows why, or in "
        "simulation ~/flwr-cardio/run-ID/failure.txt."
    )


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


class UnreadableDataError(DataError):
    """A deployed site's data is not as its plan describes it."""

    public = (
        "The site cannot read its data as the plan describes it: a file, a column or a label is missing or differs. "
        "`flwr-cardio site check` at that site shows which."
    )


class EmptySiteError(DataError):
    """A deployed site has nothing to add to a sum, and would only make it seem to hide the others."""

    public = "The site lacks examples to train or test on in this stage, so it does not count towards the quorum."


class ChangedDataError(DataError):
    """A deployed site's patients are not those with which it began the run."""

    public = "The site's data changed during the run. Put it back and resume, or start a new run."


class OutputError(CardioError):
    """Results cannot be written."""

    public = "The site cannot write its results. Set `out`, or the mod's `folder`, to a writable folder with room."


class StorageError(OutputError):
    """A deployed site cannot save its state or its audit log."""

    public = "The site cannot write to its disk, so it sent nothing. Free some room there, and resume the run."


class ModelError(CardioError):
    """A model folder is missing, damaged or unsuited to the job."""

    public = "The site cannot read the model folder, or that model does not suit the run."


class TrainingError(CardioError):
    """Local training diverged."""

    public = "Training diverged: the loss is not finite. Lower `train.learning_rate`."


class DivergenceError(CardioError):
    """The sites did not all train from the same model."""

    public = (
        "The sites did not all start a round from the same model, so the run was ended. Install the same versions of "
        "flwr-cardio and its extensions at every site, and start a new run."
    )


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


class UnknownKeysError(ProtocolError):
    """The inference service does not hold, or no longer holds, the evaluation keys that a request names."""


class ServiceError(CardioError):
    """The inference service cannot be reached, or refuses a request."""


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


class SmallCohortError(PolicyError):
    """A sum would hold too few sites to hide this one's part in it."""

    public = "Fewer sites were asked for the sum than this site demands. Start the others."


class RestoredStateError(PolicyError):
    """A deployed site's state is older than what it has already sent."""

    public = "The site's state was restored from a backup, so it could use a mask twice. Start a new run."


class BudgetError(PolicyError):
    """A release would overspend the site's privacy budget, or cannot be recorded."""

    public = "The site's privacy budget does not allow this run. Ask for a smaller `dp.epsilon`."


class UnapprovedAppError(PolicyError):
    """The server sent code other than that of the approved plan."""

    public = "The site has not approved this app. Every site must approve the same plan."


class OversizedAppError(UnapprovedAppError):
    """A bundle is larger than Flower's limit, or would be once unpacked."""


class UnapprovedRunError(PolicyError):
    """A run's settings, or the other members' plan, are not what the site approved."""

    public = "The run's settings or plan are not those that the site approved. Every site must approve the same plan."


class RosterError(PolicyError):
    """A run's members are not those of the site's roster."""

    public = "The run's members are not those of the roster that the site approved."


class NotASiteError(PolicyError):
    """The ClientApp runs neither in a simulator nor at a provisioned site."""

    public = "This node is not a simulated site and has no site folder, so it refuses. Use `flwr-cardio site start`."


class DeploymentError(CardioError):
    """A site or a consortium cannot be set up, started or reached."""


class FederationError(CardioError):
    """The run as a whole cannot go on, for instance without its quorum."""


class QuorumError(FederationError):
    """Too few sites contributed to a sum."""


def listing(names: Sequence[str], shown: int = 10) -> str:
    """For a message."""
    more = f" and {len(names) - shown} more" if len(names) > shown else ""
    return ", ".join(names[:shown]) + more


@contextmanager
def writing(place: Path, option: str = "") -> Iterator[None]:
    """Turns a failure to write into an `OutputError`. `option` is the one by which the user chose the place."""
    try:
        yield
    except OSError as error:
        other = f"`{option}`" if option else "place"
        raise OutputError(f"Cannot write to {place} ({error.strerror}). Free room, or give another {other}.") from error
