import hashlib
import shutil
import traceback
from types import SimpleNamespace

import numpy as np
import pytest

from gffzarr.errors import InputError
from gffzarr.io import download, transfer
from gffzarr.io.download import Download, DownloadError, download_all
from gffzarr.io.storage import Storage
from tests.support.web import web_site

MIB = 2**20
DATA = np.random.default_rng(0).bytes(11 * MIB)
MD5 = f"md5:{hashlib.md5(DATA).hexdigest()}"


@pytest.fixture
def site():
    with web_site() as site:
        site.files["big"] = DATA
        yield site


@pytest.fixture(autouse=True)
def pauses(monkeypatch):
    taken = []
    monkeypatch.setattr(download, "time", SimpleNamespace(sleep=taken.append))
    monkeypatch.setattr(transfer, "PART_BYTES", 5 * MIB)
    return taken


@pytest.fixture
def disk(tmp_path):
    return Storage(tmp_path / "downloads")


@pytest.fixture(params=["disk", "s3", "memory"])
def storage(request, tmp_path):
    if request.param == "s3":
        bucket = request.getfixturevalue("s3")
        return Storage(f"{bucket.url}/downloads", bucket.options)
    return Storage(tmp_path if request.param == "disk" else f"memory://{tmp_path}")


def big(site, storage, **changes):
    return Download(
        f"{site.url}/big", storage, "big", **{"size": len(DATA), "checksum": MD5, **changes}
    )


def stored(storage):
    return {key for key in transfer.sizes_under(storage, "") if not key.endswith(".lock")}


@pytest.mark.parametrize("size", [len(DATA), None])
@pytest.mark.parametrize("ranges", [True, False])
def test_cut_replies_and_busy_servers_are_outlasted(site, disk, pauses, ranges, size):
    site.ranges = ranges
    site.faults["big"] = [("cut", 1000), 429, 503, ("cut", 3000)]
    counted = []
    big(site, disk, size=size).run(counted.append)
    assert disk.read("big") == DATA
    assert site.starts("big") == [0, 1000, 1000, 1000, 4000 if ranges else 3000]
    assert pauses == [0.5, 7, 2, 0.5]
    assert sum(counted) == len(DATA)


def test_any_number_of_cuts_is_allowed_while_bytes_arrive(site, disk):
    site.faults["big"] = [("cut", 10)] * 3 * download.ATTEMPTS
    big(site, disk).run()
    assert disk.read("big") == DATA


def test_resuming_at_the_end_of_a_file_of_unknown_size_adds_nothing(site):
    assert list(download.stream(f"{site.url}/big", len(DATA))) == []


def test_a_later_run_resumes_and_a_third_does_nothing(site, storage, monkeypatch):
    site.faults["big"] = [("cut", 6 * MIB), *[500] * download.ATTEMPTS]
    with pytest.raises(DownloadError, match="HTTP 500"):
        big(site, storage).run()
    assert not storage.exists("big")
    kept = (6 if storage.local else 5) * MIB
    assert big(site, storage).missing_bytes() == len(DATA) - kept

    site.faults.clear()
    site.log.clear()
    big(site, storage).run()
    assert storage.read("big") == DATA
    assert stored(storage) == {"big", "big.verified"}

    monkeypatch.delattr(download, "read_object")
    big(site, storage).run()
    assert site.starts("big") == [kept]


def test_a_damaged_download_is_never_published(site, storage):
    site.files["big"] = DATA[::-1]
    with pytest.raises(DownloadError, match="arrived damaged"):
        big(site, storage).run()
    assert not stored(storage)


@pytest.mark.parametrize(
    ("content", "requests"), [(DATA, []), (DATA[::-1], [0])], ids=["ok", "bad"]
)
def test_a_file_fetched_by_other_means_is_checked(site, disk, content, requests):
    disk.write("big", content)
    big(site, disk).run()
    assert (site.starts("big"), disk.read("big") == DATA) == (requests, True)


def test_without_a_checksum_two_versions_are_never_spliced(site, disk):
    site.faults["big"] = [("cut", 1000)]
    with pytest.raises(DownloadError, match="changed on the server"):
        big(site, disk, checksum=None).run(lambda count: site.files.update(big=DATA[::-1]))
    big(site, disk, checksum=None).run()
    assert disk.read("big") == DATA[::-1]


@pytest.mark.parametrize("faults", [[403], [502] * 8, [("cut", 0)] * 8])
def test_errors_keep_secrets(site, disk, faults):
    site.faults["big"] = list(faults)
    url = site.url.replace("//", "//user:hunter2@") + "/big?signature=hunter2"
    with pytest.raises(DownloadError, match=f"{site.url}/big: ") as caught:
        Download(url, disk, "big").run()
    assert "hunter2" not in "".join(traceback.format_exception(caught.value))
    assert len(site.log) == len(faults)


def test_room_for_every_file_is_checked_before_the_first(site, disk, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda path: SimpleNamespace(free=15_000_000))
    downloads = [Download(f"{site.url}/big", disk, key, size=len(DATA)) for key in "ab"]
    with pytest.raises(InputError, match=r"15\.0 MB free, but .* needs 23\.1 MB"):
        download_all(downloads, progress=False)
    assert not site.log


@pytest.mark.parametrize("copies", [0, 2])
def test_an_interrupted_write_leaves_nothing_and_a_whole_one_appears(storage, copies):
    def interrupted():
        yield from [b"start", *[DATA] * copies]
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        transfer.write_whole(storage, "folder/file", interrupted())
    assert not stored(storage)
    transfer.write_whole(storage, "folder/file", [DATA] * copies)
    assert transfer.sizes_under(storage, "") == {"folder/file": len(DATA) * copies}
