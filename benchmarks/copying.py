"""`gffzarr.copy` beside a plain recursive copy, and `store.events()` behind a delay."""

import argparse
import os
import shutil
from collections.abc import Callable, Mapping
from multiprocessing import get_context
from statistics import median
from tempfile import TemporaryDirectory
from typing import Any

import gffzarr
from benchmarks import common
from benchmarks.loader import DELAY, Elsewhere
from gffzarr.store.manifest import manifest_key
from tests.support import servers


def in_turns(title: str, copies: Mapping[str, Callable[[str], Any]], repeats: int) -> None:
    seconds: dict[str, list[float]] = {name: [] for name in copies}
    for _ in range(repeats):
        for name, copy in copies.items():
            os.sync()
            with TemporaryDirectory() as out, common.stopwatch() as timing:
                copy(f"{out}/copy")
            seconds[name].append(timing.seconds)
    plain, ours = (median(times) for times in seconds.values())
    print(f"{title}: {ours:.1f} s against {plain:.1f} s, {plain / ours:.2f} times as fast")


def time_events(endpoint: str, rois: int, tiles: int) -> None:
    """Only the index, the manifests and the rain are uploaded."""
    store, bucket = gffzarr.open(common.wide_store(rois, tiles)), servers.new_bucket(endpoint)
    keys = ["store.json", *store.commit.tables.values()]
    for path in store.roi_table["path"]:
        keys += [manifest_key(path), f"{path}/era5/total_precipitation/c/0/0/0"]
    bucket.fs.pipe({f"{bucket.name}/{key}": store.storage.read(key) for key in keys})
    with Elsewhere(ctx=get_context("spawn")) as manager:
        options = bucket.options | {"endpoint_url": manager.Proxy(endpoint, DELAY).endpoint()}
        with common.stopwatch() as timing:
            events = gffzarr.open(bucket.url, options).events()
    print(f"events of {len(events)} ROIs behind {1000 * DELAY:.0f} ms: {timing.seconds:.1f} s")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rois", type=int, default=4)
    parser.add_argument("--tiles", type=int, default=500, help="in each ROI")
    parser.add_argument("--event-rois", type=int, default=300)
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()
    folder = common.store(arguments.rois, arguments.tiles)
    on_disk = {
        "copytree": lambda out: shutil.copytree(folder, out),
        "gffzarr": lambda out: gffzarr.copy(folder, out),
    }
    in_turns("disk to disk", on_disk, arguments.repeats)
    os.environ.update(servers.ENVIRONMENT)
    with TemporaryDirectory() as scratch, servers.s3_server(scratch) as endpoint:
        bucket = servers.new_bucket(endpoint)
        bucket.fs.put(f"{folder}/", bucket.name, recursive=True, batch_size=16)
        from_bucket = {
            "s3fs": lambda out: bucket.fs.get(f"{bucket.name}/", out, recursive=True),
            "gffzarr": lambda out: gffzarr.copy(bucket.url, out, storage_options=bucket.options),
        }
        in_turns("bucket to disk", from_bucket, arguments.repeats)
        time_events(endpoint, arguments.event_rois, arguments.tiles)


if __name__ == "__main__":
    main()
