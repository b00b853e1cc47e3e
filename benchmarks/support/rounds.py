"""One round of weighted averaging under each recipe. Calling a recipe runs a round and gives its cost."""

import time
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import gmpy2
import numpy as np
import phe
import tenseal
from flwr.app import ArrayRecord, ConfigRecord, Context, Message, MetricRecord, RecordDict
from flwr.client import NumPyClient
from flwr.client.mod import secaggplus_mod
from flwr.clientapp import ClientApp
from flwr.common import ndarrays_to_parameters
from flwr.server import LegacyContext, ServerConfig
from flwr.server import strategy as legacy
from flwr.server.workflow import DefaultWorkflow, SecAggPlusWorkflow
from flwr.serverapp.strategy import FedAvg
from numpy.typing import NDArray

from flwr_cardio import EncryptedFedAvg, encryption_mod
from flwr_cardio.crypto.sum.fixed_point import sum_bits
from flwr_cardio.crypto.sum.scheme import KEY_BITS
from flwr_cardio.plugin.host import hosting
from flwr_cardio.plugin.protocol import size_of
from flwr_cardio.runtime.local_engine import LocalGrid


@dataclass(frozen=True)
class Updates:
    values: NDArray[np.float32]
    """(site, row, column)"""
    examples: list[int]

    @classmethod
    def draw(cls, sites: int, rows: int, columns: int) -> "Updates":
        random = np.random.default_rng(0)
        values = random.standard_normal((sites, rows, columns), np.float32)
        values /= 10
        return cls(values, random.integers(100, 1000, sites).tolist())

    def error(self, mean: NDArray[np.floating]) -> float:
        """Row by row, since a large update's errors in double precision would not fit in memory."""
        rows = zip(np.reshape(mean, self.values[0].shape), self.values.swapaxes(0, 1), strict=True)
        weights = np.array(self.examples) / sum(self.examples)
        return float(max(np.abs(row - weights @ own).max() for row, own in rows))

    def shares(self) -> NDArray[np.float64]:
        """Flat, and weighted so that their sum is the mean."""
        return self.values.reshape(len(self.values), -1) * (np.array(self.examples) / sum(self.examples))[:, None]


class Cost(Counter[str]):
    """`site_cpu`, `bytes_up` and `bytes_down` of the first site, `server_cpu`, and the largest `error`."""

    @contextmanager
    def timing(self, name: str) -> Iterator[None]:
        start = time.process_time()
        yield
        self[name] += time.process_time() - start


class _MeteredGrid(LocalGrid):
    cost = Cost()

    def deliver(self, message: Message) -> Message:
        # SecAgg+ sends all sites one record, and its mod takes entries out of it.
        records = message.content.config_records.items()
        message.content = RecordDict({**message.content, **{name: ConfigRecord(dict(each)) for name, each in records}})
        first, down = message.metadata.dst_node_id == min(self.contexts), size_of(message.content)
        with self.cost.timing("site_cpu" if first else "others"):
            reply = super().deliver(message)
        if first:
            self.cost.update(bytes_down=down, bytes_up=size_of(reply.content))
        return reply

    def send_and_receive(self, messages: Iterable[Message], *, timeout: float | None = None) -> list[Message]:
        """SecAgg+ reads the replies twice."""
        return list(super().send_and_receive(messages))

    @contextmanager
    def metering(self) -> Iterator[Cost]:
        self.cost = Cost()
        with hosting(), self.cost.timing("server_cpu"):
            yield self.cost
        self.cost["server_cpu"] -= self.cost["site_cpu"] + self.cost.pop("others")


class OnFlower:
    """The real strategy and mod, or plain FedAvg. A round opens the sum of the one before, so the first is short."""

    def __init__(self, updates: Updates, encryption: str | None) -> None:
        app = ClientApp(mods=[encryption_mod] if encryption else [])
        self._updates, self._model = updates, ArrayRecord([np.zeros_like(updates.values[0])])
        self._strategy = EncryptedFedAvg(encryption=encryption) if encryption else FedAvg()
        records = [ArrayRecord([values]) for values in updates.values]

        @app.train()
        def train(message: Message, context: Context) -> Message:
            site, self._received = context.node_config["partition-id"], message.content["arrays"]
            metrics = MetricRecord({"num-examples": updates.examples[site]})
            return Message(RecordDict({"arrays": records[site], "metrics": metrics}), reply_to=message)

        self.grid = _MeteredGrid(app, len(records), {})

    def __call__(self) -> Cost:
        with self.grid.metering() as cost:
            messages = self._strategy.configure_train(1, self._model, ConfigRecord(), self.grid)
            replies = self.grid.send_and_receive(messages)
            self._model = self._strategy.aggregate_train(1, replies)[0] or self._model
        cost["error"] = self._updates.error(self._received["0"].numpy())
        return cost


