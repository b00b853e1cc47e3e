"""Starting from an earlier run's models."""

from pathlib import Path

from flwr_cardio.errors import ModelError
from flwr_cardio.models.files import CARD_NAME
from flwr_cardio.models.folder import TrainedModel
from flwr_cardio.training.task import Setup


def load_init(setup: Setup) -> TrainedModel | None:
    """From a run's `folds` folder, each fold takes the model that never saw its patients."""
    if not setup.settings.init:
        return None
    folder = Path(setup.settings.init)
    if not (folder / "1" / CARD_NAME).is_file():
        return TrainedModel.load(folder)
    if setup.fold is None:
        return TrainedModel.load(folder.parent)
    model = TrainedModel.load(folder / str(setup.fold + 1))
    if model.card.held_out != setup.held_out:
        raise ModelError(
            f"The models in {folder} were trained under another split, so each has seen some of those patients on whom "
            "it would be tested. Use that run's patients, `folds` and `data.split_seed`, or train without `init`."
        )
    return model
