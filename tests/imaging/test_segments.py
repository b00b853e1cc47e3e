from dataclasses import replace

import numpy as np
import pytest

from flwr_cardio.data.cohort import open_cohort
from flwr_cardio.data.study import Spacing, Structure, Study
from flwr_cardio.imaging.segments import SEGMENTS, find_anatomy

# A usual short-axis plane, seen from the apex: RAS directions of rising columns, rows and slices.
OBLIQUE = np.array([[-0.67, 0.41, -0.62, 0], [-0.74, -0.37, 0.56, 0], [0, -0.83, -0.55, 0], [0, 0, 0, 1]])
WEAK = [f"{level} inferolateral" for level in ("basal", "mid")]


def drawn_heart(weak_degrees=(300, 360)):
    """In the standard view: a wall of 8 mm that thickens to 12, except in one sector of the first four slices."""
    down, right = np.indices((110, 110)) - 54.5
    radius, degrees = np.hypot(down, right), np.degrees(np.arctan2(-down, right)) % 360
    masks = np.zeros((3, 6, 110, 110), np.uint8)
    for index, outer in enumerate([34, 33, 31, 29, 26, 22]):
        masks[:, index, (radius < outer + 12) & (abs(degrees - 180) < 60)] = Structure.RV
        masks[:, index, radius < outer] = Structure.MYOCARDIUM
        weak = (degrees > weak_degrees[0]) & (degrees < weak_degrees[1]) & (index < 4)
        for frame, wall in enumerate([8, np.where(weak, 8, 12), 9]):
            masks[frame, index, radius < outer - wall] = Structure.LV
    return masks


def anatomy_of(masks, affine=None):
    return find_anatomy(Study(masks.astype(np.float32), Spacing(1, 1, (10,) * masks.shape[1]), affine=affine), masks)


def weak_segments(anatomy):
    diastole, systole = anatomy.walls(0, 1).T
    return [segment.name for segment, gain in zip(SEGMENTS, systole - diastole, strict=True) if gain < 1]


def test_segments_have_their_standard_numbers():
    assert [SEGMENTS[number - 1].name for number in (1, 2, 6, 9, 14, 16)] == [
        *("basal anterior", "basal anteroseptal", "basal anterolateral"),
        *("mid inferoseptal", "apical septal", "apical lateral"),
    ]


def test_each_segment_has_the_thickness_that_was_drawn():
    expected = [(8, 8 if segment.name in WEAK else 12) for segment in SEGMENTS]
    np.testing.assert_allclose(anatomy_of(drawn_heart()).walls(0, 1), expected, atol=0.3)


@pytest.mark.parametrize("turns", range(4))
def test_turning_the_images_or_reversing_the_stack_changes_nothing(turns):
    anatomy = anatomy_of(np.rot90(drawn_heart(), turns, axes=(2, 3))[:, :: (-1) ** turns])
    assert weak_segments(anatomy) == WEAK
    assert anatomy.slices == list(range(6))[:: (-1) ** turns]


def test_an_oblique_affine_undoes_a_mirror_image():
    masks = drawn_heart()
    for own, affine, mirrored in (
        (masks, OBLIQUE, False),
        (masks[:, :, ::-1], OBLIQUE * [1, -1, 1, 1], True),
        (masks[..., ::-1], OBLIQUE * [-1, 1, 1, 1], True),
        (masks.swapaxes(2, 3), OBLIQUE[:, [1, 0, 2, 3]], True),
        (masks, np.diag([-1.0, 1, 1, 1]), None),
    ):
        anatomy = anatomy_of(own, affine)
        assert (anatomy.mirrored, weak_segments(anatomy)) == (mirrored, WEAK)


def test_what_a_study_does_not_show_is_not_made_up():
    masks = drawn_heart()
    assert np.isfinite(anatomy_of(masks[:, 2:4]).walls(0, 1)[:, 0]).tolist() == [s.level == 1 for s in SEGMENTS]
    masks[1, :-2] = 0
    assert np.isfinite(anatomy_of(masks).walls(0, 1)).tolist() == [[True, s.level == 2] for s in SEGMENTS]
    assert anatomy_of(masks * (masks != Structure.RV)).septum is None


def test_the_rings_follow_the_base_as_it_descends():
    masks = drawn_heart()
    descended = masks.copy()
    # The first slice now cuts the valve plane, where the wall is no thicker than in diastole and half is missing.
    descended[1, 0] = masks[0, 0] * (np.arange(masks.shape[2]) < masks.shape[2] // 2)[:, None]
    before, after = (anatomy_of(own).walls(0, 1)[:6] for own in (masks, descended))
    assert np.median(after[:, 1]) == pytest.approx(np.median(before[:, 1]), rel=0.1)


def test_acdc_stacks_run_from_the_base_whichever_way_they_are_stored(real_data):
    for case in open_cohort(real_data / "acdc").cases[::20]:
        study = case.source.read()
        masks = np.stack(list(study.masks.values()))
        assert find_anatomy(study, masks).levels[0] == 0
        assert find_anatomy(replace(study, masks={}), masks[:, ::-1]).levels[0] == 2
