"""The circulation's commands, the case report's loop, and the surrogate through a real service."""

import json
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from typer.testing import CliRunner

from flwr_cardio.cli.main import app
from flwr_cardio.data.cohort import open_cohort
from flwr_cardio.data.readers.options import ReadingOptions
from flwr_cardio.data.study import Cuff
from flwr_cardio.errors import CardioError
from flwr_cardio.imaging.function import Ventricle
from flwr_cardio.report.case.loop import pressure_volume
from simulations import circulation as study

PATIENT = "personalise --pressure 135/85 --heart-rate 80bpm --edv 220 --esv 70"


def run(command):
    return CliRunner().invoke(app, command.split(), catch_exceptions=False).stdout


def test_a_stenosis_has_the_clinics_gradient(tmp_path):
    found = json.loads(run(f"circulation --condition aortic-stenosis heart_rate=60 --json --report {tmp_path}/a.html"))
    loop = found["loops"]["lv"]
    gradient = np.subtract(loop["pressure_mmhg"], loop["artery_mmhg"]).max()
    assert gradient == pytest.approx(4 * found["indices"]["lv_outflow_velocity"] ** 2, rel=0.05)
    assert gradient > 40
    assert loop["seconds"][-1] == 1
    assert (tmp_path / "a.html").read_text().count("<img") == 4


def test_personalising_draws_the_measured_volumes(tmp_path):
    loop = json.loads(run(f"{PATIENT} --json --report {tmp_path}/a.html"))["loops"]["lv"]
    page = (tmp_path / "a.html").read_text()
    found = max(loop["volume_ml"]), min(loop["volume_ml"]), max(loop["artery_mmhg"]), min(loop["artery_mmhg"])
    assert found == pytest.approx((220, 70, 135, 85), rel=0.005)
    assert "not been checked against catheters" in page
    assert "12.0 l/min is rare at rest" in page
    assert "assumed" in page.partition("Aortic valve area")[2].partition("</tr>")[0]


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("circulation --condition dilated --condition hypertrophic", "contradicts"),
        ("circulation --condition flu", "Choose from"),
        ("circulation aortic_area", "sets no parameter"),
        (f"{PATIENT} --rv-edv 150", "Give both"),
        (f"{PATIENT} heart_rate=70", "is a measurement"),
        ("population --out rows --patients 0", "Ask for 1 to"),
    ],
)
def test_refusals_name_the_cause(command, message):
    with pytest.raises(CardioError, match=message):
        run(command)


def test_the_sheet_gives_each_patient_their_cuff(write_patient, tmp_path):
    for index in range(2):
        write_patient(tmp_path / "studies", index)
    sheet = tmp_path / "sheet.csv"
    headings = "Patient,Systolic BP (mmHg),DBP,Heart rate (/min)"
    sheet.write_text(f"{headings}\npatient000,130,85,64\npatient001,120,80,\npatient001,150,90,\n")
    first, second = open_cohort(tmp_path / "studies", ReadingOptions(labels=sheet)).cases
    assert first.cuff == Cuff("130/85", "64")
    assert second.cuff is None
    assert any("cuff pressure" in warning for warning in second.warnings)


def test_a_heart_gets_a_loop_or_a_sentence():
    def section(cuff, beat_ms=None, **volumes):
        lv = replace(Ventricle(150, 60, 60, None, None, 0, 1), **volumes)
        heart = SimpleNamespace(function=SimpleNamespace(lv=lv, unreliable=[]), study=SimpleNamespace(beat_ms=beat_ms))
        return pressure_volume(heart, cuff)

    assert section(Cuff("120 / 80 mmHg"), beat_ms=1000)["table"][1][:2] == ("Cardiac output, l/min", "5.4")
    assert "heart rate" in section(Cuff("120/80"))["failure"]
    assert "No plausible" in section(Cuff("120/80", "70"), esv_ml=150)["failure"]
    assert "Doe" not in section(Cuff("Doe", "70"))["failure"]


def test_the_table_is_reproduced_through_a_service(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(study, "ANALYSED_PATIENTS", 1)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    run(f"circulation-surrogate --out {tmp_path} --patients 400 rounds=12 sites=2 table.layers=1 train.batch_size=32")
    study.main(tmp_path, tested=20, model=tmp_path)
    printed = capsys.readouterr().out
    resistance = next(line for line in printed.splitlines() if "Systemic resistance" in line).split(" | ")
    assert float(resistance[2]) < float(resistance[3]) / 2
    assert float(printed.partition("plaintext answers: ")[2].split()[0]) < 1e-3


def test_a_simulated_page_replaces_only_its_like_unasked(tmp_path):
    page = tmp_path / "a.html"
    page.write_text("notes")
    with pytest.raises(CardioError, match="--overwrite"):
        run(f"circulation --report {page}")
    assert page.read_text() == "notes"
    run(f"circulation --report {page} --overwrite")
    healthy = page.read_bytes()
    run(f"circulation --condition dilated --report {page}")
    assert page.read_bytes() != healthy
