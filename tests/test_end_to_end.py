"""The README's commands, from a release to a score, with the store in a bucket."""

import json

import numpy as np
import pytest
import rasterio
import xarray as xr

import gffzarr
from gffzarr.demo.world import invent_around
from gffzarr.geo.raster import grid_of
from tests.support import releases, web


def run(*arguments):
    result = releases.cli(*arguments)
    assert result.returncode == 0, result.stderr
    return result.stdout


def test_the_sample_and_a_real_radar_chip_go_from_ingest_to_a_score(
    shared, s3, tmp_path, monkeypatch
):
    with (
        rasterio.open(shared / "real/s1/Spain_7370579_S1Hand.tif") as radar,
        rasterio.open(shared / "real/s1/Spain_7370579_LabelHand.tif") as labels,
    ):
        linear, water = 10 ** (radar.read() / 10), labels.read(1)
        chip = invent_around(tmp_path / "chip", linear, 2 * water, grid_of(radar), partition=0)
    monkeypatch.setenv("AWS_ENDPOINT_URL", s3.endpoint)
    store, trained, forecasts = (f"{s3.url}/{name}" for name in ("gff", "run", "forecasts"))
    run("ingest", shared / "release-sample", store)
    run("ingest", tmp_path / "chip", store)
    assert "6 ROIs, 24 tiles" in run("info", store)
    small = ("--epochs", 1, "--set", "sizes.width=8", "--set", "sizes.context_width=8")
    run("train", store, trained, *small)
    run("predict", trained, store, forecasts)
    scores = json.loads(run("evaluate", store, forecasts, "--json"))
    assert chip in scores["scored"]["rois"] and scores["scored"]["tiles"] == 8

    counts = np.zeros((2, 2), int)
    for roi in scores["scored"]["rois"]:
        fine, forecast = (
            xr.open_zarr(
                f"{url}/rois/{roi}.zarr/fine", chunks=None, storage_options=s3.options
            ).load()
            for url in (store, forecasts)
        )
        scored = ((fine.floodmap != 255) & (fine.worldcover != 80)).values
        np.add.at(
            counts, ((fine.floodmap.values[scored] > 0) * 1, forecast.water.values[scored]), 1
        )
        if roi == chip:
            assert (fine.floodmap == 2).sum() == (water[:448, :448] == 1).sum()
            np.testing.assert_allclose(fine.s1[:, :448, :448], linear[:, :448, :448], atol=2e-4)
    assert scores["overall"]["counts"] == counts.tolist()


def test_zenodo_to_a_store(world, store, tmp_path, monkeypatch):
    def zip_of(path):
        layer = [name for name in ("s1", "dem", "hand", "era5") if f"-{name}" in path]
        return f"{layer[0] if layer else 'base'}.zip"

    zips = {}
    for path, data in releases.snapshot(world).items():
        zips.setdefault(zip_of(path), {})[path] = data
    with web.web_site() as site:
        site.publish_record(14184289, {name: web.zipped(files) for name, files in zips.items()})
        monkeypatch.setenv("GFFZARR_ZENODO_URL", site.url)
        run("ingest", "zenodo:14184289", tmp_path / "gff", "--scratch", tmp_path / "scratch")
    assert gffzarr.open(tmp_path / "gff").identity == store.identity


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_the_demo_says_that_it_is_invented_and_can_run_again(tmp_path):
    from gffzarr.demo.run import run_demo

    first, second = [], []
    for said in (first, second):
        run_demo(tmp_path, said.append, rois=5, epochs=1)
    assert "INVENTED" in first[0] and "INVENTED" in first[-1]
    assert (
        [text for text in first if "F1" in text] == [text for text in second if "F1" in text] != []
    )
    assert (tmp_path / "invented-predictions.png").read_bytes().startswith(b"\x89PNG")
    assert first[-1].endswith(str(tmp_path / "forecast/map.html")) and "IoU" in first[-2]
    assert xr.open_zarr(tmp_path / "forecast/forecast.zarr").sizes["time"] == 7
