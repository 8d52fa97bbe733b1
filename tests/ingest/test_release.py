import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import rasterio
import xarray as xr
from distributed import Client

import gffzarr
from gffzarr.errors import InputError, StoreError
from gffzarr.ingest import IngestFailed, ingest
from gffzarr.io.disk import Disk
from gffzarr.io.storage import Storage
from gffzarr.store import index
from tests.support import releases
from tests.support.releases import cli, file_of, published, snapshot
from tests.support.web import web_site, zipped


@pytest.fixture
def writes(monkeypatch):
    """The keys written to disk, in order."""
    keys, write = [], Disk.write_stream

    def recording(disk, key, chunks):
        write(disk, key, chunks)
        keys.append(key)

    monkeypatch.setattr(Disk, "write_stream", recording)
    return keys


def test_a_rerun_writes_nothing(world, store_copy, writes):
    report = ingest(world, store_copy, progress=False)
    assert (report.ingested, report.skipped, writes) == ([], releases.ids(world), [])


def test_rois_and_layers_added_later_only_add_objects(world, store, tmp_path):
    first = releases.ids(world)[0]
    ingest(world, tmp_path, rois=[f"{first[:-3]}*"], layers=["dem", "era5"], progress=False)
    assert gffzarr.open(tmp_path).roi_table.layers.to_dict() == {first: "dem,floodmap,era5"}
    chunks = {k: v for k, v in snapshot(tmp_path).items() if ".zarr/" in k and "json" not in k}
    ingest(world, tmp_path, progress=False)
    assert chunks.items() <= snapshot(tmp_path).items()
    assert published(tmp_path) == published(store.storage.root)


def test_write_order(world, tmp_path, writes):
    roi = releases.ids(world)[0]
    ingest(world, tmp_path, rois=[roi], progress=False)
    last = {key.removeprefix(f"rois/{roi}"): i for i, key in enumerate(writes)}
    order = [".zarr/fine/s1/zarr.json", ".zarr/fine/zarr.json", ".zarr/zarr.json", ".manifest.json"]
    chunks = max(i for key, i in last.items() if key.startswith(".zarr/") and "json" not in key)
    steps = [chunks, *(last[key] for key in order), last["store.json"], last["catalog.json"]]
    assert steps == sorted(steps)


def test_cubes_finished_before_a_crash_are_not_written_again(world, store, store_copy, writes):
    (store_copy / "store.json").write_bytes(index.Commit().to_bytes())
    ingest(world, store_copy, progress=False)
    assert not [key for key in writes if key.startswith("rois/") and "json" not in key]
    assert gffzarr.open(store_copy).identity == store.identity


def test_only_blocks_under_tiles_are_read(world, store, tmp_path, monkeypatch):
    roi, pixels, opened = releases.ids(world)[0], [], rasterio.open

    class Counting:
        def __init__(self, *arguments, **options):
            self.file = opened(*arguments, **options)

        def __enter__(self):
            return self

        def __exit__(self, *_):
            self.file.close()

        def __getattr__(self, name):
            return getattr(self.file, name)

        def read(self, **options):
            values = self.file.read(**options)
            pixels.append(values[0].size)
            return values

    monkeypatch.setattr(rasterio, "open", Counting)
    ingest(world, tmp_path, rois=[roi], layers=["s1"], progress=False)
    assert sum(pixels) == 2 * store.roi_table.tiles[roi] * 224**2


def test_a_replacement_is_a_new_revision_and_loses_no_layer(release, store_copy):
    roi, before = releases.ids(release)[0], gffzarr.open(store_copy)
    old = snapshot(store_copy / f"rois/{roi}.zarr")
    releases.edit_raster(file_of(release, roi, "dem"), lambda values, _: values + 1)
    ingest(release, store_copy, rois=[roi], layers=["dem"], replace=True, progress=False)
    after = gffzarr.open(store_copy)
    assert after.roi_table.path[roi] == f"rois/{roi}.r1.zarr"
    assert after.roi_table.layers[roi] == before.roi_table.layers[roi]
    assert snapshot(store_copy / f"rois/{roi}.zarr") == old
    xr.testing.assert_equal(after.cube(roi)["fine"].dem, before.cube(roi)["fine"].dem + 1)
    file_of(release, roi, "hand").unlink()
    with pytest.raises(IngestFailed, match="would lose hand"):
        ingest(release, store_copy, rois=[roi], replace=True, progress=False)


def test_layers_are_not_added_from_a_release_with_other_tiles(release, tmp_path):
    roi = releases.ids(release)[0]
    ingest(release, tmp_path / "store", rois=[roi], layers=["dem"], progress=False)
    releases.set_tiles(release, roi, [(0, 0)])
    with pytest.raises(IngestFailed, match=r"another tile list.*replace=True"):
        ingest(release, tmp_path / "store", rois=[roi], progress=False)


def test_compact(world, store, tmp_path):
    roi = releases.ids(world)[0]
    ingest(world, tmp_path, rois=[roi], layers=["s1"], compact=True, progress=False)
    compact, exact = (s.cube(roi)["fine"].s1 for s in (gffzarr.open(tmp_path), store))
    np.testing.assert_allclose(compact, exact, rtol=5e-4)
    assert compact.attrs["mantissa_bits"] == 10 and "mantissa_bits" not in exact.attrs
    sizes = [
        sum(map(len, snapshot(f"{root}/rois/{roi}.zarr/fine/s1").values()))
        for root in (tmp_path, store.storage.root)
    ]
    assert sizes[0] < 0.6 * sizes[1]


