"""`export` and `label` on one invented ROI, beside the same commands of another checkout.

Both checkouts export one store, and label the radar that each has exported, as in
`benchmarks.wide`. The last row labels the other checkout's file. Commands are timed whole.
"""

import argparse
import os
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks import common
from gffzarr.ingest import ingest
from gffzarr.store import Snapshot


def seconds(checkout: Path, *words: object) -> float:
    os.sync()
    command = [sys.executable, "-m", "gffzarr", *map(str, words)]
    environment = os.environ | {"PYTHONPATH": str(checkout)}
    with common.stopwatch() as timing:
        subprocess.run(command, cwd=checkout, env=environment, check=True, capture_output=True)
    return timing.seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkout", type=Path, help="the folder of the code to compare with")
    parser.add_argument("--tiles", type=int, default=2500)
    options = parser.parse_args()
    store = common.DATA / f"mosaic-{options.tiles}"
    ingest(common.release(1, options.tiles, round(500 * options.tiles**0.5)), store, progress=False)
    [roi] = Snapshot.open(store).roi_table.index
    checkouts = {"theirs": options.checkout.resolve(), "ours": Path(__file__).resolve().parents[1]}
    with TemporaryDirectory() as out:
        rows = {
            "export": ("export", store, roi, f"{out}/WHO"),
            "label": ("label", f"{out}/WHO-labels", "--post", f"{out}/WHO/s1.tif"),
        }
        times = {
            row: [
                seconds(checkout, *(str(word).replace("WHO", who) for word in words))
                for who, checkout in checkouts.items()
            ]
            for row, words in rows.items()
        }
        same = seconds(checkouts["ours"], "label", f"{out}/same", "--post", f"{out}/theirs/s1.tif")
        times["label, their file"] = [times["label"][0], same]
    for row, (theirs, ours) in times.items():
        print(f"{row}: {ours:.1f} s against {theirs:.1f} s, {theirs / ours:.1f} times as fast")


if __name__ == "__main__":
    main()
