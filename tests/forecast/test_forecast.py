import json
import ssl
import subprocess
import sys
import threading
from datetime import datetime
from pathlib import Path

import geopandas
import numpy as np
import pytest
import rasterio
import rasterio.features
import trustme
import yaml

import gffzarr
from gffzarr.build import build, needs
from gffzarr.errors import GffError, InputError
from gffzarr.forecast import dry_run, forecast
from gffzarr.forecast.outlines import flood_geojson
from gffzarr.forecast.request import ForecastRecipe
from gffzarr.grid import Grid, Window
from gffzarr.labels import Mosaic
from tests.support import climate, providers
from tests.support.web import Site


@pytest.fixture(scope="module")
def run(store, tmp_path_factory):
    path = tmp_path_factory.mktemp("run")
    gffzarr.train(store, path, model="logistic", epochs=3, batch_size=2, learning_rate=0.05)
    return path


def read(path):
    with rasterio.open(path) as file:
        assert file.tags(ns="IMAGE_STRUCTURE")["LAYOUT"] == "COG"
        return file.read(1), file.transform


def test_the_products_agree_and_set_permanent_water_apart(run, recipe, tmp_path):
    out, request = (
        tmp_path / "out",
        {"bbox": recipe["bbox"], "date": "2022-08-17", "sources": recipe},
    )
    assert "20220805" in str(dry_run(run, **request))
    for limit in ("issued", "radar_before"):
        assert "20220724" in str(dry_run(run, **{limit: "2022-08-05"}, **request))
    result = forecast(run, out, threshold=0.3, **request)
    (chance, transform), (classes, _) = read(out / "probability.tif"), read(out / "classes.tif")
    bounds = rasterio.transform.array_bounds(*chance.shape, transform)
    assert bounds == pytest.approx(recipe["bbox"], abs=1e-4)
    lon, lat = np.meshgrid(
        *(getattr(Grid.from_transform("", transform, chance.shape), a) for a in "xy")
    )
    assert ((classes == 1) == (providers.cover(lon, lat) == 80)).mean() > 0.995
    np.testing.assert_array_equal(np.isnan(chance), classes == 1)
    assert ((classes == 2) == (chance > 0.3)).mean() > 0.97
    low = providers.height_above_river(lon, lat) < 3
    assert 1 >= np.nanmean(chance[low]) > np.nanmean(chance[~low]) >= 0
    polygons = geopandas.read_file(out / "flood.geojson")
    burnt = rasterio.features.geometry_mask(polygons.geometry, chance.shape, transform, invert=True)
    np.testing.assert_array_equal(burnt, classes == 2)
    assert polygons.to_crs(6933).area.sum() / 1e6 == pytest.approx(result.flood_km2, rel=0.005)
    record = json.loads((out / "forecast.json").read_text())
    assert record["complete"] and record["inputs"]["s1"]["harmonised_from"] == "gamma0_rtc"
    assert record["backscatter_harmonised_from"] == "gamma0_rtc" and record["kind"] == "hindcast"
    assert all("harmonised from gamma0" in t for t in (str(result), (out / "map.html").read_text()))

    with pytest.raises(InputError, match="overwrite=True"):
        forecast(run, out, **request)
    assert forecast(run, out, overwrite=True, threshold=1 - 1e-9, **request).flood_km2 == 0
    assert geopandas.read_file(out / "flood.geojson").empty
    with pytest.raises(GffError, match="not empty"):
        forecast(run, tmp_path, overwrite=True, **request)


@pytest.fixture
def run_on_the_web(run, s3):
    """The run's https site, and one set of options for both it and the bucket."""
    authority, theirs = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(theirs)
    authority.configure_trust(ours := ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT))
    with Site() as site:
        site.files = {path.name: path.read_bytes() for path in run.iterdir() if path.is_file()}
        site.socket = theirs.wrap_socket(site.socket, server_side=True)
        threading.Thread(target=site.serve_forever, args=(0.01,), daemon=True).start()
        site.faults = {name: [503] for name in site.files}
        yield site.url.replace("http:", "https:"), s3.options | {"ssl": ours}
        site.shutdown()


def test_an_https_run_predicts_into_a_bucket(run, run_on_the_web, store, s3, tmp_path):
    url, options = run_on_the_web
    record = gffzarr.predict(url, store, s3.url, storage_options=options)
    assert record == gffzarr.predict(run, store, tmp_path)
    scored = gffzarr.evaluate(store, s3.url, storage_options=options)
    assert scored == gffzarr.evaluate(store, tmp_path)


def test_a_forecast_in_a_bucket_equals_one_on_disk(run, run_on_the_web, recipe, s3, tmp_path):
    request = {"bbox": recipe["bbox"], "date": "2022-08-17", "sources": recipe}
    forecast(run, tmp_path / "out", **request)
    url, options = run_on_the_web
    result = forecast(
        url, f"{s3.url}/out", store=f"{s3.url}/in", storage_options=options, **request
    )
    assert "from radar of 2022-08-05" in str(result)
    for name in ("probability.tif", "classes.tif", "flood.geojson"):
        assert s3.fs.cat_file(f"{s3.name}/out/{name}") == (tmp_path / "out" / name).read_bytes()


def test_only_ground_with_radar_is_forecast(run, recipe, site, tmp_path):
    site.publish_pass("2022-08-05T16:30", (19.31, 47.21, 19.32, 47.245), margin=0.002)
    recipe["sources"]["s1"] = site.sources()["s1"]
    result = forecast(run, tmp_path / "out", bbox=recipe["bbox"], date="2022-08-17", sources=recipe)
    classes, _ = read(tmp_path / "out/classes.tif")
    assert 0.3 < result.mapped < 0.45
    assert (classes[:, :100] != 255).all() and set(classes[:, 170:].flat) == {1, 255}


