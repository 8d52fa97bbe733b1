"""Where WorldCover has no class, it is sea only if the shoreline says so."""

from dataclasses import replace

import numpy as np
import pytest
import rasterio
import rioxarray  # noqa: F401
import xarray as xr

from gffzarr.build.truth import WithPermanentWater
from gffzarr.grid import LONLAT, Grid, Window
from gffzarr.labels import postprocess_to, split_water, with_open_sea, with_permanent_water
from tests.labels.scenes import write_tif

LAND = Grid(LONLAT, 19.3, 47.2, 1e-4, 1e-4, 3, 4)
SEA = replace(LAND, west=-30)
UTM_SEA = Grid("EPSG:32626", 500_000, 4_000_000, 10, 10, 3, 4)
CLASSES = np.array([[0, 1, 2, 255]] * 3, "u1")
COVER = np.array([[40] * 4, [80] * 4, [0] * 4], "u1")
WATER = [1, 1, 1, 255]


def array(values, grid):
    return xr.DataArray(values, {"y": grid.y, "x": grid.x}, ("y", "x")).rio.write_crs(grid.crs)


def source(values):
    return lambda grid, windows: (values[None].copy() for _ in windows)


@pytest.mark.parametrize("grid", [LAND, SEA, UTM_SEA])
def test_open_sea_is_permanent_water_and_missing_land_cover_never_is(grid):
    at_sea = grid is not LAND
    [[truth]] = WithPermanentWater(source(CLASSES), source(COVER))(grid, [grid.extent])
    assert truth.tolist() == [[0, 1, 2, 255], WATER, WATER if at_sea else [255, 255, 2, 255]]
    forecast = with_permanent_water(CLASSES, COVER, grid)
    assert forecast.tolist() == [[0, 1, 2, 255], WATER, WATER if at_sea else [255] * 4]
    for classes in (array(CLASSES, grid), array(CLASSES, grid).chunk(y=1, x=3)):
        split = split_water(classes, array(COVER, grid)).values
        assert split.tolist() == [[0, 2, 2, 255], WATER, WATER if at_sea else [0, 1, 2, 255]]


@pytest.mark.parametrize("grid", [LAND, SEA])
@pytest.mark.parametrize(
    "void, dtype, nodata",
    [(0, "u1", 0), (0, "u1", None), (255, "u1", 255), (255, "u1", None), (np.nan, "f4", np.nan),
     (-9999, "i2", None), (None, "u1", 0)],
)  # fmt: skip
def test_a_clipped_or_short_file_is_sea_only_at_sea(tmp_path, grid, void, dtype, nodata):
    cover = COVER[:2] if void is None else np.where(COVER, COVER.astype(dtype), void).astype(dtype)
    path = write_tif(tmp_path / "cover.tif", cover[None], grid, nodata=nodata)
    classes = write_tif(tmp_path / "map.tif", CLASSES[None], grid)
    found = postprocess_to(
        classes, tmp_path / "out.tif", worldcover=path, window="none", min_pixels=0
    )
    assert found.read()[2].tolist() == (WATER if grid is SEA else [0, 1, 2, 255])


def test_the_sea_begins_offshore_in_any_chunking():
    """West from the beach at Mimizan, in France, which lies at 1.30°W."""
    grid = Grid(LONLAT, -1.45, 44.21, 1e-3, 1e-3, 6, 250)
    void, flood = np.zeros(grid.shape, "u1"), np.full(grid.shape, 2, "u1")
    sea = with_open_sea(void, grid) == 80
    assert sea[:, grid.x < -1.36].all() and not sea[:, grid.x > -1.33].any()
    split = split_water(array(flood, grid).chunk(y=4, x=37), array(void, grid))
    np.testing.assert_array_equal(split, np.where(sea, 1, 2))


def test_real_land_is_never_sea_and_real_open_sea_always_is(shared):
    with rasterio.open(next((shared / "real/worldcover").glob("*.tif"))) as file:
        cover = file.read(1, out_shape=(563, 563))
    grid = Grid(LONLAT, 6, 3, 3 / 563, 3 / 563, 563, 563)
    for part in (Window(460, 70, 103, 120), Window(230, 240, 60, 60)):
        real = cover[part.slices]
        sea = with_open_sea(np.zeros_like(real), grid.crop(part)) == 80
        assert (real == 10).any() and set(real[sea]) <= {0, 80} and sea[real == 0].all()