def secaggplus(updates: Updates) -> Cost:
    """Flower's own workflow, which exists only in its legacy API."""

    class Client(NumPyClient):
        def __init__(self, context: Context) -> None:
            self.site = context.node_config["partition-id"]

        def fit(self, parameters: object, config: object) -> tuple:
            return [updates.values[self.site]], updates.examples[self.site], {}

    sites, initial = len(updates.values), ndarrays_to_parameters([np.zeros_like(updates.values[0])])
    grid = _MeteredGrid(ClientApp(lambda context: Client(context).to_client(), mods=[secaggplus_mod]), sites, {})
    strategy = legacy.FedAvg(
        fraction_evaluate=0, min_fit_clients=sites, min_available_clients=sites, initial_parameters=initial
    )
    context = LegacyContext(grid.server_context, ServerConfig(num_rounds=1), strategy)
    with grid.metering() as cost:
        DefaultWorkflow(SecAggPlusWorkflow(num_shares=sites, reconstruction_threshold=3))(grid, context)
    cost["error"] = updates.error(context.state.array_records["parameters"].to_numpy_ndarrays()[0])
    return cost


class Flare:
    """NVIDIA FLARE's default parameters and operations on TenSEAL: sites weight, and the server adds and divides."""

    SLOTS = 4096

    def __init__(self, updates: Updates) -> None:
        self._updates = updates
        self._context = tenseal.context(
            tenseal.SCHEME_TYPE.CKKS,
            2 * self.SLOTS,
            coeff_mod_bit_sizes=[60, 40, 40],
            encryption_type=tenseal.ENCRYPTION_TYPE.SYMMETRIC,
            n_threads=1,
        )
        self._context.global_scale = 2**40
        self._other_uploads = [self._encrypt(site) for site in range(1, len(updates.values))]

    def __call__(self) -> Cost:
        cost = Cost()
        with cost.timing("site_cpu"):
            upload = self._encrypt(0)
        with cost.timing("server_cpu"):
            download = []
            for parts in zip(upload, *self._other_uploads, strict=True):
                total, *others = (tenseal.ckks_vector_from(self._context, part) for part in parts)
                for other in others:
                    total += other
                total *= 1 / sum(self._updates.examples)
                download.append(total.serialize())
        with cost.timing("site_cpu"):
            mean = np.concatenate([tenseal.ckks_vector_from(self._context, part).decrypt() for part in download])
        cost.update(bytes_up=sum(map(len, upload)), bytes_down=sum(map(len, download)), error=self._updates.error(mean))
        return cost

    def _encrypt(self, site: int) -> list[bytes]:
        values = self._updates.values[site].ravel() * np.float64(self._updates.examples[site])
        chunks = (values[start : start + self.SLOTS] for start in range(0, len(values), self.SLOTS))
        return [tenseal.ckks_vector(self._context, chunk.tolist()).serialize() for chunk in chunks]


class PythonPaillier:
    """Value by value, as its manual does."""

    def __init__(self, updates: Updates) -> None:
        self._updates = updates
        self._public, self._private = phe.generate_paillier_keypair(n_length=KEY_BITS)
        self._other_uploads = [list(map(self._public.encrypt, share.tolist())) for share in updates.shares()[1:]]

    def __call__(self) -> Cost:
        cost = Cost()
        with cost.timing("site_cpu"):
            upload = list(map(self._public.encrypt, self._updates.shares()[0].tolist()))
        with cost.timing("server_cpu"):
            download = [sum(others, first) for first, *others in zip(upload, *self._other_uploads, strict=True)]
        with cost.timing("site_cpu"):
            mean = np.array(list(map(self._private.decrypt, download)))
        size = len(upload) * KEY_BITS // 4
        cost.update(bytes_up=size, bytes_down=size, error=self._updates.error(mean))
        return cost


class PackedHeu:
    """SecretFlow's ZPaillier, given as many values to a ciphertext as we pack, in the range ±1. No authentication."""

    def __init__(self, updates: Updates) -> None:
        from heu import phe as heu

        self._updates, self._bits = updates, sum_bits(len(updates.values))
        self._kit, self._load = heu.setup(heu.SchemaType.ZPaillier, KEY_BITS), heu.Ciphertext.load_from
        self._half = 1 << (self._bits - 1)
        self._lift = gmpy2.pack([self._half] * updates.values.shape[2], self._bits)
        self._other_uploads = [self._encrypt(site) for site in range(1, len(updates.values))]

    def __call__(self) -> Cost:
        cost, evaluator, decryptor = Cost(), self._kit.evaluator(), self._kit.decryptor()
        with cost.timing("site_cpu"):
            upload = self._encrypt(0)
        with cost.timing("server_cpu"):
            download = []
            for parts in zip(upload, *self._other_uploads, strict=True):
                total, *others = map(self._load, parts)
                for other in others:
                    evaluator.add_inplace(total, other)
                download.append(total.serialize())
        with cost.timing("site_cpu"):
            rows = [gmpy2.unpack(decryptor.decrypt_raw(self._load(part)) + self._lift, self._bits) for part in download]
            mean = np.array(rows, float) / self._half - 1
        cost.update(bytes_up=sum(map(len, upload)), bytes_down=sum(map(len, download)), error=self._updates.error(mean))
        return cost

    def _encrypt(self, site: int) -> list[bytes]:
        rows = (
            np.rint((self._updates.shares()[site] + 1) * self._half).astype(int).reshape(self._updates.values[0].shape)
        )
        encryptor = self._kit.encryptor()
        return [
            encryptor.encrypt_raw(int(gmpy2.pack(row, self._bits) - self._lift)).serialize() for row in rows.tolist()
        ]
