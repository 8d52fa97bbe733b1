import geopandas as gpd
import numpy as np
import pytest
from shapely import Polygon, box

from gffzarr.errors import InputError
from gffzarr.grid import LONLAT, Grid
from gffzarr.sources.terrain.hydroatlas import rasterise

BANDS = ("pop_ct_usu", "for_pc_use", "clz_cl_smj")


def row_of_cells(west):
    return Grid(LONLAT, west, 0.05, 0.05, 0.05, 1, 4)


def basins(west=-30.0, **columns):
    """In cells: one basin over 0–1.25, one over 1.25–2.5, and then sea."""
    edges = west + 0.05 * np.array([0, 1.25, 2.5])
    shapes = [box(edges[i], 0, edges[i + 1], 0.05) for i in (0, 1)]
    values = {"pop_ct_usu": [100, 1000], "for_pc_use": [40, 80], "clz_cl_smj": [3, 12]}
    return gpd.GeoDataFrame(values | columns, geometry=shapes, crs=LONLAT)


def values_of(table, path, west=-30.0):
    table.to_file(path)
    context = rasterise([path], row_of_cells(west), BANDS)
    return np.array([context.values[context.bands.index(band), 0] for band in BANDS])


EXPECTED = [[80, 620, 400, np.nan], [40, 70, 40, np.nan], [3, 12, 12, np.nan]]


@pytest.mark.parametrize("name", ["a.gpkg", "a.shp", "a.geojson"])
def test_totals_are_shared_shares_shrink_at_the_coast_and_classes_go_by_area(name, tmp_path):
    np.testing.assert_allclose(values_of(basins(), tmp_path / name), EXPECTED, 1e-5)


def test_another_crs_and_upper_case_columns_change_nothing(tmp_path):
    table = basins().to_crs(3857).rename(columns={band: band.upper() for band in BANDS})
    np.testing.assert_allclose(values_of(table, tmp_path / "a.gpkg"), EXPECTED, 1e-5)


@pytest.mark.parametrize("missing", [-999, -9999, None])
def test_missing_values_add_nothing(missing, tmp_path):
    table = basins(pop_ct_usu=[missing, 1000], for_pc_use=[40, missing], clz_cl_smj=[3, missing])
    expected = [[np.nan, 600, 400, np.nan], [40, 10, np.nan, np.nan], [3, 3, np.nan, np.nan]]
    np.testing.assert_allclose(values_of(table, tmp_path / "a.gpkg"), expected, 1e-5)


def test_basins_given_twice_in_different_crss_count_once(tmp_path):
    paths = [tmp_path / "a.gpkg", tmp_path / "b.gpkg"]
    for path, crs in zip(paths, (4326, 32626), strict=True):
        basins().to_crs(crs).to_file(path)
    once, twice = (rasterise(files, row_of_cells(-30.0), BANDS) for files in (paths[:1], paths))
    np.testing.assert_array_equal(twice.values, once.values)


def test_basins_on_both_sides_of_180_degrees(tmp_path):
    table = basins()
    table.geometry = [box(179.9, 0, 180, 0.05), box(-180, 0, -179.95, 0.05)]
    expected = [[50, 50, 1000, np.nan], [40, 40, 80, np.nan], [3, 3, 12, np.nan]]
    np.testing.assert_allclose(values_of(table, tmp_path / "a.gpkg", 179.9), expected, 1e-5)


def test_an_invalid_polygon_keeps_its_total(tmp_path):
    table = basins()[:1]
    table.geometry = [Polygon([(-30, 0), (-29.8, 0.05), (-29.8, 0), (-30, 0.05)])]
    assert values_of(table, tmp_path / "a.gpkg")[0].sum() == pytest.approx(100)


def test_files_that_would_pass_as_sea_or_as_level_12_are_refused(tmp_path):
    with pytest.raises(InputError, match="No basin"):
        values_of(basins(west=50), tmp_path / "far.gpkg")
    with pytest.raises(InputError, match=r"do not reach all the land.*20\.1[78], 0\.0[23]"):
        values_of(basins(west=20), tmp_path / "short.gpkg", west=20)
    with pytest.raises(InputError, match="no layer of level 12"):
        values_of(basins(), tmp_path / "BasinATLAS_v10_lev06.shp")
    with pytest.raises(InputError, match="no attribute for_pc_use"):
        values_of(basins().drop(columns="for_pc_use"), tmp_path / "plain.gpkg")


def test_real_basins_keep_their_totals(shared, tmp_path):
    table = gpd.read_file(shared / "real/hydro/hybas_na_lev12_v1c.shp")[:60]
    table.assign(pop_ct_usu=table.SUB_AREA, for_pc_use=100).to_file(tmp_path / "a.gpkg")
    west, south, east, north = table.total_bounds
    shape = int((north - south) / 0.05) + 1, int((east - west) / 0.05) + 1
    grid = Grid(LONLAT, west, north, 0.05, 0.05, *shape)
    context = rasterise([tmp_path / "a.gpkg"], grid, (), whole_world=True)
    cover, total = context.values
    assert np.nansum(total) == pytest.approx(table.SUB_AREA.sum(), 1e-5)
    assert np.nanmax(cover) == pytest.approx(100, 1e-3)
