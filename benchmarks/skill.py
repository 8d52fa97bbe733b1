"""Does U-TAE learn from context? Scores on held-out ROIs of invented data.

It must beat logistic regression and the floors, and lose that lead when each ROI is given
another's context, in training and in testing or in testing alone.

With --blocks, it compares shuffling single tiles with shuffling blocks of them, over three seeds.
"""

import argparse
import sys
from copy import copy
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

import gffzarr
from benchmarks import common, recipes
from gffzarr.demo.run import MODELS
from gffzarr.schema import LAYERS
from gffzarr.scoring.comparison import differences, interval_text, signed
from gffzarr.scoring.report import INVENTED, aligned, cell
from gffzarr.store import Snapshot
from gffzarr.stream import DEFAULT_BLOCK_TILES


def shuffled(store: Snapshot) -> Snapshot:
    """Each ROI has the context of the next in its partition, moved to lie under its own tiles."""
    mixed = Snapshot(store.storage)
    centres = store.tiles.groupby("roi")[["lon", "lat"]].mean()
    for _, rois in store.roi_table.groupby("partition"):
        for roi, other in zip(rois.index, np.roll(rois.index, -1), strict=True):
            cube, donor = mixed.reader(roi), store.reader(other)
            east, north = centres.loc[roi] - centres.loc[other]
            cube.layers = copy(cube.layers)
            for name, record in donor.layers.items():
                if LAYERS[name].scale != "fine":
                    grid = record.grid
                    grid = replace(grid, west=grid.west + east, north=grid.north + north)
                    cube.layers[name] = replace(record, grid=grid)
            cube.plan_context = donor.plan_context  # type: ignore[method-assign]
    return mixed


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rois", type=int, default=60)
    parser.add_argument("--fold", type=int, default=0)
    parser.add_argument("--out", type=Path, help="Keep the runs and the report here.")
    parser.add_argument("--tiles", type=int, default=4, help="Tiles in each ROI.")
    parser.add_argument("--blocks", action="store_true")
    options = parser.parse_args()
    store, fold = Snapshot.open(common.store(options.rois, options.tiles, days=24)), options.fold
    if options.blocks:
        orders = {f"block_tiles={n}": {"block_tiles": n} for n in (1, DEFAULT_BLOCK_TILES)}
        recipes.compare(store, "utae-small", orders, [fold], 3, "f1")
        return
    mixed = shuffled(store)
    models = {
        name: {**MODELS[name], "model": name, "batch_size": 8} for name in ("utae", "logistic")
    }
    with TemporaryDirectory() as scratch:
        out = options.out or Path(scratch, "benchmark")
        results = gffzarr.benchmark(store, out, models, [fold])
        reports = {trial.model: trial.report for trial in reversed(results.trials)}
        runs = {
            "in testing": out / "runs" / "utae" / f"fold-{fold}-seed-0",
            "throughout": gffzarr.train(mixed, Path(scratch, "run"), models["utae"], fold=fold),
        }
        for when, run in runs.items():
            gffzarr.predict(run, mixed, Path(scratch, when), probability=False)
            reports[f"utae, context shuffled {when}"] = gffzarr.evaluate(store, Path(scratch, when))

    rows, lead = [["", "F1", "F1-W", "utae less this", "95% interval"]], {}
    for name in dict.fromkeys(["utae", *reports]):
        score = reports[name]["overall"]
        lead[name] = differences(reports["utae"].counts, reports[name].counts)["overall"] or {}
        gap = [signed(lead[name]["difference"]), interval_text(lead[name])]
        rows.append([name, cell(score["f1"]), cell(score["f1_water"]), *gap])
    rows[1][3:] = "", ""
    scored = reports["utae"]["scored"]
    print(
        f"Fold {fold}: {scored['tiles']} tiles of {len(scored['rois'])} held-out ROIs. {INVENTED}"
    )
    print("\n".join(aligned(rows)))

    rivals = [name for name in results.models if name != "utae"]
    best = max(rivals, key=lambda name: lead[name]["b"])
    for name in ("utae", *(name for name in reports if name not in results.models)):
        gap = differences(reports[name].counts, reports[best].counts)["overall"] or {}
        print(f"{name}, less {best}: {signed(gap['difference'])} {interval_text(gap)}")
        # Too few sites give no interval.
        clearly_ahead = gap["low"] is not None and gap["low"] > 0
        if clearly_ahead != (name == "utae"):
            sys.exit("FAILED: only U-TAE with its own context should be clearly ahead.")


if __name__ == "__main__":
    main()
