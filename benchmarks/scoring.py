"""Tiles scored a second from local disk, with and without probabilities, on invented data."""

import argparse
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import numpy as np
import rasterio
import torch
from rasterio.windows import Window

import gffzarr
from benchmarks import common
from gffzarr.schema import TILE, SampleSpec
from gffzarr.store import Snapshot


def speckle(batch: dict[str, torch.Tensor]) -> torch.Tensor:
    """Water where radar is under -11 dB, as half of it is. Such noise is the worst to decode."""
    margin = (-11 - 10 * batch["s1"][:, :1].log10()).nan_to_num(0, 0, 0)
    return torch.cat([torch.zeros_like(margin), margin], dim=1)


def plain(store: Snapshot, release: Path, folder: Path) -> list[list[int]]:
    """The peer: rasterio windows of the release's own files, and a bincount for each tile."""
    counts = np.zeros(4, np.int64)
    for roi, tiles in store.tiles.groupby("roi"):
        with (
            rasterio.open(release / "rois" / f"{roi}.tif") as labels,
            rasterio.open(release / "rois" / f"{roi}-worldcover.tif") as cover,
            rasterio.open(folder / f"{roi}.tif") as forecast,
        ):
            files, grid = (labels, cover, forecast), store.reader(str(roi)).roi.grid
            for row, col in tiles[["row", "col"]].to_numpy().tolist():
                corner = grid.xy(row + 0.5, col + 0.5)
                truth, land, water = (
                    file.read(1, window=Window(*file.index(*corner)[::-1], TILE, TILE))
                    for file in files
                )
                cells = 2 * (truth > 0) + (water > 0)
                counts += np.bincount(cells[(truth <= 2) & (land != 80)], minlength=4)
    return counts.reshape(2, 2).tolist()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rois", type=int, default=4)
    parser.add_argument("--tiles", type=int, default=500)
    options = parser.parse_args()
    path = common.store(options.rois, options.tiles)
    store, release = Snapshot.open(path), common.release(options.rois, options.tiles)
    with TemporaryDirectory() as scratch:
        out = Path(scratch)
        spec = SampleSpec(("s1",))
        gffzarr.predict(speckle, store, out, split="all", spec=spec, probability=True, cog=True)

        def ours(place: Path, probability: bool = False) -> list[list[int]]:
            report = gffzarr.evaluate(path, place, split="all", probability=probability)
            return report["overall"]["counts"]

        print(f"{len(store.tiles):,} invented tiles of {options.rois} ROIs, median of 3")
        answers = []
        for name, score in {
            "evaluate, Zarr": lambda: ours(out),
            "evaluate, Zarr with probabilities": lambda: ours(out, True),
            "evaluate, GeoTIFF": lambda: ours(out / "cog"),
            "evaluate, GeoTIFF with probabilities": lambda: ours(out / "cog", True),
            "plain rasterio loop, one score": lambda: plain(store, release, out / "cog"),
        }.items():
            timings = []
            for _ in range(3):
                with common.stopwatch() as timing:
                    answers.append(score())
                timings.append(timing)
            rate = len(store.tiles) / median(timing.seconds for timing in timings)
            cpu = 1000 * median(timing.cpu for timing in timings) / len(store.tiles)
            print(f"  {name}: {rate:,.0f} tiles/s, {cpu:.2f} ms of CPU a tile")
    assert all(answer == answers[0] for answer in answers), answers


if __name__ == "__main__":
    main()
