"""Cleaning against scikit-image's majority filter, and its memory and scaling on a sparse mosaic.

python -m benchmarks.cleaning [--side 7168] [--sparse-side 25000] [--tiles 2500]
"""

import argparse
from collections.abc import Callable
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import cv2
import numpy as np
import xarray as xr
from distributed import Client, LocalCluster
from skimage.filters import rank

from benchmarks.common import stopwatch
from gffzarr.grid import Grid, Window
from gffzarr.io.storage import Storage
from gffzarr.labels import Mosaic, postprocess, postprocess_to
from gffzarr.labels.outputs import FolderOutput
from gffzarr.schema import SHARD, TILE


def speckled(side: int) -> np.ndarray:
    """Invented labels: patches of each class, under blobs of a few pixels and single ones."""
    rng = np.random.default_rng(0)

    def noise(grain: int) -> np.ndarray:
        coarse = rng.standard_normal((side // grain + 2,) * 2, np.float32)
        return cv2.resize(coarse, (side, side), interpolation=cv2.INTER_CUBIC)

    water, permanent = (noise(90) + 0.6 * noise(4) + 0.4 * noise(1) > bar for bar in (0.4, 0.6))
    return water * (2 - permanent.view(np.uint8))


def best_of(runs: int, work: Callable[[], object]) -> float:
    seconds = []
    for _ in range(runs):
        with stopwatch() as timing:
            work()
        seconds.append(timing.seconds)
    return min(seconds)


def dense(side: int) -> None:
    raw = speckled(side)
    lazy = xr.DataArray(raw, dims=("y", "x")).chunk(SHARD)
    peer = best_of(1, lambda: rank.majority(raw, np.ones((5, 5), np.uint8)))
    ours = best_of(3, lambda: postprocess(lazy).compute())
    changed = (postprocess(lazy).values != raw).mean()
    print(f"Dense, {raw.size / 1e6:.0f} Mpx, of which cleaning changes {changed:.0%}")
    print(f"  scikit-image rank.majority alone  {peer:6.2f} s")
    print(f"  gffzarr, all of the cleaning      {ours:6.2f} s  {peer / ours:.1f} times as fast")


def peak_megabytes() -> float:
    """Of this process alone: `ru_maxrss` would count the parent that started it."""
    status = dict(line.split(":", 1) for line in Path("/proc/self/status").read_text().splitlines())
    return int(status["VmHWM"].split()[0]) * 1024 / 1e6


def sparse(side: int, tiles: int, folder: Path) -> None:
    """The mapped tiles follow a winding river."""
    mosaic, texture = Mosaic(Grid("EPSG:3857", 0, 0, 10, 10, side, side)), speckled(SHARD)

    def from_river(tile: Window) -> float:
        return abs(tile.col - side * (0.5 + 0.3 * np.sin(9 * tile.row / side)))

    for tile in sorted(Window(0, 0, side - TILE, side - TILE).blocks(), key=from_river)[:tiles]:
        mosaic.put(tile, texture[Window(tile.row % SHARD, tile.col % SHARD).slices])
    FolderOutput(Storage(folder / "raw"), False, {}).write({"floodmap": mosaic}, {})
    print(f"Sparse, {side}² with {len(mosaic.chunks)} mapped tiles, from Zarr to Zarr")
    work = partial(postprocess_to, folder / "raw", folder / "cleaned", overwrite=True)
    seconds = {}
    for workers in (1, 2):
        options = {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
        with LocalCluster(n_workers=workers, **options) as cluster, Client(cluster) as client:
            seconds[workers] = best_of(3, work)
            peak = max(client.run(peak_megabytes).values())
        print(
            f"  {workers} worker(s)  {seconds[workers]:6.2f} s  "
            f"{seconds[1] / seconds[workers]:.2f} times one; at most {peak:.0f} MB a worker"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--side", type=int, default=4 * SHARD)
    parser.add_argument("--sparse-side", type=int, default=25_000)
    parser.add_argument("--tiles", type=int, default=2500)
    arguments = parser.parse_args()
    dense(arguments.side)
    with TemporaryDirectory() as folder:
        sparse(arguments.sparse_side, arguments.tiles, Path(folder))


if __name__ == "__main__":
    main()
