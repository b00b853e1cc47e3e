import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from flwr_cardio.imaging.cycle import end_diastole, end_systole, resample_cycle


def beat(frames):
    return 100 + 40 * np.cos(2 * np.pi * np.arange(frames) / frames)


@pytest.mark.parametrize("frames", [4, 8, 12, 30])
def test_the_extremes_are_found_from_any_starting_phase(frames):
    for start in range(frames):
        volumes = np.roll(beat(frames), start)
        assert (end_diastole(volumes), end_systole(volumes)) == (start, (start + frames // 2) % frames)


@pytest.mark.parametrize("failed_volume", [0, 400])
@pytest.mark.parametrize("failed_frame", range(30))
def test_noise_and_one_failed_frame_barely_move_the_extremes(failed_frame, failed_volume):
    volumes = np.roll(beat(30), 5) + np.random.default_rng(failed_frame).normal(0, 1.5, 30)
    volumes[failed_frame] = failed_volume
    assert abs(end_diastole(volumes) - 5) <= 2
    assert abs(end_systole(volumes) - 20) <= 2


@given(st.integers(10, 25).map(lambda half: 2 * half), st.integers(0, 19), st.integers(1, 40))
def test_resampling_recovers_a_known_curve(frames, start, phases):
    curves = np.column_stack([np.roll(beat(frames), start), np.full(frames, 3)])
    expected = np.column_stack([beat(phases), np.full(phases, 3)])
    np.testing.assert_allclose(resample_cycle(curves, start, start + frames // 2, phases), expected, atol=0.5)


def test_resampling_wraps_from_the_last_frame_to_the_first():
    assert resample_cycle([[0], [2], [4], [8]], 3, 1, 8).ravel().tolist() == [8, 4, 0, 1, 2, 3, 4, 6]


def test_systole_takes_half_the_phases_however_short_it_is():
    assert resample_cycle([[9], [1], [3], [5], [7]], 0, 1, 4).ravel().tolist() == [9, 5, 1, 5]
