from dataclasses import replace

import pytest
import torch
from scipy import stats
from torch import nn
from torch.nn.utils import parameters_to_vector

from flwr_cardio.data.cohort.splits import hash_folds, hash_sites
from flwr_cardio.privacy.accounting import Mechanism
from flwr_cardio.privacy.randomness import scramble_global_state
from flwr_cardio.settings import Settings
from flwr_cardio.tasks.cine.diagnosis import CineDiagnosis
from flwr_cardio.tasks.cine.segmentation import Segmentation
from flwr_cardio.tasks.registry import deal_cohort
from flwr_cardio.training.private_loop import train_privately
from flwr_cardio.training.task import Examples, Setup, Task


class Tally(Task):
    """Patient i's gradient is their input, whatever the weights, so a step shows who was sampled."""

    loss_by_example = True

    def examples(self, cases):
        return Examples(5 * torch.eye(len(cases), 2000), torch.zeros(len(cases)), torch.arange(len(cases)))

    def build_model(self, description):
        model = nn.Linear(2000, 1, bias=False)
        nn.init.zeros_(model.weight)
        return model

    def loss(self, model, inputs, targets):
        return -model(inputs)[:, 0]


def noisy_sum(patients, seed=0, secure=False, **mechanism):
    rate = mechanism["rate"]
    changes = {
        "dp.epsilon": 1,
        "dp.clip": 2,
        "dp.secure": secure,
        "dp.typical_patients": 1,
        "train.learning_rate": rate,
    }
    task = Tally(Setup(Settings().replace(changes), ()))
    model = task.build_model(None)
    train_privately(task, model, task.examples(range(patients)), Mechanism(**mechanism), elapsed=0, seeds=(seed,))
    return model.weight.detach()[0]


@pytest.mark.filterwarnings("ignore:Full backward hook")
def test_each_patient_is_sampled_on_their_own_and_clipped():
    sums = torch.stack([noisy_sum(600, seed, noise=0, rate=0.5, steps=1)[:600] for seed in range(12)])
    assert set(sums.round(decimals=4).unique().tolist()) == {0, 2}
    batch_sizes = (sums > 0).sum(dim=1).float()
    assert batch_sizes.mean() == pytest.approx(300, abs=12)
    assert 6 < batch_sizes.std() < 20


@pytest.mark.parametrize("secure", [False, True])
def test_a_site_with_nobody_to_sample_still_adds_all_the_noise(secure):
    first, again = (noisy_sum(0, secure=secure, noise=3, rate=0.1, steps=4) for _ in range(2))
    assert first.std() == pytest.approx(3 * 2 * 4**0.5, rel=0.1)
    assert torch.equal(first, again) != secure


@pytest.fixture(scope="module")
def cohort(cohort_folder):
    settings = Settings().replace({"data.path": str(cohort_folder), "dp.epsilon": 1})
    (data,) = deal_cohort(settings, 1)
    return Setup(settings, data.classes), data.cases


@pytest.mark.parametrize(("task", "count"), [(CineDiagnosis, 12), (Segmentation, 3)])
def test_removing_a_patient_changes_no_other_patients_examples(cohort, task, count):
    setup, cases = cohort
    everyone, others = (task(setup).training_examples(part) for part in (cases[:count], cases[1:count]))
    torch.testing.assert_close(everyone.inputs[everyone.patients > 0], others.inputs, rtol=0, atol=0, equal_nan=True)
    assert everyone.patients.unique().tolist() == list(range(count))


def test_removing_a_patient_changes_no_other_patients_fold():
    folds = hash_folds(map(str, range(500)), 5, 0)
    assert hash_folds(map(str, range(1, 500)), 5, 0).items() < folds.items()
    assert all(75 < list(folds.values()).count(fold) < 125 for fold in range(5))


def test_twelve_patients_one_to_a_batch_train_through_empty_batches(cohort):
    setup, cases = cohort
    task = CineDiagnosis(setup)
    examples = task.training_examples([*cases[:12], replace(cases[12], patient=cases[0].patient)])
    assert examples.patients.bincount().tolist() == [2, *[1] * 11]
    model = task.build_model(None)
    before = parameters_to_vector(model.parameters())
    train_privately(task, model, examples, Mechanism(noise=0, rate=1 / 12, steps=12), elapsed=0, seeds=(0,))
    assert 0 < (parameters_to_vector(model.parameters()) - before).norm() < 2


def test_dropout_and_augmentation_are_secret_when_the_noise_is():
    def trained(secure):
        task = CineDiagnosis(Setup(Settings().replace({"dp.epsilon": 1, "dp.secure": secure}), "ab"))
        torch.manual_seed(0)
        model = task.build_model(None)
        examples = Examples(torch.ones(2, 20, len(model.mean)), torch.arange(2), torch.arange(2))
        train_privately(task, model, examples, Mechanism(noise=0, rate=1, steps=1), elapsed=0, seeds=(0,))
        return parameters_to_vector(model.parameters())

    assert torch.equal(trained(False), trained(False))
    assert not torch.equal(trained(True), trained(True))


def test_scrambling_replaces_more_than_the_seed():
    with torch.random.fork_rng():
        scramble_global_state()
        draws = torch.rand(5000)
        torch.manual_seed(torch.initial_seed())
        assert not torch.equal(torch.rand(5000), draws)
    assert stats.kstest(draws, "uniform").statistic < 0.05


@pytest.mark.filterwarnings("ignore:Full backward hook")
def test_a_buffer_carries_nothing_out():
    task = Tally(Setup(Settings().replace({"dp.epsilon": 1}), ()))
    model = task.build_model(None)
    model.register_buffer("seen", torch.zeros(()))
    model.register_forward_pre_hook(lambda layer, inputs: setattr(layer, "seen", inputs[0].sum()))
    train_privately(task, model, task.examples(range(3)), Mechanism(noise=1, rate=1, steps=1), elapsed=0, seeds=(0,))
    assert model.seen == 0


@pytest.mark.parametrize("alpha", [0, 0.3])
def test_removing_a_patient_moves_no_other_to_another_site(alpha):
    labels = {str(n): "ab"[n % 2] for n in range(400)}
    homes = hash_sites(labels, 4, 0, alpha=alpha)
    assert hash_sites(dict(list(labels.items())[1:]), 4, 0, alpha=alpha).items() < homes.items()
    assert (max(list(homes.values())[::2].count(site) for site in range(4)) > 75) == bool(alpha)
