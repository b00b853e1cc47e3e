"""The phantom, measured from its pixels and masks as a reader of real studies would measure it."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import ndimage, stats
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import flwr_cardio
from flwr_cardio.data.cohort import open_cohort
from flwr_cardio.data.phantom import CLASSES, PhantomSource, draw_patient, draw_scanner
from flwr_cardio.data.phantom import source as source_module
from flwr_cardio.data.study import Structure

SECTORS = 8
MID_SLICE = 4


def phantom(index, seed=0):
    return PhantomSource(draw_patient(seed, index), draw_scanner(seed, index % 7))


def volume_ml(masks, structure, scanner):
    return (masks == structure).sum(axis=(-3, -2, -1)) * scanner.pixel_mm**2 * scanner.slice_mm / 1000


def wall_by_sector_mm(mask, pixel_mm):
    """Wall thickness in one slice, from each sector's areas. Sector 0 faces away from the RV."""
    centre = np.array(ndimage.center_of_mass(mask == Structure.LV))
    away_from_rv = np.arctan2(*(centre - ndimage.center_of_mass(mask == Structure.RV)))
    angle = np.arctan2(*(np.indices(mask.shape) - centre[:, None, None])) - away_from_rv
    sector = np.rint(angle * SECTORS / (2 * np.pi)).astype(int) % SECTORS
    inner, outer = (
        np.sqrt(np.bincount(sector[inside], minlength=SECTORS) * SECTORS / np.pi)
        for inside in (mask == Structure.LV, mask >= Structure.MYOCARDIUM)
    )
    return (outer - inner) * pixel_mm


def clinical_measures(source):
    masks, scanner = source.true_masks(), source.scanner
    lv, rv, muscle = (volume_ml(masks, part, scanner) for part in (Structure.LV, Structure.RV, Structure.MYOCARDIUM))
    relaxed, contracted = (wall_by_sector_mm(mask[MID_SLICE], scanner.pixel_mm) for mask in masks)
    sizes = np.array([lv[0], rv[0], muscle[0]]) / source.patient.covariates.body_surface_m2
    walls = [relaxed.max(), relaxed.min(), contracted.max(), contracted.min(), np.std(contracted - relaxed)]
    return [*np.log(sizes), lv[1] / lv[0], rv[1] / rv[0], np.log(rv[0] / lv[0]), *walls]


def test_any_five_patients_in_a_row_hold_each_class_once():
    labels = [draw_patient(3, index).label for index in range(30)]
    assert all(tuple(sorted(labels[start : start + 5])) == CLASSES for start in range(26))


def test_reading_is_deterministic():
    assert np.array_equal(phantom(1).read().images, phantom(1).read().images)
    assert draw_patient(0, 1) != draw_patient(1, 1)


def test_fingerprint_follows_parameters_and_code(monkeypatch):
    source = phantom(0)
    thicker = replace(source, patient=replace(source.patient, wall_mm=source.patient.wall_mm + 1e-9))
    noisier = replace(source, scanner=replace(source.scanner, noise=0.2))
    before = source.fingerprint()
    assert before == phantom(0).fingerprint()
    monkeypatch.setattr(source_module, "_code_digest", lambda: b"edited")
    assert source.fingerprint() != before
    assert len({source.fingerprint(), thicker.fingerprint(), noisier.fingerprint()}) == 3


@pytest.mark.parametrize("index", range(10))
def test_masks_have_the_drawn_physiology(index):
    # Thin slices, since a thick one at the valve counts wholly or not at all.
    source = phantom(index)
    source = replace(source, scanner=replace(source.scanner, slices=64, slice_mm=2.0, frames=5))
    patient, masks = source.patient, source.true_masks()
    lv, rv = (volume_ml(masks, part, source.scanner) for part in (Structure.LV, Structure.RV))
    assert lv.max() == pytest.approx(patient.lv_volume_ml, rel=0.06)
    assert rv.max() == pytest.approx(patient.rv_volume_ml, rel=0.12)
    assert 1 - lv.min() / lv.max() == pytest.approx(patient.lv_ejection_fraction, abs=0.04)
    assert 1 - rv.min() / rv.max() == pytest.approx(patient.rv_ejection_fraction, abs=0.05)


