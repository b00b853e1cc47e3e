"""k-anonymity beside anjana and anonypy, which pin old libraries and so get an environment in the user's cache."""

import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd
import platformdirs

from benchmarks.support.measure import in_turn
from flwr_cardio.anonymisation.tables.release import Rules, release
from flwr_cardio.api.anonymize import anonymize
from tools.support.anonymity import DIABETES, recount, tables

K = 10
PEERS = {"anjana": "1.2.3", "anonypy": "0.2.1"}


def run() -> dict[str, object]:
    inputs = tables() or {"synthetic": (_synthetic(100_000), DIABETES)}
    table, quasi = next(iter(inputs.values()))
    with tempfile.TemporaryDirectory() as folder:
        source, out = Path(folder, "table.csv"), Path(folder, "release.csv")
        table.to_csv(source, index=False)
        rules = Rules(quasi=quasi, k=K)
        work = {"ours": lambda: release(table, rules), "ours_file_to_file": lambda: anonymize(source, out, rules)}
        seconds = in_turn(work, 2) | {peer: _time_peer(peer, source, quasi) for peer in PEERS}

        _synthetic(1_000_000).to_csv(source, index=False)
        start = time.process_time()
        anonymize(source, out, Rules(quasi=DIABETES, k=K))
        million = time.process_time() - start
    counts = {name: recount(own, release(own, Rules(quasi=q, k=K)).table, q) for name, (own, q) in inputs.items()}
    return {
        "ratios": {"speed": min(seconds[peer] for peer in PEERS) / seconds["ours"]},
        "cpu_seconds": {next(iter(inputs)): seconds, "million_rows_file_to_file": million},
        "smallest_class": {name: smallest for name, (smallest, _) in counts.items()},
        "certainty_penalty": {name: penalty for name, (_, penalty) in counts.items()},
    }


def _synthetic(rows: int) -> pd.DataFrame:
    """With the diabetes table's columns."""
    random = np.random.default_rng(0)
    columns = {
        "gender": random.choice(["Female", "Male"], rows),
        "age": random.integers(1, 90, rows),
        "bmi": random.lognormal(3.3, 0.22, rows).round(2),
        "smoking_history": random.choice(["never", "No Info", "former", "current", "ever"], rows),
        "HbA1c_level": random.normal(5.5, 1, rows).round(1),
        "blood_glucose_level": random.integers(80, 300, rows),
        **{name: random.binomial(1, 0.08, rows) for name in ("hypertension", "heart_disease", "diabetes")},
    }
    return pd.DataFrame(columns).astype(str)


def _time_peer(peer: str, table: Path, quasi: Sequence[str]) -> float:
    """Once, since each takes many seconds."""
    home = platformdirs.user_cache_path("flwr-cardio") / f"peer-{peer}-{PEERS[peer]}"
    python = home / ("Scripts" if sys.platform == "win32" else "bin") / "python"
    if not (home / "ready").exists():
        subprocess.run([sys.executable, "-m", "venv", home], check=True)
        install = [python, "-m", "pip", "install", "--quiet", "--no-compile", f"{peer}=={PEERS[peer]}", "pandas"]
        subprocess.run(install, check=True, stdout=sys.stderr)
        (home / "ready").touch()
    script = Path(__file__).parent / "support/anonymity_peers.py"
    return float(subprocess.check_output([python, "-I", script, peer, table, ",".join(quasi), str(K)]).split()[-1])
