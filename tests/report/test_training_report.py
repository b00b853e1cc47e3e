"""The training report, read back with an HTML parser."""

import base64
import math
from dataclasses import replace
from html.parser import HTMLParser
from xml.etree import ElementTree

import numpy as np
import pytest

from flwr_cardio.report import page, plots
from flwr_cardio.report.content import Overlay, Round, Scores, Training, TrainingReport
from flwr_cardio.report.overlays import overlay_picture
from flwr_cardio.report.training import render_training_report


class Page(HTMLParser):
    def __init__(self, report):
        super().__init__()
        self.elements, self.texts = [], []
        self.feed(render_training_report(report))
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


def make_scores(classes):
    confusion = 7 * np.eye(len(classes), dtype=int)
    confusion[0, 1] = 3
    row = {"precision": 0.61, "recall": 0.62, "f1": 0.63, "auc": None, "support": 7}
    roc = ([0, 0.1, 1], [0, 0.8, 1])
    per_class, rocs = dict.fromkeys(classes, row), dict.fromkeys(classes, roc)
    return Scores(classes, 0.82, (0.59, 0.94), 0.85, 0.86, 0.87, 0.9, confusion.tolist(), per_class, rocs)


def make_overlay(caption="Patient 1"):
    mask = np.zeros((20, 20), np.uint8)
    mask[5:10, 10:15] = 3
    return Overlay(caption, np.zeros(mask.shape, np.float32), mask, np.roll(mask, 2, axis=1), 1.0)


def make_report(**changes):
    training = Training("diagnosis", "fold 1", {"Loss": [1, 0.5]}, [Round(1.5, 0.125, 2_000_000, 700)] * 2)
    report = TrainingReport(
        facts={"Encryption": "CKKS"},
        synthetic=False,
        scores=make_scores(["NOR", "DCM"]),
        segmentation={"LV Dice": 0.91},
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
        "Accuracy | 0.82 | 95% interval 0.59 to 0.94 | Precision | 0.85 | Recall | 0.86 | F1 | 0.87 | AUC | 0.90",
        "Encryption | CKKS",
        "One site has no DCM.",
        f"NOR | 0.61 | 0.62 | 0.63 | {page.MISSING} | 10",
        "True | NOR | DCM | NOR | 7 | 3 | DCM | 0 | 7",
        "LV Dice | 0.91",
        "fold 1 | 2 | 3.0 s | 250 ms | 4.0 MB | 1.4 kB",
        "All settings | train.learning_rate | 0.01",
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


@pytest.mark.parametrize("text", ['"><b>&amp;</b>', r"$\frac{$", "_hidden", "{{ 1 }} 心筋症"])
def test_user_text_stays_text(text):
    shown = Page(
        make_report(
            facts={text: text},
            scores=make_scores([text, "NOR"]),
            trainings=[Training(text, text, {text: [1.0]}, [])],
            overlays=[make_overlay(text)],
            settings={text: text},
            warnings=[text],
        )
    )
    assert "b" not in {tag for tag, _ in shown.elements}
    assert f"{text} ({page.MISSING})" in shown.texts
    assert f"Learning curves: {text} | {text} | {text}" in shown.text
    assert shown.images[-1]["alt"] == text


def test_twenty_classes_each_have_their_own_line():
    shown = Page(make_report(scores=make_scores([f"class {n}" for n in range(20)]), trainings=[], overlays=[]))
    swatches = {(each["stroke"], each["stroke-dasharray"]) for tag, each in shown.elements if tag == "path"}
    assert len(swatches) == 20
    assert "20. class 19" in shown.texts


def test_ragged_trainings_share_the_charts_of_their_task():
    trainings = [
        Training("segmentation", "fold 1", {"Loss": [1.0], "Dice": [math.nan]}, []),
        Training("diagnosis", "fold 1", {"Loss": [1, math.inf, 0.2], "Unseen": [0.5]}, [Round(1, 0, 0, 0)] * 3),
        Training("diagnosis", "all patients", {"Loss": [0.9]}, [Round(1, 0, 0, 0)]),
    ]
    shown = Page(make_report(trainings=trainings))
    assert "segmentation | Loss | fold 1 | Learning" in shown.text
    assert "diagnosis | Loss | fold 1 | all patients | Unseen | fold 1 | Segmentation" in shown.text


def test_sections_without_content_are_left_out():
    scores = replace(make_scores(["A", "B"]), auc=None, roc={}, confusion=[[4, 0], [0, 0]])
    shown = Page(make_report(scores=scores, trainings=[], overlays=[], segmentation={}, warnings=()))
    assert not shown.images
    assert not {"Segmentation", "Warnings", "None", "nan"} & set(shown.texts)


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
