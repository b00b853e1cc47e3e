"""The range follows the model, and all sites hold one model."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from flwr_cardio.crypto.sum.fixed_point import sum_limit
from flwr_cardio.crypto.sum.packing import BOUNDS, Census, Contribution, census_entry, pack, unpack
from flwr_cardio.errors import DivergenceError, RangeError
from flwr_cardio.federation import client_app, server_app, site
from flwr_cardio.federation.state import SiteState
from flwr_cardio.federation.update import read_mean, wrap_update
from flwr_cardio.models.table import TableModel
from flwr_cardio.runtime.local_engine import LocalGrid, run_locally
from flwr_cardio.settings import parse_settings

RANGE = 8.0
COUNTS = st.lists(st.integers(1, 10**6), min_size=2, max_size=9)


def average(models, starts, counts, round_=2):
    """Through the integers of a real sum."""
    updates = [
        Contribution(count, wrap_update(model, start, round_=round_, value_range=RANGE))
        for model, start, count in zip(models, starts, counts, strict=True)
    ]
    sites, bounds = len(updates), [census_entry(update, RANGE).totals[BOUNDS] for update in updates]
    shared = {"number": 1, "contributors": tuple(range(sites)), "total": tuple(sum(bounds).tolist())}
    packed = [pack(u, sites, Census(own=tuple(b.tolist()), **shared)) for u, b in zip(updates, bounds, strict=True)]
    total = sum(values for _, values in packed)
    assert np.abs(total).max() <= sum_limit(sites)
    return read_mean(unpack(packed[0][0], total, sites, sites).model)


def network(scale, seed=0):
    random = np.random.default_rng(seed)
    shapes = {"z": ((20, 20), scale), "a": ((30, 30), 0.1), "bias": ((5,), scale)}
    return {name: random.uniform(-top, top, shape).astype(np.float32) for name, (shape, top) in shapes.items()}


@given(COUNTS, st.integers(-3, 6), st.sampled_from([1, 2]))
def test_weights_of_any_size_are_averaged_as_numpy_does(counts, magnitude, round_):
    start = network(10.0**magnitude)
    steps = [network(10.0**magnitude, seed) for seed in range(1, len(counts) + 1)]
    models = [{name: start[name] + step[name] / 2 for name in start} for step in steps]
    mean = average(models, [start] * len(counts), counts, round_)
    assert list(mean.model) == list(start)
    for name, array in mean.model.items():
        expected = np.average([model[name] for model in models], axis=0, weights=counts)
        tolerance = 2e-5 * max(1, np.abs(start[name]).max())
        np.testing.assert_allclose(array, expected, rtol=0, atol=tolerance)
        if round_ == 1:
            np.testing.assert_allclose(mean.start[name], start[name], rtol=0, atol=tolerance)


@given(COUNTS)
def test_a_weight_that_leaps_is_held_back_and_gets_there_in_a_few_rounds(counts):
    model = {"w": np.zeros((20, 20), np.float32)}
    goal = {"w": np.full((20, 20), -50, np.float32)}
    for _ in range(5):
        model = average([goal] * len(counts), [model] * len(counts), counts).model
    np.testing.assert_allclose(model["w"], -50, rtol=1e-4)


@pytest.mark.parametrize("value", [1e9, np.inf, np.nan])
def test_a_runaway_weight_is_refused(value):
    with pytest.raises(RangeError, match="diverged: `w`"):
        wrap_update({"w": np.full((20, 20), value)}, {"w": np.ones((20, 20))}, round_=2, value_range=RANGE)


@given(COUNTS, st.integers(0, 399))
def test_one_bit_of_difference_at_any_site_shows(counts, place):
    start, other = network(1), network(1)
    other["z"].view(np.int32).flat[place] ^= 1
    with pytest.raises(DivergenceError):
        average([start] * len(counts), [other] + [start] * (len(counts) - 1), counts)


@pytest.fixture
def run(tmp_path, monkeypatch):
    def run(changes):
        table = {"task": "table", "table.rows": 200, "model": "mlp", "rounds": 6, "out": str(tmp_path)}
        grid = LocalGrid(client_app.app, 3, parse_settings(table | changes).flatten())
        run_locally(server_app.app, grid)
        return [SiteState(context.state).server_state(0, 6).model for context in grid.contexts.values()]

    monkeypatch.setattr("flwr_cardio.federation.results.result_files", lambda report: {})
    return run


@pytest.mark.parametrize("method", ["signum", "fedadam", "fedavgm"])
def test_sites_whose_processors_round_differently_hold_one_model(run, monkeypatch, method):
    def as_on_another_processor(own, *rest):
        model = new_model(own, *rest)
        for parameter in model.parameters():
            parameter.data *= 1 + own.index * torch.finfo().eps
        return model

    new_model = site.Site._new_model
    monkeypatch.setattr(site.Site, "_new_model", as_on_another_processor)
    first, *others = run({"train.method": method})
    np.testing.assert_equal(others, [first, first])


def test_a_site_that_strays_from_the_model_ends_the_run(run, monkeypatch):
    def stray_once(*arguments):
        state = step(*arguments)
        calls.append(state)
        if len(calls) == 5:
            next(iter(state.momentum.values())).flat[0] += 1e-3
        return state

    step, calls = site.server_step, []
    monkeypatch.setattr(site, "server_step", stray_once)
    with pytest.raises(DivergenceError):
        run({})


def test_every_scheme_gives_the_same_bits_beyond_the_range(run, tmp_path):
    models = []
    for encryption in ("ckks", "masks"):
        run({"encryption": encryption, "value_range": 0.01})
        models.append({name: array.numpy() for name, array in TableModel.load(tmp_path).state_dict().items()})
    np.testing.assert_equal(*models)
    assert max(np.abs(array).max() for array in models[0].values() if array.size > 256) > 0.1
