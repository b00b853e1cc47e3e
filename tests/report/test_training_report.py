"""The training report, read back with an HTML parser."""

import base64
import csv
import math
from dataclasses import replace
from html.parser import HTMLParser
from xml.etree import ElementTree

import numpy as np
import pytest
from scipy.special import softmax

from flwr_cardio.data.study import Case, Covariates
from flwr_cardio.evaluation.agreement import REFERENCE
from flwr_cardio.evaluation.performance import Scorer
from flwr_cardio.evaluation.predictions import Outcome, Predictions
from flwr_cardio.report import plots
from flwr_cardio.report.content import Overlay, Report, Round, Training
from flwr_cardio.report.overlays import overlay_picture
from flwr_cardio.report.study.results import prediction_files, result_files


class Page(HTMLParser):
    def __init__(self, report):
        super().__init__()
        self.elements, self.texts = [], []
        self.files = result_files(report)
        self.feed(self.files["report.html"].decode())
        self.text = " | ".join(self.texts)
        self.images = [attributes for tag, attributes in self.elements if tag == "img"]

    def handle_starttag(self, tag, attrs):
        self.elements.append((tag, dict(attrs)))

    def handle_data(self, data):
        if data.strip() and self.lasttag != "style":
            self.texts.append(" ".join(data.split()))


def svg_paths(uri):
    svg = ElementTree.fromstring(base64.b64decode(uri.removeprefix("data:image/svg+xml;base64,")))
    return svg.findall(".//{*}path")


def make_performance(classes, sites=("north", "south"), truth=None):
    """At each site, seven of each class are right, and three of the first are taken for the second."""
    answers = np.r_[np.repeat(range(len(classes)), 7), 1, 1, 1]
    truth = np.r_[answers[:-3], 0, 0, 0] if truth is None else np.full(len(answers), truth)
    cases = [Case(f"{n}", f"{n}", None) for n in range(len(truth))]
    rows = Predictions(cases, truth, softmax(3 * np.eye(len(classes))[answers], axis=1))
    return Scorer(Outcome.of(None, classes)).of_rows(dict.fromkeys(sites, rows))


def make_training(title, name, curves, rounds=()):
    return Training(title, name, curves, rounds, title)


def make_overlay(caption="Patient 1"):
    mask = np.zeros((20, 20), np.uint8)
    mask[5:10, 10:15] = 3
    return Overlay(caption, np.zeros(mask.shape, np.float32), mask, np.roll(mask, 2, axis=1), 1.0)


def make_report(**changes):
    training = make_training("diagnosis", "fold 1", {"Loss": [1, 0.5]}, [Round(1.5, 0.125, 2_000_000, 700)] * 2)
    report = Report(
        title="Training report",
        facts={"Encryption": "CKKS"},
        synthetic=False,
        performance=make_performance(["NOR", "DCM"]),
        trainings=[training],
        overlays=[make_overlay()],
        settings={"train.learning_rate": "0.01"},
        warnings=["One site has no DCM."],
    )
    return replace(report, **changes)


@pytest.fixture(scope="module")
def typical():
    return Page(make_report())


@pytest.mark.parametrize(
    "expected",
    [
        "not a medical device",
        "Accuracy | 0.82 | 0.66 to 0.92 | Sensitivity | 1.00 | 0.78 to 1.00 | Specificity | 0.70 | 0.48 to 0.85",
        "The positive class is DCM.",
        "Encryption | CKKS",
        "One site has no DCM.",
        "NOR | 20 | 0.70 | 0.48 to 0.85 | 1.00",
        "True | NOR | DCM | NOR | 14 | 6 | DCM | 0 | 14",
        "Site: north | 17 | 0.82",
        "fold 1 | 2 | 3.0 s | 250 ms | 4.0 MB | 1.4 kB",
        "Settings that applied | train.learning_rate | 0.01",
    ],
)
def test_the_page_shows(typical, expected):
    assert expected in typical.text


def test_the_page_stands_alone(typical):
    assert not {tag for tag, _ in typical.elements} & {"script", "link", "iframe", "object", "a"}
    assert len(typical.images) == 5
    assert all(image["alt"] and svg_paths(image["src"]) for image in typical.images)
    assert ("details", {}) in typical.elements


def test_rendering_is_reproducible(typical):
    assert Page(make_report()).elements == typical.elements


def test_only_synthetic_data_is_called_synthetic(typical):
    assert "Synthetic data" not in typical.text
    assert "Synthetic data" in Page(make_report(synthetic=True, trainings=[])).text


