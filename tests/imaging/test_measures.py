import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

from flwr_cardio.data.study import Spacing, Structure
from flwr_cardio.imaging.measures import MEASURES, measure

WALLS = [f"wall_{sector}_mm" for sector in range(1, 7)]


def heart(pixel_mm=(1.0, 1.0), rv_degrees=180, lateral_wall_mm=8):
    """A cavity of radius 24 mm in an 8 mm wall, and an RV of radius 12 mm beside it."""
    down, across = (np.arange(-70.3, 70, size) for size in pixel_mm)
    position = (across + 1j * down[:, None]) * np.exp(-1j * np.radians(rv_degrees))
    wall = np.where(np.abs(np.angle(position, deg=True)) > 150, lateral_wall_mm, 8)
    regions = [np.abs(position) < 24, np.abs(position) < 24 + wall, np.abs(position - 46) < 12]
    return np.select(regions, [Structure.LV, Structure.MYOCARDIUM, Structure.RV]).astype(np.uint8)


def measured(slices, pixel_mm=(1.0, 1.0), depths=None):
    values = measure(np.array([slices]), Spacing(*pixel_mm, depths or (10.0,) * len(slices)))
    return dict(zip(MEASURES, values[0], strict=True))


@pytest.mark.parametrize("pixel_mm", [(1.0, 1.0), (0.7, 1.6), (1.9, 1.9)])
def test_cylinders_measure_as_geometry_says(pixel_mm):
    values = measured([heart(pixel_mm)] * 2, pixel_mm, depths=(8.0, 12.0))
    assert values["lv_volume_ml"] == pytest.approx(np.pi * 2.4**2 * 2, rel=0.02)
    assert values["rv_volume_ml"] == pytest.approx(np.pi * 1.2**2 * 2, rel=0.04)
    assert values["myocardial_mass_g"] == pytest.approx(1.05 * np.pi * (3.2**2 - 2.4**2) * 2, rel=0.03)
    assert values["lv_diameter_mm"] == pytest.approx(48, abs=0.5)
    assert [values[name] for name in WALLS] == pytest.approx([8] * 6, abs=0.4)


@given(st.integers(0, 359))
def test_a_thin_lateral_wall_is_sector_four_at_any_rotation(rv_degrees):
    values = measured([heart(rv_degrees=rv_degrees, lateral_wall_mm=3)])
    assert [values[name] for name in WALLS] == pytest.approx([8, 8, 8, 3, 8, 8], abs=0.4)
    assert (values["thinnest_wall_mm"], values["thickest_wall_mm"]) == pytest.approx((3, 8), abs=0.4)


def test_slices_without_wall_or_without_cavity_leave_thickness_alone():
    whole = heart()
    bare_cavity, apex = whole * (whole == Structure.LV), (whole == Structure.LV) * np.uint8(Structure.MYOCARDIUM)
    values = measured([bare_cavity, whole, apex, np.zeros_like(whole)])
    assert [values[name] for name in WALLS] == pytest.approx([8] * 6, abs=0.2)


def test_empty_masks_measure_zero():
    assert measure(np.zeros((3, 1, 5, 5), np.uint8), Spacing(1, 1, (8,))).tolist() == [[0] * len(MEASURES)] * 3


@given(arrays(np.uint8, array_shapes(min_dims=4, max_dims=4, max_side=5), elements=st.integers(0, 3)))
def test_any_masks_give_finite_measures(masks):
    values = measure(masks, Spacing(1.5, 1.2, (8.0,) * masks.shape[1]))
    assert values.shape == (len(masks), len(MEASURES))
    assert np.isfinite(values).all()
    assert (values >= 0).all()
