import numpy as np
import pytest

from gffzarr.grid import Window
from gffzarr.grid.blending import HALF, OFFSETS, blend, covering, overlapping, weights

WEIGHTS = weights(np.arange(224), np.arange(224))


def test_the_four_grids_weights_add_up_to_one():
    pixels = np.arange(-300, 300)
    total = sum(weights(pixels - down, pixels - across) for down, across in OFFSETS)
    np.testing.assert_allclose(total, 1, atol=1e-6)
    assert 0 < WEIGHTS[0].max() < 0.005 < 0.99 < WEIGHTS[HALF, HALF]


def test_neighbours_share_their_windows():
    assert len(set(overlapping(Window(5, 7)))) == 9
    assert len(covering([Window(0, 0), Window(0, 224)])) == 15


@pytest.mark.parametrize("absent", [(), (1, 5), (5, 6, 7, 8), range(1, 9)])
def test_windows_that_agree_blend_to_the_same_field_whichever_are_absent(absent):
    field = np.random.default_rng(0).normal(size=(2, 500, 500)).astype(np.float32)
    tile = Window(130, 117)
    present = [w for i, w in enumerate(overlapping(tile)) if i not in absent]
    blended = blend(tile, {window: field[:, *window.slices] for window in present})
    np.testing.assert_allclose(blended, field[:, *tile.slices], atol=1e-5)


def test_the_order_of_arrival_changes_no_bit_and_nan_is_left_out():
    rng, tile = np.random.default_rng(1), Window(0, 0)
    logits = {window: rng.normal(size=(3, 224, 224)) for window in overlapping(tile)}
    np.testing.assert_array_equal(blend(tile, logits), blend(tile, dict(reversed(logits.items()))))
    lost = Window(HALF, 0)
    without = {window: values for window, values in logits.items() if window != lost}
    logits[lost][:] = np.nan
    np.testing.assert_array_equal(blend(tile, logits), blend(tile, without))
