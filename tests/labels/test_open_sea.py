"""Labels, a user's own truth and forecasts all follow one rule where WorldCover has no data."""

from types import SimpleNamespace

import numpy as np

from gffzarr.build.truth import WithPermanentWater
from gffzarr.forecast.products import _maps
from gffzarr.grid import Window
from gffzarr.labels.cleaning import split_water


def blocks(values, dtype="u1"):
    """Squares large enough for cleaning to keep their centres."""
    return np.kron(np.array(values, dtype), np.ones((20, 20), dtype))[None]


def test_the_open_sea_is_permanent_water_where_water_is_mapped_and_otherwise_unlabelled():
    classes, cover = blocks([[0, 2, 255]] * 3), blocks([[40] * 3, [80] * 3, [0] * 3])
    chance, whole = blocks([[0.1, 0.9, np.nan]] * 3, "f4"), Window(0, 0, 60, 60)

    def source(values):
        return lambda grid, windows: (values.copy() for _ in windows)

    def cube(values):
        return SimpleNamespace(layers={}, read_windows=lambda *_: [values.copy()])

    [truth] = WithPermanentWater(source(classes), source(cover))(None, [whole])
    _, forecast = _maps(cube(cover), cube(chance), whole, whole, 0.5)
    for found in (split_water(classes, cover)[0], truth[0], forecast):
        assert found[10::20, 10::20].tolist() == [[0, 2, 255], [1, 1, 255], [255, 1, 255]]
