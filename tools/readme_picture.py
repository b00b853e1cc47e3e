"""Redraws the README's picture: the case report of a phantom patient whom the model has not seen.

It first makes the default run on the phantom, unless it is given that run's model.
"""

import io
import sys
import tempfile
from pathlib import Path

import PIL.Image
from browser import open_tab

from flwr_cardio.api.case_report import CaseReports
from flwr_cardio.api.predict import predict
from flwr_cardio.api.simulate import simulate
from flwr_cardio.data import phantom
from flwr_cardio.data.readers import nifti
from flwr_cardio.data.readers.nifti.extension import CineFacts
from flwr_cardio.data.study import Case
from flwr_cardio.diagnosis.prediction import Prediction
from flwr_cardio.report.case.normal import has_unequal_strokes
from flwr_cardio.settings import Settings

PICTURE = Path(__file__).parent.parent / "docs" / "case-report.webp"
DIAGNOSIS = "MINF"
COHORT = 25
PAGE_WIDTH = 1000
COLUMNS = (("header", "#function .three"), ("#suggestion h2", "#similar table"))
SCALE = 0.8


def train(folder: Path) -> Path:
    return simulate(Settings().replace({"out": str(folder)})).folder


def write_patient(folder: Path, index: int) -> Path:
    patient = phantom.draw_patient(1, index)
    source, body = phantom.PhantomSource(patient, phantom.draw_scanner(0, 0)), patient.covariates
    study = source.read()
    nifti.write_cine(folder / "cine.nii.gz", study.images, CineFacts.of(Case("", "", source), study))
    facts = {
        "Group": patient.label,
        "Age": body.age,
        "Sex": body.sex,
        "Height": body.height_cm,
        "Weight": body.weight_kg,
    }
    (folder / "Info.cfg").write_text("".join(f"{name}: {value}\n" for name, value in facts.items()))
    return folder


def is_plain(prediction: Prediction) -> bool:
    """Its page then has all its parts, and no warning."""
    return prediction.decision == "accept" and not has_unequal_strokes(prediction.function)


def photograph(page: Path) -> PIL.Image.Image:
    """Two stretches of the page, side by side, with the heart at end-systole."""
    with open_tab() as tab:
        tab.open(page, PAGE_WIDTH, SCALE)
        tab.evaluate("document.getElementById('systole').click()")
        whole = PIL.Image.open(io.BytesIO(tab.screenshot("html")))
        spans = [(SCALE * tab.box(first)["top"] - 16, SCALE * tab.box(last)["bottom"] + 8) for first, last in COLUMNS]
    columns = [whole.crop((0, round(top), whole.width, round(bottom))) for top, bottom in spans]
    picture = PIL.Image.new("RGB", (len(columns) * whole.width, max(column.height for column in columns)), "white")
    for place, column in enumerate(columns):
        picture.paste(column, (place * whole.width, 0))
    return picture


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        model = Path(sys.argv[1]) if sys.argv[1:] else train(folder / "run")
        studies = [write_patient(folder / "cohort" / str(index), index) for index in range(COHORT)]
        alike = [study for index, study in enumerate(studies) if phantom.draw_patient(1, index).label == DIAGNOSIS]
        shown = next(study for study in alike if is_plain(predict(study, model)[0]))
        predict(shown, model, reports=CaseReports(folder, cohort=folder / "cohort"))
        photograph(folder / f"{shown.name}.html").save(PICTURE, quality=75, method=6)
