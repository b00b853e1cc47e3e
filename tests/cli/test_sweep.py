import csv
import json
import subprocess
import sys

import pytest

from flwr_cardio.api.simulate.sweep import run_job, summarise_sweep
from flwr_cardio.report.sweep import FIGURES, Job, render_sweep_page
from flwr_cardio.settings import Settings


def rows(folder):
    with (folder / "sweep.csv").open(newline="") as file:
        return list(csv.DictReader(file))


def test_a_sweep_survives_a_failed_job_and_keeps_an_earlier_sweep(command, cohort_folder, tmp_path):
    out = tmp_path / "my sweep, 2"
    out.mkdir()
    (out / "sweep.csv").write_text("earlier")
    swept = ["sites=99,2", "encryption=ckks,none", "rounds=2", f"data.path={cohort_folder}", f"out={out.name}"]
    result = command("simulate", "-m", *swept, cwd=tmp_path)
    assert result.returncode == 1
    assert "2 of 4 jobs failed (0, 1)" in result.stderr
    assert str(out / "sweep.html") in result.stdout
    assert (out / "earlier-1/sweep.csv").read_text() == "earlier"

    failed, _, encrypted, plain = rows(out)
    assert (failed["status"], failed["accuracy"]) == ("failed", "")
    assert "cannot fill 99 sites" in failed["error"]
    assert (plain["sites"], plain["encryption"], plain["status"]) == ("2", "none", "ok")
    metrics = json.loads((out / encrypted["folder"] / "metrics.json").read_text())
    assert float(encrypted["auc"]) == float(plain["auc"]) == metrics["auc"]
    assert int(encrypted["bytes_down"]) > int(plain["bytes_down"]) > 0
    page = (out / "sweep.html").read_text()
    assert page.count("<img") == 3
    assert "cannot fill 99 sites" in page


def test_a_ready_made_sweep_runs_on_the_joblib_launcher(command, cohort_folder, tmp_path, monkeypatch):
    monkeypatch.setenv("LOKY_MAX_CPU_COUNT", "2")
    narrowed = ["sites=3", "seed=0", "rounds=1", f"data.path={cohort_folder}"]
    result = command("simulate", "sweep=dropout", *narrowed, "hydra/launcher=joblib", cwd=tmp_path)
    assert result.returncode == 0, result.stderr
    (out,) = tmp_path.glob("outputs/*")
    assert [(row["dropout"], row["status"]) for row in rows(out)] == [(p, "ok") for p in ("0", "0.1", "0.3", "0.5")]


def test_text_stays_text_in_the_table_and_the_page(tmp_path):
    for number, model in enumerate(["=1+1", "<script>"]):
        values = Settings().flatten() | {"encryption": model}
        run_job(number, values, {"encryption": model}, tmp_path / f"jobs/{number}")
    sweep = summarise_sweep(tmp_path)
    assert [row["encryption"] for row in rows(tmp_path)] == ["'=1+1", "<script>"]
    assert "<script>" not in sweep.page.read_text()


@pytest.mark.parametrize("key", ["sites", "dropout"])
def test_the_page_gives_the_spread_over_seeds(key):
    jobs = [
        Job(0, {"sites": 4, key: x, "seed": seed}, True, figures=dict.fromkeys(FIGURES, x) | {"accuracy": accuracy})
        for x in (2, 100)
        for seed, accuracy in enumerate([0.2, 0.3, 0.7])
    ]
    page = render_sweep_page(jobs)
    assert page.count("<td>0.40</td>") == page.count("0.20 to 0.70") == 2
    assert f'<th scope="col">{key}</th>' in page


def test_the_first_job_is_not_charged_for_torchs_late_imports(tmp_path):
    script = """
import pathlib, sys
from flwr_cardio.api.simulate import sweep
from flwr_cardio.settings import Settings

def simulate(settings):
    before = set(sys.modules)
    import torch
    torch.optim.AdamW([torch.zeros(1)]).step()
    sys.exit(print(set(sys.modules) - before))

sweep.simulate = simulate
sweep.run_job(0, Settings().flatten(), {}, pathlib.Path())
"""
    assert subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True).strip() == "set()"
