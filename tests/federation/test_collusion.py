"""Adversaries with all of the server's traffic, against the real strategy and mod."""

import base64
from collections import defaultdict
from contextlib import suppress
from dataclasses import replace
from random import Random

import numpy as np
import pytest
from flwr.app import Array, ArrayRecord, ConfigRecord, Error, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from flwr_cardio import EncryptedFedAvg, encryption_mod
from flwr_cardio.crypto.identity import public_key_of
from flwr_cardio.crypto.sum import agreement, masks, summation
from flwr_cardio.crypto.sum.authentication import MODULUS, compute_tag
from flwr_cardio.crypto.sum.packing import Contribution, Manifest, pack
from flwr_cardio.crypto.sum.summation import EncryptedVector, RunningSum, SiteKey, VectorHeader
from flwr_cardio.errors import FederationError, IntegrityError, ProtocolError
from flwr_cardio.plugin import session
from flwr_cardio.plugin.host import hosting
from flwr_cardio.plugin.policy import Policy
from flwr_cardio.plugin.protocol import ENVELOPE, Conventions, Reply, Request, disclose, enclose
from flwr_cardio.plugin.session_state import SessionState
from flwr_cardio.runtime.local_engine import LocalGrid

SHAPE = (30, 30)
UPDATES = np.random.default_rng(0).uniform(-1, 1, (3, *SHAPE))
# The colluder is the dealer, and the one that adds the group's mask.
VICTIM, OTHER, COLLUDER = 1, 2, 0


class Federation(LocalGrid):
    """Records all traffic. `train(site, round, model)` gives a site's update."""

    def __init__(self, sites, train):
        app, self.traffic = ClientApp(mods=[encryption_mod]), []

        @app.train()
        def handler(message, context):
            (model,), config = message.content["arrays"].to_numpy_ndarrays(), message.content["config"]
            update = train(context.node_config["partition-id"], config["server-round"], model)
            records = {"arrays": ArrayRecord([update]), "metrics": MetricRecord({"num-examples": 10})}
            return Message(RecordDict(records), reply_to=message)

        super().__init__(app, sites, {})

    def deliver(self, message):
        reply = super().deliver(message)
        uploads = [] if reply.has_error() else disclose(reply.content, Reply)[1]
        self.traffic.append((message.metadata.dst_node_id - 2, disclose(message.content, Request)[0], uploads))
        return reply

    def start(self, rounds, **options):
        self.strategy = EncryptedFedAvg(fraction_evaluate=0, min_available_nodes=len(self.contexts), **options)
        with hosting():
            self.strategy.start(self, ArrayRecord([np.zeros(SHAPE)]), rounds)
        return self

    def state_of(self, site):
        return SessionState.load(self.contexts[site + 2].state)

    def upload_of(self, site):
        """Its last, which holds its model."""
        return EncryptedVector.from_bytes(
            [uploads for own, _, uploads in self.traffic if own == site and uploads][-1][0]
        )


@pytest.fixture
def play(monkeypatch):
    """The victim sends one of two updates and another site the other, so that the sum is the same either way."""

    def play(encryption, sent):
        def encrypt(key, number, manifest, values, basis):
            integers[key.position] = values
            return real(key, number, manifest, values, basis)

        integers, updates = {}, {VICTIM: UPDATES[sent], OTHER: UPDATES[1 - sent], COLLUDER: UPDATES[2]}
        monkeypatch.setattr(SiteKey, "encrypt", encrypt)
        # A fixed range has no dither, so an update gives the same integers at any site.
        run = Federation(3, lambda site, *_: updates[site]).start(
            1, encryption=encryption, paillier_bits=2048, value_range=2
        )
        return run, {sent: integers[VICTIM], 1 - sent: integers[OTHER]}

    real = SiteKey.encrypt
    return play


