import base64
import io
import re
from dataclasses import replace
from html import unescape

import numpy as np
import PIL.Image
import PIL.ImageDraw
import pytest
from typer.testing import CliRunner

from flwr_cardio.api.case_report import CaseReports
from flwr_cardio.cli.main import app
from flwr_cardio.data import phantom
from flwr_cardio.data.phantom.patient import Region
from flwr_cardio.data.readers.contours import Contoured, MaskFiles
from flwr_cardio.data.study import Covariates
from flwr_cardio.diagnosis.prediction import diagnose
from flwr_cardio.diagnosis.reports import UNTOLD
from flwr_cardio.diagnosis.studies import examine_studies
from flwr_cardio.errors import OutputError, SettingsError
from flwr_cardio.imaging.analysis import only_frames
from flwr_cardio.imaging.features import FEATURES
from flwr_cardio.imaging.function import cardiac_function
from flwr_cardio.imaging.heart import OutlinedHeart
from flwr_cardio.imaging.measures import MEASURES
from flwr_cardio.imaging.preprocess import Preprocessor, Unoutlined
from flwr_cardio.imaging.quality.problems import MISSING_APEX, SHORT_STACK
from flwr_cardio.imaging.segments import SEGMENTS
from flwr_cardio.report.case.cine import draw_cine
from flwr_cardio.report.case.content import CaseReport
from flwr_cardio.report.case.findings import cycle_of, factors, tell_regions
from flwr_cardio.report.case.normal import compare, has_unequal_strokes
from flwr_cardio.report.case.page import case_page
from flwr_cardio.uncertainty.referral import Uncertainty, Verdict
from tools import browser
from tools.support.faults import InMemory

HOSTILE = '"><script>alert(1)</script>$x_{'
PROBABILITIES = {"DCM": 0.05, "HCM": 0.001, "MINF": 0.92, "NOR": 0.019, "RV": 0.01}
ACCEPTED = Verdict("MINF", PROBABILITIES, ["MINF"], "accept", "Only MINF remains.", Uncertainty(0.2, 0.01, 0.3, False))


@pytest.fixture(scope="module")
def report(site):
    """An inferior infarct."""
    patient = next(own for index in range(5) if (own := phantom.draw_patient(4, index)).label == "MINF")
    heart, _ = site.outline(replace(patient, region=Region(90, 120, thickness=0.7, motion=0)))
    return CaseReport(ACCEPTED, 0.9, heart, site.explainer.explain(heart, patient.covariates, "MINF"), {})


@pytest.fixture(scope="module")
def page(report, tmp_path_factory):
    file = tmp_path_factory.mktemp("page") / "secret.html"
    file.write_text(case_page(report), encoding="utf-8")
    return file


@pytest.fixture(scope="module")
def tab():
    if browser.CHROMIUM is None:
        pytest.skip("Chromium is not on the PATH")
    with browser.open_tab() as tab:
        yield tab


@pytest.fixture(scope="module")
def examined(site, write_patient, tmp_path_factory):
    studies = examine_studies(write_patient(tmp_path_factory.mktemp("study"), 1), site.model.segmenter, None)
    return studies[0], diagnose(studies, site.model.preprocessing, site.model.classifier.network_logits)[0]


def words(html):
    return unescape(" ".join(re.sub(r"<style>.*?</style>|<[^>]*>", " ", html, flags=re.DOTALL).split()))


def test_the_page_gives_the_answer_its_figures_and_its_reasons(report, page):
    text, lv = words(page.read_text(encoding="utf-8")), report.heart.function.lv
    for part in (
        "Research software, not a medical device",
        "not a diagnosis Best match: previous myocardial infarction Only MINF remains. Shortlist: MINF",
        "Measurements Automatic quality control found no problem.",
        f"LV ejection fraction {lv.ejection_fraction:.0f} % 51\N{EN DASH}77 % 54\N{EN DASH}79 %",
        f"{lv.esv_ml:.0f} ml {lv.esv_ml_per_m2:.0f} ml/m²",
        "Why the model suggests previous myocardial infarction",
        "nearest in a cohort of 50",
    ):
        assert part in text
    assert re.search(r"rests most on the left ventricle \(above all its \w+ inferior", text)
    assert text.index("LV ejection fraction") < text.index("infarction")
    assert not re.search("secret|accept|Decision", text)
    assert not re.search(r"\b(nan|inf|None)\b", text)