@pytest.mark.parametrize("text", ['"><b>&amp;</b>', r"$\frac{$", "=1+1;@x", "{{ 1 }} 心筋症"])
def test_user_text_stays_text(text):
    shown = Page(
        make_report(
            facts={text: text},
            performance=make_performance([text, "NOR"], sites=[text, "south"]),
            trainings=[make_training(text, text, {text: [1.0]}, [])],
            overlays=[make_overlay(text)],
            settings={text: text},
            warnings=[text],
        )
    )
    assert "b" not in {tag for tag, _ in shown.elements}
    assert f"{text} (AUC 0.850)" in shown.texts
    for name, words in {"roc": f"{text} (AUC 0.850)", "groups": f"Site: {text} (n = 17)"}.items():
        assert words in [own.text for own in ElementTree.fromstring(shown.files[f"figures/{name}.svg"]).iter()]
    cells = {
        cell for row in csv.reader(shown.files["tables/scores.csv"].decode("utf-8-sig").splitlines()) for cell in row
    }
    assert text.replace("=", "'=").replace("@", "'@") in cells
    assert f"Learning curves: {text} | {text} | {text}" in shown.text
    assert text in [image["alt"] for image in shown.images]


def test_twenty_classes_each_have_their_own_line():
    shown = Page(
        make_report(
            performance=make_performance([f"class {n}" for n in range(20)], sites=[""]), trainings=[], overlays=[]
        )
    )
    swatches = {(each["stroke"], each["stroke-dasharray"]) for tag, each in shown.elements if tag == "path"}
    assert len(swatches) == 20
    assert "20. class 19" in shown.texts


def test_ragged_trainings_share_the_charts_of_their_task():
    trainings = [
        make_training("segmentation", "fold 1", {"Loss": [1.0], "Dice": [math.nan]}, []),
        make_training("diagnosis", "fold 1", {"Loss": [1, math.inf, 0.2], "Unseen": [0.5]}, [Round(1, 0, 0, 0)] * 3),
        make_training("diagnosis", "all patients", {"Loss": [0.9]}, [Round(1, 0, 0, 0)]),
    ]
    shown = Page(make_report(trainings=trainings))
    assert "segmentation | Loss | fold 1 | Learning" in shown.text
    assert "diagnosis | Loss | fold 1 | all patients | Unseen | fold 1 | Time" in shown.text


def test_sections_without_content_are_left_out():
    shown = Page(make_report(performance=make_performance("AB", truth=0), trainings=[], overlays=[], warnings=()))
    assert not shown.images
    assert not {"Contours", "Warnings", "None", "nan"} & set(shown.texts)


@pytest.mark.parametrize("numbers", [False, True])
def test_a_pooled_page_marks_what_is_withheld_and_draws_no_patient(numbers):
    random = np.random.default_rng(0)
    cases = [Case(f"{n}", f"{n}", None, covariates=Covariates(sex="FM"[n < 2])) for n in range(20)]
    contours = np.where(np.arange(20)[:, None] < 3, random.random((20, REFERENCE.stop)), np.nan)
    if numbers:
        rows, outcome = (
            Predictions(cases, *random.random((3, 20, 1)), contours=contours),
            Outcome("x", targets={"x": (0, 1)}),
        )
    else:
        rows = Predictions(cases, np.arange(20) % 3 // 2, softmax(random.random((20, 2)), axis=1), contours=contours)
        outcome = Outcome.of(None, "AB")
    scorer = Scorer(outcome)
    shown = Page(make_report(performance=scorer.pooled(scorer.tally(rows), 5), trainings=[], overlays=[]))
    assert all(text in shown.text for text in ("Sex: female | * | *", "LV Dice | *", "LV mass, g | * | *"))
    assert not any("bland" in name or "predicted" in name for name in shown.files)


def test_no_site_name_leaves_the_folder_or_takes_another_site_s_file():
    files = prediction_files({"../north": b"1", "North": b"2", "": b"3"}, deployed=False)
    assert list(files) == ["predictions/1-north.csv", "predictions/2-North.csv", "predictions/3-.csv"]


def test_a_value_without_neighbours_is_a_dot():
    _, axes = plots.new_chart("Round")
    plots.draw_line(axes, range(6), [1, math.nan, 2, 3, math.inf, 4], plots.nth_pen(0, "fold"))
    assert np.flatnonzero(axes.lines[0].get_markevery()).tolist() == [0, 5]


def test_contours_lie_on_their_pixels_and_the_reference_is_dashed():
    paths = svg_paths(overlay_picture(make_overlay()).uri)
    width = max(float(word) for word in paths[0].get("d").split() if not word.isalpha())
    extents = {}
    for path in (path for path in paths if "stroke: #" in path.get("style", "")):
        points = np.array([word for word in path.get("d").split() if not word.isalpha()], float).reshape(-1, 2)
        extents["dasharray" in path.get("style")] = np.r_[points.min(axis=0), points.max(axis=0)] * 20 / width
    assert extents[False] == pytest.approx([10, 5, 15, 10], abs=0.01)
    assert extents[True] == pytest.approx([12, 5, 17, 10], abs=0.01)
