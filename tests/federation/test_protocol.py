"""The strategy and the mod, around handlers simple enough to check by hand."""

import numpy as np
import pytest
from flwr.app import ArrayRecord, ConfigRecord, Context, Error, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp

from flwr_cardio.crypto.identity import Identity
from flwr_cardio.crypto.sum.agreement import Terms, new_card
from flwr_cardio.crypto.sum.packing import Manifest
from flwr_cardio.crypto.sum.summation import EncryptedVector
from flwr_cardio.errors import FederationError, PolicyError, ProtocolError
from flwr_cardio.plugin.handshake import Membership
from flwr_cardio.plugin.host import hosting
from flwr_cardio.plugin.mod import encryption_mod
from flwr_cardio.plugin.policy import Policy
from flwr_cardio.plugin.protocol import ENVELOPE, Reply, Request, disclose, enclose
from flwr_cardio.plugin.strategy import EncryptedFedAvg
from flwr_cardio.runtime.local_engine import LocalGrid

EXAMPLES = [10, 20, 30, 40]
STEPS = [0.1, 0.2, 0.3, 0.4]


class Network(LocalGrid):
    """Site i adds STEPS[i] to the model. `meddle` stands between the server and the sites."""

    def __init__(self, meddle=lambda message, deliver: deliver(message), failing=()):
        self.meddle = meddle
        self.received = {}
        app = ClientApp(mods=[encryption_mod])

        @app.train()
        def train(message, context):
            site, round_ = context.node_config["partition-id"], message.content["config"]["server-round"]
            (weights,) = message.content["arrays"].to_numpy_ndarrays()
            self.received[site, round_] = weights.mean()
            if (site, round_) in failing:
                raise FileNotFoundError("/scans/Jane Roe.dcm")
            metrics = MetricRecord({"num-examples": EXAMPLES[site]})
            records = {"arrays": ArrayRecord([weights + STEPS[site]]), "metrics": metrics}
            return Message(RecordDict({**records, "notes": ConfigRecord({"name": "Jane Roe"})}), reply_to=message)

        super().__init__(app, len(EXAMPLES), {})

    def deliver(self, message):
        return self.meddle(message, super().deliver)

    def train(self, rounds=3, **options):
        with hosting():
            EncryptedFedAvg(fraction_evaluate=0, **options).start(
                self, ArrayRecord([np.zeros((20, 20), np.float32)]), rounds
            )


def mean_step(*sites):
    return np.average(np.take(STEPS, sites), weights=np.take(EXAMPLES, sites))


def is_for(message, site, round_):
    config = message.content.config_records.get("config", {})
    return message.metadata.dst_node_id == site + 2 and config.get("server-round") == round_


def test_sites_receive_the_weighted_mean():
    network = Network()
    network.train()
    assert [network.received[0, round_] for round_ in (1, 2, 3)] == pytest.approx([0, 0.3, 0.6], abs=1e-5)


@pytest.mark.parametrize("missed", [1, 2])
def test_a_round_goes_on_with_its_quorum_and_the_absent_site_rejoins(missed):
    network = Network(failing=[(3, missed)])
    network.train(rounds=4, quorum=3)
    expected = mean_step(0, 1, 2) + 2 * mean_step(0, 1, 2, 3)
    assert [network.received[site, 4] for site in range(4)] == pytest.approx([expected] * 4, abs=1e-5)


def test_a_round_without_its_quorum_fails_and_tells_no_secret():
    with pytest.raises(FederationError, match="No quorum: 3 of 4 sites contributed, and 4 must") as failure:
        Network(failing=[(1, 2)]).train(quorum=4)
    assert "Roe" not in str(failure.value)


def test_a_lost_reply_does_no_harm():
    def lose(message, deliver):
        reply = deliver(message)
        return Message(Error(5, "gone"), reply_to=message) if is_for(message, 0, 2) else reply

    network = Network(lose)
    network.train(quorum=3)
    assert network.received[0, 3] == pytest.approx(mean_step(0, 1, 2, 3) + mean_step(1, 2, 3), abs=1e-5)


@pytest.mark.parametrize("damage", [lambda data: data[:-1], lambda data: data[:-99] + bytes(99), lambda data: b""])
def test_a_malformed_upload_is_dropped(damage):
    def truncate(message, deliver):
        reply = deliver(message)
        if is_for(message, 0, 2):
            words, (upload,) = disclose(reply.content, Reply)
            reply.content[ENVELOPE] = enclose(words, [damage(upload)])
        return reply

    network = Network(truncate)
    network.train(quorum=3)
    assert network.received[1, 3] == pytest.approx(mean_step(0, 1, 2, 3) + mean_step(1, 2, 3), abs=1e-5)