def test_the_valves_descend_in_systole_and_the_atria_above_them_are_not_outlined():
    healthy = next(source for source in map(phantom, range(5)) if source.patient.label == "NOR")
    source = replace(healthy, scanner=replace(healthy.scanner, slices=56, slice_mm=2.0))
    images, masks = source.render(np.array([0, 1], np.float32))
    left, right = ([(mask == part).any(axis=(1, 2)).argmax() for mask in masks] for part in (3, 1))
    assert 8 <= 2 * (left[1] - left[0]) <= 18
    assert 12 <= 2 * (right[1] - right[0]) <= 26

    was_ventricle = masks[0, left[0]] == Structure.LV
    assert not masks[1, left[0]].any()
    assert np.median(images[1, left[0]][was_ventricle]) > 0.6 * source.scanner.blood_level


@pytest.mark.parametrize("index", range(5))
def test_pixels_show_bright_blood_where_the_masks_say(index):
    source = phantom(index)
    study, every_frame = source.read(), source.true_masks()
    assert study.images.dtype == np.float32
    for frame, mask in study.masks.items():
        rv, muscle, lv = ndimage.median(study.images[frame], mask, [Structure.RV, Structure.MYOCARDIUM, Structure.LV])
        assert min(lv, rv) > 1.5 * muscle
        assert np.array_equal(mask, every_frame[frame])


def test_an_infarct_lies_where_it_was_planted():
    infarcted = [source for source in map(phantom, range(50)) if source.patient.label == "MINF"]
    for source in infarcted:
        _, (contracted,) = source.render(np.ones(1, np.float32))
        thinnest_degrees = wall_by_sector_mm(contracted[MID_SLICE], source.scanner.pixel_mm).argmin() * 360 / SECTORS
        region = source.patient.region
        assert abs((thinnest_degrees - region.angle_degrees + 180) % 360 - 180) < region.width_degrees / 2


def test_noise_is_rician():
    scanner = replace(draw_scanner(0, 0), shading=0, blood_level=1e4, noise=0.1)
    signal = np.full((2, scanner.rows, scanner.columns), 0.15, np.float32)
    stored = scanner.acquire(signal, np.random.default_rng(0))
    assert stats.kstest(stored[0].ravel(), stats.rice(1.5, scale=1e3).cdf).pvalue > 0.01


def test_acquisition_depends_on_the_hospital_and_not_on_the_patient():
    def acquisition(index, hospital):
        study = PhantomSource(draw_patient(0, index), draw_scanner(0, hospital)).read()
        return study.images.shape, study.spacing

    assert len({acquisition(index, 0) for index in range(5)}) == 1
    assert len({acquisition(0, hospital) for hospital in range(5)}) == 5


def test_larger_bodies_have_larger_hearts():
    healthy = [patient for index in range(1000) if (patient := draw_patient(0, index)).label == "NOR"]
    sizes = [(patient.covariates.body_surface_m2, patient.lv_volume_ml) for patient in healthy]
    assert np.corrcoef(np.transpose(sizes))[0, 1] > 0.5


def test_classes_can_be_learnt_but_overlap():
    pairs = {"frames": 2, "end_diastole": 0}
    sources = [replace(source, scanner=replace(source.scanner, **pairs)) for source in map(phantom, range(250))]
    measures, labels = [clinical_measures(source) for source in sources], [source.patient.label for source in sources]
    accuracy = cross_val_score(make_pipeline(StandardScaler(), LogisticRegression(C=3)), measures, labels).mean()
    assert 0.78 < accuracy < 0.94


def test_written_patients_are_read_back_as_they_were_drawn_and_overwrite_nothing(tmp_path):
    flwr_cardio.phantom(tmp_path, 1, seed=3)
    (case,) = open_cohort(tmp_path).cases
    patient = draw_patient(3, 0)
    drawn, read = PhantomSource(patient, draw_scanner(3, 0)).read(), case.source.read()
    assert (case.label, case.covariates) == (patient.label, patient.covariates)
    assert np.array_equal(read.images, drawn.images)
    assert read.masks.keys() == drawn.masks.keys()
    with pytest.raises(flwr_cardio.CardioError, match="not empty"):
        flwr_cardio.phantom(tmp_path, 1, seed=3)
