"""An ordinary app under the plugin, against the same app under Flower's own FedAvg."""

import random
import subprocess
import sys
from functools import partial

import numpy as np
import pytest
from flwr.app import Array, ArrayRecord, ConfigRecord, Error, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp.strategy import FedAvg

from flwr_cardio import EncryptedFedAvg, encryption_mod, load_arrays
from flwr_cardio.errors import FederationError, ModelError, SettingsError
from flwr_cardio.plugin import host
from flwr_cardio.plugin.host import hosting
from flwr_cardio.plugin.policy import Policy
from flwr_cardio.plugin.records import read_reply, to_record
from flwr_cardio.runtime.local_engine import LocalGrid

SITES = 5
KEYS = {"weighted_by_key": "rows", "arrayrecord_key": "model", "configrecord_key": "orders"}
INITIAL = {
    "z.large": np.full((20, 20), 3000, np.float32),
    "small": np.zeros((20, 20), np.float64),
    "half": np.zeros((20, 20), np.float16),
    "running_var": np.full(8, 4e8, np.float32),
    "num_batches_tracked": np.array(0),
    "empty": np.zeros((0, 4), np.float32),
}
STEPS = {"z.large": 100, "small": 1e-6, "half": 0.1, "running_var": 1e7, "num_batches_tracked": 50, "empty": 1}


def record(arrays):
    return ArrayRecord({name: Array(np.asarray(array)) for name, array in arrays.items()})


class Federation(LocalGrid):
    """Each site's number of examples changes by orders of magnitude from round to round."""

    def __init__(self, *mods, fails=lambda site, round_: False, evaluates=True, shuffle=None):
        self.trained = set()
        self.online = lambda node: True
        app = ClientApp(mods=list(mods))

        @app.train()
        def train(message, context):
            site, round_ = context.node_config["partition-id"], message.content["orders"]["server-round"]
            assert set(message.content) == {"model", "orders"}
            if fails(site, round_):
                return Message(Error(0, "Jane Roe's file is locked"), reply_to=message)
            self.trained.add((site, round_))
            noise, model = np.random.default_rng([site, round_]), message.content["model"]
            arrays = {
                name: (model[name].numpy() + STEPS[name] * noise.random(first.shape)).astype(first.dtype)
                for name, first in INITIAL.items()
            }
            if shuffle is not None:
                names = random.Random(f"{shuffle} {site} {round_}").sample(list(arrays), len(arrays))
                arrays = {name: arrays[name] for name in names}
            metrics = [("rows", (site + 1) * 1000 ** (round_ % 3)), ("loss", site / round_), ("recall", [site, 1])]
            metrics = MetricRecord(dict(metrics[::-1] if site % 2 else metrics))
            return Message(RecordDict({"update": record(arrays), "figures": metrics}), reply_to=message)

        def evaluate(message, context):
            site, level = context.node_config["partition-id"], message.content["model"]["z.large"].numpy().mean()
            metrics = MetricRecord({"rows": site + 1, "level": float(level) + site, "auc": np.nan if site else 1.0})
            return Message(RecordDict({"figures": metrics, "stray": record(INITIAL)}), reply_to=message)

        @app.query("age")
        def age(message, context):
            site = context.node_config["partition-id"]
            return Message(RecordDict({"figures": MetricRecord({"rows": site, "age": 10 * site})}), reply_to=message)

        if evaluates:
            app.evaluate()(evaluate)
        super().__init__(app, SITES, {})

    def get_node_ids(self):
        return list(filter(self.online, self.contexts))

    def start(self, strategy, rounds=3, arrays=None, **options):
        random.seed(0)
        with hosting():
            return strategy.start(self, arrays or record(INITIAL), rounds, **options)


@pytest.fixture
def encrypted(tmp_path):
    return partial(Federation, partial(encryption_mod, folder=tmp_path))


def saved(tmp_path, name="model.safetensors"):
    (file,) = tmp_path.glob(f"run-*/{name}")
    return load_arrays(file)


def assert_close(ours, theirs):
    assert list(ours) == list(INITIAL)
    for name, initial in INITIAL.items():
        array = ours[name].numpy()
        assert (array.dtype, array.shape) == (initial.dtype, initial.shape)
        # FedAvg adds half precision as it is, and makes a float of a counter.
        tolerance = {"half": 1e-3, "num_batches_tracked": 3}.get(name, 1e-5 * np.abs(array).max(initial=0))
        np.testing.assert_allclose(array, theirs[name].numpy(), rtol=0, atol=tolerance)