def test_a_low_ratio_and_a_spread_out_map_are_put_down_to_the_lv(report):
    why = report.explanations
    cycle = cycle_of(report.heart.curves, len(why.average))
    heart, attribution = replace(report.heart, body_surface_m2=None), np.zeros_like(why.attribution)
    cycle[:, MEASURES.index("lv_volume_ml")] /= 2
    attribution[0, FEATURES.index("RV over LV volume")] = 1
    why = replace(why, attribution=attribution, average=cycle, segments=np.r_[0.4, [0.15] * 15], rv=np.full(3, 0.3))
    assert re.match("RV-to-LV .* is lower .* because LV volume is higher", factors(heart, why)[0].sentence)
    assert tell_regions(why, oriented=True).endswith("on the left ventricle (above all its basal anterior segment).")


@pytest.mark.parametrize(
    ("patient", "ejection_fraction", "unreliable", "finding"),
    [
        (Covariates(sex="M"), 50.6, [], ""),
        (Covariates(sex="M"), 50.4, [], "low"),
        (Covariates(sex="F"), 52, [], "low"),
        (Covariates(sex="M"), 78, [], "high"),
        (Covariates(), 52, [], ""),
        (Covariates(), 78, [], ""),
        (Covariates(), 80, [], "high"),
        (Covariates(sex="F", age=9), 30, [], ""),
        (Covariates(sex="F"), 30, ["lv"], ""),
    ],
)
def test_a_figure_is_judged_by_the_patients_sex(report, patient, ejection_fraction, unreliable, finding):
    function = report.heart.function
    function = replace(function, lv=replace(function.lv, ejection_fraction=ejection_fraction), unreliable=unreliable)
    assert compare(replace(report.heart, function=function), patient)[0].finding == finding


def test_a_volume_is_compared_as_indexed_only_where_the_body_is_known(report):
    def lv_edv(body):
        heart = replace(report.heart, function=cardiac_function(report.heart.curves, body), body_surface_m2=body)
        return compare(heart, Covariates(sex="F"))[1]

    assert (lv_edv(None).indexed, lv_edv(None).ranges) == (None, [(68, 158)])
    assert (lv_edv(2).indexed, lv_edv(2).ranges) == (pytest.approx(lv_edv(None).value / 2), [(46, 90)])


def test_explanations_without_weight_are_left_out_and_a_coded_outcome_is_named(report):
    why = report.explanations
    verdict = replace(ACCEPTED, label="1", prediction_set=["1"], probabilities={"0": 0.1, "1": 0.9})
    faint = {name: getattr(why, name) / 1000 for name in ("attribution", "segments", "rv")}
    why = replace(why, **faint, label="1", typical={"1": why.average}, similar=[], cohort_patients=0)
    text = words(case_page(replace(report, verdict=verdict, explanations=why, outcome="mace")))
    assert re.search("for mace .* Best match: mace = 1 .* Shortlist: mace = 1 .* No single measure speaks", text)
    assert not re.search("Which measures|Which regions|most similar|Against it", text)


def test_spoilt_figures_give_no_output_no_promise_and_no_false_reason(report):
    sound = replace(report.heart, stated_rate="60")
    spoilt = replace(sound, function=replace(sound.function, unreliable=["lv"]))

    def text(heart, *problems):
        return words(case_page(replace(report, heart=heart, problems=problems, explanations=None)))

    assert re.search("cardiac output is.* 90 in 100 patients", text(sound))
    assert not re.search("cardiac output|in 100 patients", text(spoilt, MISSING_APEX))
    assert "Such measurements would mislead the model, so its guess" in text(spoilt, SHORT_STACK)


