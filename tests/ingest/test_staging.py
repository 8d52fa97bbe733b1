import json
import pickle
import re
import shutil
import stat
import zipfile
from types import SimpleNamespace

import pytest

from gffzarr.errors import DownloadError, InputError, StoreError
from gffzarr.ingest import archives, staging
from gffzarr.ingest.staging import open_release
from gffzarr.io.storage import Storage
from gffzarr.schema import LAYERS
from tests.support.web import web_site, zipped

META = {
    "type": "generated",
    "key": "k",
    "pre1_date": "2020-01-01T05:00:00Z",
    "post_date": "2020-01-13",
    "floodmap": "x.tif",
    "visit_tiles": "x-visit.gpkg",
}
S1 = "rois/k-2020-01-01-s1.tif"
ZIPS = {
    "base.zip": {
        "rois/x-meta.json": json.dumps(META).encode(),
        "rois/x.tif": b"labels",
        "rois/x-visit.gpkg": b"tiles",
        "partitions/floodmap_partition_0.txt": b"x-meta.json\r\n",
    },
    "s1.zip": {S1: b"radar" * 1000},
    "era5.zip": {"rois/x-era5.nc": b"weather", "rois/x-era5-land.nc": b"soil"},
    "worldcover.zip": {"worldcover/x-worldcover.tif": b"cover"},
}
FILES = {name: data for members in ZIPS.values() for name, data in members.items()}
LITTER = {"__MACOSX/rois/._x.tif": b"", "rois/.DS_Store": b""}


ZIPPED = {name: zipped({"rois/": b"", **members, **LITTER}) for name, members in ZIPS.items()}
LAYOUTS = {
    "loose": FILES | LITTER,
    "zips": ZIPPED,
    "mixed": {**ZIPS["base.zip"], **ZIPPED},
}


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setattr(staging, "cache_folder", lambda: tmp_path / "cache")
    return tmp_path / "cache"


@pytest.fixture
def site(monkeypatch):
    with web_site() as site:
        monkeypatch.setenv("GFFZARR_ZENODO_URL", site.url)
        yield site


@pytest.fixture
def folder_of(tmp_path):
    def write(files):
        Storage(tmp_path / "release").write_many(files)
        return str(tmp_path / "release")

    return write


def contents(release, names=None):
    staged = pickle.loads(pickle.dumps(release.stage(names or release.names)))
    return {name: storage.read(key) for name, (storage, key) in staged.items()}


def files_under(folder):
    return sorted(path for path in folder.rglob("*") if path.is_file() and path.suffix != ".lock")


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_folder_gives_its_files_and_keeps_them(folder_of, tmp_path, cache, layout):
    release = open_release(folder_of(LAYOUTS[layout]), layers=LAYERS)
    assert (release.names, cache.exists()) == (sorted(FILES), False)
    assert contents(release) == FILES
    assert len(files_under(cache)) == len(FILES.keys() - LAYOUTS[layout].keys())
    release.discard(release.names)
    assert not files_under(cache)
    assert len(files_under(tmp_path / "release")) == len(LAYOUTS[layout])


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_bucket_is_unpacked_into_a_bucket(s3, layout):
    Storage(f"{s3.url}/release", s3.options).write_many(LAYOUTS[layout])
    options = {"release_options": s3.options, "scratch_options": s3.options}
    release = open_release(f"{s3.url}/release/", layers=LAYERS, scratch=f"{s3.url}/tmp", **options)
    assert contents(release) == FILES
    release.discard(release.names)
    assert len(s3.fs.find(s3.name)) == len(LAYOUTS[layout])


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("index", [True, False], ids=["index", "no index"])
@pytest.mark.parametrize("ranges", [True, False], ids=["ranges", "no ranges"])
def test_a_web_server_needs_neither_an_index_nor_ranges(site, cache, layout, index, ranges):
    site.files = {f"gff/{name}": data for name, data in LAYOUTS[layout].items()}
    site.index, site.ranges = index, ranges
    assert contents(open_release(f"{site.url}/gff", layers=LAYERS)) == FILES
    assert cache.exists() == (layout != "loose" or not ranges)


