"""Ingest over a network that fails: only a definite answer means that a file is absent."""

import pytest

import gffzarr
from gffzarr.errors import Refused, Unreachable
from gffzarr.ingest import ingest
from gffzarr.io import Storage
from tests.support import releases
from tests.support.proxy import Proxy
from tests.support.web import web_site, zipped

QUICK = {"layers": ["floodmap"], "progress": False}
LIST = "partitions/floodmap_partition_3.txt"
ALWAYS = 10_000


@pytest.fixture(autouse=True)
def impatient(policy, tmp_path, monkeypatch):
    policy.patience = 0.3
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))


@pytest.fixture(scope="module")
def files(world):
    """The files that an ingest of the labels needs."""
    ends = (".txt", ".json", ".gpkg", *(f"{roi}.tif" for roi in releases.ids(world)))
    return {name: data for name, data in releases.snapshot(world).items() if name.endswith(ends)}


@pytest.fixture
def site(files, monkeypatch):
    with web_site() as site:
        monkeypatch.setenv("GFFZARR_ZENODO_URL", site.url)
        site.files = dict(files)
        yield site


@pytest.mark.parametrize(("index", "path"), [(False, LIST), (True, LIST), (True, "partitions/")])
def test_one_503_loses_no_partition(site, store, tmp_path, index, path):
    site.index, site.faults = index, {path: [503]}
    ingest(site.url, tmp_path / "store", **QUICK)
    assert not site.faults[path]
    assert gffzarr.open(tmp_path / "store").roi_table.partition.equals(store.roi_table.partition)


@pytest.mark.parametrize(("status", "error"), [(503, Unreachable), (403, Refused)])
@pytest.mark.parametrize("lost", [LIST, "meta"])
def test_a_file_that_is_never_sent_is_not_taken_for_absent(site, tmp_path, lost, status, error):
    path = next(name for name in site.files if lost in name)
    site.index, site.faults = False, {path: [status] * ALWAYS}
    with pytest.raises(error, match=path):
        ingest(site.url, tmp_path / "store", **QUICK)
    assert not (tmp_path / "store/store.json").exists()


def test_a_server_that_refuses_every_absent_file_is_understood(site, files, tmp_path):
    def as_a_bucket(number, line):
        return None if line.partition(" /")[2] in files else 403

    with Proxy(site.url, fault=as_a_bucket) as proxy:
        assert len(ingest(proxy.endpoint(), tmp_path / "store", **QUICK).ingested) == 5
        with pytest.raises(Refused):
            ingest(f"{proxy.endpoint()}/private", tmp_path / "store", **QUICK)


@pytest.mark.parametrize("name", ["base.zip", "s1.zip"], ids=["needed", "not needed"])
def test_an_outage_is_not_taken_for_a_damaged_zip(site, files, tmp_path, name):
    site.files = {"base.zip": zipped(files), "s1.zip": zipped({"rois/x-s1.tif": b""})}
    # The first requests find the zip, and the later ones read it.
    site.faults = {name: [None] * (2 if name == "base.zip" else 1) + [503] * ALWAYS}
    with pytest.raises(Unreachable, match=name):
        ingest(site.url, tmp_path / "store", **QUICK)


@pytest.mark.parametrize("in_zip", [False, True], ids=["loose", "zipped"])
def test_an_outage_stops_the_command_and_a_rerun_finishes(files, s3, tmp_path, in_zip):
    Storage(s3.url, s3.options).write_many({"base.zip": zipped(files)} if in_zip else files)
    store = tmp_path / "store"

    def once_the_store_is_begun(number, line):
        return 503 if (store / "store.json").exists() else None

    with Proxy(s3.endpoint, fault=once_the_store_is_begun) as proxy:
        options = s3.options | {"endpoint_url": proxy.endpoint()}
        with pytest.raises(Unreachable, match="503"):
            ingest(s3.url, store, release_options=options, **QUICK)
        proxy.fault = None
        assert len(ingest(s3.url, store, release_options=options, **QUICK).ingested) == 5


def test_nothing_is_downloaded_for_a_store_that_cannot_be_written(site, files, s3):
    site.publish_record(7, {"base.zip": zipped(files)})
    with Proxy(s3.endpoint, fault=lambda _, line: 403 if line.startswith("PUT") else None) as proxy:
        options = s3.options | {"endpoint_url": proxy.endpoint()}
        with pytest.raises(Refused):
            ingest("zenodo:7", f"{s3.url}/gff", storage_options=options, **QUICK)
    assert not site.log


def test_nothing_is_downloaded_for_a_folder_that_cannot_be_made(site, files, tmp_path):
    site.publish_record(7, {"base.zip": zipped(files)})
    (tmp_path / "file").touch()
    with pytest.raises(OSError, match="file/gff"):
        ingest("zenodo:7", tmp_path / "file/gff", **QUICK)
    assert not site.log
