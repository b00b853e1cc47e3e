"""Records every message of a real run, and looks in them for what the sites keep secret."""

import base64
import struct

import numpy as np
import pytest

from flwr_cardio import Settings, simulate
from flwr_cardio.crypto.sum.summation import EncryptedVector
from flwr_cardio.data.tables.synthetic import synthetic_table
from flwr_cardio.evaluation.predictions import add
from flwr_cardio.federation import client_app, server_app
from flwr_cardio.federation.site import Site
from flwr_cardio.plugin.protocol import ENVELOPE, Reply, disclose
from flwr_cardio.plugin.session_state import SessionState
from flwr_cardio.runtime.local_engine import LocalGrid, run_locally


class RecordedRun(LocalGrid):
    flow_updates = 3

    def __init__(self, settings, monkeypatch):
        super().__init__(client_app.app, settings.sites, settings.flatten())
        self.requests, self.replies, self.updates, self.sessions = [], [], [], {}
        train = Site.train
        monkeypatch.setattr(Site, "train", lambda *args: self.updates.append(train(*args)) or self.updates[-1])
        run_locally(server_app.app, self)
        self.wire = b"".join(self._bytes(message) for message in self.requests + self.replies)

    def deliver(self, message):
        node = message.metadata.dst_node_id
        self.sessions[node] = SessionState.load(self.contexts[node].state)
        self.requests.append(message)
        self.replies.append(super().deliver(message))
        return self.replies[-1]

    @staticmethod
    def _bytes(message):
        arrays = (array.data for record in message.content.array_records.values() for array in record.values())
        return b"".join([*arrays, repr(message.content.config_records).encode()])

    def shows_weights(self):
        """In any plain encoding of 2, 4 or 8 bytes a value, the top bits would spell out the signs of the weights."""
        top_bits = (np.frombuffer(self.wire, np.int8) < 0).tobytes()
        streams = [top_bits[start::width] for width in (2, 4, 8) for start in range(width)]
        matrices = (max(update.model.values(), key=np.size) for update in self.updates[self.flow_updates :])
        signs = [(matrix.ravel()[:64] < 0).tobytes() for matrix in matrices]
        return any(pattern in stream for pattern in signs for stream in streams)


@pytest.fixture
def run(small_run, monkeypatch):
    return RecordedRun(small_run, monkeypatch)


def test_no_key(run):
    for node, memory in run.sessions.items():
        assert SessionState.load(run.contexts[node].state) == SessionState(closed="ended")
        key, identity = memory.key, memory.identity
        for secret in (key.cipher_secret[5000:5030], key.tag_secret, key.masking_secret, identity.signing):
            assert secret not in run.wire
            assert secret.hex().encode() not in run.wire
            assert not any(base64.urlsafe_b64encode(secret[n : n + 24]) in run.wire for n in range(3))
    # The search would find a key in the form that messages use.
    assert base64.urlsafe_b64encode(memory.card.masking[:24]) in run.wire


def test_no_weights(run):
    assert not run.shows_weights()


def test_the_search_finds_weights_that_are_not_encrypted(small_run, monkeypatch):
    assert RecordedRun(small_run.replace({"encryption": "none"}), monkeypatch).shows_weights()


def test_no_figure_of_a_single_site(run):
    assert all(list(reply.content) == [ENVELOPE] for reply in run.replies)
    losses = [pair[0] for update in run.updates for name, pair in update.totals.items() if name.endswith("loss")]
    assert len(losses) == 12
    for loss in losses:
        assert struct.pack("<d", loss) not in run.wire
        assert f"{loss:.12f}"[:10].encode() not in run.wire

    # What sites do release is the total over all of them, and the same from each.
    releases = {}
    for reply in run.replies:
        for release in disclose(reply.content, Reply)[0].releases:
            assert releases.setdefault(release.number, release) == release
    released = [pair for r in releases.values() for name, pair in r.totals.items() if name.endswith("loss")]
    assert [total for total, _ in released] == pytest.approx(np.reshape(losses, (4, 3)).sum(axis=1))
    examples = np.reshape([update.examples for update in run.updates], (4, 3))
    assert [patients for _, patients in released] == examples.sum(axis=1).tolist()


def test_uploads_of_one_round_look_alike(run):
    shapes = {}
    for reply in run.replies:
        for upload in map(EncryptedVector.from_bytes, disclose(reply.content, Reply)[1]):
            shapes.setdefault(upload.header.number, set()).add((upload.header.length, upload.manifest))
    assert {len(distinct) for distinct in shapes.values()} == {1}


def test_no_patient_or_file_name(run):
    assert b"patient0" not in run.wire


@pytest.mark.parametrize("task", ["describe", "evaluate"])
def test_no_statistic_of_a_description_or_an_evaluation(task, tmp_path, monkeypatch):
    """Even simulated sites, which show a training's progress, release none."""
    for site in range(3):
        (tmp_path / "rows").mkdir(exist_ok=True)
        synthetic_table(200, site).to_csv(tmp_path / f"rows/{site}.csv", index=False)
    settings = Settings(sites=3, out=str(tmp_path / "out")).replace({"task": task, "data.path": str(tmp_path / "rows")})
    if task == "evaluate":
        model = simulate(Settings(task="table", rounds=2, seed=9, out=str(tmp_path / "run"))).folder
        settings = settings.replace({"init": str(model)})
    else:
        settings = settings.replace({"table.label": "disease"})
    sent, describe = [], Site.describe
    monkeypatch.setattr(Site, "describe", lambda *args: sent.append(describe(*args)) or sent[-1])
    run = RecordedRun(settings, monkeypatch)

    replies = [disclose(reply.content, Reply) for reply in run.replies]
    assert all(list(reply.content) == [ENVELOPE] for reply in run.replies)
    assert not any(release.totals or release.metrics for words, _ in replies for release in words.releases)
    uploads = [EncryptedVector.from_bytes(upload) for _, own in replies for upload in own]
    assert (
        len({(upload.header.number, upload.header.length, upload.manifest) for upload in uploads}) == len(uploads) / 3
    )
    arrays = [array for totals in (*sent, add(sent)) for array in totals.values() if len(np.unique(array)) > 1]
    assert len(arrays) > 30
    for array in arrays:
        # Eight neighbouring values, around the largest.
        values = array.ravel()[max(0, array.argmax() - 4) :][:8]
        spellings = [values.astype(kind).tobytes() for kind in ("<f8", "<i8") if values.astype(kind).any()]
        assert not any(own in run.wire for own in (*spellings, ",".join(map(str, values.tolist())).encode()))
