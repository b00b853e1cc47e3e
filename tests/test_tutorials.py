"""Runs the commands of the manual's tutorials, as the pages give them."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from flwr_cardio import phantom
from flwr_cardio.runtime.processes import end_processes, search_path

ROOT = Path(__file__).parents[1]
FULL_SIZE = "FLWR_CARDIO_FULL_TUTORIALS" in os.environ


def blocks(page, language):
    """Without those that install, which stand under the heading `Before you start`."""
    text = (ROOT / "docs" / page).read_text(encoding="utf-8")
    text = re.sub(r"^## Before you start\n.*?(?=^## )", "", text, flags=re.DOTALL | re.MULTILINE)
    return re.findall(rf"^```{language}\n(.*?)^```", text, flags=re.DOTALL | re.MULTILINE)


@pytest.fixture
def follow(tmp_path):
    """Runs a page's shell blocks and then its Python blocks in a new home folder, and returns what they print."""
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    flower_home = tmp_path / ".flwr"
    environment = os.environ | {"HOME": str(tmp_path), "FLWR_HOME": str(flower_home), "PATH": search_path()}

    def run(*program):
        result = subprocess.run(program, cwd=tmp_path, env=environment, capture_output=True, text=True, timeout=900)
        assert result.returncode == 0, result.stdout + result.stderr
        return result.stdout

    def follow(page, smaller=None, steps=slice(None)):
        """`smaller` replaces parts of the commands, to keep the tests quick. `steps` picks among the shell blocks."""
        script = "".join(blocks(page, "sh")[steps])
        for old, new in (smaller or {}).items():
            assert old in script
            script = script if FULL_SIZE else script.replace(old, new)
        return run("bash", "-e", "-c", script) + run(sys.executable, "-c", "".join(blocks(page, "python")))

    yield follow
    end_processes(flower_home)


def test_a_first_run(follow, tmp_path):
    smaller = {"simulate out=run": "simulate out=run data.patients=10 rounds=2", "--patients 5": "--patients 1"}
    output = follow("first-run.md", smaller)
    assert re.search(r"Accuracy .* unseen phantom patients", output)
    assert json.loads((tmp_path / "run/metrics.json").read_text())["sites"] == 4
    assert re.search(r"phantom1-001\s+(accept|refer)", output)
    for page in ("run/report.html", "pages/phantom1-001.html"):
        assert (tmp_path / page).stat().st_size > 10_000


def test_a_study_of_five_hospitals(follow, cohort_folder, tmp_path):
    if FULL_SIZE:
        phantom(tmp_path / "acdc", 80)
    else:
        (tmp_path / "acdc").symlink_to(cohort_folder)
    follow("study.md", {"split=sites": "split=sites rounds=1"}, steps=slice(-1))
    by_site = json.loads((tmp_path / "run/metrics.json").read_text())["by_site"]
    assert by_site.keys() == {"Alder", "Birch", "Cedar", "Dogwood", "Elm"}
    for file in ("table1/table1.csv", "run/model/model-card.html", "external/predictions.csv"):
        assert (tmp_path / file).stat().st_size
    assert list(tmp_path.glob("contours/*/*_ES.dcm"))


def test_a_study_of_four_hospitals_with_tables(follow, real_data, tmp_path):
    (tmp_path / "uci_heart").symlink_to(real_data / "uci_heart")
    follow("study.md", {"split=sites": "split=sites rounds=1"}, steps=slice(-1, None))
    assert len(json.loads((tmp_path / "uci-run/metrics.json").read_text())["by_site"]) == 4
    for file in ("uci-table1/table1.csv", "uci-external/predictions.csv"):
        assert (tmp_path / file).stat().st_size


@pytest.mark.usefixtures("offline")
def test_encrypting_your_own_app(follow, tmp_path):
    output = follow("own-app.md")
    at_the_sites, on_all_digits = map(float, re.findall(r"Accuracy on (?:unseen|all) digits: ([\d.]+)", output))
    assert min(at_the_sites, on_all_digits) > 0.9
    (model,) = tmp_path.glob("flwr-cardio/run-*/model.safetensors")
    assert str(model.relative_to(tmp_path)) in output


def test_the_example_has_the_lines_that_the_tutorial_adds():
    source = "".join(file.read_text() for file in (ROOT / "examples/digits").glob("*.py"))
    added = re.findall(r"^\+(.+)", "".join(blocks("own-app.md", "diff")), flags=re.MULTILINE)
    assert len(added) == 4
    # The example gives the strategy an argument.
    assert all(line.strip().removesuffix(")") in source for line in added)
