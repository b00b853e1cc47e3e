"""Starting from an earlier run's models."""

from pathlib import Path

from flwr_cardio.errors import ModelError
from flwr_cardio.models.folder import CARD_NAME, TrainedModel
from flwr_cardio.settings import HOLD_OUT_PARTS, Settings

FOLDS_FOLDER = "folds"


def held_out_name(settings: Settings, fold: int | None) -> str | None:
    """On one cohort, equal names mean the same unseen patients."""
    if fold is None:
        return None
    parts = settings.folds if settings.folds > 1 else HOLD_OUT_PARTS
    seed = settings.seed if settings.data.split_seed < 0 else settings.data.split_seed
    return f"fold {fold + 1} of {parts}, split seed {seed}"


def load_init(settings: Settings, fold: int | None) -> TrainedModel | None:
    """From a run's `folds` folder, each fold takes the model that never saw its patients."""
    if not settings.init:
        return None
    folder = Path(settings.init)
    if not (folder / "1" / CARD_NAME).is_file():
        return TrainedModel.load(folder)
    if fold is None:
        return TrainedModel.load(folder.parent)
    wanted = held_out_name(settings, fold)
    model = TrainedModel.load(folder / str(fold + 1))
    if model.card.held_out != wanted:
        raise ModelError(
            f"This run tests on {wanted}, but the model in `init` held out {model.card.held_out}, so it has seen some "
            "of those patients. Set `folds` and `data.split_seed` as in that run."
        )
    return model
