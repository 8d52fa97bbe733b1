import json
import logging
import subprocess
import sys

import geopandas
import numpy as np
import pandas as pd
import pytest
import rasterio
import rioxarray  # noqa: F401
import shapely
import xarray as xr
import yaml
from rasterio.merge import merge
from scipy.ndimage import map_coordinates

import gffzarr
from gffzarr.build import Recipe, build, dry_run
from gffzarr.errors import GffError, InputError, StoreError
from tests.support import climate, providers
from tests.support.providers import dem_key, write_raster

DEM = dem_key(19, 47)
RADAR = "rtc/S1A_IW_GRDH_1SDV_20220805T163000_rtc/vv.tif"


def built(recipe, store, **changes):
    roi = build(recipe | changes, store).roi
    fine = gffzarr.open(store).cube(roi.id)["fine"].to_dataset().load()
    return fine, *np.meshgrid(fine.x, fine.y)


def iou(a, b):
    return (a & b).sum() / (a | b).sum()


def test_every_layer_arrives_through_faults_and_no_secret_is_kept(
    recipe, event, store_copy, monkeypatch, caplog
):
    caplog.set_level(logging.DEBUG, "urllib3.connectionpool")
    caplog.set_level(logging.DEBUG, "rasterio")
    monkeypatch.setenv("CDSAPI_KEY", climate.KEY)
    before = gffzarr.open(store_copy)
    event.faults |= {
        "api/stac/v1/search": [429, ("cut", 40), None, 503],
        "api/sas/v1/token/sentinel-1-rtc": [429],
        RADAR: [None, ("cut", 1000), 429, 403],
        DEM: [500, None, ("cut", 10)],
    }
    layers = [*gffzarr.schema.DEFAULT_INPUTS, "worldcover", "jrc_water", "glofas"]
    with climate.climate_service() as service:
        service.publish_basins((18, 46, 21, 49))
        recipe["sources"] |= service.settings()
        fine, lon, lat = built(recipe, store_copy, layers=layers, labels="auto", days=2)
    assert not any(event.faults.values())
    assert np.abs(fine.dem - providers.elevation(lon, lat)).max() < 0.2
    assert np.abs(fine.hand - providers.height_above_river(lon, lat)).max() < 0.2
    assert (fine.worldcover == providers.cover(lon, lat)).mean() > 0.995
    assert iou(fine.jrc_water == 3, fine.worldcover == 80) > 0.85
    assert iou(fine.floodmap.isin([1, 2]), providers.flooded(lon, lat, 0.005)) > 0.95
    assert fine.s1.notnull().all() and fine.s1.harmonised_from == "gamma0_rtc"

    after = gffzarr.open(store_copy)
    row = after.roi_table.loc["event"]
    assert (row.origin, row.partition, row.label_source, row.lead_days) == (
        "built",
        -1,
        "model",
        12,
    )
    assert row.backscatter == before.roi_table["backscatter"].iloc[0]
    assert after.cube("event").attrs["backscatter_harmonised_from"] == "gamma0_rtc"
    context = xr.open_zarr(store_copy / row.path, group="dem_context").dem_context
    near = context.sel(latitude=[47.275, 47.225], longitude=[19.275, 19.325], method="nearest")
    expected = providers.elevation(*np.meshgrid(near.longitude, near.latitude))
    np.testing.assert_allclose(near, expected, atol=0.501)
    assert context.isel(latitude=0, longitude=0).isnull()
    tiles = after.tiles.query("roi == 'event'")
    batch = next(iter(gffzarr.loader(after, 0, "all", tiles=tiles, inputs=layers[:7], days=2)))
    assert all(batch[name].isfinite().all() for name in layers[:6])

    for fold in range(5):
        pd.testing.assert_frame_equal(before.statistics(fold), after.statistics(fold))
        for split in ("train", "val", "test"):
            old, new = (s.select(fold, split).reset_index(drop=True) for s in (before, after))
            pd.testing.assert_frame_equal(old, new)
    assert "rtc/" in caplog.text and providers.SECRET not in caplog.text
    for folder in (store_copy, recipe["cache"]):
        for path in (path for path in folder.rglob("*") if path.is_file()):
            assert b"dummy-" not in path.read_bytes() + bytes(path), path


