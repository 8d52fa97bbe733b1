"""An invented release, in the published layout, for the demo, tests and benchmarks.

Nothing in it was observed. Water stands where the ground is lower, above its stream, than recent
rain has raised the river, or lower than a surge has raised the sea. Radar shows only permanent
water, so the depth of a flood can be known from the context alone.
"""

import json
import math
import os
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np

from gffzarr import schema
from gffzarr.demo import terrain
from gffzarr.demo.release_writer import write_roi
from gffzarr.demo.sites import (
    MERCATOR,
    NORTH,
    InventedSite,
    nearest_continent,
    plan_site,
    to_lonlat,
)
from gffzarr.errors import InputError
from gffzarr.grid import LONLAT, Grid, Window
from gffzarr.io import run_tasks
from gffzarr.schema import PARTITIONS, TILE

DEFAULT_DAYS = 24
# The share of a raster's blocks that hold a tile, unless its size is given.
TILE_DENSITY = 0.25
# Sites made around real data are numbered from here, apart from wholly invented ones.
FIRST_REAL_NUMBER = 500_000


def invent_release(
    folder: str | os.PathLike[str],
    *,
    rois: int = 10,
    tiles: int = 8,
    seed: int = 0,
    days: int = DEFAULT_DAYS,
    size: int | None = None,
) -> list[str]:
    """Write `rois` ROIs of `tiles` tiles each, and return their ids.

    ROI i is in partition i mod 5. `days` is the length of the ERA5 series, and `size` the side of
    each raster in pixels. An invented release already in the folder is replaced.
    """
    for name, value, least in (
        ("rois", rois, 1),
        ("tiles", tiles, 1),
        ("days", days, 1),
        ("seed", seed, 0),
    ):
        if value < least:
            raise InputError(f"{name} is at least {least}, not {value}.")
    if size is None:
        size = TILE * math.ceil(math.sqrt(tiles / TILE_DENSITY))
    needed = TILE * math.ceil(math.sqrt(tiles))
    if size < needed:
        raise InputError(f"{tiles} tiles do not fit in {size} pixels a side; use {needed} or more.")

    root = Path(folder)
    for key in _claim(root):
        for path in (root / "rois").glob(f"{key}[-_]*"):
            path.unlink()
    sites = [plan_site(number, seed, size) for number in range(rois)]
    ids = run_tasks([partial(_invent_roi, root.resolve(), site, tiles, days) for site in sites])
    for partition in range(PARTITIONS):
        _list_rois(root, partition, ids[partition::PARTITIONS], mode="w")
    return ids


def invent_around(
    folder: str | os.PathLike[str],
    s1_linear: np.ndarray,
    labels: np.ndarray,
    grid: Grid,
    *,
    partition: int,
) -> str:
    """Add one ROI with the given radar and labels, invent its other layers, and return its id.

    The folder is new, empty or an invented release. Labels other than 0, 1 and 2 are unlabelled.
    Every whole block of the grid becomes a tile; pixels beyond the last whole block are left out.
    """
    if grid.crs not in (LONLAT, MERCATOR):
        raise InputError(f"The grid is in {grid.crs}; reproject it to {LONLAT} or {MERCATOR}.")
    if s1_linear.shape != (2, *grid.shape) or labels.shape != grid.shape or min(grid.shape) < TILE:
        raise InputError(
            f"Radar {s1_linear.shape} and labels {labels.shape} must be [2, h, w] and [h, w] "
            f"on the grid {grid.shape}, at least {TILE} pixels a side."
        )
    if partition not in range(PARTITIONS):
        raise InputError(f"partition is from 0 to {PARTITIONS - 1}, not {partition}.")

    root = Path(folder)
    number = FIRST_REAL_NUMBER + len(_claim(root))
    classes = np.where(np.isin(labels, (0, 1, 2)), labels, np.uint16(schema.UNLABELLED))
    lon, lat = map(float, to_lonlat(grid.crs, *grid.xy(grid.height / 2, grid.width / 2)))
    rain = float(np.mean(classes == schema.FLOOD))
    site = InventedSite(
        number, 0, grid, lon, lat, nearest_continent(lon, lat), NORTH, False, rain, 0.0
    )
    layers = {
        "s1": s1_linear,
        "floodmap": classes.astype("uint8"),
        **terrain.invent_beneath(site, classes),
    }

    def cut(tile: Window) -> dict[str, np.ndarray]:
        return {name: values[..., *tile.slices] for name, values in layers.items()}

    tiles = list(Window(0, 0, grid.height // TILE * TILE, grid.width // TILE * TILE).blocks())
    roi = write_roi(root / "rois", site, tiles, cut, DEFAULT_DAYS)
    for other in range(PARTITIONS):
        _list_rois(root, other, [roi] if other == partition else [], mode="a")
    return roi


def _invent_roi(root: Path, site: InventedSite, tiles: int, days: int) -> str:
    windows = terrain.choose_tiles(site, tiles)
    return write_roi(root / "rois", site, windows, partial(terrain.invent_tile, site), days)


def _list_rois(root: Path, partition: int, ids: Sequence[str], mode: str) -> None:
    with (root / "partitions" / f"floodmap_partition_{partition}.txt").open(mode) as file:
        file.writelines(f"{roi}-meta.json\n" for roi in ids)


def _claim(root: Path) -> list[str]:
    """Make the release's folders, unless `root` is someone else's. Returns the keys it holds."""
    try:
        metas = [json.loads(path.read_text()) for path in root.glob("rois/*-meta.json")]
        keys = [meta["key"] for meta in metas if meta["invented"] is True]
        ours = len(keys) == len(metas) > 0
    except (ValueError, KeyError, TypeError):
        keys, ours = [], False
    if not ours and (root.is_file() or any(path.is_file() for path in root.rglob("*"))):
        raise InputError(f"{root} is not empty and is not an invented release; name a new folder.")
    try:
        for name in ("rois", "partitions"):
            (root / name).mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"Cannot create {root}: {error.strerror}; name another folder.") from error
    return keys
