"""The pre-trained network, and the head that is learnt on it."""

import json
from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from sklearn.linear_model import LinearRegression
from typer.testing import CliRunner

from flwr_cardio import forecast
from flwr_cardio.cli.main import app
from flwr_cardio.data.phantom import CLASSES
from flwr_cardio.errors import SettingsError
from flwr_cardio.models.classifier import Classifier
from flwr_cardio.models.mf_lstm import MfLstm
from flwr_cardio.models.pretrained import SAMPLE, SIZES, TRAITS, shipped
from flwr_cardio.models.pretrained.network import representation, rescale, widened, with_head
from flwr_cardio.models.scale import feature_moments
from flwr_cardio.models.weights import get_weights, set_weights
from flwr_cardio.settings import parse_settings
from flwr_cardio.tasks.cine.diagnosis import CineDiagnosis
from flwr_cardio.tasks.cine.pretrained import training
from flwr_cardio.tasks.cine.pretrained.heads import class_head, named_conditions, number_head, with_constant
from flwr_cardio.tasks.cine.pretrained.start import PretrainedStart
from flwr_cardio.tasks.registry import declare
from flwr_cardio.tasks.relevance import refuse_idle
from flwr_cardio.training.task import Examples, Setup
from flwr_cardio.uncertainty.calibration import NOISE_VARIANCE


@pytest.fixture(scope="module")
def studies():
    return training.draw_studies(5, range(30), 2)


@given(arrays(float, (3, TRAITS), elements=st.floats(-1e6, 1e6)), arrays(float, (3, 1), elements=st.floats(-1e6, 1e6)))
def test_no_row_is_longer_than_one(traits, targets):
    assert np.linalg.norm(number_head().rows(with_constant(traits), targets), axis=1).max() <= 1 + 1e-12


def test_without_noise_the_head_is_that_of_weighted_least_squares():
    traits = with_constant(shipped(SAMPLE)["traits"].astype(float))
    targets = np.sin(traits[:, 5:6]) + 0.3 * traits[:, 9:10]
    head = replace(number_head(), freedom=1e4, error_limit=100)
    weights = np.linalg.norm(traits * head.emphasis, axis=1) ** -2
    expected = LinearRegression(fit_intercept=False).fit(traits, targets, weights).predict(traits)
    assert traits @ head.fit(head.rows(traits, targets).sum(axis=0), 0) == pytest.approx(expected, abs=0.01)


def test_a_sum_that_is_all_noise_leaves_the_prior():
    head = class_head(CLASSES)
    noise = 1e6 * np.random.default_rng(0).standard_normal(16 * 21)
    assert np.abs(head.fit(noise, 1e12) - head.prior).max() < 0.5


@pytest.mark.parametrize(
    ("classes", "named"),
    [
        (["nor", "Dilated_Cardiomyopathy", "amyloid"], [3, 0, None]),
        (["normal", "raised"], [None, None]),
        (["normal", "healthy"], [None, None]),
        (["0", "1"], [None, None]),
    ],
)
def test_only_names_bring_in_the_phantoms_conditions(classes, named):
    assert named_conditions(classes) == named
    assert (np.abs(class_head(classes).prior).max() > 1e-9) == any(own is not None for own in named)


def test_a_head_folds_into_the_network_and_survives_new_scales(studies):
    head, traits = np.random.default_rng(0).standard_normal((TRAITS + 1, 3)), representation()
    # No site records age, and nothing lies far enough out to be clamped.
    inputs = traits.mean + (traits.deviations(studies.inputs).clamp(-1, 1) + 0.5) / traits.gain
    inputs[..., -3] = torch.nan
    model = Classifier(MfLstm(18, 3, SIZES), 18)
    set_weights(model, with_head(traits, head))
    rescale(model, feature_moments(inputs))
    assert model.logits(inputs) == pytest.approx(with_constant(traits.logits(inputs)) @ head, abs=1e-3)
    assert model.mean[:-3] == pytest.approx(inputs.mean(dim=(0, 1))[:-3], abs=1e-4)


def test_covariates_pass_through_and_leave_the_traits_alone(studies):
    own = torch.rand(len(studies.inputs), 1, 3, generator=torch.Generator().manual_seed(0)) * 5 - 2.5
    found = representation(3).logits(torch.cat([studies.inputs, own.expand(-1, 20, -1)], dim=2))
    assert found[:, :TRAITS] == pytest.approx(representation().logits(studies.inputs), abs=1e-5)
    assert np.diagonal(np.corrcoef(found[:, TRAITS:].T, own[:, 0].T), offset=3).min() > 0.98


