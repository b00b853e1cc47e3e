import numpy as np
import pytest
import torch
from scipy.special import expit

from flwr_cardio.errors import ModelError
from flwr_cardio.models.classifier import Classifier
from flwr_cardio.models.files import CARD_NAME, WEIGHTS_NAME
from flwr_cardio.models.folder import ModelCard, TrainedModel
from flwr_cardio.models.mf_lstm import MfLstm
from flwr_cardio.models.scale import feature_moments
from flwr_cardio.models.weights import get_weights
from flwr_cardio.settings import ImagingSettings, LstmSettings


def lstm_by_hand(weights, name, steps, layers):
    for layer in range(layers):
        w_x, w_h, b_x, b_h = (weights[f"{name}.{p}_l{layer}"] for p in ("weight_ih", "weight_hh", "bias_ih", "bias_hh"))
        hidden = cell = np.zeros(w_h.shape[1])
        outputs = []
        for step in steps:
            admit, keep, candidate, emit = np.split(w_x @ step + w_h @ hidden + b_x + b_h, 4)
            cell = expit(keep) * cell + expit(admit) * np.tanh(candidate)
            hidden = expit(emit) * np.tanh(cell)
            outputs.append(hidden)
        steps = outputs
    return hidden


def test_the_network_is_the_papers():
    torch.manual_seed(0)
    model = MfLstm(features=3, classes=5, sizes=LstmSettings(segments=4, hidden=6, layers=2)).eval()
    cycle = torch.randn(20, 3)
    weights = get_weights(model)

    segments = cycle.numpy().reshape(4, 5, 3)
    summaries = [lstm_by_hand(weights, f"parallel.{n}", segment, layers=2) for n, segment in enumerate(segments)]
    merged = lstm_by_hand(weights, "merging", summaries, layers=1)
    dense = np.maximum(weights["dense.0.weight"] @ merged + weights["dense.0.bias"], 0)
    logits = weights["dense.2.weight"] @ dense + weights["dense.2.bias"]
    np.testing.assert_allclose(model(cycle[None])[0].detach(), logits, atol=1e-6)


def test_a_covariate_that_training_never_saw_changes_no_answer():
    cycles = torch.randn(8, 20, 3)
    cycles[..., 1], cycles[..., 2] = torch.nan, 1.0
    model = Classifier(MfLstm(3, 2, LstmSettings()), 3)
    model.fit_scale(feature_moments(cycles))
    known = cycles.clone()
    known[..., 1:] = 60.0
    assert torch.equal(model.probabilities(known), model.probabilities(cycles))
    assert model.standardise(cycles)[..., 0].std(correction=0) == pytest.approx(1, abs=1e-4)

    gain = model.gain.clone()
    model.fit_scale(feature_moments(5 * torch.randn(8, 20, 3)), only_new=True)
    assert model.gain.tolist() == pytest.approx([float(gain[0]), 0.2, 0.2], abs=0.05)


@pytest.fixture
def saved(tmp_path):
    card = ModelCard(classes=("ill", "well"), synthetic=False, imaging=ImagingSettings(), lstm=LstmSettings(hidden=4))
    model = TrainedModel(card, card.build_classifier())
    model.save(tmp_path)
    return model


def test_a_saved_model_answers_as_before(saved, tmp_path):
    cycles = torch.randn(3, 20, len(saved.card.features))
    loaded = TrainedModel.load(tmp_path)
    assert loaded.card == saved.card
    torch.testing.assert_close(loaded.classifier.probabilities(cycles), saved.classifier.probabilities(cycles))


@pytest.mark.parametrize(
    ("name", "damage"),
    [
        (CARD_NAME, lambda content: content[:-10]),
        (CARD_NAME, lambda content: content.replace(b'"format": 2', b'"format": 3')),
        (CARD_NAME, lambda content: content.replace(b'"hidden": 4', b'"hidden": 5')),
    ],
)
def test_a_damaged_model_is_refused(saved, tmp_path, name, damage):
    (tmp_path / name).write_bytes(damage((tmp_path / name).read_bytes()))
    with pytest.raises(ModelError, match="damaged, or from a later version"):
        TrainedModel.load(tmp_path)


@pytest.mark.parametrize("name", [WEIGHTS_NAME, "scale.safetensors"])
@pytest.mark.parametrize("damage", ["zeroed", "cut short", "missing", "another run's"])
def test_a_file_that_does_not_match_its_digest_is_refused(saved, tmp_path, name, damage):
    other = TrainedModel(saved.card, saved.card.build_classifier())
    other.classifier.mean += 1
    other.save(tmp_path / "other")
    content = (tmp_path / name).read_bytes()
    (tmp_path / name).unlink()
    changed = {
        "zeroed": content[:-40] + bytes(20) + b"x" * 20,
        "cut short": content[:-10],
        "another run's": (tmp_path / "other" / name).read_bytes(),
    }
    if damage in changed:
        (tmp_path / name).write_bytes(changed[damage])
    with pytest.raises(ModelError, match=f"{name} does not match its digest"):
        TrainedModel.load(tmp_path)
