"""The real command in a process of its own, reached as a hospital would reach it."""

import datetime
import ipaddress
import json
import os
import signal
import socket
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import httpx
import numpy as np
import pytest
import safetensors.numpy
import tenseal
from cryptography import x509
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ed25519

from flwr_cardio.api.export import export
from flwr_cardio.api.predict import predict
from flwr_cardio.api.predict_table import predict_table
from flwr_cardio.api.serve import serve
from flwr_cardio.crypto import framing
from flwr_cardio.data.tables.schema import Schema
from flwr_cardio.diagnosis.prediction import KEPT_BACK, diagnose
from flwr_cardio.diagnosis.studies import examine_studies
from flwr_cardio.errors import ModelError, OutputError, RangeError, ServiceError, SettingsError
from flwr_cardio.inference import tiles
from flwr_cardio.inference.client import KEY_LIFE_SECONDS, Client
from flwr_cardio.inference.options import Server, ServiceOptions
from flwr_cardio.inference.protocol import MODEL_HEADER
from flwr_cardio.inference.secret import SecretKey
from flwr_cardio.models.files import CARD_NAME, fingerprint
from flwr_cardio.models.folder import Preprocessing
from flwr_cardio.models.table import TableCard, TableModel
from tools.support.service import serving

PLACES = 3


@pytest.fixture(scope="module")
def assisted(random_model):
    folder, network = random_model("mf_lstm", hidden=8)
    with serving(folder, "--max-requests", PLACES) as service:
        yield service, network


def post(service, path, body, **headers):
    headers = {MODEL_HEADER: fingerprint(service.model)} | headers
    return httpx.post(f"{service.url}/v1/{path}", content=body, headers=headers, timeout=300, trust_env=False)


def stalled_upload(service):
    url = httpx.URL(service.url)
    upload = socket.create_connection((url.host, url.port))
    head = f"POST /v1/keys HTTP/1.1\r\nHost: localhost\r\n{MODEL_HEADER}: {fingerprint(service.model)}\r\n"
    upload.sendall(f"{head}Content-Length: 9\r\nExpect: 100-continue\r\n\r\n".encode())
    assert b"100 Continue" in upload.recv(100)
    return upload


def test_an_export_gives_the_models_own_predictions(assisted, cohort_folder, tmp_path):
    service, study = assisted[0], cohort_folder / "patient000"
    export(service.model, tmp_path)
    assert {path.name for path in tmp_path.iterdir()} == {"model.json", "scale.safetensors", "fingerprint.txt"}
    (remote,), (local,) = predict(study, tmp_path, server=Server(service.url)), predict(study, service.model)
    assert (remote.label, remote.decision, remote.function) == (local.label, local.decision, local.function)
    assert remote.probabilities == pytest.approx(local.probabilities, abs=1e-4)

    with pytest.raises(ModelError, match="exported without the model's weights"):
        predict(study, tmp_path)
    with pytest.raises(OutputError, match="not empty"):
        export(service.model, service.model)
    safetensors.numpy.save_file({"mean": np.ones(18, "f"), "gain": np.ones(18, "f")}, tmp_path / "scale.safetensors")
    with pytest.raises(ModelError, match="does not match its digest"):
        predict(study, tmp_path, server=Server(service.url))


def test_a_study_that_is_kept_back_is_referred(assisted, cohort_folder):
    model = Preprocessing.load(assisted[0].model)
    studies = 2 * examine_studies(cohort_folder / "patient000", model.segmenter, None)
    with assisted[0].client() as client:
        kept, sent = diagnose(studies, model, lambda inputs: client.logits(inputs * [[[np.nan]], [[1]]]))
    assert (kept.decision, kept.reason, kept.label) == ("refer", KEPT_BACK, None)
    assert sent.label in model.card.classes


