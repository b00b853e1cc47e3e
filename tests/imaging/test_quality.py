"""Each fault, on the phantom's images and its true masks."""

from dataclasses import replace

import numpy as np
import pytest

from flwr_cardio.data import phantom
from flwr_cardio.data.study import Case, Covariates, Spacing, Structure, Study
from flwr_cardio.imaging.analysis import analyse
from flwr_cardio.imaging.preprocess import Preprocessor
from flwr_cardio.imaging.quality.checks import answer_problems, marked
from flwr_cardio.imaging.segments import find_anatomy
from tools.support import faults


def draw(label, frames=12):
    patient = next(own for index in range(5) if (own := phantom.draw_patient(7, index)).label == label)
    source = phantom.PhantomSource(patient, replace(phantom.draw_scanner(7, 0), frames=frames))
    return faults.Heart(replace(source.read(), masks={}), source.true_masks())


def as_pair(heart):
    return heart.changed(lambda array: array[[heart.diastole, heart.volumes.argmin()]])


def measured(heart, **patient):
    case = Case("case", "case", faults.InMemory(heart.study), covariates=Covariates(**patient))
    return Preprocessor(lambda _: heart.masks, corrects=True).measure(case)


def codes(heart, **patient):
    return [problem.code for problem in measured(heart, **patient).problems]


@pytest.fixture(scope="module")
def cine():
    return draw("NOR", frames=20)


@pytest.mark.parametrize("label", phantom.CLASSES)
def test_a_sound_heart_passes_whatever_its_disease_and_however_it_lies(label):
    heart = draw(label)
    turned = heart.changed(lambda array: np.roll(array, 5, axis=0)[:, ::-1].swapaxes(2, 3))
    assert codes(heart) == codes(turned) == codes(as_pair(heart)) == []


@pytest.mark.parametrize(
    ("fault", "pair"),
    [
        (fault, pair)
        for fault, code in faults.QUALITY_FAULTS.items()
        for pair in (False, True)
        if code != "short_beat" and not (pair and fault in faults.CINE_FAULTS)
    ],
)
def test_each_fault_is_found_under_its_own_name(cine, fault, pair):
    heart = fault(as_pair(cine) if pair else cine, np.random.default_rng(0))
    assert faults.QUALITY_FAULTS[fault] in codes(heart)


def test_a_cine_may_leave_out_the_end_of_diastole_but_not_its_start(cine):
    assert codes(cine.with_frames(np.arange(17))) == []
    assert codes(cine.with_frames(np.arange(11))) in (["short_beat"], ["partial_beat"])


def test_what_reading_lost_is_a_problem(cine):
    assert codes(cine.changed(np.asarray, lost=("Slice 3 is damaged.",))) == ["lost_slices"]


def test_a_heart_cut_by_padding_is_cut_too(cine):
    shown = np.arange(cine.masks.shape[2]) < cine.centre[0] + 5
    assert "cut_by_edge" in codes(cine.changed(lambda array: array * shown[:, None]))


def test_a_pair_in_the_wrong_order_is_referred_and_measured_rightly(cine):
    pair = as_pair(cine)
    swapped = measured(pair.changed(lambda array: array[::-1]))
    assert [problem.code for problem in swapped.problems] == ["phases_swapped"]
    assert swapped.analysis.function().lv.edv_ml == measured(pair).analysis.function().lv.edv_ml


def test_an_rv_that_fills_in_systole_has_no_ejection_fraction(cine):
    late = np.roll(cine.masks == Structure.RV, cine.volumes.argmin() - cine.diastole, axis=0)
    masks = np.where(cine.masks > Structure.RV, cine.masks, late).astype(np.uint8)
    found = measured(cine.with_contours(masks))
    function = marked(found.analysis.function(), found.problems)
    assert (function.rv.ejection_fraction, function.unreliable) == (None, ["rv"])
    assert 50 < function.lv.ejection_fraction < 80


def test_the_patients_geometry_says_where_the_base_is(cine):
    by_taper = find_anatomy(*cine).slices
    against = cine.changed(np.asarray, base_first=by_taper[0] > by_taper[-1])
    assert find_anatomy(*against).slices == by_taper[::-1]


def test_a_small_heart_is_possible_in_a_small_patient(cine):
    small = cine.scaled(0.6)
    small = small.changed(
        np.asarray, spacing=replace(small.study.spacing, slices=tuple(0.6 * np.array(small.study.spacing.slices)))
    )
    assert codes(small) == codes(small, height_cm=180, weight_kg=80) == ["impossible_size"]
    assert codes(small, height_cm=110, weight_kg=19) == []


@pytest.mark.parametrize(
    ("patient", "of_children", "expected"),
    [
        (Covariates(age=12), False, ["child"]),
        (Covariates(height_cm=130, weight_kg=60), False, ["child"]),
        (Covariates(age=12), True, []),
        (Covariates(age=40, height_cm=135), False, []),
        (Covariates(), False, []),
    ],
)
def test_a_child_needs_a_model_of_children(cine, patient, of_children, expected):
    function = measured(as_pair(cine)).analysis.function()
    assert [own.code for own in answer_problems("DCM", function, 8, patient, of_children=of_children)] == expected


@pytest.mark.parametrize(("basal_mm", "apical_mm", "contradicted"), [(8, 7, False), (16, 7, True), (7, 16, True)])
def test_normal_is_no_answer_for_a_wall_that_is_thick_at_one_end_alone(basal_mm, apical_mm, contradicted):
    """Rings of known width, on pixels of 1 mm. The apex's cavity closes in systole."""
    radius, walls = np.hypot(*(np.indices((100, 100)) - 49.5)), np.repeat([basal_mm, 7, apical_mm], 3)[:, None, None]
    cavities, left = np.linspace(27, 15, len(walls))[:, None, None], np.repeat([0.6, 0.6, 0], 3)[:, None, None]
    frames = [np.select([radius < own, radius < own + walls], [3, 2]) for own in (cavities, left * cavities)]
    masks = np.array(frames, np.uint8)
    study = Study(masks.astype(np.float32), Spacing(1, 1, (8,) * len(walls)), base_first=True)
    analysis = analyse(study, lambda _: masks)
    function = replace(analysis.function(), rv=analysis.function().lv)
    assert analysis.thickest_segment_mm == pytest.approx(max(basal_mm, apical_mm), abs=0.2)
    assert max(function.wall_thickness_mm) < 13
    found = answer_problems("NOR", function, analysis.thickest_segment_mm, Covariates(), of_children=False)
    assert bool(list(found)) == contradicted


@pytest.mark.parametrize(("label", "contradicted"), [("NOR", True), ("Healthy", True), ("DCM", False)])
def test_normal_is_no_answer_for_a_failing_heart(cine, label, contradicted):
    sound = measured(as_pair(cine)).analysis.function()
    failing = replace(sound, lv=replace(sound.lv, ejection_fraction=20))
    assert not list(answer_problems(label, sound, 8, Covariates(), of_children=False))
    assert bool(list(answer_problems(label, failing, 8, Covariates(), of_children=False))) == contradicted
