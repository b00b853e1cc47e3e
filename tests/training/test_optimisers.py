import numpy as np
import pytest
import torch
from torch import nn

from flwr_cardio.settings import Settings, TrainSettings
from flwr_cardio.training import server_step as server
from flwr_cardio.training.loop import train_locally
from flwr_cardio.training.optimisers import orthogonalise
from flwr_cardio.training.task import Examples, Setup, Task


@pytest.mark.parametrize("shape", [(8, 40), (40, 8)])
def test_orthogonalising_keeps_directions_and_evens_out_their_sizes(shape):
    random = torch.Generator().manual_seed(0)
    left, _, right = torch.linalg.svd(torch.randn(shape, generator=random), full_matrices=False)
    sizes = left.T @ orthogonalise(left @ torch.diag(torch.logspace(0, -1.5, 8)) @ right) @ right.T
    torch.testing.assert_close(sizes, torch.diag(sizes.diagonal()), atol=1e-4, rtol=0)
    assert 0.6 < sizes.diagonal().min() <= sizes.diagonal().max() < 1.25


@pytest.mark.parametrize(
    ("method", "reference"),
    [
        ("fedavg", lambda p: torch.optim.SGD(p, 1.0)),
        ("fedavgm", lambda p: torch.optim.SGD(p, 1.0, momentum=0.6, nesterov=True)),
        ("fedadam", lambda p: torch.optim.Adam(p, 0.03, (0.6, server.SECOND_MOMENT_DECAY), server.ADAPTIVITY)),
    ],
)
def test_a_server_step_is_torchs_optimiser_on_the_mean_change(method, reference):
    settings = TrainSettings(method=method, server_momentum=0.6, server_learning_rate=0.03)
    weight = nn.Parameter(torch.zeros(5, dtype=torch.float64))
    optimiser, state = reference([weight]), server.ServerState({"w": np.zeros(5), "buffer": np.zeros(1)})
    for change in np.random.default_rng(0).normal(0, 0.01, (6, 5)):
        state = server.server_step(state, {"w": state.model["w"] + change, "buffer": change[:1]}, ["w"], settings, 0.0)
        weight.grad = torch.tensor(-change)
        optimiser.step()
        np.testing.assert_allclose(state.model["w"], weight.detach(), atol=1e-12)
        assert state.model["buffer"] == change[0]


def test_signum_moves_every_weight_equally_far():
    settings, change = TrainSettings(method="signum", server_momentum=0.5), np.array([3.0, -0.01, 0.0])
    state = server.server_step(server.ServerState({"w": np.zeros(3)}), {"w": change}, ["w"], settings, 0.0)
    assert state.model["w"] == pytest.approx(1.5 * settings.server_learning_rate * np.sign(change), rel=0.002)


class Pull(Task):
    """Its loss is least where the weight equals the target."""

    def examples(self, cases):
        return Examples(torch.ones(1, 1), torch.ones(1, 1))

    def build_model(self, description):
        model = nn.Linear(1, 1, bias=False)
        nn.init.zeros_(model.weight)
        return model

    def loss(self, model, inputs, targets):
        return (model(inputs) - targets).square().mean() / 2


@pytest.mark.parametrize(("method", "optimum"), [("fedavg", 1), ("fedprox", 1 / (1 + 3))])
def test_fedprox_stops_between_the_sites_optimum_and_the_rounds_model(method, optimum):
    changes = {"method": method, "proximal_mu": 3, "epochs": 200, "optimiser": "sgd", "learning_rate": 0.1}
    task = Pull(Setup(Settings().replace({f"train.{key}": value for key, value in changes.items()}), ()))
    model = task.build_model(None)
    train_locally(task, model, task.examples([]), elapsed=0, seeds=(0,))
    assert model.weight.item() == pytest.approx(optimum, abs=0.01)