def test_a_single_zip_may_have_a_wrapping_folder_and_a_signed_address(site, folder_of):
    wrapped = {f"gff v3/{name}": data for name, data in FILES.items()}
    site.files = {"all.zip": zipped(wrapped)}
    for address in (f"{folder_of(site.files)}/all.zip", f"{site.url}/all.zip?signature=abc"):
        assert contents(open_release(address, layers=LAYERS)) == wrapped


def test_links_are_followed_and_a_store_or_scratch_inside_is_not_listed(folder_of, tmp_path):
    folder = folder_of({**ZIPS["base.zip"], "s1.zip": ZIPPED["s1.zip"], "out/store.json": b"{}"})
    (tmp_path / "release/rois").rename(tmp_path / "elsewhere")
    (tmp_path / "release/rois").symlink_to(tmp_path / "elsewhere")
    for _ in range(2):
        release = open_release(folder, layers=LAYERS, scratch=folder)
        assert contents(release) == ZIPS["base.zip"] | ZIPS["s1.zip"]


def test_only_what_is_asked_for_and_not_yet_whole_is_extracted(folder_of, cache):
    folder = folder_of(ZIPPED)
    open_release(folder, layers=LAYERS).stage([S1, "rois/x.tif"])
    short, whole = sorted(files_under(cache), key=lambda path: path.name)
    short.write_bytes(b"rad")
    short.with_name(f"{short.name}.0123.partial").write_bytes(b"left by a killed run")
    inode = whole.stat().st_ino
    assert contents(open_release(folder, layers=LAYERS), [S1, "rois/x.tif"])[S1] == FILES[S1]
    assert (set(files_under(cache)), whole.stat().st_ino) == ({short, whole}, inode)

    folder_of({"s1.zip": zipped({S1: b"RADAR" * 1000})})
    assert contents(open_release(folder, layers=LAYERS), [S1]) == {S1: b"RADAR" * 1000}


def test_a_corrupt_member_fails_alone(folder_of, cache):
    folder = folder_of({"all.zip": zipped(FILES).replace(b"weather", b"whether")})
    staged = open_release(folder, layers=LAYERS).stage(FILES)
    assert re.search(r"x-era5\.nc from all\.zip \(Bad CRC", str(staged.pop("rois/x-era5.nc")))
    assert all(storage.read(key) == FILES[name] for name, (storage, key) in staged.items())
    assert len(files_under(cache)) == len(FILES) - 1


def test_a_truncated_zip_matters_only_if_it_is_needed(folder_of, caplog):
    folder = folder_of(ZIPPED | {"s1.zip": ZIPPED["s1.zip"][:-40]})
    with pytest.raises(InputError, match=r"s1\.zip is damaged or incomplete"):
        open_release(folder, layers=["s1"])
    assert S1 not in open_release(folder, layers=["era5"]).names
    assert "s1.zip" in caplog.text


@pytest.mark.parametrize(
    "name", ["../out.tif", "rois/../../out.tif", "/out.tif", "C:/out.tif", r"..\out.tif", "link"]
)
def test_members_cannot_leave_their_folder(folder_of, cache, name):
    member = zipfile.ZipInfo(name)
    member.external_attr = (stat.S_IFLNK if name == "link" else stat.S_IFREG) << 16
    folder = folder_of({"base.zip": zipped({**FILES, member: b"elsewhere"})})
    with pytest.raises(InputError, match=re.escape(f"base.zip holds {name!r}")):
        open_release(folder, layers=LAYERS)
    assert not cache.exists()


def test_trouble_with_scratch_stops_the_run(folder_of, cache, monkeypatch):
    folder = folder_of(ZIPPED)
    with pytest.raises(StoreError, match="Cannot use the scratch folder"):
        open_release(folder, layers=LAYERS, scratch=f"{folder}/s1.zip").stage([S1])
    monkeypatch.setattr(shutil, "disk_usage", lambda path: SimpleNamespace(free=4000))
    with pytest.raises(InputError, match=r"4\.0 kB free, but .* needs 5\.0 kB"):
        open_release(folder, layers=LAYERS).stage([S1])
    assert not files_under(cache)