@pytest.mark.parametrize(
    ("excess", "unreliable", "told"), [(37, [], True), (-37, [], True), (15, [], False), (37, ["rv"], False)]
)
def test_unequal_stroke_volumes_are_pointed_out(report, excess, unreliable, told):
    function = report.heart.function
    rv = replace(function.lv, edv_ml=function.lv.edv_ml + excess)
    assert has_unequal_strokes(replace(function, rv=rv, unreliable=unreliable)) == told


def test_slices_that_lack_a_contour_are_shown_within_the_heart_and_beside_it(report):
    masks = report.heart.masks.copy()
    masks[:, [0, 1, 3]] = masks[:, 5:] = 0
    strips = draw_cine(replace(report.heart, masks=masks), hide_lettering=False).strips
    shown = sorted((strip.number, any(strip.outlines)) for strip in strips)
    assert shown == [(2, False), (3, True), (4, False), (5, True), (6, False)]


@pytest.mark.parametrize(("copies", "thinned"), [(4, False), (8, True)])
def test_a_stack_of_thin_slices_is_shown_whole_or_said_not_to_be(report, copies, thinned):
    study, masks = report.heart.study, report.heart.masks.repeat(copies, axis=1)
    spacing = replace(study.spacing, slices=(study.spacing.slices[0] / copies,) * masks.shape[1])
    study = replace(study, images=study.images.repeat(copies, axis=1), spacing=spacing)
    text = words(case_page(replace(report, heart=replace(report.heart, study=study, masks=masks), explanations=None)))
    assert ("too many slices to show them all" in text) == thinned


def test_the_thickest_segment_is_named(report, page):
    thickness = report.heart.walls[0]
    told = f"thickest segment, the {SEGMENTS[np.nanargmax(thickness)].name}, is {np.nanmax(thickness):.1f} mm thick"
    assert told in words(page.read_text(encoding="utf-8"))


def test_chromium_loads_it_without_a_request_or_a_complaint(tab, page):
    tab.open(page, 1000)
    assert tab.evaluate("[...document.images].map(image => image.naturalWidth > 0)") == [True] * 5
    requests = [e["params"]["request"]["url"] for e in tab.events if e["method"] == "Network.requestWillBeSent"]
    assert [url for url in requests if not url.startswith("data:")] == [page.as_uri()]
    assert not [event for event in tab.events if event["method"] == "Log.entryAdded"]
    assert "default-src 'none'" in tab.evaluate("document.querySelector('[http-equiv]').content")


def test_the_heart_beats_and_can_be_stopped(tab, page):
    tab.open(page, 500)

    def seen_after(script):
        tab.evaluate(script)
        return np.array(PIL.Image.open(io.BytesIO(tab.screenshot(".view"))).convert("RGB"), float)

    start, later = (
        seen_after(f"for (const own of document.getAnimations()) {{ own.pause(); own.currentTime = {ms}; }}")
        for ms in (0, 400)
    )
    stopped, bare = (seen_after(f"document.getElementById('{name}').click()") for name in ("diastole", "outlined"))
    assert abs(later - start).mean() > 5 * abs(stopped - start).mean()
    assert np.ptp(stopped, axis=2).sum() > 5 * np.ptp(bare, axis=2).sum()


def test_an_inferior_infarct_lies_at_the_bottom_of_the_bullseye(tab, page):
    tab.open(page, 1000)
    cells = tab.evaluate(
        "[...document.querySelectorAll('.bullseye svg')[0].querySelectorAll(':scope > text')]"
        ".map(text => [+text.textContent, text.x.baseVal[0].value, text.y.baseVal[0].value])"
    )
    _, right, down = min(cells)
    assert len(cells) == 16
    assert right == 0 < down


