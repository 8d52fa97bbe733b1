import json
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from gffzarr.errors import StoreError
from gffzarr.io import Storage, claims
from gffzarr.io.claims import CLAIM, claim

HOLDER = """
import json, sys
from gffzarr.io import Storage, claim
with claim(Storage(*json.loads(sys.argv[1]))):
    print("claimed", flush=True)
    sys.stdin.read()
"""


@pytest.fixture(params=["disk", "s3"])
def storage(request, tmp_path):
    if request.param == "disk":
        return Storage(tmp_path / "place")
    bucket = request.getfixturevalue("s3")
    return Storage(f"{bucket.url}/place", bucket.options)


@pytest.fixture
def far_apart(monkeypatch):
    """Writers cannot see one another's processes, as on two machines."""
    monkeypatch.setattr(claims, "_machine", lambda: None)
    monkeypatch.setattr(claims, "RENEWAL_SECONDS", 0.05)


def test_a_living_writer_is_not_joined_and_a_killed_one_blocks_nobody(storage):
    command = [sys.executable, "-c", HOLDER, json.dumps([storage.url, storage.options])]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        assert holder.stdout.readline() == b"claimed\n"
        assert storage.is_empty()
        with pytest.raises(StoreError, match=f"written by process {holder.pid}"), claim(storage):
            pass
        holder.kill()
    with claim(storage) as claimed:
        claimed.write("result", b"mine")
    assert storage.read("result") == b"mine" and not storage.exists(CLAIM)


def test_one_of_the_writers_that_start_together_wins(storage):
    together = threading.Barrier(4, timeout=60)

    def wins(_):
        together.wait()
        try:
            with claim(storage):
                together.wait()
        except StoreError:
            together.wait()
            return False
        return True

    with ThreadPoolExecutor(4) as pool:
        assert sum(pool.map(wins, range(4))) == 1


def test_a_writer_on_another_machine_is_known_by_its_renewals(storage, far_apart):
    with claim(storage), pytest.raises(StoreError, match="being written"), claim(storage):
        pass


def test_a_silent_writer_is_taken_over_and_writes_no_more(storage, far_apart, monkeypatch):
    monkeypatch.setattr(claims, "LAPSE_SECONDS", 0.2)
    monkeypatch.setattr(claims._Lease, "keep", lambda lease: None)
    with claim(storage) as suspended:
        began = time.monotonic()
        with claim(storage) as successor:
            assert time.monotonic() - began > 0.2
            successor.write("result", b"new")
            with pytest.raises(StoreError, match="took over"):
                suspended.write("result", b"old")
    assert storage.read("result") == b"new"
