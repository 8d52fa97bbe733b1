"""A user's mistake gives one line with the cause, and no traceback."""

import sys

import pytest

from gffzarr import cli
from tests.support import releases, servers

CASES = [
    ("info {tmp}/typo", "no gffzarr store.*Check the path"),
    ("verify {tmp}/typo", "no gffzarr store.*Check the path"),
    ("train {tmp}/typo {tmp}/run", "no gffzarr store"),
    ("ingest {tmp}/typo {tmp}/new", "does not exist; check the path"),
    ("predict {tmp}/typo {store} {tmp}/out", "typo"),
    ("evaluate {store} {tmp}/typo", "typo"),
    ("info s3://nowhere/gff {s3}", "no gffzarr store at s3://nowhere/gff"),
    ("ingest {world} s3://nowhere/gff {s3}", "no bucket nowhere.*create it"),
    ("info s3://bucket/gff --storage-option endpoint_url={closed}", "cannot be read.*endpoint"),
    ("ingest {world} s3://bucket/gff --storage-option endpoint_url={closed}", "cannot be read"),
    ("info {bucket} {s3} --storage-option secret=wrong", "Check the path and the credentials"),
    ("ingest {world} {bucket} {s3} --storage-option secret=wrong", "credentials"),
    ("info {bucket} {s3} --storage-option anonymous=true", "anonymous"),
    ("info s4://bucket/gff", "s4"),
    ("info {store} --storage-option anon", "KEY=VALUE"),
    ("plot {store} nowhere", "Unknown ROI 'nowhere'"),
    ("plot {store} --out {tmp}/typo/map.png", "no folder .*typo to hold map.png"),
    ("export {store} nowhere {tmp}/out", "Unknown ROI 'nowhere'"),
    ("ingest {world} {tmp}/new --layer radar", "Unknown layer 'radar'"),
    ("train {one} {tmp}/run --model logistic", "split of fold 0 has no tiles.*Choose another"),
    ("evaluate {store} {tmp} --fold 7", "fold"),
]


@pytest.fixture(scope="module")
def one_roi(world, store, tmp_path_factory):
    from gffzarr.ingest import ingest

    folder = tmp_path_factory.mktemp("one")
    ingest(world, folder, rois=store.split_rois(0, "test").tolist(), progress=False)
    return folder


@pytest.mark.parametrize(("command", "message"), CASES)
def test_one_line(command, message, world, store, one_roi, s3, tmp_path, monkeypatch):
    if "wrong" in command and not servers.find_minio():
        pytest.skip("moto accepts any credentials")
    places = {"tmp": tmp_path, "world": world, "store": store.storage.url, "one": one_roi}
    remote = {"bucket": s3.url, "s3": " ".join(s3.arguments), "closed": "http://127.0.0.1:9"}
    monkeypatch.setattr(cli, "_show_log", lambda: None)
    monkeypatch.setattr(sys, "argv", ["gffzarr", *command.format(**places, **remote).split()])
    with pytest.raises(SystemExit, match=f"^Error: [^\n]*{message}[^\n]*$"):
        cli.main()
    assert not list(tmp_path.iterdir())


def test_the_exit_status_and_standard_error(tmp_path):
    result = releases.cli("info", tmp_path / "typo")
    assert (result.returncode, result.stdout, result.stderr.count("\n")) == (1, "", 1)