def test_it_fits_a_phone_and_a_few_sheets_of_paper(tab, page):
    tab.open(page, 360)
    assert tab.evaluate("document.documentElement.scrollWidth") <= 360
    assert 2 <= len(re.findall(rb"/Type /Page\b", tab.pdf())) <= 4


def test_users_text_stays_text(report):
    why = report.explanations
    verdict = replace(ACCEPTED, label=HOSTILE, prediction_set=[HOSTILE], probabilities={HOSTILE: 0.9, "b": 0.1})
    similar = [replace(other, id=HOSTILE, label=HOSTILE) for other in why.similar]
    why = replace(why, label=HOSTILE, typical={HOSTILE: why.average}, similar=similar)
    html = case_page(replace(report, verdict=verdict, explanations=why, identifier=HOSTILE, warnings=[HOSTILE]))
    assert "<script" not in html
    assert "<title>Case report: &#34;&gt;&lt;script&gt;" in html


@pytest.mark.parametrize("near_heart", [False, True])
def test_burned_in_text_does_not_reach_the_page(report, near_heart):
    wide = ((0, 0), (0, 0), (60, 60), (60, 60))
    images, masks = np.pad(report.heart.study.images, wide), np.pad(report.heart.masks, wide)
    rows, columns = np.nonzero(masks.any(axis=(0, 1)))
    letters = PIL.Image.new("1", images.shape[:1:-1])
    PIL.ImageDraw.Draw(letters).text((columns.min(), rows.max()) if near_heart else (0, 0), "MILLER BILL", 1)

    def film(ink, hide_lettering=True):
        marked = images.copy()
        marked[3][:, np.array(letters)] = ink
        heart = replace(report.heart, study=replace(report.heart.study, images=marked), masks=masks)
        cine = draw_cine(heart, hide_lettering=hide_lettering)
        basal = next(strip for strip in cine.strips if any(strip.outlines))
        return cine.lettering, np.array(PIL.Image.open(io.BytesIO(base64.b64decode(basal.uri[23:]))))

    (noticed, shown), (_, unhidden) = film(60), film(60, hide_lettering=False)
    assert noticed == near_heart
    assert shown.max() > 200 > 60 > shown[-6:].max()
    assert (unhidden[-6:].max() > 200) == near_heart


def test_predict_writes_a_page_that_names_nobody(site, write_patient, tmp_path):
    site.model.save(tmp_path / "model")
    study, *_ = (write_patient(tmp_path / "archive", index) for index in range(3))
    arguments = ["predict", study, "--model", tmp_path / "model", "--cohort", tmp_path / "archive"]
    arguments += ["--pressure", "125/80", "--heart-rate", "66"]
    assert isinstance(CliRunner().invoke(app, list(map(str, arguments))).exception, SettingsError)
    result = CliRunner().invoke(app, list(map(str, [*arguments, "--json", "--report", tmp_path / "new/pages"])))
    assert result.exit_code == 0, result.exception
    (file,) = (tmp_path / "new/pages").iterdir()
    html = file.read_text(encoding="utf-8")
    assert file.name == "patient000.html"
    assert "cuff pressure of 125/80 mmHg and 66 beats" in words(html)
    assert "Of the 2 nearest in a cohort of 3" in words(html)
    assert not re.search(r"patient00|archive", html)


def test_without_weights_the_page_says_what_is_missing(site, examined, tmp_path):
    study, prediction = examined
    study = replace(study, case=replace(study.case, warnings=("The ID `Doe` is a placeholder.",)))
    prediction = replace(prediction, warnings=[*study.case.warnings, "Frames are missing."])
    (file,) = CaseReports(tmp_path).write([study], [prediction], site.model.preprocessing)
    text = words(file.read_text(encoding="utf-8"))
    for part in ("need the network's weights", "Wall thickening", "Shortlist", "Frames are missing.", UNTOLD):
        assert part in text
    assert "Doe" not in text
    CaseReports(tmp_path, show_ids=True).write([study], [prediction], site.model.preprocessing)
    assert re.search("Case report: patient001.*Doe", words(file.read_text(encoding="utf-8")))


