"""One round over 1M values and 5 sites on one core, beside other ways to average in secret."""

import importlib.util
import logging
import os
from functools import partial
from statistics import median

import joblib

# Flower reads this when it is imported, and its legacy workflow would report to its makers.
os.environ["FLWR_TELEMETRY_ENABLED"] = "0"

from benchmarks.support.rounds import Flare, OnFlower, PackedHeu, PythonPaillier, Updates, secaggplus
from flwr_cardio.progress import progress

SITES = 5
VALUES = 1_000_000
PASSES = 5
MAX_ERROR = 1e-5
MAX_PEER_ERROR = 1e-3
AMOUNTS = ("site_cpu", "server_cpu", "bytes_up", "bytes_down")
# The prefix of a ratio's name, to the peer and our recipe.
PAIRS = {
    "": ("nvflare", "ckks"),
    "secagg_": ("secaggplus", "masks"),
    "secaggplus_": ("secaggplus", "ckks"),
    "fedavg_": ("fedavg", "ckks"),
}


def run() -> dict[str, object]:
    logging.getLogger("flwr").setLevel(logging.ERROR)
    # Paillier is slow and linear, so it is sampled. A row of 133 values fills a ciphertext.
    whole, rows, few = Updates.draw(SITES, 1000, 1000), Updates.draw(SITES, 64, 133), Updates.draw(SITES, 1, 12)
    recipes = {
        "ckks": (whole, OnFlower(whole, "ckks")),
        "masks": (whole, OnFlower(whole, "masks")),
        "nvflare": (whole, Flare(whole)),
        "secaggplus": (whole, partial(secaggplus, whole)),
        "fedavg": (whole, OnFlower(whole, None)),
        "paillier": (rows, OnFlower(rows, "paillier")),
        "python_paillier": (few, PythonPaillier(few)),
    }
    # It has wheels only for some platforms.
    if importlib.util.find_spec("heu"):
        recipes["packed_heu"] = rows, PackedHeu(rows)

    passes = []
    with joblib.parallel_config("sequential"), progress("Passes", PASSES + 1) as advance:
        for _ in range(PASSES + 1):
            passes.append({name: run_round() for name, (_, run_round) in recipes.items()})
            advance("")
    del passes[0]  # It makes keys and tables.
    costs = {
        name: {key: median(each[name][key] for each in passes) * VALUES / updates.values[0].size for key in AMOUNTS}
        | {"error": max(each[name]["error"] for each in passes)}
        for name, (updates, _) in recipes.items()
    }
    for name, cost in costs.items():
        if cost["error"] > (MAX_ERROR if name in ("ckks", "masks", "paillier") else MAX_PEER_ERROR):
            raise AssertionError(f"The mean under {name} is off by {cost['error']:g}.")

    def ratio(peer: str, ours: str, *keys: str) -> float:
        return sum(costs[peer][key] for key in keys) / sum(costs[ours][key] for key in keys)

    ratios = {}
    for prefix, (peer, ours) in PAIRS.items():
        ratios[f"{prefix}site_cpu"] = ratio(peer, ours, "site_cpu")
        ratios[f"{prefix}server_cpu"] = ratio(peer, ours, "server_cpu")
        ratios[f"{prefix}bytes"] = ratio(peer, ours, "bytes_up", "bytes_down")
    ratios["paillier_cpu"] = ratio("python_paillier", "paillier", "site_cpu")
    if "packed_heu" in costs:
        ratios["packed_heu_cpu"] = ratio("packed_heu", "paillier", "site_cpu")
    return {"ratios": ratios, "per_million_values": costs}
