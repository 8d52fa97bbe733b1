"""Invented stores, basins and Kuro Siwo folders."""

import json
from datetime import datetime, timedelta

import numpy as np
import rasterio
import shapely

from benchmarks.curation import invent_basins
from gffzarr.grid import LONLAT, Grid, wrap_longitude
from gffzarr.io.storage import Storage
from gffzarr.store import Roi, Snapshot, index
from gffzarr.store.jobs import RoiPlan, open_for_writing, write_rois

STEP = 1e-4
TILE_DEGREES = 224 * STEP


def level_4(west, south, columns, rows, step):
    basins = invent_basins(west, south, columns, rows, step).drop(columns="PFAF_ID")
    return basins.assign(HYBAS_ID=basins["HYBAS_ID"] - 4 * 10**7)


def _dry(grid, windows):
    for window in windows:
        yield np.zeros((1, window.height, window.width), np.uint8)


def plan(name, lon, lat, day=0, tiles=1, **facts):
    """A row of tiles that runs east from its north-west corner."""
    grid = Grid(LONLAT, float(wrap_longitude(lon)), lat, STEP, STEP, 224, 224 * tiles)
    post = datetime(2020, 1, 1) + timedelta(days=day)
    roi = Roi(name, name, post - timedelta(days=5), post, grid, **{"origin": "built", **facts})
    rowcols = np.array([(0, 224 * n) for n in range(tiles)])
    return RoiPlan(roi, rowcols, lambda boxes: np.zeros(len(boxes)), {"floodmap": _dry}, {})


def store_of(path, plans, partitions=(), files=None, options=None):
    storage = Storage(path, options)
    open_for_writing(storage)
    assert not write_rois(storage, plans)
    if partitions or files:
        index.commit(storage, partitions=lambda old: old | dict(partitions), files=files)
    return Snapshot(storage)


def write_kurosiwo(folder, places, west=1_000_000.0, north=5_000_000.0, actid=1111002, aoiid=1):
    """A folder for each (row, column) in tiles. Returns each tile's labels and radar."""
    random, truth = np.random.default_rng(0), {}
    for row, column in places:
        tile = folder / str(actid) / f"{aoiid:02d}" / f"tile{row}_{column}"
        tile.mkdir(parents=True)
        x, y = west + 2240 * column, north - 2240 * row
        labels = random.integers(0, 4, (224, 224), np.uint8)
        radar = random.random((2, 224, 224), np.float32) + 0.01
        radar[:, :3] = 0
        layers = {"MK0_MLU": labels, "SL1_IVV": radar[0], "SL1_IVH": radar[1], "MS1_IVV": radar[1]}
        stems = {f"{name}_{actid}_{aoiid:02d}_20201014": values for name, values in layers.items()}
        for stem, values in stems.items():
            place = (3857, rasterio.Affine(10, 0, x, 0, -10, y), values.dtype)
            with rasterio.open(tile / f"{stem}.tif", "w", "GTiff", 224, 224, 1, *place) as file:
                file.write(values, 1)
        info = {
            "actid": actid,
            "aoiid": aoiid,
            "flood_date": "2020-10-12 00:00:00",
            "geom": shapely.box(x, y - 2240, x + 2240, y).wkt,
            "datasets": dict.fromkeys(stems),
            "sources": {"MS1": {"source_date": "2020-10-14"}, "SL1": {"source_date": "2020-05-11"}},
        }
        (tile / "info.json").write_text(json.dumps(info))
        truth[row, column] = labels, radar
    return truth