@pytest.mark.parametrize(
    "lon, lat",
    [(0, 0), (180, -17), (-180, 66), (11, 50), (-70, -50), (-118, 34)],
    ids=["equator and 0", "180", "180 north", "50N", "50S", "a corner"],
)
def test_areas_across_tile_corners_are_right(site, tmp_path, lon, lat):
    bounds = lon - 0.011, lat - 0.009, lon + 0.009, lat + 0.011
    site.publish_static(bounds, margin=0.003, dem_margin=0.03)
    site.publish_pass("2022-08-05T16:30", bounds, reach=0.012, looks=None, margin=0.003)
    west, east = ((edge + 180) % 360 - 180 for edge in bounds[::2])
    recipe = {
        "id": "corner",
        "bbox": [west, bounds[1], east, bounds[3]],
        "date": "2022-08-17",
        "layers": ["s1", "dem", "hand", "worldcover", "jrc_water", "dem_context"],
        "sources": site.sources(),
        "cache": tmp_path / "cache",
    }
    fine, x, y = built(recipe, tmp_path / "store")
    assert fine.dem.shape == (224, 224) and (np.diff(fine.x) > 0).all()
    assert np.abs(fine.dem.values - providers.elevation(x, y)).max() < 0.15
    assert np.abs(fine.hand.values - providers.height_above_river(x, y)).max() < 0.2
    assert (fine.worldcover == 40).all() and (fine.jrc_water == 1).all()
    assert fine.s1.notnull().all()
    assert iou(fine.s1[0] < 0.03, providers.flooded(x, y, 0.012)) > 0.9
    context = gffzarr.open(tmp_path / "store").cube("corner")["dem_context"].dem_context.load()
    middle = west + 0.011
    cells = context.sel(latitude=slice(lat + 0.03, lat - 0.03))
    cells = cells.isel(longitude=np.abs((cells.longitude - middle + 180) % 360 - 180) < 0.03)
    assert cells.shape == (2, 2)
    expected = providers.elevation(*np.meshgrid(cells.longitude, cells.latitude))
    np.testing.assert_allclose(cells, expected, atol=0.501)


@pytest.mark.parametrize("path", [DEM, RADAR])
@pytest.mark.parametrize(
    "faults",
    [[403] * 2, [503] * 9999, [None, *[("cut", 99)] * 9999], [None, 404]],
    ids=["refused", "down", "cut", "gone midway"],
)
def test_a_failed_request_never_becomes_nodata(recipe, event, tmp_path, path, faults, policy):
    policy.patience = 0.3
    recipe["layers"] = ["dem" if path == DEM else "s1"]
    event.faults[path] = list(faults)
    with pytest.raises(GffError, match=path) as caught:
        build(recipe, tmp_path / "store")
    assert providers.SECRET not in str(caught.value)
    assert gffzarr.open(tmp_path / "store").roi_table.empty
    event.faults.clear()
    fine, *_ = built(recipe, tmp_path / "store")
    assert fine[recipe["layers"][0]].notnull().all()


def test_a_missing_tile_is_sea_and_withheld_land_comes_from_glo90(site, tmp_path, caplog):
    bounds = 46.99, 40.49, 47.01, 40.51
    recipe = {"bbox": bounds, "date": "2022-08-17", "layers": ["dem", "hand"]}
    recipe |= {"sources": site.sources(), "cache": tmp_path / "cache"}
    with pytest.raises(InputError, match=r"N40_00_E047.*though that is land"):
        build(recipe, tmp_path / "store")
    site.publish_dem(bounds, bucket="dem90")
    fine, lon, lat = built(recipe, tmp_path / "store")
    assert np.abs(fine.dem.values - providers.elevation(lon, lat)).max() < 1
    assert "E047" in fine.dem.replaced_by_glo90 and fine.hand.isnull().all()
    assert "hand is nodata on land" in caplog.text

    bounds = -30.01, 30.49, -29.99, 30.51
    site.publish_dem(bounds)
    (site.folder / dem_key(-30, 30)).unlink()
    fine, lon, _ = built(recipe, tmp_path / "store", bbox=bounds, layers=["dem"])
    np.testing.assert_array_equal(fine.dem.isnull(), lon > -30 - 0.5 / 3600)
    assert "W030" in fine.dem.absent_tiles