def test_conventions_are_not_mixed(run, recipe, event, store_copy, tmp_path):
    recipe["sources"]["s1"]["harmonise"] = False
    with pytest.raises(InputError, match="gamma0_rtc"):
        forecast(run, tmp_path / "out", bbox=recipe["bbox"], date="2022-08-17", sources=recipe)
    assert not event.log
    build(recipe, store_copy)
    with pytest.raises(InputError, match="gamma0_rtc"):
        gffzarr.predict(run, store_copy, tmp_path / "out", split="all", rois=["event"])


def test_scores_are_unchanged_by_a_build(run, recipe, store_copy, tmp_path):
    def scores(name):
        gffzarr.predict(run, store_copy, tmp_path / name)
        return gffzarr.evaluate(store_copy, tmp_path / name)

    before = scores("before")
    build(recipe | {"labels": "auto"}, store_copy)
    after = scores("after")
    assert all(after[key] == before[key] for key in ("overall", "coastal", "inland"))


def test_polygons_are_whole_across_shards_and_cut_at_180(tmp_path):
    classes = Mosaic(Grid("EPSG:4326", 179.7, 0, 1e-4, 1e-4, 224, 3360))
    for col in (1568, 1792, 2912):
        classes.put(Window(0, col), np.full((224, 224), 2, np.uint8))
    shards = [Window(0, 0, 224, 1792), Window(0, 1792, 224, 1568)]
    pieces = [(shard, classes.read(shard)) for shard in shards]
    (tmp_path / "flood.geojson").write_bytes(flood_geojson(classes.grid, pieces, {}))
    joined, cut = geopandas.read_file(tmp_path / "flood.geojson").geometry
    assert joined.geom_type == "Polygon" and joined.area == pytest.approx(2 * 0.0224**2)
    assert cut.bounds[::2] == (-180, 180) and cut.area == pytest.approx(0.0224**2)


def test_a_model_of_the_release_sample_forecasts_past_the_reanalysis(
    sample_store, recipe, tmp_path, monkeypatch
):
    small = Path(__file__).parents[2] / "train/utae-small.yaml"
    gffzarr.train(sample_store, tmp_path / "run", small, epochs=1)
    monkeypatch.setenv("CDSAPI_KEY", climate.KEY)
    box = (19.31, 47.21, 19.33, 47.23)
    with climate.climate_service() as service:
        service.publish_basins((18, 46, 21, 49))
        service.until = np.datetime64("2022-08-13T00")
        sources = {"sources": recipe["sources"] | service.settings(), "cache": "cache"}
        (tmp_path / "sources.yaml").write_text(yaml.safe_dump(sources))
        request = {"bbox": box, "date": "2022-08-17", "sources": tmp_path / "sources.yaml"}
        with pytest.raises(GffError, match="2022-08-13"):
            forecast(tmp_path / "run", tmp_path / "out", **request)
        assert not list(tmp_path.glob("out/[!.]*"))

        climate.write_forecast(tmp_path / "ifs.nc", (18, 46, 21, 49), "2022-08-13", 6)
        for name in ("era5", "era5_land"):
            sources["sources"][name]["forecast_files"] = "ifs.nc"
        (tmp_path / "sources.yaml").write_text(yaml.safe_dump(sources))
        options = ["--bbox", ",".join(map(str, box)), "--date", "2022-08-17"]
        command = [sys.executable, "-m", "gffzarr", "forecast", "run", "out", *options]
        done = subprocess.run(
            [*command, "--sources", "sources.yaml"], cwd=tmp_path, capture_output=True, text=True
        )
    assert done.returncode == 0 and "covers 100%" in done.stdout, done.stderr
    assert "dummy-" not in done.stdout + done.stderr + (tmp_path / "out/forecast.json").read_text()
    chance, _ = read(tmp_path / "out/probability.tif")
    assert 0 <= np.nanmin(chance) < np.nanmax(chance) <= 1


def test_kept_inputs_replace_only_those_of_a_forecast(run, recipe, tmp_path):
    store = tmp_path / "store"
    labelled = build(recipe | {"id": None, "labels": "auto"}, store).roi
    request = {"bbox": recipe["bbox"], "date": "2022-08-17", "sources": recipe, "store": store}
    forecast(run, tmp_path / "out", overwrite=True, **request)
    assert "floodmap" in gffzarr.open(store).reader(labelled.id).layers
    with pytest.raises(GffError, match="overwrite=True"):
        forecast(run, tmp_path / "earlier", issued="2022-08-05", **request)


def test_a_failed_forecast_with_its_inputs_inside_out_can_be_rerun(run, recipe, event, tmp_path):
    out = tmp_path / "out"
    request = {"bbox": recipe["bbox"], "date": "2022-08-17", "sources": recipe, "store": out / "in"}
    with pytest.raises(InputError, match="No Sentinel-1 pass"):
        forecast(run, out, issued="2022-07-01", **request)
    assert forecast(run, out, **request).mapped == 1


def test_kept_weather_goes_stale_only_while_it_is_live(recipe, monkeypatch):
    def digests(hours):
        class Later(datetime):
            @classmethod
            def now(cls, zone):
                return datetime(2022, 8, 17, hours, tzinfo=zone)

        monkeypatch.setattr(needs, "datetime", Later)
        choices = [{"date": "2022-08-17"}, {"date": "2022-07-01"}]
        choices.append({"date": "2022-08-17", "issued": "2022-08-17"})
        recipes = [ForecastRecipe.load({"bbox": recipe["bbox"]} | one) for one in choices]
        return np.array([needs.fingerprint(one, "era5", {}) for one in recipes])

    assert (digests(1) == digests(13)).tolist() == [False, True, True]
