import json
import os
import signal
import subprocess
import sys
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import rasterio
import rioxarray
import xarray as xr
from dask.tokenize import tokenize
from distributed import Client, LocalCluster
from typer.testing import CliRunner

from gffzarr.cli import app
from gffzarr.errors import GffError, InputError
from gffzarr.geo.cog import write_cog
from gffzarr.grid import Window
from gffzarr.io.storage import Storage
from gffzarr.labels import blend, classify, label_to, mosaic, postprocess, postprocess_to
from gffzarr.labels.cleaning import Cleaning
from gffzarr.labels.inputs import open_source
from gffzarr.labels.outputs import FolderOutput
from gffzarr.schema import LAYERS
from tests.labels.scenes import UTM, radar, speckled, write_tif
from tests.support.web import web_site

# Two shards, of which the second is one pixel wide.
RAW = speckled((230, 1793), grain=2.5)
CLEANED = Cleaning()(RAW)


@pytest.fixture
def source(tmp_path):
    return write_tif(tmp_path / "raw.tif", RAW[None], nodata=255)


def contents(url, options=None):
    storage = Storage(url, options)
    return {
        k.removeprefix(storage.root): storage.fs.cat_file(k) for k in storage.fs.find(storage.root)
    }


@pytest.mark.parametrize("version", [2, 3])
def test_zarr_and_geotiff_give_the_same_georeferenced_result(source, tmp_path, version):
    raw = rioxarray.open_rasterio(source, masked=version == 2)
    raw.to_dataset(name="classes").chunk(200).to_zarr(
        tmp_path / "raw", zarr_format=version, consolidated=False
    )
    for origin, out in ((tmp_path / "raw", "out.tif"), (source, "out")):
        command = ["postprocess", str(origin), str(tmp_path / out)]
        assert "Cleaned" in CliRunner().invoke(app, command, catch_exceptions=False).output
    results = (
        rioxarray.open_rasterio(tmp_path / "out.tif")[0],
        xr.open_zarr(tmp_path / "out").floodmap,
    )
    for result in results:
        np.testing.assert_array_equal(result, CLEANED)
        assert (result.rio.crs, result.rio.transform()) == (raw.rio.crs, raw.rio.transform())
        assert result.dtype == "uint8"


def test_logits_are_blended_in_either_format(tmp_path):
    values = np.random.default_rng(0).normal(size=(4, 3, 130, 1000)).astype("f4")
    values[0, :, :, :50] = values[:, :, :9] = np.nan
    logits = xr.DataArray(values, dims=("grid", "class", "y", "x"), name="logits")
    logits.to_zarr(tmp_path / "logits", consolidated=False)
    write_tif(tmp_path / "logits.tif", values.reshape(12, 130, 1000))
    for name in ("logits", "logits.tif"):
        postprocess_to(tmp_path / name, tmp_path / f"{name}.zarr")
        result = xr.open_zarr(tmp_path / f"{name}.zarr").floodmap
        np.testing.assert_array_equal(result, postprocess(classify(blend(logits))))


def test_a_stores_roi_is_cleaned_and_the_store_is_untouched(store, tmp_path):
    root, roi = store.storage.root, store.roi_table.index[0]
    before, fine = contents(root), store.cube(roi)["fine"]
    postprocess_to(root, tmp_path, roi=roi, worldcover="roi")
    expected = postprocess(fine["floodmap"], worldcover=fine["worldcover"])
    np.testing.assert_array_equal(xr.open_zarr(tmp_path).floodmap, expected)
    with pytest.raises(InputError, match="roi="):
        postprocess_to(root, tmp_path / "other")
    for out in (root, f"{root}/rois/{roi}.zarr"):
        with pytest.raises(InputError, match="never changed"):
            postprocess_to(root, out, roi=roi, overwrite=True)
    assert contents(root) == before