def test_a_rerun_adds_layers_and_blocks_are_fetched_once(recipe, event, tmp_path):
    store = tmp_path / "store"
    assert build(recipe | {"layers": ["s1"]}, store).written == ("s1",)
    assert build(recipe, store).written == ("dem", "hand", "worldcover")
    assert build(recipe, store).written == ()
    for kept in recipe["cache"].rglob("*-0"):
        kept.write_bytes(kept.read_bytes()[:-9] + b"corrupted")
    event.log.clear()
    again, *_ = built(recipe, tmp_path / "other")
    assert all(span.startswith("bytes=0-") for _, span in event.log if span)
    xr.testing.assert_identical(again, built(recipe, store)[0])
    with pytest.raises(GffError, match="replace=True"):
        build(recipe | {"date": "2022-08-18"}, store)


def test_an_area_of_several_shards_is_right_in_a_bucket(site, s3, tmp_path):
    bbox = 19.31, 47.21, 19.49, 47.39
    site.publish_dem(bbox)
    recipe = {"bbox": bbox, "date": "2022-08-17", "layers": ["dem"], "cache": tmp_path}
    roi = build(recipe | {"sources": site.sources()}, s3.url, storage_options=s3.options).roi
    dem = gffzarr.open(s3.url, s3.options).cube(roi.id)["fine"].dem
    assert min(dem.shape) > 1792
    np.testing.assert_allclose(dem, providers.elevation(*np.meshgrid(dem.x, dem.y)), atol=0.05)


def test_the_release_is_never_replaced(recipe, store_copy, store):
    with pytest.raises(InputError, match="ROI of the release"):
        build(recipe | {"id": store.roi_table.index[0]}, store_copy, replace=True)


def test_the_pass_with_the_largest_flood_gives_the_labels(recipe, tmp_path):
    recipe |= {"date": None, "end": "2022-08-31", "labels": "auto", "layers": ["s1"]}
    roi = build(recipe, tmp_path / "store").roi
    assert (str(roi.pre_date), str(roi.post_date)) == ("2022-08-05 16:30:00", "2022-08-17 16:30:00")
    assert build(recipe | {"layers": ["s1", "dem"]}, tmp_path / "store").written == ("dem",)
    with pytest.raises(InputError, match="pass on 2022-08-18"):
        build(recipe | {"end": None, "date": "2022-08-18"}, tmp_path / "other")


def test_rivers_choose_the_tiles_and_later_layers_follow(site, tmp_path):
    bbox = 19.31, 47.21, 19.45, 47.23
    site.publish_static(bbox, margin=0.003, dem_margin=0.003)
    for day in ("07-24", "08-05", "08-17"):
        site.publish_pass(f"2022-{day}T16:30", bbox, margin=0.003)
    for name, lon in (("europe", 19.315), ("elsewhere", 100)):
        line = shapely.LineString([(lon, 47.2), (lon, 47.3)])
        rivers = geopandas.GeoDataFrame({"riv_tc_usu": [600]}, geometry=[line], crs=4326)
        rivers.to_file(tmp_path / f"rivers-{name}.shp")
    sources = site.sources() | {"rivers": {"files": tmp_path / "rivers-*.shp"}}
    recipe = {"bbox": bbox, "date": "2022-08-17", "onset": "2022-08-10", "labels": "auto"}
    recipe |= {"layers": ["s1"], "cache": tmp_path / "cache", "sources": sources}
    assert "rivers-europe.shp" in str(dry_run(recipe))
    assert build(recipe, tmp_path / "store").tiles == 3
    fine, *_ = built(recipe, tmp_path / "store", layers=["s1", "dem"])
    assert fine.dem.shape == (224, 7 * 224)
    for mapped in (fine.dem.notnull(), fine.s1.notnull()[0], fine.floodmap != 255):
        assert mapped[:, : 3 * 224].all() and not mapped[:, 3 * 224 :].any()
    with pytest.raises(StoreError, match="another floodmap"):
        build(recipe | {"sources": site.sources()}, tmp_path / "store")