def guesses(run, candidates, keys, *, from_masks):
    """Which update the victim sent, by its values and by its tag, after taking off every mask that `keys` give."""
    upload, key = run.upload_of(VICTIM), keys[0]
    ciphertext, tag = memoryview(bytearray(upload.ciphertext)), upload.header.tag
    for own in keys if from_masks else ():
        with pytest.MonkeyPatch.context() as patch:
            others = {OTHER, COLLUDER} if own.position == VICTIM else {VICTIM}
            patch.setattr(masks, "neighbours", lambda *_, others=others: others)
            mask = masks.pairwise_mask(own.masking_secret, own.position, dict(enumerate(own.masking_keys)), own.purpose)
        sign = -1 if own.position == VICTIM else 1
        streams = tuple((sign * each, stream) for each, stream in mask.streams)
        key._scheme.mask(key.cipher_secret, ciphertext, masks.Mask(streams))
        tag += sign * mask.tag

    digest = summation._digest(upload.manifest, upload.header.length)
    tags = {n: compute_tag(key.tag_secret, upload.header.number, digest, [VICTIM], v) for n, v in candidates.items()}
    values, weights = raw_decryption(key, replace(upload, ciphertext=ciphertext)), slice(-UPDATES[0].size, None)
    # Of 900 independent values, a correlation of 0.2 is six deviations.
    by_values = [n for n, each in candidates.items() if abs(np.corrcoef(values[weights], each[weights])[0, 1]) > 0.2]
    return by_values, [n for n, each in tags.items() if each == tag % MODULUS]


def raw_decryption(key, upload):
    """Without the checks of spare slots, which an adversary would not make."""
    with pytest.MonkeyPatch.context() as patch:
        for module in ("ckks", "paillier"):
            patch.setattr(f"flwr_cardio.crypto.sum.{module}.without_padding", lambda slots, length: slots[:length])
        patch.setattr("flwr_cardio.crypto.sum.paillier.unpack", digits)
        return key._scheme.decrypt(key.cipher_secret, upload.ciphertext, upload.header.length)


def digits(message, n, bits, count, lowest):
    lifted = int((message - sum(lowest << (bits * place) for place in range(count))) % n)
    return [(lifted >> (bits * place)) % 2**bits + lowest for place in range(count)]


@pytest.mark.parametrize(
    ("encryption", "sent"), [("ckks", 0), ("ckks", 1), ("masks", 0), ("masks", 1), ("paillier", 1)]
)
def test_the_server_and_a_member_cannot_tell_which_update_a_site_sent(play, encryption, sent):
    run, candidates = play(encryption, sent)
    assert Manifest.from_bytes(run.upload_of(VICTIM).manifest).has_model
    colluder, other = run.state_of(COLLUDER).key, run.state_of(OTHER).key
    for from_masks in (False, True):
        assert guesses(run, candidates, [colluder], from_masks=from_masks) == ([], [])
    # The same attack works once every other member helps, so it does take off the right masks.
    assert guesses(run, candidates, [colluder, other], from_masks=True) == ([sent], [sent])


@pytest.mark.parametrize("encryption", ["ckks", "masks", "paillier"])
def test_with_masks_switched_off_they_can(play, monkeypatch, encryption):
    monkeypatch.setattr(summation, "pairwise_mask", lambda *_: masks.Mask())
    run, candidates = play(encryption, 1)
    assert guesses(run, candidates, [run.state_of(COLLUDER).key], from_masks=False) == ([1], [1])


@pytest.mark.parametrize("keys_for_the_run", [True, False])
def test_a_stolen_identity_opens_no_recorded_run(play, monkeypatch, keys_for_the_run):
    def card_of_lasting_keys(identity, study):
        public = public_key_of(identity.sealing)
        card = agreement.Card(identity=identity.public, sealing=public, masking=public, study=study)
        own = agreement.CardSecrets(sealing=identity.sealing, masking=identity.sealing)
        return card.model_copy(update={"signature": identity.sign(card.statement)}), own

    if not keys_for_the_run:
        monkeypatch.setattr(session, "new_card", card_of_lasting_keys)
    run, candidates = play("ckks", 0)
    identity, purpose = run.state_of(VICTIM).identity, run.state_of(VICTIM).key.purpose
    terms, grant = next(
        (request.terms, request.grant) for site, request, _ in run.traffic if site == VICTIM and request.grant
    )
    stolen = agreement.CardSecrets(sealing=identity.sealing, masking=identity.sealing)
    if keys_for_the_run:
        with pytest.raises(IntegrityError, match="not sealed"):
            agreement.accept_key(terms.members[VICTIM], stolen, terms, grant, min_contributors=2)
        # Nor does it take off a mask, for a thief whom a member also gives the run's key.
        key = run.state_of(COLLUDER).key.model_copy(update={"position": VICTIM, "masking_secret": stolen.masking})
    else:
        key = agreement.accept_key(terms.members[VICTIM], stolen, terms, grant, min_contributors=2)
    key.purpose = purpose
    assert guesses(run, candidates, [key], from_masks=True) == (([], []) if keys_for_the_run else ([0], [0]))


