import numpy as np
import pytest
import rasterio

from gffzarr.errors import InputError
from gffzarr.geo import Raster, Warped
from gffzarr.grid import Window
from gffzarr.io import Storage
from tests.labels.scenes import UTM, write_tif
from tests.support.web import web_site

ROW = Window(0, 0, 1, 4)
LOWEST = float(np.finfo("f8").min)


def saved(path, values, dtype, nodata=None, mask=None, scaling=None):
    write_tif(path, np.array([[values]], dtype), nodata=nodata)
    with rasterio.Env(GDAL_TIFF_INTERNAL_MASK=True), rasterio.open(path, "r+") as file:
        if mask:
            file.write_mask(np.array([mask], bool))
        if scaling:
            file.scales, file.offsets = scaling[:1], scaling[1:]
    return path


@pytest.mark.parametrize(
    "how",
    [
        {"values": [2, 255, 1], "dtype": "u1", "nodata": 255},
        {"values": [2, -9, 1], "dtype": "i1", "nodata": -9},
        {"values": [2, np.nan, 1], "dtype": "f4"},
        {"values": [2, LOWEST, 1], "dtype": "f8", "nodata": LOWEST},
        {"values": [2, 0, 1], "dtype": "u1", "mask": [1, 0, 1]},
        {"values": [6, 255, 4], "dtype": "u1", "nodata": 255, "scaling": (0.5, -1)},
    ],
)
def test_what_a_file_declares_counts_alike_in_every_place_and_way_of_reading(tmp_path, how):
    path = saved(tmp_path / "a.tif", **how)
    with web_site() as site:
        site.files["a.tif"] = path.read_bytes()
        for raster in (Raster(Storage(path)), Raster(Storage(site.url), "a.tif")):
            for [values] in (raster.stream(UTM, [ROW]), Warped([raster])(UTM, [ROW])):
                np.testing.assert_array_equal(values, [[[2, np.nan, 1, np.nan]]])
            [classes] = raster.stream(UTM, [ROW], 255)
            assert classes.tolist() == [[[2, 255, 1, 255]]]


def test_a_nodata_that_is_a_class_stays_that_class(tmp_path):
    raster = Raster(Storage(saved(tmp_path / "a.tif", [2, 0, 1], "u1", nodata=0)))
    [classes] = raster.stream(UTM, [ROW], 255, classes=(0, 1, 2))
    assert (classes.dtype, classes.tolist()) == (np.uint8, [[[2, 0, 1, 255]]])


def test_a_file_off_the_grid_is_refused_unless_it_is_snapped(tmp_path):
    raster = Raster(Storage(saved(tmp_path / "a.tif", [2, 0, 1], "u1")))
    grid = UTM.crop(Window(0, -0.7, 1, 4))
    with pytest.raises(InputError, match=r"a\.tif: .* by 0\.00 rows and -0\.30 columns"):
        list(raster.stream(grid, [ROW]))
    [snapped] = raster.stream(grid, [ROW], 9, snap=True)
    assert snapped.tolist() == [[[9, 2, 0, 1]]]
