import numpy as np
import pytest

from gffzarr.schema import CUBE_LAYERS, LAYERS, RANGES, mask_impossible


def test_every_measured_band_has_a_range_and_every_class_a_colour():
    measured = [layer for layer in LAYERS.values() if not layer.flags]
    lacking = {layer.name for layer in measured if not set(layer.bands) <= set(RANGES)}
    assert lacking == {"hydroatlas"}
    assert all(layer.colours.keys() == layer.flags.keys() for layer in CUBE_LAYERS.values())


@pytest.mark.parametrize("fill", [-3.4e38, -32768, -9999, 9999, 9.97e36, np.inf, -np.inf])
def test_fill_values_become_missing_in_a_copy(fill):
    heights = np.array([[[np.nan, fill], [0, 8848]]], np.float32)
    masked, count = mask_impossible(heights, ["hand"])
    assert count == 1
    np.testing.assert_array_equal(masked, [[[np.nan, np.nan], [0, 8848]]])
    assert heights[0, 0, 1] == np.float32(fill)


@pytest.mark.parametrize(
    ("band", "values"),
    [
        ("VV", [0, 1e5]),
        ("dem", [-430, 8848]),
        ("total_precipitation", [-1e-8, 1.825]),
        ("minimum_2m_air_temperature", [184, 330]),
        ("dis24", [0, 370_000]),
        ("clz_cl_smj", [-9999, 18]),
        ("hand", [np.nan]),
    ],
)
def test_records_and_bright_ships_are_valid(band, values):
    given = np.array([values], np.float32)
    masked, count = mask_impossible(given, [band])
    assert masked is given
    assert count == 0
