"""The network policy, for every kind of request."""

import asyncio
import logging
import os
import pickle
import subprocess
import sys
import threading
import time
import traceback
from tempfile import TemporaryDirectory

import dask
import numpy as np
import pytest

import gffzarr
from gffzarr.errors import GffError, InputError, Refused, StoreError, Unreachable, redact
from gffzarr.io import Range, Storage, fetch, flight, retry, run_tasks
from gffzarr.io import s3 as s3_module
from gffzarr.io.options import options_of
from tests.support import servers
from tests.support.proxy import Link, Proxy
from tests.support.web import web_site

AGENT = f"gffzarr/{gffzarr.__version__}"
DATA = np.random.default_rng(0).bytes(3 * 2**20)
SMALL = DATA[:1000]


@pytest.fixture(autouse=True)
def _no_server_has_answered(monkeypatch):
    monkeypatch.setattr(retry, "_reached", set())


@pytest.fixture
def proxy(s3):
    s3.fs.pipe({f"{s3.name}/gff/big": DATA, f"{s3.name}/gff/a/small": SMALL})
    with Proxy(s3.endpoint) as proxy:
        yield proxy


def through(proxy, s3, **options):
    return Storage(f"{s3.url}/gff", s3.options | {"endpoint_url": proxy.endpoint()} | options)


@pytest.fixture(params=["obstore", "s3fs", "web"])
def served(request):
    """A proxy, and a function that gives the place behind it."""
    if request.param == "web":
        with web_site() as site, Proxy(site.url) as proxy:
            site.files = {"big": DATA, "a/small": SMALL}
            yield proxy, lambda: Storage(proxy.endpoint())
        return
    proxy, s3 = (request.getfixturevalue(name) for name in ("proxy", "s3"))
    extra = {"default_fill_cache": False} if request.param == "s3fs" else {}
    yield proxy, lambda: through(proxy, s3, **extra)


@pytest.mark.parametrize("fault", [503, "drop"])
def test_reads_listings_and_existence_checks_outlast_an_outage(served, policy, fault):
    proxy, place = served
    policy.patience, policy.first_contact, storage = 20, 0.01, place()
    assert storage.exists("big") and not storage.exists("nothing")
    for request, answer in (
        (lambda: storage.read("big"), DATA),
        (lambda: bytes(fetch(storage, [Range("big", 5, 9)])[0]), DATA[5:9]),
        (lambda: storage.exists("a/small"), True),
        (lambda: fetch(storage, [Range("nothing", optional=True)]), [None]),
        (lambda: sorted(storage.list()), ["a", "big"]),
    ):
        proxy.link.fail(0.15, fault)
        assert request() == answer
    assert proxy.agents() == {AGENT}


def test_obstore_reads_for_every_storage_and_not_only_the_first(proxy, s3, monkeypatch):
    through(proxy, s3).write("first", SMALL)
    monkeypatch.setattr(s3_module.S3, "_call", None)
    assert [through(proxy, s3).read("first") for _ in range(2)] == [SMALL, SMALL]


def test_no_answer_is_not_an_absence(served, policy):
    proxy, place = served
    policy.patience, storage = 0.1, place()
    proxy.link.fail(60)
    optional = [Range("nothing", optional=True)]
    for request in (lambda: storage.exists("big"), storage.list, lambda: fetch(storage, optional)):
        with pytest.raises(Unreachable, match=r"HTTP 503.*Run this again later"):
            request()


@pytest.mark.parametrize("fault", [503, "drop", "lose", "stall"])
def test_writes_and_deletions_are_retried(proxy, s3, policy, monkeypatch, fault):
    monkeypatch.setattr(s3_module, "PART_BYTES", 5 * 2**20)
    monkeypatch.setattr("gffzarr.io.remote.SLOWEST_BYTES_PER_SECOND", 1e8)
    policy.patience, policy.stall, storage = 30, 0.4 if fault == "stall" else 30, through(proxy, s3)
    assert storage.exists("big")
    failed = set()

    def once(number, line):
        if line.startswith("GET") or line in failed:
            return None
        failed.add(line)
        return fault

    proxy.fault = once
    storage.write("written", SMALL)
    storage.write_stream("parts", [DATA, DATA])
    storage.update("counter", lambda old: b"1")
    storage.delete_folder("a")
    assert list(storage.find()) == ["big", "counter", "parts", "written"]
    assert [storage.read(key) for key in ("parts", "written")] == [DATA * 2, SMALL]
    assert proxy.agents() == {AGENT}