@pytest.mark.parametrize(
    ("sampling", "fails"),
    [
        ({}, lambda site, round_: False),
        ({"fraction_train": 0.4, "fraction_evaluate": 0.6}, lambda site, round_: False),
        ({}, lambda site, round_: site < 3 and round_ < 3),
    ],
    ids=["everyone", "sampled", "three sites miss two rounds"],
)
def test_model_and_metrics_are_fedavgs(encrypted, tmp_path, sampling, fails):
    plain, sealed = Federation(fails=fails), encrypted(fails=fails)
    expected = plain.start(FedAvg(**sampling, **KEYS), rounds=4)
    result = sealed.start(EncryptedFedAvg(**sampling, **KEYS), rounds=4)
    assert sealed.trained == plain.trained
    assert_close(saved(tmp_path), expected.arrays)
    for kind in ("train_metrics_clientapp", "evaluate_metrics_clientapp"):
        assert list(getattr(result, kind)) == [1, 2, 3, 4]
        for round_, metrics in getattr(expected, kind).items():
            ours = getattr(result, kind)[round_]
            assert dict(ours) == {name: pytest.approx(value, 1e-5, nan_ok=True) for name, value in metrics.items()}


@pytest.mark.parametrize(("shuffle", "value_range"), [(0, None), (1, None), (2, 8192)])
def test_sites_may_list_their_arrays_in_any_order(encrypted, tmp_path, shuffle, value_range):
    # Under a fixed range, the one census holds while the numbers of examples do not grow.
    rounds = 1 if value_range else 3
    for own in (None, shuffle):
        encrypted(shuffle=own).start(EncryptedFedAvg(quorum=SITES, value_range=value_range, **KEYS), rounds)
    ordered, shuffled = (dict(load_arrays(file)) for file in tmp_path.glob("*/model.safetensors"))
    assert ordered == shuffled


def test_every_scheme_gives_the_same_file(encrypted, tmp_path):
    for encryption in ("ckks", "paillier", "masks", "none"):
        encrypted().start(EncryptedFedAvg(encryption=encryption, paillier_bits=2048, **KEYS), rounds=2)
    models = [[array.data for array in load_arrays(file).values()] for file in tmp_path.glob("*/model.safetensors")]
    assert models == [models[0]] * 4


def test_a_node_that_connects_late_joins_with_the_latest_model(encrypted, tmp_path):
    plain, sealed = Federation(), encrypted()
    for grid in (plain, sealed):
        grid.online = lambda node, grid=grid: node > 3 or (4, 2) in grid.trained
    expected = plain.start(FedAvg(**KEYS))
    sealed.start(EncryptedFedAvg(**KEYS))
    assert {round_ for site, round_ in sealed.trained if site == 0} == {3}
    assert_close(saved(tmp_path), expected.arrays)


def test_the_server_is_told_where_the_model_is_and_can_go_on_with_it(encrypted, tmp_path):
    grid, strategy = encrypted(), EncryptedFedAvg(**KEYS)
    result = grid.start(strategy, rounds=1)
    assert result.arrays["half"].shape == (20, 20)
    assert "loss" in repr(result)
    with pytest.raises(FederationError, match=rf"cannot read.*run-{grid.run.run_id}/model.safetensors"):
        result.arrays.to_numpy_ndarrays()
    with pytest.raises(SettingsError, match=r"Pass `result\.arrays`"):
        grid.start(strategy)
    grid.start(strategy, rounds=1, arrays=result.arrays)
    assert np.all(saved(tmp_path, "model-2.safetensors")["z.large"].numpy() > saved(tmp_path)["z.large"].numpy())


def test_a_strict_policy_releases_nothing_and_sets_the_sample(encrypted, tmp_path, monkeypatch):
    monkeypatch.setattr(Policy, "simulated", lambda sites, keeps_results: Policy(sites))
    grid, strategy = encrypted(), EncryptedFedAvg(fraction_train=0.1, **KEYS)
    result = grid.start(strategy, rounds=1)
    assert len(grid.trained) == 3
    assert result.train_metrics_clientapp == result.evaluate_metrics_clientapp == {}
    with hosting():
        assert strategy.query(grid, "query.age") is None
    assert saved(tmp_path)["z.large"].numpy().min() > 3000