def test_the_end_of_a_run_leaves_no_key_and_no_update_at_a_site(play):
    run, _ = play("masks", 0)

    def kept(site):
        records = run.contexts[site + 2].state
        return repr(records.config_records).encode() + records["flwr-cardio.session"]["json"], set(records)

    key = run.state_of(COLLUDER).key
    secrets = [base64.urlsafe_b64encode(each) for each in (key.cipher_secret, key.tag_secret, key.masking_secret)]
    assert all(secret in kept(COLLUDER)[0] for secret in secrets)
    with hosting():
        run.strategy.connect(run).membership.end()
        with pytest.raises(FederationError, match=ProtocolError.public):
            run.strategy.query(run, "train")
    for site in range(3):
        assert run.state_of(site) == SessionState(closed="ended")
        assert not any(secret in kept(site)[0] for secret in secrets)
        assert not any("unmasked" in name or "held" in name for name in kept(site)[1])


def arrays(value):
    return ArrayRecord({"0": Array(np.full(3, float(value)))})


def model(value):
    return Contribution(30, model={"0": np.full(3, float(value))})


def totals(value):
    return Contribution(totals={"scale": np.array(float(value))})


def step(action, number, *, forged=None, plain=1, **words):
    """`forged` maps numbers to sums, and `plain` fills the model that the server sends in the clear."""
    return {"action": action, "number": number, **words}, forged or {}, plain


# What the victim is sent, and what the other sites are. A 0 stands for an input from which a site learns nothing.
PLOTS = {
    "another model": tuple([step("train", 2, forged={1: model(n)}, model=1)] for n in (1, 0)),
    "another earlier model": tuple([step("train", 3, forged={1: model(n), 2: model(1)}, model=2)] for n in (1, 0)),
    "other totals": tuple([step("train", 2, forged={1: totals(n)})] for n in (1, 0)),
    "another initial model": tuple([step("train", 1, plain=n)] for n in (1, 0)),
    "the server's model in place of the sum": tuple(
        [step("train", 2, forged={1: model(1)}, model=1, plain=0, conventions=Conventions(arrays=name))]
        for name in ("arrays", "unread")
    ),
    "the model only after they have trained": (
        [step("hold", 3, forged={1: model(0), 2: model(1)}, model=2), step("send_held", 4, model=2)],
        [step("hold", 3, forged={1: model(0)}, model=1), step("send_held", 4, forged={2: model(1)}, model=2)],
    ),
    "a step of our app left out": ([step("report", 1), step("train", 2)], [step("train", 2)]),
}


def masks_cancel(scripts):
    """Sends each site its steps, with sums that the colluder forges, and adds the last uploads."""
    run, everyone = Federation(3, lambda site, round_, model: model + site), (0, 1, 2)
    agreed = EncryptedFedAvg(min_available_nodes=3).connect(run).membership.agreement

    def send(site, words, sums=(), plain=1):
        request = Request(terms=agreed.terms, grant=agreed.grants[site], cohort=everyone, **words)
        records = {"arrays": arrays(plain), "config": ConfigRecord({"server-round": 1})}
        return run.deliver(Message(RecordDict({**records, ENVELOPE: enclose(request, sums)}), site + 2, "train"))

    def forge(number, contribution):
        manifest, values = pack(contribution, 3, None)
        tag = compute_tag(key.tag_secret, number, summation._digest(manifest.to_bytes(), len(values)), everyone, values)
        header = VectorHeader(number=number, length=len(values), contributors=everyone, tag=tag)
        return EncryptedVector(header, manifest.to_bytes(), key._scheme.encrypt(key.cipher_secret, values)).to_bytes()

    own = run.state_of(COLLUDER)
    key = agreement.accept_key(own.card, own.card_secrets, agreed.terms, agreed.grants[COLLUDER], min_contributors=3)
    for site, script in enumerate(scripts):
        for words, forged, plain in script:
            assert not send(site, words, [forge(*each) for each in forged.items()], plain).has_error()
    total = RunningSum("ckks", 3, b"", like=run.upload_of(0))
    for site in everyone:
        total.add(run.upload_of(site))
    with suppress(IntegrityError):
        key.open(EncryptedVector.from_bytes(total.to_bytes()))
    return not key.retired


@pytest.mark.parametrize("plot", PLOTS)
def test_colluders_get_no_sum_if_they_give_the_other_sites_something_else_to_work_from(monkeypatch, plot):
    policy = Policy(sites=3, min_contributors=3, conventions=Conventions() if "our app" in plot else None)
    monkeypatch.setattr(Policy, "simulated", lambda *_, **__: policy)
    victim, rest = PLOTS[plot]
    with hosting():
        assert masks_cancel([rest, rest, rest])
        assert not masks_cancel([rest, victim, rest])


