import numpy as np
import pyproj
import pytest
import shapely

import gffzarr
from gffzarr.errors import InputError
from gffzarr.geo import lonlat_bounds
from gffzarr.store.footprints import tile_boxes


def test_the_index_gives_the_tiles_bounds_in_both_projections(store):
    assert set(store.roi_table["crs"]) == {"EPSG:4326", "EPSG:3857"}
    for roi, boxes in tile_boxes(store, store.roi_table.index):
        rowcols = store.tiles.query("roi == @roi")[["row", "col"]].to_numpy()
        np.testing.assert_allclose(
            boxes, lonlat_bounds(store.reader(roi).roi.grid, rowcols), 0, 1e-9
        )


def test_events_have_geodesic_areas_and_the_rain_over_their_tiles(store):
    events, earth = store.events(days=5), pyproj.Geod(ellps="WGS84")
    for roi, boxes in tile_boxes(store, events.index):
        tiles, event = store.tiles.query("roi == @roi"), events.loc[roi]
        km2 = np.array([earth.geometry_area_perimeter(shapely.box(*b))[0] / 1e6 for b in boxes])
        assert event.flooded_km2 == pytest.approx((km2 * tiles.n_flooded).sum() / 224**2, 1e-5)
        assert event.geometry.area == pytest.approx(shapely.area(shapely.box(*boxes.T)).sum(), 1e-4)
        rain = store.cube(roi)["era5"].total_precipitation[-5:].load().sum("time")
        points = tiles.to_xarray()
        expected = 1000 * float(rain.interp(latitude=points.lat, longitude=points.lon).mean())
        assert event.rain_mm == pytest.approx(expected, 1e-4)
    assert (events.flooded_km2 + events.permanent_water_km2 < events.mapped_km2).all()


def test_rain_is_unknown_without_era5(store, tmp_path):
    gffzarr.copy(store, tmp_path, layers=[])
    assert gffzarr.open(tmp_path).events()["rain_mm"].isna().all()
    with pytest.raises(InputError, match="days is"):
        store.events(days=0)
