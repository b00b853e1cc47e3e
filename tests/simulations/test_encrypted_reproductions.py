"""The papers' encrypted paths, each on a tiny problem."""

import numpy as np
import pytest
import torch
from scipy import linalg

from flwr_cardio.crypto.studies.study_keys import PrivateStudyKey
from flwr_cardio.models.mf_lstm import MfLstm
from flwr_cardio.training.loop import seeded
from flwr_cardio.training.task import Examples
from simulations import paillier_frames
from simulations.more import __main__ as more
from simulations.more import scheme as more_scheme
from simulations.split_learning import __main__ as split_learning
from simulations.split_learning.encrypted_layer import Hospital


def cells(output):
    rows = (line.strip("| ").split(" | ") for line in output.splitlines() if line.startswith("| "))
    return {name: own for name, *own in rows}


def test_a_server_computes_exactly_on_a_paillier_file(tmp_path, capsys):
    images = np.random.default_rng(0).integers(0, 1000, (10, 1, 6, 7)).astype(np.float32)
    paillier_frames.demonstrate(images, PrivateStudyKey.generate(2048), tmp_path / "study")
    table = cells(capsys.readouterr().out)
    assert table["Sum of frames"][-1] == table["Linear layer"][-1] == "0"
    assert np.corrcoef(paillier_frames.first_harmonic(20)[0], np.cos(np.arange(20) * np.pi / 10))[0, 1] > 0.99


def test_the_encrypted_layer_matches_numpy_across_ciphertexts():
    random, hospital = np.random.default_rng(0), Hospital(segments=2, gates=256)
    weights, inputs, errors = (random.normal(size=shape) for shape in ((2, 256, 3), (3, 2, 5, 3), (3, 2, 5, 256)))
    server = hospital.start_server(weights)
    batch = server.store(hospital.encrypt_inputs(inputs.reshape(3, 10, 3)))
    server.update(batch, hospital.encrypt_gates(errors.reshape(3, 10, 256)))
    weights -= np.einsum("bstg,bstf->sgf", errors, inputs)
    assert hospital.decrypt_weights(server.weights) == pytest.approx(weights, abs=1e-5)
    gates = hospital.decrypt_gates(server.forward(batch), 3, 10).reshape(errors.shape)
    np.testing.assert_allclose(gates, np.einsum("sgf,bstf->bstg", weights, inputs), atol=1e-5)


def test_split_learning_follows_its_plaintext_twin(capsys):
    with seeded(0):
        model, inputs = MfLstm(2, 2, split_learning.SIZES).double(), torch.randn(12, 4, 2).double()
    examples = Examples(inputs, (inputs[:, -1, 0] > 0).long())
    split_learning.compare(model, examples, examples, epochs=10)
    table = cells(capsys.readouterr().out)
    assert float(table["10"][1]) < float(table["1"][1])
    assert float(table["A first-layer weight, from where it began"][0]) > 1e-3
    assert float(table["A first-layer weight"][0]) < 1e-5
    assert float(table["An unseen patient's probability"][0]) < 1e-4


def test_more_applies_the_matrix_tanh_also_where_eigenvalues_meet():
    random = np.random.default_rng(0)
    sealed = more_scheme.encrypt(more_scheme.insecure_key(random), random.normal(size=(1, 5)), random)
    for table in (sealed, more_scheme.Matrices.constant(0.3)):
        for ours, matrix in zip(table.tanh().entries.T, table.entries.T, strict=True):
            np.testing.assert_allclose(ours[0], linalg.tanhm(matrix[0]), atol=1e-9)


def test_the_network_for_more_takes_torchs_gradient_step():
    random = np.random.default_rng(0)
    layers, inputs, targets = more.initial_layers([3, 4, 2], random), random.normal(size=(5, 3)), random.random((5, 2))
    first, bias, second, last = tensors = [torch.tensor(own, requires_grad=True) for layer in layers for own in layer]
    outputs = torch.tanh(torch.tensor(inputs) @ first + bias) @ second + last
    ((outputs - torch.tensor(targets)).square().sum() / 2).backward()
    stepped = [own for layer in more.train(layers, [(inputs, targets)], 1) for own in layer]
    for ours, tensor in zip(stepped, tensors, strict=True):
        np.testing.assert_allclose(ours, (tensor - more.LEARNING_RATE / more.BATCH * tensor.grad).detach())


@pytest.mark.parametrize("seed", range(8))
def test_more_gives_away_an_image_under_any_key(seed):
    random, image = np.random.default_rng(seed), np.hypot(*np.mgrid[-8:8, -8:8])
    sealed = more_scheme.encrypt(more_scheme.insecure_key(random), image, random)
    np.testing.assert_allclose(more_scheme.decrypt(more_scheme.recover_key(sealed), sealed), image, atol=1e-9)


def test_training_on_more_matches_plaintext_and_hides_nothing(capsys):
    more.study(epochs=2, repeats=1)
    table = cells(capsys.readouterr().out)
    assert float(table["MORE"][0]) == float(table["Plaintext"][0]) > 0.7
    for name in ("MORE", "Training images", "Training labels", "Trained weights", "Predictions", "A cine frame"):
        assert float(table[name][1]) < 1e-9