def test_more_clients_than_places_all_get_their_own_answers(assisted, cycles):
    service, network = assisted
    inputs = [cycles(studies) for studies in range(1, 9)]

    def ask(own):
        with service.client() as client:
            return client.logits(own)

    with ThreadPoolExecutor(len(inputs)) as pool:
        for own, logits in zip(inputs, pool.map(ask, inputs), strict=True):
            np.testing.assert_allclose(logits, network(own), atol=1e-4)


def test_a_full_service_says_so_and_stays_healthy(assisted):
    service = assisted[0]
    with ExitStack() as stack:
        for _ in range(PLACES):
            stack.enter_context(stalled_upload(service))
        assert post(service, "keys", b"").status_code == 503
        assert httpx.get(f"{service.url}/health", trust_env=False).json() == {"status": "ok"}
    deadline = time.monotonic() + 120
    while post(service, "keys", b"").status_code == 503:
        assert time.monotonic() < deadline


def test_bad_requests_get_clean_errors(assisted):
    service, key = assisted[0], SecretKey(tiles.PARAMETERS["quick"].context)
    sound = key.encrypt([np.ones(1)], tiles.PARAMETERS["quick"].input_scale)
    private = tenseal.context(tenseal.SCHEME_TYPE.CKKS, 4096, coeff_mod_bit_sizes=[60, 40], n_threads=1)
    assert post(service, "maps/dense.0/1", sound).status_code == 200
    for path, body, headers, status, words in [
        ("maps/dense.0/1", sound[:-1], {}, 400, "truncated"),
        ("maps/dense.0/1", framing.join([b"noise" * 99]), {}, 400, "SEAL refuses"),
        ("maps/dense.0/1", key.encrypt([np.ones(1)], 2.0**20), {}, 400, "agreed parameters"),
        ("maps/dense.0/3", sound, {}, 400, "width"),
        ("maps/other/1", sound, {}, 400, "no such map"),
        ("maps/dense.0/1", sound, {MODEL_HEADER: "other"}, 409, "model"),
        ("maps/dense.0/1", sound, {"Host": "example.org"}, 403, "localhost"),
        ("maps/dense.0/1", sound, {"Host": "a_b.example.org:80"}, 403, "localhost"),
        ("maps/dense.0/3", sound, {"Host": "[::1]:80"}, 400, "width"),
        ("maps/dense.0/1", bytes(2**23), {}, 413, "exceeds"),
        ("maps/dense.0/1", iter([bytes(2**23)]), {}, 413, "exceeds"),
        ("scan/0-0", sound, {}, 410, "Upload them"),
        ("keys", private.serialize(save_secret_key=True), {}, 400, "holds a secret key"),
        ("keys", key.save(), {}, 400, "holds a secret key"),
        ("keys", private.serialize(save_secret_key=False), {}, 400, "takes no keys"),
    ]:
        response = post(service, path, body, **headers)
        assert (response.status_code, words in response.json()["detail"]) == (status, True), (path, words)
    with pytest.raises(ModelError, match="serves another model"):
        Client(Server(service.url), "other")


def test_a_worker_that_dies_is_replaced(assisted, cycles):
    service, network = assisted
    (worker,) = (child for child in service.process.children() if "spawn_main" in " ".join(child.cmdline()))
    worker.kill()
    with service.client() as client:
        np.testing.assert_allclose(client.logits(inputs := cycles(1)), network(inputs), atol=1e-4)


