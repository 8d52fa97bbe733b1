"""`assess`, on an invented forecast whose errors are known."""

import json
import zipfile
from dataclasses import replace

import geopandas
import numpy as np
import pytest
import rasterio
import shapely
from rasterio.warp import reproject, transform_bounds
from typer.testing import CliRunner

from gffzarr.cli import app
from gffzarr.errors import GffError, InputError
from gffzarr.forecast import assess, ground
from gffzarr.grid import LONLAT, Grid
from gffzarr.io import Storage
from gffzarr.labels import Mosaic
from gffzarr.labels.outputs import FolderOutput
from gffzarr.store import RecordFile

GRID = Grid(LONLAT, 19.3, 47.2, 1e-4, 1e-4, 250, 301)
DAYS = ["2022-08-17", "2022-08-18"]
# The flood of `forecast` against that of `flood`, without the river and the last ten rows.
COUNTS = [[131 * 240, 40 * 240], [20 * 240, 100 * 240]]


def write(path, values, grid=GRID, nodata=255):
    path.parent.mkdir(parents=True, exist_ok=True)
    place = {"crs": grid.crs, "transform": rasterio.Affine(*grid.transform), "nodata": nodata}
    with rasterio.open(
        path, "w", "GTiff", *values.shape[::-1], 1, dtype=values.dtype, **place
    ) as f:
        f.write(values, 1)
    return path


def flood(first=80, last=200):
    """A flood between two columns, with a river in it."""
    classes = np.zeros(GRID.shape, np.uint8)
    classes[:, first : last + 10] = 2
    classes[:, 150:160] = 1
    return classes


def write_maps(folder, first, last, grid=GRID):
    classes = flood(first, last)
    classes[240:] = 255
    chances = np.select([classes == 2, classes == 0], [0.8, 0.1], np.nan).astype(np.float32)
    write(folder / "classes.tif", classes, grid)
    write(folder / "probability.tif", chances, grid, np.nan)


def write_forecast(folder, grid=GRID):
    """As version 0.1 recorded one."""
    write_maps(folder, 100, 240, grid)
    RecordFile("forecast").write(Storage(folder), {"date": DAYS[0], "complete": True})
    return folder


@pytest.fixture
def forecast(tmp_path):
    return write_forecast(tmp_path / "forecast")


def polygons(path, first, last, crs=LONLAT, grid=GRID):
    (west, north), (east, south) = grid.xy(-5, first), grid.xy(300, last)
    box = shapely.segmentize(shapely.box(west, south, east, north), 1e-3)
    geopandas.GeoSeries([box], crs=LONLAT).to_crs(crs).to_file(path)
    return path


def test_scores_of_a_worked_example_in_any_shards(forecast, tmp_path, monkeypatch):
    monkeypatch.setattr(ground, "SHARD", 224)
    observed = write(tmp_path / "seen.tif", flood())
    result = CliRunner().invoke(app, ["assess", str(forecast), str(observed), "--json"])
    found = json.loads(result.stdout)
    assert found["counts"] == COUNTS and found["day"] == DAYS[0]
    brier = (131 * 0.01 + 40 * 0.64 + 20 * 0.81 + 100 * 0.04) / 291
    assert [found[key] for key in ("iou", "precision", "recall", "bias", "brier")] == pytest.approx(
        [100 / 160, 100 / 140, 100 / 120, 140 / 120, brier]
    )
    assert found["left_out"] == {"no_forecast": 3010, "unobserved": 0, "permanent_water": 2400}
    assert found["flood_without_forecast"] == 1200
    with rasterio.open(found["files"][1]) as file:
        assert file.read(1)[0, [0, 220, 90, 120, 155]].tolist() == [0, 1, 2, 3, 4]
        assert np.bincount(file.read(1).ravel())[:4].reshape(2, 2).tolist() == COUNTS
    assert (forecast / "assessment" / DAYS[0] / "map.png").read_bytes().startswith(b"\x89PNG")


def as_labels(folder):
    mosaic, padded = Mosaic(GRID), np.pad(flood(), (0, 224), constant_values=255)
    for tile in GRID.extent.blocks():
        mosaic.put(tile, padded[tile.slices].copy())
    FolderOutput(Storage(folder / "labels"), False, {}).write({"floodmap": mosaic}, {}, b"row\n")
    return folder / "labels"


def as_fine_utm_mask(folder):
    west, south, east, north = transform_bounds(LONLAT, "EPSG:32634", *GRID.bounds)
    shape = int((north - south) / 2) + 20, int((east - west) / 2) + 20
    grid, mask = Grid("EPSG:32634", west - 10, north + 10, 2, 2, *shape), np.zeros(shape, np.uint8)
    reproject(
        np.uint8(flood() > 0),
        mask,
        src_crs=LONLAT,
        src_transform=rasterio.Affine(*GRID.transform),
        dst_crs=grid.crs,
        dst_transform=rasterio.Affine(*grid.transform),
    )
    return write(folder / "utm.TIF", mask, grid)


@pytest.mark.parametrize(
    "saved",
    [
        as_labels,
        as_fine_utm_mask,
        lambda folder: polygons(folder / "flood.gpkg", 80, 210, "EPSG:3035"),
    ],
)
def test_the_same_flood_scores_the_same_however_it_is_given(forecast, tmp_path, saved):
    assert assess(forecast, saved(tmp_path))["counts"] == COUNTS


