"""Invented data for the benchmarks, kept between runs, and a stopwatch."""

import os
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

DATA = Path(os.environ.get("GFFZARR_BENCHMARK_DATA", "benchmark-data")).resolve()


def release(rois: int, tiles: int, size: int | None = None, days: int = 366) -> Path:
    from gffzarr.demo.world import invent_release

    folder = DATA / f"release-{rois}x{tiles}-{size or 'fit'}-{days}d"
    if not (folder / "partitions" / "floodmap_partition_4.txt").exists():
        shutil.rmtree(folder, ignore_errors=True)
        invent_release(folder, rois=rois, tiles=tiles, size=size, days=days)
    return folder


def store(rois: int, tiles: int, days: int = 366) -> Path:
    from gffzarr.ingest import ingest

    folder = DATA / f"store-{rois}x{tiles}-{days}d"
    ingest(release(rois, tiles, days=days), folder, progress=False)
    return folder


@dataclass
class Timing:
    """`cpu` is over all of this process's threads."""

    seconds: float = 0.0
    cpu: float = 0.0


@contextmanager
def stopwatch() -> Iterator[Timing]:
    timing, wall, cpu = Timing(), time.perf_counter(), time.process_time()
    yield timing
    timing.seconds, timing.cpu = time.perf_counter() - wall, time.process_time() - cpu


def wide_store(rois: int, tiles: int = 550) -> Path:
    """A store with a full-size index, whose cubes are all links to one."""
    from gffzarr.io.storage import Storage
    from gffzarr.store import CubeReader, Snapshot, catalogs, index, layout
    from gffzarr.store.manifest import manifest_key

    folder = DATA / f"wide-{rois}x{tiles}"
    if (folder / "stac" / "collection.json").exists():
        return folder
    one = Snapshot.open(store(1, tiles))
    original = one.reader(one.roi_table.index[0])
    shutil.rmtree(folder, ignore_errors=True)
    storage, rows = Storage(folder), []
    index.create(storage)
    ids = [f"roi-{number:05d}" for number in range(rois)]
    for roi in ids:
        path = layout.cube_path(roi)
        manifest = replace(original.manifest, roi=replace(original.roi, id=roi, site=roi))
        storage.write(manifest_key(path), manifest.to_bytes())
        (folder / path).symlink_to(one.storage.path(original.path))
        rows.append(index.rows_of(CubeReader(storage, path, manifest)))
    index.commit(storage, lambda _: rows, lambda _: {roi: n % 5 for n, roi in enumerate(ids)})
    catalogs.refresh(storage)
    return folder