def test_remote_workers_get_everything_through_a_bucket(folder_of, site, s3):
    loose = open_release(folder_of(FILES), layers=LAYERS, remote_workers=True)
    assert contents(loose) == FILES
    folder = folder_of({"more.zip": zipped({"rois/y.tif": b"more"})})
    for address in (folder, "zenodo:1"):
        with pytest.raises(InputError, match="scratch='s3://"):
            open_release(address, layers=LAYERS, remote_workers=True)
    assert not site.log

    release = open_release(
        folder, layers=LAYERS, scratch=s3.url, scratch_options=s3.options, remote_workers=True
    )
    assert all(storage.is_s3 for storage, _ in release.stage(release.names).values())
    assert contents(release) == FILES | {"rois/y.tif": b"more"}


@pytest.mark.parametrize(
    ("address", "message"),
    [
        ("{folder}/typo", "does not exist"),
        ("{folder}/typo.zip", "does not exist"),
        ("{folder}/notes.txt", "neither a folder nor a .zip"),
        ("{folder}/s1.zip", "not a GFF release"),
        ("{folder}", "not a GFF release"),
        ("{site}/typo", "not a GFF release"),
        ("{site}/typo.zip?signature=hunter2", "does not exist"),
        ("nonsense://bucket", "Protocol not known"),
        ("zenodo:latest", "not a Zenodo record"),
        ("zenodo:404", "no record 404"),
        ("zenodo:2", "not a GFF release"),
        ("", "not named"),
    ],
)
def test_what_is_not_a_release_is_refused_in_one_line(folder_of, site, address, message):
    folder = folder_of({"notes.txt": b"", "s1.zip": ZIPPED["s1.zip"]})
    site.publish_record(2, {"database.zip": b""})
    with pytest.raises(InputError, match=message) as caught:
        open_release(address.format(folder=folder, site=site.url), layers=LAYERS)
    assert not re.search("\n|hunter2", str(caught.value))


@pytest.mark.parametrize(
    ("name", "layer", "needed"),
    [
        ("base.zip", "s1", True),
        ("extras_s1.zip", "dem", True),
        ("era5.zip", "era5_land", True),
        ("dem.zip", "dem_context", True),
        ("S1_part2.zip", "s1", True),
        ("S1_part2.zip", "dem", False),
        ("surprise.zip", "dem", True),
    ],
)
def test_which_zips_a_layer_needs(name, layer, needed):
    assert archives.is_needed(name, [layer]) == needed


@pytest.mark.parametrize("bucket", [False, True], ids=["disk", "bucket"])
def test_zenodo_sends_each_needed_zip_once(site, request, bucket):
    s3 = request.getfixturevalue("s3") if bucket else None
    scratch = {"scratch": s3.url, "scratch_options": s3.options} if bucket else {}
    site.publish_record(7, ZIPPED | {"README.md": b"hello"})
    site.faults = {"api/records/7": [503], "records/7/files/era5.zip": [("cut", 100)]}

    release = open_release("zenodo:7", layers=["era5_land"], progress=True, **scratch)
    assert contents(release) == ZIPS["base.zip"] | ZIPS["era5.zip"]
    release.discard(release.names)
    assert contents(open_release("zenodo:7", layers=LAYERS, **scratch)) == FILES
    assert [(path.split("/")[-1], start) for path, start in site.log if "/files/" in path] == [
        ("base.zip", 0),
        ("era5.zip", 0),
        ("era5.zip", 100),
        ("s1.zip", 0),
        ("worldcover.zip", 0),
    ]


def test_zenodo_zips_are_checked_against_their_md5(site):
    site.publish_record(7, ZIPPED)
    site.files["records/7/files/s1.zip"] = ZIPPED["s1.zip"].replace(b"radar", b"sonar")
    with pytest.raises(DownloadError, match=r"s1\.zip arrived damaged"):
        open_release("zenodo:7", layers=LAYERS)