def test_unobserved_ground_and_observed_lakes_are_left_out(forecast, tmp_path):
    classes = flood()
    classes[:, :10], classes[:, 220:230] = 255, 1
    result = assess(forecast, write(tmp_path / "part.tif", classes[:, :291]))
    assert result["counts"] == [[111 * 240, 30 * 240], COUNTS[1]]
    assert result["left_out"]["unobserved"] == 20 * 240


def test_a_delivery_with_layers_is_dry_only_where_it_was_surveyed(forecast, tmp_path):
    with zipfile.ZipFile(tmp_path / "delivery.zip", "w") as archive:
        for name, columns in (("observedEventA", (80, 210)), ("areaOfInterestA", (50, 230))):
            archive.write(polygons(tmp_path / f"{name}.geojson", *columns), f"v1/{name}.geojson")
    with pytest.raises(InputError, match=r"observedEventA.*`layer=`"):
        assess(forecast, tmp_path / "delivery.zip")
    found = assess(forecast, tmp_path / "delivery.zip", layer="observed", mapped_layer="areaOf")
    assert found["counts"] == [[30 * 240, 20 * 240], COUNTS[1]]


def test_a_forecast_across_the_antimeridian_meets_polygons_beyond_it(tmp_path):
    grid = replace(GRID, west=179.995)
    observed = polygons(tmp_path / "flood.geojson", 80, 210, grid=replace(GRID, west=-180.005))
    assert assess(write_forecast(tmp_path / "forecast", grid), observed)["counts"] == COUNTS


def test_a_day_is_chosen_or_the_peak_is_scored_beside_every_day(tmp_path):
    folder, days = tmp_path / "forecast", []
    for day, columns in zip(DAYS, [(100, 240), (80, 200)], strict=True):
        write_maps(folder / "days" / day, *columns)
        days.append({"date": day, **{k: f"days/{day}/{k}.tif" for k in ("classes", "probability")}})
    write_maps(folder, 80, 240)
    record = {"date": DAYS[0], "days": days, "kind": "hindcast", "invented": True, "complete": True}
    RecordFile("forecast").write(Storage(folder), record)
    observed = write(tmp_path / "seen.tif", flood())
    peak = assess(folder, observed)
    assert (peak["day"], peak["recall"], peak["iou"]) == ("peak", 1, 120 / 160)
    assert [score["iou"] for score in peak["by_day"].values()] == [100 / 160, 1]
    assert "hindcast's peak" in str(peak) and "invented" in str(peak)
    assert assess(folder, observed, day=DAYS[1])["iou"] == 1
    with pytest.raises(InputError, match=f"no day 2022-08-19.*{DAYS[0]}, {DAYS[1]}"):
        assess(folder, observed, day="2022-08-19")


def test_values_that_are_not_plain_are_refused_until_they_are_named(forecast, tmp_path):
    for value in (3, 255):
        path = write(tmp_path / "seen.tif", np.uint8(value) * (flood() > 0), nodata=None)
        with pytest.raises(InputError, match=f"holds 0, {value}.*`classes=`"):
            assess(forecast, path)
    named = ["assess", str(forecast), str(path), "--classes", "0=background,255=flood"]
    assert "0.625" in CliRunner().invoke(app, named).stdout


def test_a_nodata_of_zero_is_dry_only_if_the_user_says_so(forecast, tmp_path):
    path = write(tmp_path / "seen.tif", np.uint8(flood() > 0), nodata=0)
    with pytest.raises(InputError, match=r"declares 0 as nodata.*`classes=`"):
        assess(forecast, path)
    assert assess(forecast, path, classes={0: "background", 1: "flood"})["counts"] == COUNTS


def test_what_cannot_be_assessed_is_refused_and_nothing_is_written(forecast, tmp_path):
    far = replace(GRID, west=25.0)
    observed = write(tmp_path / "seen.tif", flood())
    for arguments, options, cause in (
        ((tmp_path, observed), {}, "no forecast.json"),
        ((forecast, tmp_path / "lost.tif"), {}, "lost.tif"),
        ((forecast, write(tmp_path / "far.tif", flood(), far)), {}, "observed no land"),
        ((forecast, polygons(tmp_path / "far.geojson", 0, 9, grid=far)), {}, "lies outside"),
        ((forecast, observed), {"classes": {2: "flod"}}, "Did you mean 'flood'"),
        ((forecast, observed), {"out": tmp_path}, "not empty"),
    ):
        with pytest.raises(GffError, match=cause):
            assess(*arguments, **options)
    assert not list(tmp_path.rglob("*.png"))


def test_a_forecast_and_its_observation_may_be_in_a_bucket(forecast, tmp_path, s3):
    polygons(forecast / "seen.geojson", 80, 210)
    bucket = Storage(s3.url, s3.options)
    bucket.write_many({path.name: path.read_bytes() for path in forecast.iterdir()})
    result = assess(s3.url, f"{s3.url}/seen.geojson", storage_options=s3.options)
    assert result["counts"] == COUNTS and bucket.exists(f"assessment/{DAYS[0]}/map.png")
