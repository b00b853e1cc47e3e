"""Both modes under real encryption, against torch, with the service's side called directly."""

from functools import partial

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from flwr_cardio.crypto import framing
from flwr_cardio.errors import ModelError, ProtocolError, RangeError
from flwr_cardio.inference import lanes, tiles
from flwr_cardio.inference.programs import PROGRAMS
from flwr_cardio.inference.protocol import OneShotTerms
from flwr_cardio.inference.secret import SecretKey
from flwr_cardio.inference.served import ServedModel


def apply(evaluator, name, rows):
    return tiles.apply_remotely(SecretKey(evaluator.context), evaluator.terms, name, rows, evaluator.apply)


@given(
    rows=st.integers(1, 9),
    groups=st.integers(1, 5),
    outputs=st.integers(1, 70),
    inputs=st.integers(1, 70),
    size=st.sampled_from([0, 1e-6, 1, 1e9]),
    precision=st.sampled_from([("quick", 2e-5), ("fine", 1e-7)]),
)
def test_an_affine_map_is_exact_at_any_shape_and_size(rows, groups, outputs, inputs, size, precision):
    random = np.random.default_rng(0)
    matrix, values = (
        random.normal(size=(groups, outputs, inputs + 1)),
        size * random.normal(size=(rows, groups, inputs)),
    )
    expected = np.einsum("goi,rgi->rgo", matrix[..., :-1], values) + matrix[..., -1]
    found = apply(tiles.AffineEvaluator({"map": matrix}, precision[0]), "map", values)
    np.testing.assert_allclose(found, expected, rtol=0, atol=precision[1] * (inputs + 1) * max(size, 1))


@pytest.mark.parametrize("precision", tiles.PARAMETERS)
@pytest.mark.parametrize("weight", [0.0, 3.0])
def test_every_slot_may_be_as_large_as_it_can(weight, precision):
    evaluator = tiles.AffineEvaluator({"map": np.array([[[weight, 0]]])}, precision)
    found = apply(evaluator, "map", np.full((tiles.PARAMETERS[precision].slots, 1, 1), 1e6))
    np.testing.assert_allclose(found / 1e6, weight, atol=1e-4)


@pytest.mark.parametrize(
    ("model", "sizes", "exchanges"),
    [("mf_lstm", {}, 11), ("mf_lstm", {"hidden": 7, "layers": 2, "segments": 10}, 16), ("lstm", {"hidden": 8}, 22)],
)
def test_the_assisted_mode_is_the_network(random_model, cycles, model, sizes, exchanges):
    folder, network = random_model(model, **sizes)
    evaluator, inputs, called = ServedModel.load(folder).evaluator, cycles(3), []
    logits = PROGRAMS[model](
        lambda name, rows: called.append(name) or apply(evaluator, name, rows), evaluator.terms.maps, inputs
    )
    np.testing.assert_allclose(logits, network(inputs), atol=2e-4)
    assert len(called) == exchanges


def test_an_assisted_reply_under_another_key_is_no_answer():
    evaluator = tiles.AffineEvaluator({"map": np.ones((1, 2, 3))}, "quick")
    request = SecretKey(evaluator.context).encrypt([np.ones(4)], tiles.PARAMETERS["quick"].input_scale)
    reply = evaluator.apply("map", 1, request)
    with pytest.raises(RangeError, match="does not decrypt"):
        tiles.apply_remotely(SecretKey(evaluator.context), evaluator.terms, "map", np.ones((1, 1, 2)), lambda *_: reply)


class OneShot:
    def __init__(self, folder, network):
        self.evaluator, self.network = ServedModel.load(folder).evaluator, network
        self.layout = self.evaluator.layout
        self.key = SecretKey(self.layout.context)
        self.upload = self.key.evaluation_keys(self.layout.rotations.values())
        self.exchange = partial(self.evaluator.evaluate, self.evaluator.load_keys(self.upload))

    def logits(self, cycles, exchange=None):
        return lanes.evaluate_remotely(self.key, self.layout, cycles, exchange or self.exchange)


@pytest.fixture(scope="module")
def shallow(random_model):
    return OneShot(*random_model("mf_scan", phases=2, segments=1, hidden=5))


def test_neither_odd_studies_nor_large_weights_spoil_a_full_batch(random_model, cycles):
    scan = OneShot(*random_model("mf_scan", spread=4))
    inputs = cycles(scan.layout.batch)
    inputs[1], inputs[2], inputs[3] = 1e4 * inputs[1], 4, -4
    expected = scan.network(inputs)
    inputs[4, 3, 2], inputs[5, 0, 0], inputs[6, 0, 0], expected[4:7] = np.nan, np.inf, 1e200, np.nan
    np.testing.assert_allclose(scan.logits(inputs), expected, atol=2e-3)
    assert np.nanmax(np.abs(expected)) > 1


def test_an_overflow_is_an_error_and_is_not_resent(shallow, cycles):
    replies = []

    def out_of_range(request):
        """As if the client's check had let a huge study through."""
        huge = [np.full(lanes.SLOTS, 1e4)] * shallow.layout.sent
        replies.append(shallow.exchange(shallow.key.encrypt(huge, shallow.layout.levels[0][1])))
        return replies[-1]

    with pytest.raises(RangeError, match="overflowed"):
        shallow.logits(cycles(1, 2), out_of_range)
    assert len(replies) == 1


def test_keys_and_ciphertexts_of_the_wrong_kind_are_refused(shallow):
    first, *rotations = framing.split(shallow.upload, 1 + len(shallow.layout.rotations))
    with pytest.raises(ProtocolError, match="not for this model's rotations"):
        shallow.evaluator.load_keys(framing.join([first, *reversed(rotations)]))
    with pytest.raises(ProtocolError, match="agreed parameters"):
        shallow.exchange(shallow.key.encrypt([np.ones(1)] * shallow.layout.sent, 2.0**20))


@pytest.mark.parametrize(
    ("segments", "steps", "hidden", "remedy"),
    [(5, 9, 32, "imaging.phases"), (4, 5, 257, "at most 256"), (4, 16, 256, "at most 128")],
)
def test_a_circuit_that_does_not_fit_is_refused(segments, steps, hidden, remedy):
    with pytest.raises(ModelError, match=remedy):
        lanes.LaneLayout(OneShotTerms(features=18, segments=segments, steps=steps, hidden=hidden, classes=5))
