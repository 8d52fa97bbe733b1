import numpy as np
import rasterio

from gffzarr.geo.cog import write_cog
from gffzarr.grid import Grid, Window
from gffzarr.io.storage import Storage
from gffzarr.schema import LAYERS


def test_overviews_hold_every_nth_pixel_of_a_sparse_mosaic(tmp_path, monkeypatch):
    monkeypatch.setenv("GDAL_DISABLE_READDIR_ON_OPEN", "EMPTY_DIR")
    grid, rng = Grid("EPSG:4326", 10, 50, 1e-4, 1e-4, 1101, 2100), np.random.default_rng(0)
    expected = np.full((2, 1400, 2400), np.nan, "f4")
    windows = [Window(0, 0), Window(301, 999), Window(1000, 2001), Window(7, 701, 1, 1)]
    for window in windows:
        expected[:, *window.slices] = rng.random((2, window.height, window.width))
    pieces = [(window, expected[:, *window.slices]) for window in windows]
    write_cog(Storage(tmp_path), "a.tif", grid, LAYERS["s1"], pieces)
    with rasterio.open(tmp_path / "a.tif") as file:
        assert file.overviews(1) == [2, 4, 8]
        np.testing.assert_array_equal(file.read(), expected[:, :1101, :2100])
    for level, step in enumerate((2, 4, 8)):
        with rasterio.open(tmp_path / "a.tif", overview_level=level) as file:
            np.testing.assert_array_equal(file.read(), expected[:, :1101:step, :2100:step])