FAULTS = ("drop request", "drop reply", "repeat", "late request", "late reply", "other cohort", "two cohorts")


class Hostile(Federation):
    """Applies `faults[n]` to the nth message of the rounds, and hands the replies over in any order."""

    def __init__(self, faults, random):
        self.faults, self.random, self.count = faults, random, 0
        self.past, self.updates, self.received = defaultdict(list), {}, []
        super().__init__(5, self.train)

    def train(self, site, round_, model):
        assert (site, round_) not in self.updates
        self.received.append((round_ - 1, model))
        self.updates[site, round_] = np.random.default_rng([site, round_]).uniform(-1, 1, SHAPE)
        return self.updates[site, round_]

    def send_and_receive(self, messages, *, timeout=None):
        replies = [self.meddle(message) for message in messages]
        return self.random.sample(replies, len(replies))

    def meddle(self, message):
        request, sums = disclose(message.content, Request)
        self.count += bool(request.cohort)
        fault = self.faults.get(self.count) if request.cohort else None
        node, lost = message.metadata.dst_node_id, Message(Error(5, "gone"), reply_to=message)
        past = self.past[node]
        if fault == "drop request":
            self.past[node].append((message, lost))
            return lost
        if fault in ("other cohort", "two cohorts"):
            cohort = tuple(sorted({node - 2, *self.random.sample(range(5), self.random.randint(1, 4))}))
            content = RecordDict(
                {**message.content, ENVELOPE: enclose(request.model_copy(update={"cohort": cohort}), sums)}
            )
            reply = self.deliver(Message(content, node, "train"))
            if fault == "other cohort":
                return self.claiming(reply, request.cohort, message)
        if fault == "repeat":
            self.deliver(message)
        if fault == "late request" and past:
            self.deliver(self.random.choice(past)[0])
        reply = self.deliver(message)
        late = self.random.choice(past)[1] if past else lost
        self.past[node].append((message, reply))
        return {"drop reply": lost, "late reply": late}.get(fault, reply)

    @staticmethod
    def claiming(reply, cohort, message):
        """So that the server does not notice, as a dishonest one would not."""
        if reply.has_error():
            return reply
        words, uploads = disclose(reply.content, Reply)
        return Message(
            RecordDict({ENVELOPE: enclose(words.model_copy(update={"cohort": cohort}), uploads)}), reply_to=message
        )


@settings(max_examples=50, phases=[Phase.generate])
@given(
    st.dictionaries(st.integers(1, 40), st.sampled_from(FAULTS), max_size=8),
    st.randoms(use_true_random=True),
    st.sampled_from(["masks", "masks", "masks", "ckks"]),
    st.sampled_from([None, 2.0]),
)
def test_a_hostile_network_gives_the_sum_of_an_announced_cohort_or_a_clear_failure(
    faults, random, encryption, value_range
):
    run, finished = Hostile(faults, random), False
    with suppress(FederationError):
        run.start(3, encryption=encryption, quorum=3, value_range=value_range)
        finished = True
    if set(faults.values()) <= {"repeat", "late request", "two cohorts"}:
        assert finished

    cohorts = {request.cohort for _, request, uploads in run.traffic if uploads}
    for round_, model in run.received:
        present = {site for site, number in run.updates if number == round_}
        means = [np.mean([run.updates[site, round_] for site in each], 0) for each in cohorts if present >= set(each)]
        assert any(np.abs(model - mean).max() < 1e-5 for mean in means) if round_ else not model.any()

    # No mask is used for two contents.
    sent = defaultdict(set)
    for site, request, uploads in run.traffic:
        sent[site, request.number, request.cohort].update(uploads)
    assert max(map(len, sent.values())) == 1


@pytest.mark.parametrize("encryption", ["masks", "ckks"])
def test_a_round_with_everyone_takes_no_extra_trip_and_one_without_a_site_takes_one(encryption):
    def actions(faults):
        run = Hostile(faults, Random(0)).start(2, encryption=encryption, quorum=3, value_range=2.0)
        return [request.action for site, request, _ in run.traffic if site == 4]

    assert actions({}) == ["hello", "hold", "send_held", "train", "conclude"]
    assert actions({11: "drop request"}) == ["hello", "hold", "send_held", "train", "remask", "conclude"]