def test_a_slow_reply_is_no_stall_and_a_cut_one_goes_on(served, policy):
    proxy, place = served
    policy.stall, policy.patience, proxy.link = 1.0, 20, Link(rate=2e6)
    storage = place()
    assert storage.exists("big")
    threading.Timer(1.1, proxy.link.fail, (0.1, "drop")).start()
    assert storage.read("big") == DATA
    assert len(DATA) < proxy.link.moved < 1.1 * len(DATA)


def test_a_stalled_reply_is_asked_for_again(served, policy):
    proxy, place = served
    policy.stall, policy.first_contact = 0.4, 20
    proxy.fault = lambda number, line: "stall" if number == 1 else None
    assert bytes(fetch(place(), [Range("big", 0, 10)])[0]) == DATA[:10]


def test_an_object_that_changes_during_a_cut_read_is_not_spliced():
    with web_site() as site, Proxy(site.url) as proxy:
        site.files["big"], site.faults["big"] = DATA, [("cut", 1000)]
        proxy.fault = lambda number, line: site.files.update(big=DATA[::-1]) if number > 1 else None
        assert Storage(proxy.endpoint()).read("big") == DATA[::-1]


def test_bytes_in_flight_are_bounded(monkeypatch):
    monkeypatch.setattr(flight, "MOST_BYTES", 100)
    budget, seen = flight.Budget(3), []

    async def request(size):
        await budget.enter(size)
        seen.append((budget.requests, budget.bytes))
        await asyncio.sleep(0)
        budget.leave(size)

    flight.run(flight.together(map(request, [60, 60, 500, 1, 1, 1, 1])))
    assert [size for _, size in seen[:3]] == [60, 60, 500]
    assert max(count for count, _ in seen) == 3 and (budget.requests, budget.bytes) == (0, 0)


@pytest.mark.parametrize("url", ["s3://bucket/gff", "http://127.0.0.1:9/gff", "gs://bucket/gff"])
def test_a_mistyped_address_is_not_waited_for(url, policy):
    policy.patience, policy.first_contact = 600, 0.1
    with pytest.raises(Unreachable, match="Check the address"):
        Storage(url, {"endpoint_url": "http://127.0.0.1:9", "token": "anon"}).read("store.json")


def test_waiting_is_said_once_and_a_worker_inherits_the_patience(proxy, s3, policy, caplog):
    policy.patience, policy.first_contact, policy.quiet = 20, 0.01, 0.05
    storage = through(proxy, s3)
    storage.read("a/small")
    sent = pickle.dumps(storage)
    retry._reached.clear()
    proxy.link.fail(0.4, "drop")
    with caplog.at_level(logging.WARNING, "gffzarr"):
        assert pickle.loads(sent).read("a/small") == SMALL
    assert [m.partition(",")[0] for m in caplog.messages] == [
        f"Waiting for {proxy.endpoint()} (the connection failed)"
    ]


def test_a_failed_task_ends_the_waiting_of_the_others(proxy, s3, policy):
    policy.patience, storage = 600, through(proxy, s3)
    proxy.link.fail(600)

    def fail():
        time.sleep(0.2)
        raise KeyError

    with dask.config.set(num_workers=2), pytest.raises(KeyError):
        run_tasks([lambda: storage.read("big"), fail])


@pytest.mark.parametrize("extra", [{}, {"default_fill_cache": False}], ids=["obstore", "s3fs"])
def test_an_expired_token_says_so_and_is_not_repeated(proxy, s3, extra):
    proxy.fault = lambda *_: (400, "ExpiredToken")
    storage = through(proxy, s3, token="hunter2", **extra)
    for request in (storage.read, storage.exists, storage.list, lambda k: storage.write(k, b"")):
        with pytest.raises(Refused, match="token has expired") as caught:
            request("big")
        assert "hunter2" not in "".join(traceback.format_exception(caught.value))


def test_credentials_are_fetched_again_through_an_outage(proxy, s3, monkeypatch, policy):
    policy.first_contact = 20
    with web_site() as site:
        site.files["keys"] = (
            f'{{"AccessKeyId": "{servers.KEY}", "SecretAccessKey": "{servers.SECRET}", '
            '"Token": "", "Expiration": "2100-01-01T00:00:00Z"}'
        ).encode()
        site.faults["keys"] = [503] * 4
        monkeypatch.setattr("aiobotocore.utils.AioContainerMetadataFetcher.SLEEP_TIME", 0)
        monkeypatch.delenv("AWS_ACCESS_KEY_ID")
        monkeypatch.setenv("AWS_CONTAINER_CREDENTIALS_FULL_URI", f"{site.url}/keys")
        storage = Storage(f"{s3.url}/gff", {"endpoint_url": proxy.endpoint()})
        assert storage.read("a/small") == SMALL and len(site.log) == 5