def mask(path, values, nodata=None):
    transform = rasterio.Affine(1e-4, 0, 19.3, 0, -1e-4, 47.25)
    part = 19.3, 47.2, 19.34, 47.25
    return write_raster(path, 4326, transform, (500, 400), "int16", nodata, part, values, 256)


def test_labels_from_a_raster_need_their_meaning(recipe, tmp_path):
    path = mask(tmp_path / "flood.tif", providers.flooded, nodata=0)
    recipe |= {"layers": ["dem"], "labels": {"raster": path}}
    with pytest.raises(InputError, match=r"labels\.classes"):
        build(recipe, tmp_path / "store")
    recipe["labels"]["classes"] = {0: "background", 1: "flood"}
    fine, lon, lat = built(recipe, tmp_path / "store")
    expected = np.where(providers.cover(lon, lat) == 80, 1, 2 * providers.flooded(lon, lat))
    assert (fine.floodmap == np.where(lon < 19.34, expected, 255)).mean() > 0.99

    mask(path, lambda lon, lat: np.where(lat > 47.23, 3, 2 * providers.flooded(lon, lat)))
    recipe["labels"] = {"raster": path}
    with pytest.raises(StoreError, match="another floodmap"):
        build(recipe, tmp_path / "store")
    assert build(recipe, tmp_path / "store", replace=True).roi.label_source == "user"
    assert set(np.unique(built(recipe, tmp_path / "store")[0].floodmap)) == {0, 2, 255}


def test_labels_and_the_area_from_polygons(recipe, tmp_path):
    flood = geopandas.GeoSeries([shapely.box(19.32, 47.23, 19.33, 47.24)], crs=4326)
    flood.to_crs(32634).to_file(tmp_path / "flood.gpkg")
    outline = shapely.Polygon([(19.31, 47.245), (19.345, 47.245), (19.31, 47.21)])
    geopandas.GeoSeries([outline], crs=4326).to_file(tmp_path / "area.shp")
    recipe |= {"bbox": None, "area": tmp_path / "area.shp", "layers": ["dem"]}
    fine, lon, lat = built(recipe, tmp_path / "store", labels={"polygons": tmp_path / "flood.gpkg"})
    assert len(gffzarr.open(tmp_path / "store").tiles) == 3
    expected = np.where(
        providers.cover(lon, lat) == 80, 1, 2 * shapely.contains_xy(flood[0], lon, lat)
    )
    expected[~shapely.contains_xy(outline, lon, lat)] = 255
    assert (fine.floodmap == expected).mean() > 0.998


def test_local_files_give_what_the_providers_do(recipe, event, tmp_path):
    remote, *_ = built(recipe, tmp_path / "remote")
    for band, name in enumerate(("VV", "VH")):
        (10 * np.log10(remote.s1[band])).rio.to_raster(tmp_path / f"x_{name}.tif")
    recipe["sources"] = {
        "s1": {"files": tmp_path / "x_V*", "date": "2022-08-05", "convention": "sigma0_lee_sigma"},
        "dem": {"files": event.folder / "dem/*/*.tif"},
        **{name: {"files": event.folder / name} for name in ("hand", "worldcover")},
    }  # fmt: skip
    event.log.clear()
    local, *_ = built(recipe, tmp_path / "local")
    xr.testing.assert_allclose(local, remote)
    assert not event.log and "harmonised_from" not in local.s1.attrs
    with pytest.raises(InputError, match="do not reach"):
        build(recipe | {"layers": ["dem"], "bbox": [21, 47, 21.1, 47.1]}, tmp_path / "far")