@pytest.mark.parametrize("name", ["thesis.txt", "store.json", "rois/data.bin"])
def test_nothing_foreign_is_overwritten(world, tmp_path, s3, name):
    for storage in (Storage(tmp_path), Storage(f"{s3.url}/data", s3.options)):
        storage.write(name, b'{"mine": true}')
        with pytest.raises(StoreError, match=r"not a gffzarr store|not written by gffzarr"):
            ingest(world, storage.url, storage_options=storage.options)
        assert storage.fs.find(storage.root) == [storage.path(name)]
    with pytest.raises(StoreError, match="not a gffzarr store"):
        ingest(world, tmp_path / name)


def test_unknown_names_are_refused_before_any_write(world, tmp_path):
    with pytest.raises(InputError, match="Did you mean 'era5_land'"):
        ingest(world, tmp_path, layers=["era5-land"])
    with pytest.raises(InputError, match="Unknown ROI 'nowhere'"):
        ingest(world, tmp_path, rois=["nowhere"])
    assert not list(tmp_path.iterdir())


def test_the_command_names_a_corrupt_file_and_a_rerun_completes(release, store, tmp_path):
    path = file_of(release, releases.ids(release)[1], "hand")
    good = path.read_bytes()
    path.write_bytes(b"<html>502</html>")
    result = cli("ingest", release, tmp_path / "store")
    assert result.returncode == 1
    assert path.name in result.stderr and "Traceback" not in result.stderr
    assert len(gffzarr.open(tmp_path / "store").roi_table) == 4
    path.write_bytes(good)
    assert len(ingest(release, tmp_path / "store", progress=False).ingested) == 1
    assert published(tmp_path / "store") == published(store.storage.root)


@pytest.mark.parametrize("place", ["disk", "s3"])
def test_two_ingests_at_once_both_land(world, store, tmp_path, request, place):
    s3 = place == "s3" and request.getfixturevalue("s3")
    url, options = (f"{s3.url}/gff", s3.options) if s3 else (tmp_path, None)
    rois = releases.ids(world)
    jobs = [(rois[:2], ["dem"]), (rois[1:3], ["era5"])]
    with ThreadPoolExecutor(2) as pool:
        for future in [
            pool.submit(
                ingest, world, url, rois=r, layers=n, storage_options=options, progress=False
            )
            for r, n in jobs
        ]:
            future.result()
    both = gffzarr.open(url, options)
    assert both.roi_table.layers.tolist() == ["dem,floodmap", "dem,floodmap,era5", "floodmap,era5"]
    assert set(both.cube(rois[1]).children) == {"fine", "era5"}
    assert xr.open_zarr(url, storage_options=options).sizes["roi"] == 3


def test_zips_in_a_bucket_to_a_bucket_on_a_cluster(world, store, s3, tmp_path):
    archive = shutil.make_archive(tmp_path / "base", "zip", world)
    s3.fs.put(archive, f"{s3.name}/release/base.zip")
    cluster = {"host": "127.0.0.1", "dashboard_address": None, "threads_per_worker": 1}
    with Client(n_workers=2, **cluster) as client:
        result = cli(
            *("ingest", f"{s3.url}/release", f"{s3.url}/gff", "--scratch", f"{s3.url}/scratch"),
            *("--scheduler", client.scheduler.address, *s3.arguments),
        )
        assert result.returncode == 0, result.stderr
        assert sum(client.run(lambda dask_worker: dask_worker.state.executed_count).values()) > 50
    s3.fs.get(f"{s3.name}/gff", str(tmp_path / "fetched"), recursive=True)
    assert published(tmp_path / "fetched") == published(store.storage.root)


def test_a_store_in_which_every_roi_failed_is_empty_and_whole(release, tmp_path):
    roi = releases.ids(release)[0]
    releases.edit_meta(release, roi, type="generted")
    with pytest.raises(IngestFailed, match=r"meta\.json: Unknown type 'generted'"):
        ingest(release, tmp_path / "store", rois=[roi], progress=False)
    empty = gffzarr.open(tmp_path / "store")
    assert "0 ROIs" in empty._repr_html_() and gffzarr.verify(empty).ok
    assert xr.open_zarr(tmp_path / "store").sizes["roi"] == len(empty.rois) == 0


@pytest.mark.parametrize("compact", [False, True])
def test_a_repair_keeps_the_rounding_that_a_cube_had(world, tmp_path, compact):
    roi = releases.ids(world)[0]
    options = {"rois": [roi], "layers": ["s1"], "progress": False}
    ingest(world, tmp_path, compact=compact, **options)
    before = published(tmp_path)
    shutil.rmtree(tmp_path / f"rois/{roi}.zarr/fine/s1/c")
    gffzarr.verify(tmp_path)
    ingest(world, tmp_path, compact=not compact, **options)
    assert published(tmp_path) == before


def test_a_replacement_downloads_only_the_layers_held_or_asked_for(world, tmp_path, monkeypatch):
    files = snapshot(world)
    zips = {
        f"{name}.zip": zipped({key: files.pop(key) for key in list(files) if key.endswith(end)})
        for name, end in {"s1": "-s1.tif", "hand": "-hand.tif", "base": ""}.items()
    }
    options = {"rois": releases.ids(world)[:1], "scratch": tmp_path / "scratch", "progress": False}
    ingest(world, tmp_path / "store", layers=["hand"], **options)
    with web_site() as site:
        monkeypatch.setenv("GFFZARR_ZENODO_URL", site.url)
        site.publish_record(7, zips)
        ingest("zenodo:7", tmp_path / "store", layers=["floodmap"], replace=True, **options)
    assert {path.name for path in tmp_path.rglob("*.zip")} == {"base.zip", "hand.zip"}