@pytest.mark.parametrize("secret", ["hunter2", "hunt/er2+x", "12hunter2"])
def test_a_secret_in_a_url_is_never_printed(secret):
    with pytest.raises(InputError, match="storage options") as caught:
        Storage(f"s3://key:{secret}@bucket/gff")
    assert "er2" not in str(caught.value)
    assert redact(f"at https://me:{secret}@host/a?sig={secret} now") == "at https://host/a now"
    assert redact("http://host:8080/a@b") == "http://host:8080/a@b"


def test_each_protocol_takes_only_its_own_options():
    s3 = {"key": "k", "secret": "s", "token": "t", "endpoint_url": "e"}
    s3["client_kwargs"] = {"region_name": "r"}
    web, gs = {"headers": {"Authorization": "a"}, "ssl": False}, {"project": "p"}
    found = [options_of(protocol, s3 | web | gs) for protocol in ("s3", "http", "gs")]
    assert found == [s3, web, gs]
    assert options_of("s3", {"token": "anon"}) == options_of("https", {"token": "anon"}) == {}
    assert options_of("gcs", {"gs": {"token": "x"}, "anon": True}) == {"token": "x"}


def test_a_server_that_takes_only_bare_etags(proxy, s3):
    proxy.fault = lambda *_: (
        (412, "PreconditionFailed") if 'If-Match: "' in proxy.heads[-1] else None
    )
    storage = through(proxy, s3)
    for _ in range(3):
        storage.update("counter", lambda old: (old or b"") + b"+")
    assert storage.read("counter") == b"+++"
    assert sum('If-Match: "' in head for head in proxy.heads) == 1


def test_a_key_that_is_limited_to_one_prefix(proxy, s3, world):
    """Anything outside the prefix is refused, and so is an absent object inside it."""

    def limited(number, line):
        verb, path = line.split()
        if "list-type" in path:
            return None if "prefix=gff/new" in path.replace("%2F", "/") else (403, "AccessDenied")
        absent = verb == "GET" and not s3.fs.isfile(path[1:])
        return (403, "AccessDenied") if absent or "/gff/new/" not in path else None

    proxy.fault, storage = limited, through(proxy, s3).child("new")
    options = {"layers": ["dem"], "rois": ["10*"], "progress": False}
    report = gffzarr.ingest.ingest(world, storage.url, storage_options=storage.options, **options)
    assert report.ingested and gffzarr.verify(storage.url, storage_options=storage.options).ok
    with pytest.raises(Refused):
        through(proxy, s3).read("big")


@pytest.mark.parametrize("answer", [(501, "NotImplemented"), (403, "AccessDenied")])
def test_a_place_that_cannot_take_a_commit_is_found_out(proxy, s3, answer):
    storage = through(proxy, s3)
    storage.check_commits()
    assert list(storage.find()) == ["a/small", "big"]
    proxy.fault = lambda *_: answer if "If-Match" in proxy.heads[-1] else None
    with pytest.raises(StoreError, match="cannot be written"):
        storage.check_commits()


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can act as two users")
def test_two_users_share_a_disk_cache():
    script = """
import os, sys, tempfile
from gffzarr.io import DiskCache, Range
first, second = (Range("", start, digest="0" * 64) for start in (0, 1))
os.seteuid(60001)
DiskCache(sys.argv[1], 1000).put({first: b"one"})
os.seteuid(0), os.seteuid(60002)
DiskCache(sys.argv[1], 1000).put({second: b"two"})
assert [DiskCache(sys.argv[1], 1000).get(item) for item in (first, second)] == [b"one", b"two"]
"""
    with TemporaryDirectory() as folder:
        os.chmod(folder, 0o1777)
        subprocess.run([sys.executable, "-c", script, folder], check=True)


def test_the_patience_can_be_set(monkeypatch, proxy, s3, policy):
    policy.patience = 600
    proxy.link.fail(600)
    for seconds, message in (("0", "HTTP 503"), ("long", "number of seconds")):
        monkeypatch.setenv("GFFZARR_RETRY_SECONDS", seconds)
        with pytest.raises(GffError, match=message):
            through(proxy, s3).read("big")