def test_real_tiles_give_their_own_values(shared, tmp_path):
    real = shared / "real"
    recipe = {"bbox": [-118.02, 33.98, -117.98, 34.02], "date": "2022-08-17", "layers": ["dem"]}
    fine, lon, lat = built(recipe, tmp_path / "a", sources={"dem": {"files": real / "dem"}})
    [mosaic], transform = merge(sorted((real / "dem").glob("*.tif")))
    cols, rows = (lon - transform.c) / transform.a, (lat - transform.f) / transform.e
    expected = map_coordinates(mosaic, [rows - 0.5, cols - 0.5], order=1)
    assert np.abs(fine.dem.values - expected).max() < 0.7
    assert np.abs(fine.dem.values - expected).mean() < 0.06

    with providers.provider_site(real) as site:
        recipe |= {
            "bbox": [6.72, 0.32, 7.1, 0.34],
            "layers": ["worldcover"],
            "cache": tmp_path / "c",
        }
        fine, lon, lat = built(recipe, tmp_path / "b", sources=site.sources())
    with rasterio.open(next((real / "worldcover").glob("*.tif"))) as file:
        expected = np.concatenate(list(file.sample(zip(lon[99], lat[99], strict=True))))
    assert {0, 50, 80} <= set(expected) and (fine.worldcover[99] == expected).all()
    assert site.sent < 1.7e6


def test_a_dry_run_lists_and_neither_downloads_nor_writes(recipe, event, tmp_path, monkeypatch):
    monkeypatch.delenv("CDSAPI_KEY", raising=False)
    monkeypatch.setenv("HOME", str(tmp_path))
    recipe["layers"] += ["era5"]
    recipe["sources"]["era5"] = {"url": f"{event.url}/cds"}
    path, store = tmp_path / "recipe.yaml", tmp_path / "store"
    path.write_text(Recipe.load(recipe).to_yaml())
    command = [sys.executable, "-m", "gffzarr", "build", path, store, "--dry-run"]
    text = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert text.strip() == str(dry_run(recipe))
    assert DEM in text and "20220805T163025" in text and "CDSAPI_KEY" in text.split("Lacking")[1]
    with pytest.raises(InputError, match="CDSAPI_KEY"):
        build(recipe, store)
    assert {asked for asked, _ in event.log} == {"api/stac/v1/search"} and not store.exists()
    assert json.dumps(yaml.safe_load(path.read_text())["date"]) == '"2022-08-17"'


def test_a_cluster_builds_the_same_cube(recipe, tmp_path):
    from distributed import Client

    recipe["labels"] = "auto"
    alone, *_ = built(recipe, tmp_path / "alone")
    with Client(n_workers=1, threads_per_worker=2, host="127.0.0.1", dashboard_address=None):
        build(recipe | {"cache": tmp_path / "other"}, tmp_path / "cluster")
    xr.testing.assert_identical(alone, built(recipe, tmp_path / "cluster")[0])


def test_labels_are_not_kept_for_other_days_another_area_or_other_inputs(recipe, event, tmp_path):
    recipe |= {"date": None, "end": "2022-08-20", "labels": "auto", "layers": ["s1"]}
    build(recipe, tmp_path / "store")
    for change in (
        {"end": "2022-08-31"},
        {"end": None, "date": "2022-08-29"},
        {"bbox": (19.31, 47.215, 19.34, 47.245)},
        {"sources": recipe["sources"] | {"hand": {"files": event.folder / "hand"}}},
    ):
        with pytest.raises(StoreError, match="another floodmap"):
            build(recipe | change, tmp_path / "store")


def test_zeros_beyond_the_swath_in_a_file_are_no_radar(recipe, tmp_path):
    remote, *_ = built(recipe, tmp_path / "remote", layers=["s1"])
    remote.s1.where(remote.x > 19.32, 0).rio.to_raster(tmp_path / "scene.tif")
    own = {"files": tmp_path / "scene.tif", "date": "2022-08-05", "convention": "sigma0"}
    local, lon, _ = built(recipe, tmp_path / "local", layers=["s1"], sources={"s1": own})
    assert (local.s1.isnull() == (lon <= 19.32)).all()