def test_keys_are_sent_once_kept_within_a_bound_and_retired(random_model, cycles, tmp_path):
    folder, network = random_model("mf_scan", phases=2, segments=1, hidden=4)

    def sends_keys(hospital):
        with service.client(tmp_path / hospital) as client:
            np.testing.assert_allclose(client.logits(inputs := cycles(2, 2)), network(inputs), atol=2e-3)
            return client.connection.exchanges > 1

    with serving(folder, "--max-keys", 1) as service:
        assert [sends_keys(hospital) for hospital in "aaba"] == [True, False, True, True]
        (key,), (old,) = ((tmp_path / hospital).iterdir() for hospital in "ab")
        assert key.stat().st_mode & 0o077 == 0
        os.utime(old, (0, time.time() - KEY_LIFE_SECONDS - 1))
        ticket, _ = framing.split(key.read_bytes(), 2)
        key.write_bytes(framing.join([ticket, framing.split(old.read_bytes(), 2)[1]]))
        with service.client(tmp_path / "b"):
            assert not old.exists()
        with pytest.raises(RangeError, match="another key"):
            sends_keys("a")
        assert not key.exists()

        with stalled_upload(service) as upload:
            # A second signal spares the wait for open requests.
            for _ in range(2):
                service.process.send_signal(signal.SIGINT)
                time.sleep(0.1)
            assert b"The service is stopping" in upload.makefile("rb").read()


@pytest.fixture
def credentials(tmp_path):
    key, name = ed25519.Ed25519PrivateKey.generate(), x509.Name.from_rfc4514_string("CN=service")
    now, day = datetime.datetime.now(datetime.UTC), datetime.timedelta(days=1)
    certificate = (
        x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
        .add_extension(x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))]), False)
        .sign(key, None)
    )
    pem = serialization.Encoding.PEM
    files = {
        "certificate": certificate.public_bytes(pem),
        "key": key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()),
        "token-file": b"\xef\xbb\xbf0123456789abcdef\r\n",
    }
    for option, content in files.items():
        (tmp_path / option).write_bytes(content)
    return {option: tmp_path / option for option in files}


def test_a_table_model_under_tls_and_a_token(credentials, tmp_path):
    schema = Schema.model_validate(
        {"columns": {n: {"range": [-9, 9]} for n in "ab"}, "targets": {"y": {"range": [1, 9]}}}
    )
    model = TableModel(TableCard(synthetic=False, table=schema, banded=False, hidden=8, layers=3, activation="silu"))
    model.head.weight.detach().fill_(0.5)
    model.save(tmp_path / "model")
    export(tmp_path / "model", tmp_path / "part")
    table = tmp_path / "rows.csv"
    np.savetxt(table, np.random.default_rng(0).uniform(-9, 9, (2100, 2)), delimiter=",", header="a,b", comments="")
    token, certificate = credentials["token-file"], credentials["certificate"]

    with serving(tmp_path / "model", *(f"--{option}={path}" for option, path in credentials.items())) as service:
        remote = predict_table(table, tmp_path / "part", Server(service.url, token, certificate))
        with pytest.raises(ServiceError, match="token is missing or wrong"):
            predict_table(table, tmp_path / "part", Server(service.url, None, certificate))
        with pytest.raises(ServiceError, match="--ca-file"):
            predict_table(table, tmp_path / "part", Server(service.url, token))
    local = [row.values["y"] for row in predict_table(table, tmp_path / "model")]
    assert [row.values["y"] for row in remote] == pytest.approx(local, rel=1e-5)
    assert np.std(local) > 1e-3


@pytest.mark.parametrize("given", [[], ["token-file"], ["certificate", "key"]])
def test_any_address_but_loopback_needs_tls_and_a_token(credentials, tmp_path, given):
    options = ServiceOptions(host="0.0.0.0", **{option.replace("-", "_"): credentials[option] for option in given})
    with pytest.raises(SettingsError, match="needs TLS and a token"):
        serve(tmp_path, options)


def test_a_model_that_cannot_be_served_is_refused(random_model):
    folder, _ = random_model("lstm", hidden=2)
    card = json.loads((folder / CARD_NAME).read_text())
    for change, words in [
        ({"model": "gru"}, "cannot be evaluated under encryption"),
        ({"model": "mf_scan"}, "damaged"),
    ]:
        (folder / CARD_NAME).write_text(json.dumps(card | change))
        with pytest.raises(ModelError, match=words):
            serve(folder)
