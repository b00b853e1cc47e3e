from fractions import Fraction
from functools import partial

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from flwr_cardio.crypto.sum import fixed_point
from flwr_cardio.crypto.sum.packing import BOUNDS, Census, Contribution, census_entry, dither_of, pack, unpack
from flwr_cardio.errors import HandlerError, RangeError


def combine(contributions, present=None, value_range=8.0):
    sites = len(contributions)
    bounds = [census_entry(item, value_range).totals[BOUNDS] for item in contributions]
    total = fixed_point.from_wide(sum(fixed_point.to_wide(own, sites) for own in bounds), sites)
    census = partial(Census, number=1, contributors=(), total=tuple(total.tolist()))
    dithers = [0.0 if value_range else dither_of(site, tuple(range(sites))) for site in range(sites)]
    packed = [
        pack(item, sites, census(own=tuple(own.tolist()), dither=dither))
        for item, own, dither in zip(contributions[:present], bounds, dithers, strict=False)
    ]
    values = sum(vector for _, vector in packed)
    assert np.abs(values).max() <= fixed_point.sum_limit(sites)
    return unpack(packed[0][0], values, sites, len(packed))


@given(st.lists(st.floats(-(2.0**56), 2.0**56), min_size=1, max_size=5), st.sampled_from([1, 2, 7, 8, 9, 100, 2048]))
def test_wide_digits_add_without_overflow(values, sites):
    digits = fixed_point.to_wide(np.array(values), sites) * sites
    assert np.abs(digits).max() <= fixed_point.sum_limit(sites)
    expected = [float(Fraction(value) * sites) for value in values]
    assert fixed_point.from_wide(digits, sites) == pytest.approx(expected, rel=1e-15, abs=sites * 2.0**-40)


@pytest.mark.parametrize(("sites", "present", "tolerance"), [(5, 5, 5e-6), (5, 3, 1e-5), (100, 100, 1e-4)])
def test_weights_average_by_examples(sites, present, tolerance):
    random = np.random.default_rng(0)
    weights = random.normal(0, 0.1, (sites, 100, 200)).astype(np.float32)
    counts = random.integers(200_000, 400_000, sites)
    result = combine([Contribution(n, {"w": w}) for n, w in zip(counts, weights, strict=True)], present)
    assert result.examples == counts[:present].sum()
    assert np.abs(result.model["w"] - np.average(weights[:present], 0, counts[:present])).max() < tolerance


@pytest.mark.parametrize("sites", [3, 4, 8, 31])
def test_a_sum_of_counts_does_not_show_how_they_were_split(sites):
    def digits(*counts):
        return sum(pack(Contribution(n, totals={"cases": np.array(n)}), sites, None)[1] for n in counts).tolist()

    assert digits(0, 3) == digits(1, 2)
    assert digits(0, 1000) == digits(498, 502)


def test_every_kind_of_array_keeps_its_type_and_shape():
    def model(scale):
        return {
            "counter": np.array(10**12 * scale),
            "variance": np.array([3e9 * scale, 1e-7], np.float32),
            "half": np.full((30, 30), 0.25 * scale, np.float16),
            "flag": np.array([True, False]),
            "empty": np.zeros((0, 3), np.float32),
        }

    result = combine([Contribution(3, model(1)), Contribution(1, model(5))]).model
    for name, expected in model(2).items():
        assert (result[name].dtype, result[name].shape) == (expected.dtype, expected.shape)
        np.testing.assert_allclose(result[name].astype(float), expected.astype(float), rtol=1e-7, atol=1e-12)


def test_totals_add_exactly_whatever_the_weights():
    counts = np.array([[200, 0], [1, 255]], np.uint8)
    result = combine([Contribution(n, totals={"confusion": counts}) for n in (0, 1, 50)])
    assert result.totals["confusion"].tolist() == [[600, 0], [3, 765]]


def test_a_site_without_examples_does_not_count():
    result = combine([Contribution(n, {"w": np.full((20, 20), value)}) for n, value in [(0, np.nan), (4, 0.5)]])
    assert np.all(result.model["w"] == 0.5)


def test_no_examples_at_all_gives_no_mean():
    assert combine([Contribution(0, {"b": np.ones(2)})] * 2).model == {}


@pytest.mark.parametrize("value", [8.5, -9.0, np.nan, np.inf])
def test_a_weight_out_of_range_is_named(value):
    with pytest.raises(RangeError, match=r"`layer`.*value_range"):
        combine([Contribution(1, {"layer": np.full((20, 20), value)})] * 3)


def test_a_wider_range_takes_larger_weights():
    result = combine([Contribution(1, {"layer": np.full((20, 20), 100.0)})] * 3, value_range=128)
    assert result.model["layer"] == pytest.approx(100, abs=1e-4)


@given(
    st.lists(st.tuples(st.integers(1, 10**7), st.floats(-1e5, 1e5) | st.floats(-1e-9, 1e-9)), min_size=1, max_size=9)
)
def test_a_fitted_range_takes_any_sizes_and_shares(sites):
    counts, scales = np.transpose(sites)
    weights = scales[:, None, None] * np.linspace(-1, 1, 400).reshape(20, 20)
    result = combine([Contribution(n, {"w": w}) for n, w in zip(counts, weights, strict=True)], value_range=None)
    tolerance = 1e-5 * np.average(np.abs(scales), weights=counts) + 1e-16
    assert np.abs(result.model["w"] - np.average(weights, 0, counts)).max() < tolerance


@pytest.mark.parametrize("value", [np.nan, -np.inf, 1e30])
def test_no_range_fits_a_diverged_weight(value):
    with pytest.raises(RangeError, match="`layer`"):
        combine([Contribution(1, {"layer": np.full((20, 20), value)})] * 3, value_range=None)


def test_a_metric_that_is_not_finite_spoils_only_itself():
    result = combine([Contribution(1, metrics={"m": np.array([1.0, v, 2 * w])}) for v, w in [(np.nan, 1), (0.5, 2)]])
    np.testing.assert_array_equal(result.metrics["m"], [1, np.nan, 3])


def test_complex_arrays_are_refused_by_name():
    with pytest.raises(HandlerError, match="`spectrum` holds complex64"):
        combine([Contribution(1, {"spectrum": np.zeros(3, np.complex64)})])


@pytest.mark.parametrize("spread", [0, 0.1], ids=["equal weights", "different weights"])
def test_rounding_does_not_pile_up_over_many_sites_of_one_size(spread):
    random = np.random.default_rng(0)
    weights = random.uniform(-1, 1, (20, 20)) + random.normal(0, spread, (100, 20, 20))
    result = combine([Contribution(10, {"w": own}) for own in weights], value_range=None)
    assert np.abs(result.model["w"] - weights.mean(0)).max() < (2e-5 if spread else 1e-6)
