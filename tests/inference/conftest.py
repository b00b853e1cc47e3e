import numpy as np
import pytest
import torch

from flwr_cardio.imaging.features import FEATURES
from flwr_cardio.models.folder import ModelCard, TrainedModel
from flwr_cardio.settings import ImagingSettings, LstmSettings


@pytest.fixture(scope="session")
def random_model(tmp_path_factory):
    """Saves a model whose weights are larger than at the start of training. Gives its folder and its network."""

    def save(model, phases=20, spread=0.2, **sizes):
        card = ModelCard(
            classes=tuple("abcde"),
            synthetic=False,
            imaging=ImagingSettings(phases=phases),
            model=model,
            lstm=LstmSettings(**sizes),
        )
        with torch.random.fork_rng():
            torch.manual_seed(0)
            classifier = card.build_classifier().eval()
            for weight in classifier.parameters():
                weight.detach().add_(spread * torch.randn_like(weight))
        folder = tmp_path_factory.mktemp(model)
        TrainedModel(card, classifier).save(folder)
        return folder, lambda cycles: classifier.network_logits(cycles.astype(np.float32))

    return save


@pytest.fixture
def cycles():
    """Standardised (study, phase, feature) inputs, new at each call."""
    random = np.random.default_rng(0)
    return lambda studies, phases=20: random.normal(size=(studies, phases, len(FEATURES)))
