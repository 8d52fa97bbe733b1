"""Invented predictions in the layout that `predict` writes: the labels, with seeded noise."""

import numpy as np

from gffzarr.grid import Window
from gffzarr.io import Storage
from gffzarr.schema import SHARD
from gffzarr.scoring import PREDICTIONS
from gffzarr.store import CubeWriter, cube_path


def write_predictions(store, folder, noise, days=0, seed=0, **record):
    storage, random = Storage(folder), np.random.default_rng(seed)
    for roi, tiles in store.tiles.groupby("roi"):
        cube, rowcols = store.reader(roi), tiles[["row", "col"]].to_numpy()
        water = np.isin(cube.read_tiles("floodmap", rowcols), (1, 2))
        margin = 3 * water - 2 + noise * random.standard_normal(water.shape, np.float32)
        layers = {
            "water": (margin > 0).astype(np.uint8),
            "probability": (1 / (1 + np.exp(-margin))).astype(np.float32),
        }
        writer = CubeWriter(storage, cube_path(roi), cube.roi)
        windows = [Window(*place) for place in rowcols.tolist()]
        shards = [
            writer.write_shard(name, shard, zip(windows, values, strict=True))
            for name, values in layers.items()
            for shard in {shard for window in windows for shard in window.blocks(SHARD)}
        ]
        writer.publish(shards, {name: tiles[name].to_numpy() for name in ("row", "col")})
    usual = {
        "fold": 0,
        "split": "all",
        "rois": store.roi_table.index.tolist(),
        "seen": [],
        "weights": "invented",
        "sample": {"issue_days_before": days},
        "overlap": False,
        "calibration": {"slope": 1.0, "intercept": 0.0},
        "complete": True,
    }
    PREDICTIONS.write(storage, usual | record)
    return folder


def with_record(source, folder, **changes):
    """The cubes of `source` under a changed record."""
    folder.mkdir()
    for path in source.iterdir():
        if path.name != PREDICTIONS.key:
            (folder / path.name).symlink_to(path)
    PREDICTIONS.write(Storage(folder), PREDICTIONS.read(Storage(source)) | changes)
    return folder
