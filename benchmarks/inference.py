"""Encrypted inference through `serve`, with the assisted mode beside TenSEAL's `CKKSVector.matmul`. Random weights."""

import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from statistics import median

import numpy as np
import tenseal
import torch
from numpy.typing import NDArray

from flwr_cardio.imaging.features import FEATURES
from flwr_cardio.inference.client import Client
from flwr_cardio.inference.programs import mf_lstm
from flwr_cardio.models.folder import ModelCard, TrainedModel
from flwr_cardio.progress import progress
from flwr_cardio.settings import ImagingSettings, LstmSettings
from flwr_cardio.training.loop import seeded, use_one_thread
from tools.support.service import Service, at_once, cost, memory_over, serving

PAPER = {"assisted": LstmSettings(hidden=256), "assisted_two_layers": LstmSettings(hidden=256, layers=2)}
PHASES = ImagingSettings().phases
REPEATS = 3
CLIENTS = 8
REQUESTS = 500
MAX_ERROR = 1e-2

Network = Callable[[NDArray[np.float32]], NDArray[np.float64]]
random = np.random.default_rng(0)


def run() -> dict[str, object]:
    use_one_thread()
    figures = {}
    with progress("Parts", len(PAPER) + 2) as advance:
        for name, sizes in PAPER.items():
            with _served("mf_lstm", sizes) as (service, network), service.client() as client:
                figures[name] = _per_study(service, client, network, 1) | {"matmul_cpu_seconds": _matmul(client)}
            advance(name)
        with _served("mf_lstm", LstmSettings()) as (service, network), service.client() as client:
            figures["assisted_default_size"] = {
                "one_study": _per_study(service, client, network, 1),
                "memory": memory_over(service, _cycles(1), REQUESTS),
                "in_a_batch": _per_study(service, client, network, client.batch),
                "eight_clients": _crowd(service, network),
            }
        advance("assisted_default_size")
        with _served("mf_scan", LstmSettings()) as (service, network), service.client() as client:
            figures["one_shot"] = {
                "first_study_with_keys": cost(service, client, lambda: client.logits(_cycles(1))),
                "one_study": _per_study(service, client, network, 1),
                "in_a_batch": _per_study(service, client, network, client.batch),
                "resident_gb": service.resident_bytes() / 1e9,
                "eight_clients": _crowd(service, network),
            }
        advance("one_shot")
    ratios = {name: figures[name]["matmul_cpu_seconds"] / figures[name]["cpu_seconds"] for name in PAPER}
    return {"ratios": ratios, **figures}


@contextmanager
def _served(model: str, sizes: LstmSettings) -> Iterator[tuple[Service, Network]]:
    card = ModelCard(classes=tuple("abcde"), synthetic=True, imaging=ImagingSettings(), model=model, lstm=sizes)
    with seeded(0):
        classifier = card.build_classifier()
        # The last layer's, so that the logits are of a trained model's size.
        torch.nn.init.normal_(list(classifier.parameters())[-2])
    with tempfile.TemporaryDirectory() as folder:
        TrainedModel(card, classifier).save(Path(folder))
        with serving(Path(folder)) as service:
            yield service, classifier.network_logits


def _cycles(studies: int) -> NDArray[np.float32]:
    return random.standard_normal((studies, PHASES, len(FEATURES)), np.float32)


def _per_study(service: Service, client: Client, network: Network, studies: int) -> dict[str, float]:
    cycles = _cycles(studies)
    error = _error(client.logits(cycles), network(cycles))
    turns = [cost(service, client, lambda: client.logits(cycles)) for _ in range(REPEATS)]
    shared = {key: median(turn[key] for turn in turns) / studies for key in ("cpu_seconds", "wall_seconds", "mb")}
    return shared | {"studies": studies, "exchanges": round(turns[0]["exchanges"]), "logit_error": error}


def _crowd(service: Service, network: Network) -> dict[str, float]:
    inputs = [_cycles(2) for _ in range(CLIENTS)]
    answers, load = at_once(service, inputs)
    return load | {"logit_error": _error(np.concatenate(answers), network(np.concatenate(inputs)))}


def _error(found: NDArray[np.float64], expected: NDArray[np.float64]) -> float:
    if not (error := float(np.abs(found - expected).max())) <= MAX_ERROR:
        raise AssertionError(f"An encrypted result is off by {error:g}.")
    return error


def _matmul(client: Client) -> float:
    """The same program for one study. One product of each shape is timed, and counted as often as it is needed."""
    maps, seconds = client.description.terms.maps, []

    def count(name: str, rows: NDArray[np.float64]) -> NDArray[np.float64]:
        seconds.append(maps[name].groups * _one_matmul(maps[name].inputs, maps[name].outputs))
        return np.zeros((*rows.shape[:2], maps[name].outputs))

    mf_lstm(count, maps, _cycles(1))
    return sum(seconds)


@cache
def _one_matmul(inputs: int, outputs: int) -> float:
    """Encryption, the product and decryption, at degree 8192 with one level. Keys and sending are free."""
    context = tenseal.context(tenseal.SCHEME_TYPE.CKKS, 8192, coeff_mod_bit_sizes=[60, 40, 60], n_threads=1)
    context.global_scale = 2.0**40
    context.generate_galois_keys()
    vector, matrix = random.normal(size=inputs), random.normal(size=(inputs, outputs)) / inputs**0.5
    plain = tenseal.plain_tensor(matrix)
    start = time.process_time()
    product = tenseal.ckks_vector(context, vector).matmul(plain).decrypt()
    seconds = time.process_time() - start
    _error(np.array(product), vector @ matrix)
    return seconds
