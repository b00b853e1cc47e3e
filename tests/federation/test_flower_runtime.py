"""Runs on Flower's real SuperLink and Ray."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from flwr_cardio.api.simulate import simulate
from flwr_cardio.runtime.processes import end_processes

ROOT = Path(__file__).parents[2]

pytestmark = pytest.mark.usefixtures("offline")


def services():
    """Those that descend from this worker; another may be testing a deployment."""
    found = (process.info for process in psutil.process_iter(["cmdline", "environ"]))
    own = (info for info in found if (info["environ"] or {}).get("HOME") == os.environ["HOME"])
    commands = (" ".join(info["cmdline"] or ()) for info in own)
    return [command for command in commands if re.search("flower-super|flwr-simulation|ray::|/ray/", command)]


def test_both_engines_write_the_same_model(small_run, tmp_path):
    local = simulate(small_run)
    flower = simulate(small_run.replace({"engine": "flower", "out": str(tmp_path / "flower")}))
    for name in ("model/diagnosis.safetensors", "model/model.json"):
        assert (flower.folder / name).read_bytes() == (local.folder / name).read_bytes()
    assert flower.metrics["confusion"] == local.metrics["confusion"]
    assert services() == []


def test_a_failed_run_exits_non_zero_and_leaves_no_process(command, cohort_folder, tmp_path):
    settings = [f"data.path={cohort_folder}", "sites=2", "train.learning_rate=1e30", "train.epochs=3", "engine=flower"]
    result = command("simulate", *settings, cwd=tmp_path)
    assert result.returncode == 1
    assert "Lower `train.learning_rate`" in result.stderr
    assert services() == []


def flwr_run(app, tmp_path, *options):
    home = tmp_path / "flower"
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    environment = {**os.environ, "FLWR_HOME": str(home), "HOME": str(tmp_path), "PATH": path}
    run = ["flwr", "run", ".", "--stream", *options]
    try:
        return subprocess.run(run, cwd=app, env=environment, capture_output=True, text=True, timeout=300).stdout
    finally:
        end_processes(home)


def test_flwr_run_works_in_the_checkout_with_its_default_nodes(cohort_folder, tmp_path):
    output = flwr_run(ROOT, tmp_path, "--run-config", f"rounds=2 data.path='{cohort_folder}'")
    written = re.search(r"wrote the results to (\S+)", output)
    assert written, output
    assert Path(written[1]).is_relative_to(tmp_path)
    assert json.loads(Path(written[1], "metrics.json").read_text())["sites"] == 2
    assert Path(written[1], "report.html").stat().st_size > 10_000