@pytest.mark.parametrize("classes", [("low", "high"), ()], ids=["classes", "a number"])
def test_a_head_learns_an_outcome_of_the_heart_and_a_covariate(studies, classes):
    own = torch.rand(len(studies.inputs), generator=torch.Generator().manual_seed(0)) * 4 - 2
    inputs = torch.cat([studies.inputs, own[:, None, None].expand(-1, 20, 1)], dim=2)
    number = (studies.traits[:, 4].float() - 0.55) + own / 5
    examples = Examples(inputs, (number > 0).long() if classes else number, torch.arange(len(own)))
    start, model = PretrainedStart(classes, 1), Classifier(MfLstm(19, len(classes) or 1, widened(SIZES, 1)), 19)
    sums = {name: rows.sum(axis=0) for name, rows in start.rows(examples).items()}
    set_weights(model, start.weights(sums | {NOISE_VARIANCE: 0}))
    assert np.corrcoef(model.logits(inputs)[:, -1], number)[0, 1] > 0.9


def test_the_shipped_network_knows_new_phantom_hearts(studies):
    found, known = representation().logits(studies.inputs), studies.conditions >= 0
    assert (found[:, :5].argmax(axis=1) == studies.conditions.numpy())[known].mean() > 0.7
    assert all(np.corrcoef(found[:, 5 + n], studies.traits[:, n])[0, 1] > 0.7 for n in range(7))


def test_pretraining_follows_from_its_seed(studies):
    def weights(seed):
        with training.seeded(seed):
            return get_weights(training.train_representation(studies, steps=3))["network.dense.2.weight"].tobytes()

    assert weights(0) == weights(0) != weights(1)
    assert torch.equal(training.draw_studies(5, range(1), 2).inputs.nan_to_num(), studies.inputs[:2].nan_to_num())


@pytest.mark.parametrize(
    ("changes", "stages"),
    [
        ({}, {"head": 0, "diagnosis": 0}),
        ({"dp.epsilon": 100}, {"head": 0, "diagnosis": 0}),
        ({"dp.typical_patients": 500, "dp.epsilon": 1}, {"head": 0, "diagnosis": 0}),
        ({"dp.typical_patients": 500}, {"head": 0, "diagnosis": 50}),
        ({"dp.method": "network"}, {"head": 0, "diagnosis": 50}),
        ({"rounds": 9}, {"head": 0, "diagnosis": 9}),
        ({"model": "mf_scan"}, {"diagnosis": 50}),
        ({"pretrained": False}, {"diagnosis": 50}),
        ({"init": "earlier"}, {"diagnosis": 50}),
    ],
)
def test_the_method_follows_from_the_settings(changes, stages):
    assert {each.name: each.rounds for each in declare(parse_settings({"dp.epsilon": 4} | changes)).stages()} == stages


def test_settings_that_a_head_cannot_honour_are_refused():
    head = parse_settings({"dp.epsilon": 4, "dp.method": "head"})
    with pytest.raises(SettingsError, match="needs the pre-trained network"):
        declare(head.replace({"lstm.hidden": 8})).check()
    with pytest.raises(SettingsError, match="`rounds` would have no effect"):
        refuse_idle(head.replace({"rounds": 3}))


@pytest.mark.parametrize("pretrained", ["auto", True])
def test_without_dp_the_start_is_pretrained_only_when_asked(studies, pretrained):
    task, known = CineDiagnosis(Setup(parse_settings({"pretrained": pretrained}), CLASSES)), studies.conditions >= 0
    with training.seeded(0):
        answers = task.build_model(feature_moments(studies.inputs)).logits(studies.inputs).argmax(axis=1)
    assert ((answers == studies.conditions.numpy())[known].mean() > 0.6) == (pretrained is True)


def test_the_forecast_rises_with_patients_and_trust(monkeypatch):
    monkeypatch.setattr("flwr_cardio.tasks.cine.pretrained.forecast.DRAWS", 20)
    few, trusting, many = forecast(80, 1), forecast(80, 1, colluders=1), forecast(5000, 1)
    assert 0.2 < few.own_classes.accuracy < trusting.own_classes.accuracy < many.own_classes.accuracy
    assert many.own_classes.set_size < 3 < few.own_classes.set_size
    printed = CliRunner().invoke(app, ["forecast", "--patients", "80", "--epsilon", "1", "--json"]).stdout
    assert json.loads(printed)[0]["named_classes"]["accuracy"] == few.named_classes.accuracy
    with pytest.raises(SettingsError, match="above 0"):
        forecast(80, 0)