def test_empty_parts_of_a_sparse_mosaic_get_no_task(tmp_path, monkeypatch):
    grid, tile = UTM.crop(Window(0, 0, 6000, 6000)), Window(3900, 2100)
    piece = RAW[None, :224, :224]
    write_cog(Storage(tmp_path), "sparse.tif", grid, LAYERS["floodmap"], [(tile, piece)])
    reads, read = [], mosaic.read_window
    monkeypatch.setattr(mosaic, "read_window", lambda *a: reads.append(a) or read(*a))
    once = postprocess_to(tmp_path / "sparse.tif", tmp_path / "once", window="none", min_pixels=0)
    np.testing.assert_array_equal(once.read(tile), piece[0])
    twice = postprocess_to(tmp_path / "once", tmp_path / "twice")
    np.testing.assert_array_equal(twice.read(tile), Cleaning()(piece[0]))
    assert len(reads) == 2


@pytest.mark.parametrize("name", ["out", "out.tif"])
def test_only_our_own_labels_are_replaced_and_only_on_request(source, tmp_path, name):
    out = tmp_path / name
    for _ in range(2):
        postprocess_to(source, out, min_pixels=5)
    with pytest.raises(InputError, match="overwrite=True"):
        postprocess_to(source, out)
    write_tif(source, RAW[None, ::-1], nodata=255)
    with pytest.raises(InputError, match="overwrite=True"):
        postprocess_to(source, out, min_pixels=5)
    postprocess_to(source, out, overwrite=True)
    theirs = tmp_path / "theirs"
    theirs.mkdir()
    write_tif(theirs / "out.tif", RAW[None])
    before = contents(theirs)
    with pytest.raises(GffError, match="Choose a new"):
        postprocess_to(source, theirs / name if "tif" in name else theirs, overwrite=True)
    assert contents(theirs) == before


