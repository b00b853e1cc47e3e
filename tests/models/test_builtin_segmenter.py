"""The shipped segmenter, against the phantom's true masks and, where they are at hand, against experts'."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy import ndimage

from flwr_cardio.data.cohort import open_cohort
from flwr_cardio.data.phantom import PhantomSource, draw_patient, draw_scanner
from flwr_cardio.data.study import Spacing, Structure, Study
from flwr_cardio.errors import DataError
from flwr_cardio.imaging.masks.agreement import dice
from flwr_cardio.imaging.masks.components import tidy_heart
from flwr_cardio.models.builtin import BuiltinSegmenter
from flwr_cardio.models.builtin.consistency import settle_slices
from flwr_cardio.models.builtin.networks import FOLDER
from flwr_cardio.models.builtin.threads import map_frames
from flwr_cardio.models.builtin.views import Heart, Pose, View, pixel_positions
from flwr_cardio.tasks.cine import pretraining
from tools.support.orientations import mirrored, quarter_turned, upside_down

STRUCTURES = Structure.LV, Structure.MYOCARDIUM, Structure.RV


@pytest.fixture(scope="module")
def segmenter():
    return BuiltinSegmenter()


def phantom(index, **scanner):
    # Pretraining drew its hearts from seed 0.
    return PhantomSource(draw_patient(11, index), replace(draw_scanner(11, index), **scanner))


def pair(index, **scanner):
    source = phantom(index, frames=2, end_diastole=0, **scanner)
    return source.read(), source.true_masks()


def scores(found, truth):
    return np.array([dice(found == structure, truth == structure) for structure in STRUCTURES])


def volumes(masks):
    return np.array([np.sum(masks == structure, axis=(1, 2, 3)) for structure in STRUCTURES])


def test_the_weights_are_small_enough_to_ship():
    assert 0 < sum(file.stat().st_size for file in FOLDER.glob("*.safetensors")) < 5e6


def test_pairs_of_every_class_are_outlined(segmenter):
    means = np.mean([scores(segmenter(study), truth) for study, truth in map(pair, range(5))], axis=0)
    assert (means > [0.94, 0.89, 0.88]).all()


def test_a_cine_is_outlined_whichever_phase_it_starts_at(segmenter):
    source = phantom(0, frames=20)
    study = source.read()
    masks = segmenter(study)
    assert (scores(masks, source.true_masks()) > [0.93, 0.87, 0.85]).all()
    later = segmenter(replace(study, images=np.roll(study.images, 7, axis=0)))
    assert (scores(np.roll(later, -7, axis=0), masks) > 0.98).all()


@pytest.mark.parametrize("turn", [mirrored, quarter_turned, upside_down])
def test_mirroring_or_turning_leaves_the_volumes_alone(segmenter, turn):
    study, _ = pair(1)
    np.testing.assert_allclose(volumes(segmenter(turn(study))), volumes(segmenter(study)), rtol=0.01)


def test_the_heart_is_found_far_off_centre_in_fine_oblong_pixels_of_another_range(segmenter):
    study, truth = pair(2)

    def change(array, order):
        finer = ndimage.zoom(array, (1, 1, 2.5, 1.5), order=order, grid_mode=True, mode="nearest")
        return np.pad(finer, [(0, 0), (0, 0), (200, 10), (20, 120)])

    spacing = replace(study.spacing, row=study.spacing.row / 2.5, column=study.spacing.column / 1.5)
    found = segmenter(Study(change(study.images, 1) * 37 + 500, spacing))
    assert (scores(found, change(truth, 0)) > [0.9, 0.83, 0.8]).all()


def test_an_rv_that_the_image_cuts_is_outlined_as_far_as_it_shows(segmenter):
    study, truth = pair(3)
    first = int(np.argwhere(truth == Structure.RV)[:, 3].mean())
    found = segmenter(Study(study.images[..., first:], study.spacing))
    assert (scores(found, truth[..., first:]) > [0.92, 0.85, 0.75]).all()


@pytest.mark.parametrize("frames", [2, 12])
def test_noise_holds_no_heart(segmenter, frames):
    noise = np.random.default_rng(0).rayleigh(20, (frames, 6, 96, 96)).astype(np.float32)
    with pytest.raises(DataError, match=r"heart|ventricle"):
        segmenter(Study(noise, Spacing(2, 2, (10,) * 6)))


@pytest.mark.parametrize("mirror", [False, True])
def test_a_view_samples_where_it_says_and_restores_what_it_sampled(mirror):
    blank = Study(np.zeros((2, 1, 70, 90), np.float32), Spacing(1.5, 1.1, (8,)))
    positions = pixel_positions(blank)
    ramps = np.stack([positions.real, positions.imag]).astype(np.float32)
    view = View(blank, Heart(Pose(5 - 3j, 20 + 15j, mirror), 0, 1, True), 32)
    sampled = view.resample(ramps)
    np.testing.assert_allclose(sampled, [view.positions.real, view.positions.imag], atol=1e-3)
    inner = np.s_[28:38, 44:54]
    np.testing.assert_allclose(view.restore(sampled, positions[inner]), ramps[:, *inner], atol=1e-3)


@pytest.mark.parametrize(("plateau", "pixels"), [(0.33, 0), (0.5, 100)])
def test_a_doubtful_slice_is_outlined_wholly_or_not_at_all(plateau, pixels):
    shares = torch.zeros(1, 1, 3, 16, 16)
    shares[0, 0, 0, 3:13, 3:13] = plateau + torch.linspace(-0.15, 0.1, 10)
    assert np.sum(tidy_heart(settle_slices(shares)[0].numpy()) == Structure.RV) == pixels


def test_pretraining_learns_and_repeats_itself(monkeypatch):
    monkeypatch.setattr(pretraining, "HEARTS_A_ROUND", 2)
    monkeypatch.setattr(pretraining, "STEPS_A_ROUND", 30)
    monkeypatch.setattr(pretraining, "WARM_UP_STEPS", 3)
    recipe = replace(pretraining.RECIPES[0], rounds=1)
    first, second = (pretraining.pretrain(recipe, seed=3) for _ in range(2))
    assert all(np.array_equal(first[name], second[name]) for name in first)

    channels, targets = pretraining.draw_slices(recipe, 3, 0)
    fresh, trained = (
        pretraining.outline_loss(recipe.network.build(weights)(channels.float()), targets / 255)
        for weights in (None, first)
    )
    assert trained < 0.5 * fresh


def test_real_whole_hearts_agree_with_the_experts(segmenter, real_data):
    studies = [case.source.read() for case in open_cohort(real_data / "acdc_whole").cases[::8]]
    means = np.mean([scores(segmenter(each), np.stack([each.masks[0], each.masks[1]])) for each in studies], axis=0)
    assert (means > [0.93, 0.87, 0.87]).all()


def test_frames_get_one_of_torchs_threads_each_and_the_caller_keeps_its_own(segmenter):
    study, before = pair(0)[0], torch.get_num_threads()
    try:
        torch.set_num_threads(2)
        assert map_frames(lambda _: torch.get_num_threads(), range(4)) == [1] * 4
        alone = segmenter(study)
        assert torch.get_num_threads() == 2
        with ThreadPoolExecutor() as pool:
            assert np.array_equal(pool.submit(segmenter, study).result(), alone)
    finally:
        torch.set_num_threads(before)