def test_a_query_gives_the_weighted_mean(encrypted):
    with hosting():
        assert dict(EncryptedFedAvg(**KEYS).query(encrypted(), "query.age")) == {"age": 30}


def test_an_app_needs_no_evaluate_handler(encrypted):
    result = encrypted(evaluates=False).start(
        EncryptedFedAvg(**KEYS), rounds=2, train_config=ConfigRecord({"frozen": []})
    )
    assert (list(result.train_metrics_clientapp), result.evaluate_metrics_clientapp) == ([1, 2], {})


def test_a_subclass_can_give_each_node_its_own_config(encrypted):
    class Skipping(EncryptedFedAvg):
        def configure_train(self, server_round, arrays, config, grid):
            for message in super().configure_train(server_round, arrays, config, grid):
                message.content["orders"] = ConfigRecord({"server-round": message.metadata.dst_node_id})
                yield message

    grid = encrypted()
    grid.start(Skipping(**KEYS), rounds=1)
    assert grid.trained == {(site, site + 2) for site in range(SITES)}


def test_a_handlers_error_stays_at_the_site(encrypted, tmp_path, monkeypatch):
    monkeypatch.setattr(host, "_in_ray_worker", lambda: True)
    with pytest.raises(FederationError, match=r"No quorum: 1 of 5.*failure\.txt") as failure:
        EncryptedFedAvg(**KEYS).start(encrypted(fails=lambda site, round_: site), record(INITIAL))
    assert "Roe" not in str(failure.value)
    assert "Roe" in next(tmp_path.glob("*/failure.txt")).read_text()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"weighted_by_key": "num-examples"}, "weighted_by_key"),
        ({"min_available_nodes": 6}, "num-supernodes=6"),
        ({"value_range": 8}, "raise `value_range`"),
        ({"value_range": 1e9}, "from 0.001 to 8192"),
        ({"train_metrics_aggr_fn": max}, "cannot read one site's metrics"),
        ({"encryption": "rot13"}, "ckks, paillier"),
        ({"paillier_bits": 1024}, "from 2048"),
    ],
)
def test_what_cannot_work_is_refused_with_the_remedy(encrypted, options, message):
    with pytest.raises((FederationError, SettingsError), match=message):
        encrypted().start(EncryptedFedAvg(**KEYS | options))


def test_a_folder_that_cannot_be_written_fails_before_any_training(tmp_path):
    (tmp_path / "file").touch()
    grid = Federation(partial(encryption_mod, folder=tmp_path / "file"))
    with pytest.raises(FederationError, match="cannot write"):
        grid.start(EncryptedFedAvg(**KEYS))
    assert not grid.trained


def test_evaluation_at_the_server_is_refused(encrypted):
    with pytest.raises(SettingsError, match="cannot read the model"):
        encrypted().start(EncryptedFedAvg(**KEYS), evaluate_fn=lambda round_, arrays: None)


def test_a_forgotten_mod_is_named_before_any_training():
    grid = Federation()
    with pytest.raises(FederationError, match="`encryption_mod` first"):
        grid.start(EncryptedFedAvg(**KEYS))
    assert not grid.trained


@pytest.mark.parametrize(
    "array", [*INITIAL.values(), np.arange(6).reshape(2, 3).T, np.array([True]), np.ones(2, ">f4")]
)
def test_arrays_are_read_and_written_as_flower_does(array):
    ours = to_record({"a": array})["a"]
    assert (ours.dtype, ours.shape, ours.stype) == (Array(array).dtype, Array(array).shape, Array(array).stype)
    reply = RecordDict({"model": record({"a": array}), "metrics": MetricRecord({"rows": 1})})
    for copy in (ours.numpy(), read_reply(reply, "rows", with_model=True).model["a"]):
        np.testing.assert_array_equal(copy, array, strict=True)


def test_a_file_that_is_no_model_is_named(tmp_path):
    (tmp_path / "notes").write_text("hello")
    with pytest.raises(ModelError, match="notes is not a model"):
        load_arrays(tmp_path / "notes")


def test_the_plugin_is_imported_lazily_and_without_imaging():
    script = """
import sys, flwr_cardio
assert "flwr" not in sys.modules
from flwr_cardio import EncryptedFedAvg, encryption_mod, load_arrays
assert not {"torch", "pydicom", "skimage", "hydra", "phe", "flwr_cardio.data", "flwr_cardio.imaging"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], check=True)
