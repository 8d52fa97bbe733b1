import datetime

import geopandas
import numpy as np
import pytest
import rasterio
import shapely
from pyproj import Transformer

from gffzarr.errors import InputError
from gffzarr.forecast.districts import District, read_districts, tabulate
from gffzarr.forecast.exposure import read_exposure
from gffzarr.forecast.series import CHANCE, CLASSES, Series
from gffzarr.grid import Grid, Window

GRID = Grid("EPSG:4326", 19.3, 47.25, 1e-4, 1e-4, 300, 300)
AREA = shapely.box(*GRID.bounds)


def write_raster(path, values, crs, centre, step, nodata=None):
    x, y = Transformer.from_crs(4326, crs, always_xy=True).transform(*centre)
    half = step * len(values) / 2
    profile = {"height": len(values), "width": len(values), "count": 1, "dtype": "float32"}
    transform = rasterio.Affine(step, 0, x - half, 0, -step, y + half)
    with rasterio.open(path, "w", crs=crs, transform=transform, nodata=nodata, **profile) as file:
        file.write(values, 1)
    return path


@pytest.mark.parametrize(
    ("crs", "step", "side"),
    [("EPSG:4326", 1 / 120, 9), ("ESRI:54009", 100, 61), ("EPSG:32634", 4, 1001)],
)
def test_a_raster_on_any_grid_keeps_its_total(tmp_path, crs, step, side):
    values = np.full((side, side), -200, "float32")
    values[side // 2, side // 2] = 1000
    path = write_raster(tmp_path / "people.tif", values, crs, (19.315, 47.235), step, -200)
    exposure = read_exposure(path, None, AREA)
    halves = [exposure(GRID.crop(Window(0, col, 300, 150))).sum() for col in (0, 150)]
    assert halves == pytest.approx([500, 500], rel=0.02) and sum(halves) == pytest.approx(
        1000, 2e-3
    )


def test_a_raster_is_read_across_180(tmp_path):
    grid = Grid("EPSG:4326", 179.99, 0.01, 1e-4, 1e-4, 200, 200)
    path = tmp_path / "world.tif"
    transform = rasterio.Affine(0.01, 0, -180, 0, -0.01, 0.02)
    with rasterio.open(path, "w", "GTiff", 36_000, 4, 1, "EPSG:4326", transform, "float32") as file:
        file.write(np.ones((4, 36_000), "float32"), 1)
    assert read_exposure(path, None, shapely.box(*grid.bounds))(grid).sum() == pytest.approx(
        4, 1e-3
    )


@pytest.mark.parametrize(("value", "side", "cause"), [(-99999, 9, "nodata"), (1, 1, "not reach")])
def test_a_raster_that_would_miscount_is_refused(tmp_path, value, side, cause):
    values = np.full((side, side), value, "float32")
    path = write_raster(tmp_path / "people.tif", values, "EPSG:4326", (19.315, 47.235), 0.005)
    with pytest.raises(InputError, match=cause):
        read_exposure(path, None, AREA)


def test_points_read_alike_from_a_table_and_from_outlines(tmp_path):
    table = tmp_path / "homes.csv"
    table.write_text("Latitude;Longitude;Pop_2020\n47,24995;19,30025;7\n47,1;19,30025;9\n")
    homes = shapely.buffer(shapely.points([(19.30025, 47.24995), (19.30025, 47.1)]), 1e-5)
    frame = geopandas.GeoDataFrame({"Pop_2020": [7, 9]}, geometry=homes, crs=4326)
    frame.to_crs(3857).to_file(tmp_path / "homes.gpkg")
    for path in (table, tmp_path / "homes.gpkg"):
        for field, count in (("pop_2020", 7), (None, 1)):
            counts = read_exposure(path, field, AREA)(GRID)
            assert counts[0, 2] == counts.sum() == count
        with pytest.raises(InputError, match="lies in the area"):
            read_exposure(path, None, shapely.box(47, 19, 48, 20))


def test_districts_need_a_column_of_names_and_keep_their_numbers(tmp_path):
    shapes, path = [shapely.box(0, 0, 1, 1), AREA.buffer(1), AREA], tmp_path / "districts.gpkg"
    columns = {"ADM2_EN": ["far", None, "007"], "PCODE": [1, 2, 3]}
    geopandas.GeoDataFrame(columns, geometry=shapes, crs=4326).to_file(path)
    with pytest.raises(InputError, match=r"district_field=.*ADM2_EN, PCODE"):
        read_districts(path, None, AREA)
    found = read_districts(path, "adm2_en", AREA)
    assert [(one.number, one.name) for one in found] == [(2, ""), (3, "007")]
    assert [one.name for one in read_districts(path, "PCODE", AREA)] == ["2", "3"]


def test_a_district_is_summed_across_shards_and_is_blank_without_a_forecast(tmp_path):
    grid = Grid("EPSG:4326", 179.9, 0.001, 1e-4, 1e-4, 20, 2000)
    series = Series(tmp_path, grid, [datetime.date(2022, 8, 17)], False, {})
    classes = np.full(grid.shape, 2, np.uint8)
    classes[:, :500] = 255
    for shard in series.shards:
        series.write(CLASSES, shard, classes[shard.slices], 0)
        series.write(CHANCE, shard, np.where(classes == 2, 0.75, np.nan)[shard.slices], 0)
    edges = (179.9, 179.95), (179.99, 180.1)
    districts = [District(1, "", shapely.box(west, -1, east, 1)) for west, east in edges]
    blank, flooded = tabulate(series, districts, lambda part: np.ones(part.shape)).itertuples()
    assert blank.exposure == 10_000 and np.isnan([blank.flood_km2, blank.exposure_expected]).all()
    assert (flooded.exposure_flooded, flooded.exposure_expected) == (22_000, 16_500)
    assert flooded.flood_km2 == pytest.approx(22_000 * 0.011132**2)