@pytest.mark.parametrize(
    ("values", "nodata", "message"),
    [
        (RAW[None], 0, "ambiguous"),
        (RAW[None] // 2, None, "hold 127"),
        (np.stack([RAW] * 3), None, "3 bands"),
    ],
)
def test_a_file_that_is_not_labels_is_named_and_nothing_is_written(
    tmp_path, values, nodata, message
):
    with pytest.raises(InputError, match=message):
        postprocess_to(write_tif(tmp_path / "a.tif", values, nodata=nodata), tmp_path / "out")
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(("place", "suffix"), [("disk", ""), ("disk", ".tif"), ("s3", "")])
def test_a_kill_at_any_step_shows_no_part_result_and_a_rerun_finishes(
    source, tmp_path, request, place, suffix
):
    stride = 5 if place == "s3" else 1
    bucket = request.getfixturevalue("s3") if place == "s3" else None
    out, options = (
        f"{bucket.url if bucket else tmp_path}/out-{{}}{suffix}",
        bucket and bucket.options,
    )
    command = [
        sys.executable,
        "-m",
        "tests.labels.killed",
        source,
        out,
        json.dumps(options),
        str(stride),
    ]
    steps = int(
        subprocess.check_output(
            command, cwd=Path(__file__).parents[2], env=os.environ | {"TMPDIR": str(tmp_path)}
        )
    )
    assert steps >= (1 if suffix else 12)
    old = Cleaning(min_pixels=0)(RAW)
    for url in map(out.format, range(0, steps, stride)):
        seen = None
        if suffix:
            with rasterio.open(url) as file:
                seen = file.read(1)
        elif Storage(url, options).exists("zarr.json"):
            seen = xr.open_zarr(url, storage_options=options, chunks=None).floodmap.values
        assert seen is None or any(np.array_equal(seen, whole) for whole in (old, CLEANED))
        postprocess_to(source, url, overwrite=seen is not None, storage_options=options)
        assert contents(url, options) == contents(out.format(steps), options)


def test_a_geotiff_goes_to_a_bucket_and_is_read_from_it(source, s3):
    postprocess_to(
        source, f"{s3.url}/a.tif", window="none", min_pixels=0, storage_options=s3.options
    )
    postprocess_to(f"{s3.url}/a.tif", f"{s3.url}/b", storage_options=s3.options)
    again = postprocess_to(f"{s3.url}/b", f"{s3.url}/c", storage_options=s3.options)
    np.testing.assert_array_equal(again.read(), Cleaning()(CLEANED))


def test_a_cluster_gives_the_same_results_though_workers_are_killed(source, tmp_path):
    def kill_once(marker, value):
        try:
            marker.touch(exist_ok=False)
        except FileExistsError:
            return value
        return os.kill(os.getpid(), signal.SIGKILL)

    def dying(grid, windows):
        return (kill_once(tmp_path / "second", raw[None, *w.slices]) for w in windows)

    raw, grid = RAW, UTM.crop(Window(0, 0, *RAW.shape))
    scene = write_tif(tmp_path / "scene.tif", radar(np.indices((224, 1000))[1] % 300 < 90))

    def commands(out):
        label_to(tmp_path / out / "labels", scene)
        postprocess_to(source, tmp_path / out / "cleaned")
        return contents(tmp_path / out)

    alone = commands("threads")
    lazy = xr.DataArray(RAW).chunk(400)
    lazy.data = lazy.data.map_blocks(partial(kill_once, tmp_path / "first"), meta=RAW[:0, :0])
    with (
        LocalCluster(
            n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None
        ) as cluster,
        Client(cluster),
    ):
        assert commands("cluster") == alone
        np.testing.assert_array_equal(postprocess(lazy), CLEANED)
        cleaned = mosaic.clean_mosaic(dying, grid, grid.extent.blocks(), Cleaning())
    np.testing.assert_array_equal(cleaned.read(), CLEANED)
    assert (tmp_path / "first").exists() and (tmp_path / "second").exists()


def test_sending_a_zarr_source_to_a_cluster_reads_none_of_it(source, tmp_path, monkeypatch):
    postprocess_to(source, tmp_path / "out")
    opened, reads = open_source(Storage(tmp_path / "out"), None, None), []
    monkeypatch.setattr("zarr.storage.LocalStore.get", lambda *a, **k: reads.append(a))
    assert tokenize(opened.classes, ensure_deterministic=True) and not reads


def test_an_input_inside_the_output_is_not_deleted(tmp_path):
    out = tmp_path / "labels"
    label_to(out, write_tif(tmp_path / "scene.tif", radar(RAW[:224, :224] == 2)))
    before = contents(out)
    with pytest.raises(InputError, match="never changed"):
        postprocess_to(out / "floodmap.tif", out, overwrite=True)
    assert contents(out) == before


def test_labels_that_another_command_wrote_meanwhile_are_kept(tmp_path):
    late = FolderOutput(Storage(tmp_path / "out"), False, {"asked": "first"})
    cleaned = postprocess_to(write_tif(tmp_path / "a.tif", RAW[None, :99, :99]), tmp_path / "out")
    with pytest.raises(InputError, match="holds other labels"):
        late.write({"floodmap": cleaned}, {})


def test_a_bare_cube_and_a_group_of_labels_are_read_over_http(store, tmp_path):
    cube = Path(store.storage.root, store.roi_table["path"].iloc[0])
    expected = postprocess_to(cube, tmp_path / "group").read()
    again = postprocess_to(tmp_path / "group", tmp_path / "again").read()
    with web_site() as site:
        site.index = False
        for name, folder, classes in (
            ("cube", cube, expected),
            ("group", tmp_path / "group", again),
        ):
            files = (path for path in folder.rglob("*") if path.is_file())
            site.files = {f"{name}/{path.relative_to(folder)}": path.read_bytes() for path in files}
            found = postprocess_to(f"{site.url}/{name}", tmp_path / f"{name}.tif")
            np.testing.assert_array_equal(found.read(), classes)
