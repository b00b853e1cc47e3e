from dataclasses import replace

import numpy as np
import pytest

from flwr_cardio.data.study import Spacing, Study
from flwr_cardio.imaging.corrections import measure_corrected
from flwr_cardio.imaging.cycle import resample_cycle
from flwr_cardio.imaging.function import cardiac_function
from flwr_cardio.imaging.masks.agreement import compare_with_reference
from flwr_cardio.imaging.masks.components import keep_one_heart
from flwr_cardio.imaging.measures import MEASURES, measure


def cylinders(frames, slices, start=0, radius=25.0):
    """A cavity whose radius falls by 40% halfway through the beat, in a wall out to 33 mm, beside a square RV."""
    radii = radius * (0.8 + 0.2 * np.cos(2 * np.pi * (np.arange(frames) - start) / frames))
    distance = np.hypot(*(np.indices((100, 100)) - 49.5))
    masks = np.where(distance < radii[:, None, None], 3, np.where(distance < 33, 2, 0)).astype(np.uint8)
    masks[:, 40:60, 2:12] = 1
    return np.repeat(masks[:, None], slices, axis=1)


def study_of(masks, frames):
    spacing = Spacing(1, 1, (10.0,) * masks.shape[1])
    return Study(np.zeros(masks.shape, np.float32), spacing, {frame: masks[frame] for frame in frames})


@pytest.mark.parametrize(("frames", "slices", "start"), [(4, 1, 0), (12, 3, 7), (30, 9, 29)])
def test_volumes_and_phases_are_right_for_any_stack_and_start(frames, slices, start):
    masks = cylinders(frames, slices, start)
    function = cardiac_function(measure(masks, study_of(masks, []).spacing), body_surface_m2=2.0)
    assert (function.end_diastole, function.end_systole) == (start, (start + frames // 2) % frames)
    assert function.lv.edv_ml == pytest.approx(np.pi * 2.5**2 * slices, rel=0.01)
    assert function.lv.edv_ml_per_m2 == function.lv.edv_ml / 2
    assert function.lv.ejection_fraction == pytest.approx(100 * (1 - 0.6**2), abs=1)
    assert function.rv.ejection_fraction == 0
    assert function.wall_thickness_mm == pytest.approx([8] * 6, abs=0.3)
    assert function.wall_thickening == pytest.approx([125] * 6, abs=8)


def test_the_spread_between_slices_is_that_of_their_walls():
    masks = np.concatenate([cylinders(4, 1, radius=29), cylinders(4, 1, radius=21)], axis=1)
    thin, thick = 33**2 - 29**2, 33**2 - 21**2
    spread = measure(masks, study_of(masks, []).spacing)[0, MEASURES.index("slice_spread_mm")]
    assert spread == pytest.approx(8 * np.sqrt(thin * thick) / (thin + thick), abs=0.1)


def test_agreement_is_dice_and_the_gap_in_ejection_fraction():
    truth = cylinders(12, 3)
    found = np.repeat(truth[:1], 12, axis=0)
    study = study_of(truth, [0, 6])
    lv, _, rv, ejection = compare_with_reference(study, found, measure(found, study.spacing))
    assert (lv, rv, ejection) == pytest.approx(((1 + 2 * 0.36 / 1.36) / 2, 1, 64), rel=0.02)


@pytest.mark.parametrize("cavity_only", [False, True])
def test_two_corrected_frames_mend_the_whole_curve(cavity_only):
    truth, found = cylinders(12, 2), cylinders(12, 2, radius=28)
    study = study_of(truth * (truth == 3) if cavity_only else truth, [0, 6])
    curves, expected = measure_corrected(study, lambda _: found)[1], measure(truth, study.spacing)
    np.testing.assert_allclose(curves[[0, 6]], expected[[0, 6]], atol=1e-6)
    np.testing.assert_allclose(curves[:, 0], expected[:, 0], rtol=0.05)
    assert np.array_equal(
        measure_corrected(replace(study, masks={}), lambda _: found)[1], measure(found, study.spacing)
    )


def test_one_outlined_slice_says_nothing_of_the_others():
    truth = cylinders(12, 5)
    study = study_of(truth * (np.arange(5) == 2)[:, None, None], [0, 6])
    curves = measure(truth, study.spacing)
    np.testing.assert_allclose(measure_corrected(study, lambda _: truth)[1], curves)
    np.testing.assert_equal(compare_with_reference(study, truth, curves), [1, 1, 1, np.nan])


@pytest.mark.parametrize(("outlined", "measured"), [(3, 9), (8, 8)])
def test_a_few_corrected_slices_keep_the_rest_but_an_erased_end_stays_erased(outlined, measured):
    truth = cylinders(12, 9)
    study = study_of(truth * (np.arange(9) < outlined)[:, None, None], [0, 6])
    assert measure_corrected(study, lambda _: truth)[1][0, 0] == pytest.approx(np.pi * 2.5**2 * measured, rel=0.01)


def test_the_rv_is_measured_at_its_own_extremes():
    curves = np.zeros((20, len(MEASURES)))
    beat = 2 * np.pi * np.arange(20) / 20
    curves[:, 0], curves[:, 1] = 100 + 40 * np.cos(beat), np.roll(120 + 30 * np.cos(beat), 3)
    rv = cardiac_function(curves).rv
    assert (rv.end_diastole, rv.end_systole) == (3, 13)
    assert (rv.edv_ml, rv.esv_ml, rv.ejection_fraction) == pytest.approx((150, 90, 40))


def test_a_pair_follows_a_typical_curve_through_its_two_phases():
    cycle = resample_cycle([[150.0], [60.0]], 0, 1, phases=20)[:, 0]
    assert cycle[[0, 10]].tolist() == [150, 60]
    assert (np.diff(cycle[:11]) < 0).all()
    assert (np.diff(cycle[10:]) > 0).all()
    # Most of the filling comes early.
    assert cycle[15] > 105


def test_a_corrected_frame_near_an_extreme_stands_for_it():
    masks = cylinders(24, 1)
    function = cardiac_function(measure(masks, study_of(masks, []).spacing), corrected=[1, 6, 13])
    assert (function.end_diastole, function.end_systole) == (1, 13)


def test_one_failed_slice_costs_no_other():
    masks = cylinders(4, 6)
    masks[:, 2] = 0
    assert np.array_equal(keep_one_heart(masks), masks)


def test_islands_are_cleared():
    masks = cylinders(4, 3)
    littered = masks.copy()
    littered[1, 0, 95:, 95:], littered[2, 2, :3, 90:] = 3, 1
    assert np.array_equal(keep_one_heart(littered), masks)