@pytest.mark.parametrize("outlined", [True, False])
def test_an_unfamiliar_study_is_shown_without_any_diagnosis(site, examined, tmp_path, outlined):
    study, model = examined[0], site.model
    few = replace(study, analysis=replace(study.analysis, slices=np.array(2)))
    study = few if outlined else Unoutlined(study.case.id, "Nothing beats.", study.case)
    predictions = diagnose([study], model.preprocessing, model.classifier.network_logits, model.classifier)
    (file,) = CaseReports(tmp_path).write([study], predictions, model.preprocessing, model.classifier)
    html = file.read_text(encoding="utf-8")
    assert ("Refer to a clinician No suggestion" if outlined else "Nothing beats. Refer to") in words(html)
    assert not re.search("DCM|HCM|MINF|NOR|cardiomyopathy|infarction|Normal heart", words(html))
    assert ("data:image" in html) == outlined


def test_a_short_stack_empty_masks_and_a_rare_patient_are_pointed_out(site, examined, tmp_path):
    whole, model = examined[0], site.model
    study, masks = whole.analysis.outlined(whole.case.source.read())
    short = replace(study, spacing=replace(study.spacing, slices=(2.0,) * masks.shape[1]))
    case = replace(whole.case, source=Contoured(InMemory(short), MaskFiles()), covariates=Covariates(age=120))
    flawed = Preprocessor(lambda _: masks, corrects=True).measure(case)
    (prediction,) = diagnose([flawed], model.preprocessing, model.classifier.network_logits)
    assert prediction.reason.startswith(SHORT_STACK.reason)
    assert re.search("masks given for it are empty.* this age, sex or build", " ".join(prediction.warnings))
    (file,) = CaseReports(tmp_path).write([flawed], [prediction], model.preprocessing)
    text = words(file.read_text(encoding="utf-8"))
    assert re.search(f"Quality control found .*{SHORT_STACK.reason}.*No suggestion", text)
    assert re.search(r"LV end-diastolic volume \d+ ml \S+ ml \S+ ml unreliable", text)


def test_a_pair_is_explained_and_its_page_says_that_the_cycle_is_interpolated(site, report):
    cine = report.heart
    frames = [cine.function.end_diastole, cine.function.end_systole]
    curves = cine.curves[frames]
    pair = OutlinedHeart(only_frames(cine.study, frames), cine.masks[frames], curves, cardiac_function(curves), None)
    why = site.explainer.explain(pair, Covariates(), "MINF")
    text = words(case_page(replace(report, heart=pair, explanations=why)))
    assert "The cycle between them is interpolated" in text
    assert re.search(r"rests most on the left ventricle \(above all its \w+ infer", text)
    assert not re.search(r"\b(nan|inf|None|during filling|during ejection)\b", text)
    assert "interpolated" not in words(case_page(report))


def test_only_the_same_study_replaces_its_page(site, examined, tmp_path):
    study, prediction = examined
    for _ in range(2):
        (file,) = CaseReports(tmp_path).write([study], [prediction], site.model.preprocessing)
    page = file.read_bytes()
    namesake = replace(study, case=replace(study.case, source=InMemory(site.hearts[0].study)))
    with pytest.raises(OutputError, match="not case reports of the same studies"):
        CaseReports(tmp_path).write([namesake], [prediction], site.model.preprocessing)
    assert file.read_bytes() == page


def test_no_other_file_is_overwritten(site, examined, tmp_path):
    (file := tmp_path / "patient001.html").write_text("notes")
    with pytest.raises(OutputError, match="not case reports"):
        CaseReports(tmp_path).write(*zip(examined), site.model.preprocessing)
    with pytest.raises(OutputError, match="not a folder"):
        CaseReports(file / "pages")
    assert file.read_text() == "notes"
