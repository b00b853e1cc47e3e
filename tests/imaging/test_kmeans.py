from dataclasses import replace

import numpy as np
import pytest
from scipy import ndimage

from flwr_cardio.data.cohort import open_cohort
from flwr_cardio.data.phantom import PhantomSource, draw_patient, draw_scanner
from flwr_cardio.data.study import Spacing, Structure, Study
from flwr_cardio.errors import DataError
from flwr_cardio.imaging.kmeans import segment_kmeans
from flwr_cardio.imaging.masks.agreement import dice
from flwr_cardio.imaging.measures import measure
from flwr_cardio.imaging.window import PIXEL_MM

CAVITY_RADII_MM = 21 + 5 * np.cos(np.linspace(0, 2 * np.pi, 16, endpoint=False))


def cylinder(pixel_mm=(1.5, 1.5), slices=3):
    """A cavity with a papillary muscle, in a wall of constant area, with an RV beside it and fat around both."""
    position = np.arange(-100, 80, pixel_mm[1]) + 1j * np.arange(-80, 80, pixel_mm[0])[:, None]
    inner = CAVITY_RADII_MM[:, None, None, None]
    outer = np.sqrt(inner**2 + 500)
    lv, rv = np.abs(position), np.abs(position + 25)
    regions = [np.abs(position - inner + 4) < 4, lv < inner, lv < outer, rv < inner + 8, rv < inner + 13]
    images = np.select(regions, [25, 100, 25, 95, 25], 60) * np.ones((slices, 1, 1))
    images += np.random.default_rng(0).normal(0, 3, images.shape)
    return Study(images.astype(np.float32), Spacing(*pixel_mm, (10.0,) * slices))


def overlap(a, b, structure=Structure.LV):
    return dice(a == structure, b == structure)


@pytest.fixture(scope="module")
def study():
    return PhantomSource(draw_patient(0, 0), draw_scanner(0, 0)).read()


@pytest.fixture(scope="module")
def masks(study):
    return segment_kmeans(study)


@pytest.mark.parametrize(("pixel_mm", "slices"), [((1.5, 1.5), 1), ((0.7, 1.8), 2), ((2.5, 2.5), 20)])
def test_a_beating_cylinder_has_its_inner_and_outer_radius(pixel_mm, slices):
    study = cylinder(pixel_mm, slices)
    values = measure(segment_kmeans(study), study.spacing)
    radius_mm = np.sqrt(values[:, 0] * 100 / slices / np.pi)
    # Contours allow for trabeculae, which this cavity lacks, so they lie a little outside it.
    np.testing.assert_allclose(radius_mm, CAVITY_RADII_MM + 1.25, atol=1.25)
    np.testing.assert_allclose(
        radius_mm + values[:, 3:9].mean(axis=1), np.sqrt(CAVITY_RADII_MM**2 + 500), atol=PIXEL_MM
    )


@pytest.mark.parametrize("equalised", [True, False])
def test_phantoms_of_every_class_are_segmented(equalised):
    scores = []
    for index in range(5):
        source = PhantomSource(draw_patient(1, index), draw_scanner(1, index))
        found, truth = segment_kmeans(source.read(), equalised=equalised), source.true_masks()
        # K-means takes an atrium for a ventricle, so it is judged below the valves.
        below = (truth == Structure.LV).any(axis=(2, 3)).all(axis=0)
        found, truth = found[:, below], truth[:, below]
        scores.append([overlap(found, truth, part) for part in (Structure.LV, Structure.MYOCARDIUM, Structure.RV)])
    assert np.all(np.mean(scores, axis=0) > (0.88, 0.75, 0.6))


def test_the_result_is_repeatable_and_owes_nothing_to_reference_masks(study, masks):
    assert (masks.shape, masks.dtype) == (study.images.shape, np.uint8)
    np.testing.assert_array_equal(segment_kmeans(replace(study, masks={})), masks)


@pytest.mark.parametrize(
    "rearrange",
    [
        pytest.param(lambda cine: np.roll(cine, 7, axis=0), id="starting phase"),
        pytest.param(lambda cine: cine[:, ::-1], id="slice order"),
        pytest.param(lambda cine: cine[..., ::-1], id="mirrored"),
        pytest.param(lambda cine: np.rot90(cine, axes=(2, 3)), id="quarter turn"),
        pytest.param(lambda cine: ndimage.rotate(cine, 35, axes=(2, 3), order=0), id="oblique"),
        pytest.param(lambda cine: np.pad(cine, ((0, 0), (0, 0), (90, 10), (20, 70))), id="wide field"),
        pytest.param(lambda cine: cine[:: len(cine) // 3][:3], id="three frames"),
    ],
)
def test_the_masks_follow_a_rearranged_cine(study, masks, rearrange):
    found = segment_kmeans(Study(rearrange(study.images), study.spacing))
    assert overlap(found, rearrange(masks)) > 0.92
    assert overlap(found, rearrange(masks), Structure.RV) > 0.8


@pytest.mark.parametrize("gain", [1e-6, 1e3])
def test_the_intensity_range_does_not_matter(study, masks, gain):
    assert np.mean(segment_kmeans(replace(study, images=(study.images - 300) * gain)) != masks) < 1e-3


def test_a_slice_beyond_the_apex_stays_empty():
    study = cylinder(slices=4)
    study.images[:, -1] = np.random.default_rng(1).normal(50, 3, study.images[:, -1].shape)
    assert segment_kmeans(study).any(axis=(0, 2, 3)).tolist() == [True, True, True, False]


@pytest.mark.parametrize("shape", [(3, 90, 90), (1, 60, 200), (2, 4, 3)])
def test_a_flickering_field_holds_no_ventricle(shape):
    images = CAVITY_RADII_MM[:, None, None, None] * np.linspace(1, 2, shape[-1]) * np.ones(shape)
    with pytest.raises(DataError, match="No left ventricle"):
        segment_kmeans(Study(images.astype(np.float32), Spacing(1.5, 1.5, (10.0,) * shape[0])))


def test_a_dark_blood_cine_is_refused():
    across, down = np.indices((100, 100)) * 1.5 - 75
    images = (np.hypot(across, down) > CAVITY_RADII_MM[:, None, None, None]).astype(np.float32)
    with pytest.raises(DataError, match="No left ventricle"):
        segment_kmeans(Study(images, Spacing(1.5, 1.5, (10.0,))))


def test_cavity_dice_on_the_middle_slice_of_acdc(real_data):
    scores = []
    for case in open_cohort(real_data / "acdc").cases:
        study = case.source.read()
        found, middle = segment_kmeans(study), study.images.shape[1] // 2
        scores.append([overlap(found[frame, middle], study.masks[frame][middle]) for frame in sorted(study.masks)])
    diastole, systole = np.mean(scores, axis=0)
    assert diastole >= 0.85
    assert systole >= 0.72