def test_one_altered_sum_ends_the_run_even_with_a_quorum():
    def alter(message, deliver):
        if is_for(message, 2, 2):
            words, (total,) = disclose(message.content, Request)
            message.content[ENVELOPE] = enclose(words, [total[:-100] + bytes([total[-100] ^ 1]) + total[-99:]])
        return deliver(message)

    network = Network(alter)
    with pytest.raises(FederationError, match="failed authentication"):
        network.train(quorum=2)
    assert (2, 2) not in network.received
    with hosting():
        reply = network.deliver(Message(RecordDict({ENVELOPE: enclose(Request(action="hello"))}), 4, "train"))
    assert "retired" in reply.error.reason


def test_the_server_cannot_swap_in_a_model_of_its_own():
    def swap(message, deliver):
        message.content["arrays"] = ArrayRecord([np.full((20, 20), 5 if is_for(message, 0, 2) else 0, np.float32)])
        return deliver(message)

    network = Network(swap)
    network.train()
    assert network.received[0, 2] == pytest.approx(0.3, abs=1e-5)


def test_replies_hold_the_envelope_and_nothing_else():
    replies = []
    Network(lambda message, deliver: replies.append(deliver(message)) or replies[-1]).train()
    assert {name for reply in replies for name in reply.content} == {ENVELOPE}


def test_a_site_takes_one_key_a_run():
    network = Network()
    network.train(rounds=1)
    with pytest.raises(FederationError, match="out of order"):
        network.train(rounds=1)


def test_a_plain_strategy_gets_no_answer():
    network = Network()
    with hosting():
        reply = network.deliver(Message(RecordDict({"arrays": ArrayRecord([np.zeros(2)])}), 2, "train"))
    assert "not encrypted" in reply.error.reason
    assert not network.received


def test_another_version_is_refused():
    network = Network()
    with hosting():
        reply = network.deliver(
            Message(RecordDict({ENVELOPE: enclose(Request(action="hello", version="0"))}), 2, "train")
        )
    assert "another version" in reply.error.reason


def test_a_partition_id_does_not_make_a_simulated_site():
    network = Network()
    network.contexts[2] = Context(1, 2, {"partition-id": 0, "num-partitions": 4}, RecordDict(), {})
    with pytest.raises(FederationError, match="not a simulated site"):
        EncryptedFedAvg().connect(network)


def test_the_handshake_can_wait_for_everyone_but_not_for_ever():
    network = Network()
    connected = iter([[], [2], [2], [2, 3], [2, 3]])
    network.get_node_ids = lambda: next(connected, [2, 3, 4, 5])
    with hosting():
        members = Membership(network, "ckks", 2048, timeout=60)
        members.found(2, everyone=True)
        assert len(members.positions) == 4
        network = Network()
        network.get_node_ids = lambda: [2, 3]
        with pytest.raises(FederationError, match="Only 2 of 4 sites connected"):
            Membership(network, "ckks", 2048, timeout=0.1).found(2, everyone=True)


@pytest.mark.parametrize(("encryption", "sites"), [("none", 3), ("ckks", 2)])
def test_the_default_policy_wants_encryption_and_three_sites(encryption, sites):
    terms = Terms(encryption=encryption, members=tuple(new_card(Identity.generate())[0] for _ in range(sites)))
    with pytest.raises(PolicyError):
        Policy(sites).check(terms)


@pytest.mark.parametrize(("round_", "value_range"), [(1, 2.0**45 / 35), (2, 4.0)], ids=["huge", "changed"])
def test_the_server_cannot_probe_a_site_with_the_range(round_, value_range):
    reasons = []

    def probe(message, deliver):
        if not (is_for(message, 0, round_) or is_for(message, 3, round_)):
            return deliver(message)
        words, sums = disclose(message.content, Request)
        conventions = words.conventions.model_copy(update={"value_range": value_range})
        message.content[ENVELOPE] = enclose(words.model_copy(update={"conventions": conventions}), sums)
        reply = deliver(message)
        reasons.append(reply.has_error() and reply.error.reason)
        return reply

    Network(probe).train(rounds=2, value_range=8)
    assert reasons == [ProtocolError.public] * 2


def test_a_site_that_connects_late_can_replay_every_model():
    class Late(Network):
        def get_node_ids(self):
            return list(self.contexts)[: 4 if (0, 4) in self.received else 3]

    def count(message, deliver):
        if is_for(message, 3, 5):
            sums = map(EncryptedVector.from_bytes, disclose(message.content, Request)[1])
            models.extend(total for total in sums if Manifest.from_bytes(total.manifest).has_model)
        return deliver(message)

    models = []
    Late(count).train(rounds=5, replay_missed=True)
    assert len(models) == 4
