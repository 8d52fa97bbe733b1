import os
import shutil
import socket
import sys
from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import settings

import gffzarr
from gffzarr.io import retry
from tests.support import servers

pytest_plugins = ["tests.support.events", "tests.support.runs"]

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")

for name in [name for name in os.environ if name.startswith("AWS_")]:
    del os.environ[name]
os.environ.update(servers.ENVIRONMENT)
# Two test processes share two cores.
os.environ.setdefault("OMP_NUM_THREADS", "1")


def _stay_on_loopback(event, arguments):
    """A test that forgets to imitate a provider fails before it looks the provider up."""
    if event == "socket.getaddrinfo":
        host = arguments[0].decode() if isinstance(arguments[0], bytes) else arguments[0]
        if host not in (None, "", "127.0.0.1", "::1", "localhost", socket.gethostname()):
            raise RuntimeError(f"Tests reach nothing but loopback, so not {host}.")


sys.addaudithook(_stay_on_loopback)


@pytest.fixture(autouse=True)
def policy(monkeypatch):
    """The network policy, with its times shortened. A test may change them."""
    short = replace(
        retry.POLICY,
        patience=2.0,
        first_contact=0.5,
        first_pause=0.002,
        longest_pause=0.05,
        longest_asked_pause=0.05,
    )
    for name, seconds in vars(short).items():
        monkeypatch.setattr(retry.POLICY, name, seconds)
    return retry.POLICY


@pytest.fixture(scope="session")
def shared():
    """Sample data and expected results, kept beside the checkout."""
    path = Path(__file__).resolve().parents[2] / "shared"
    if not (path / "release-sample").is_dir():
        pytest.skip("the sample data is absent")
    return path


@pytest.fixture(scope="session")
def world(tmp_path_factory):
    """An invented release of five ROIs, one in each partition. Do not change it."""
    from gffzarr.demo.world import invent_release

    folder = tmp_path_factory.mktemp("world")
    invent_release(folder, rois=5, tiles=4)
    return folder


@pytest.fixture
def release(world, tmp_path):
    """A copy of `world` to change."""
    return shutil.copytree(world, tmp_path / "release")


def _ingested(source, tmp_path_factory):
    path = tmp_path_factory.mktemp("store")
    gffzarr.ingest.ingest(source, path, progress=False)
    return gffzarr.open(path)


@pytest.fixture(scope="session")
def store(world, tmp_path_factory):
    """`world`, ingested and opened. Do not change it."""
    return _ingested(world, tmp_path_factory)


@pytest.fixture
def store_copy(store, tmp_path):
    """The path of a copy of `store` to change."""
    return Path(shutil.copytree(store.storage.root, tmp_path / "copy"))


@pytest.fixture(scope="session")
def sample_store(shared, tmp_path_factory):
    return _ingested(shared / "release-sample", tmp_path_factory)


@pytest.fixture(scope="session")
def s3_endpoint(tmp_path_factory):
    with servers.s3_server(tmp_path_factory.mktemp("s3")) as endpoint:
        yield endpoint


@pytest.fixture
def s3(s3_endpoint):
    """A new, empty bucket."""
    return servers.new_bucket(s3_endpoint)
