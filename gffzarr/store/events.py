"""`store.events()`: the size of each ROI's flood, and the rain before it."""

from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from gffzarr.errors import InputError
from gffzarr.geo import tiles_shape
from gffzarr.grid import LONLAT
from gffzarr.io import run_tasks
from gffzarr.schema import TILE
from gffzarr.store.footprints import box_areas_km2, tile_boxes
from gffzarr.store.reader import run_reads
from gffzarr.store.snapshot import Snapshot

if TYPE_CHECKING:
    import geopandas

# A task reads this many ROIs' rain in two rounds of requests.
_ROIS_PER_TASK = 50
_COUNTS = {
    "mapped_km2": ["n_background", "n_permanent_water", "n_flooded"],
    "flooded_km2": ["n_flooded"],
    "permanent_water_km2": ["n_permanent_water"],
}


def event_table(store: Snapshot, days: int) -> "geopandas.GeoDataFrame":
    import geopandas

    if not hasattr(days, "__index__") or not 1 <= days <= 366:
        raise InputError(f"days is a whole number from 1 to 366, not {days!r}.")
    rois, tiles = store.roi_table, store.tiles
    boxes = dict(tile_boxes(store, rois.index))
    pixel_km2 = box_areas_km2(np.concatenate([np.empty((0, 4)), *boxes.values()])) / TILE**2
    areas = {name: tiles[counts].sum(axis=1) * pixel_km2 for name, counts in _COUNTS.items()}
    table = rois.join(pd.DataFrame(areas).groupby(tiles["roi"]).sum())
    table["rain_mm"] = _rain(store, days)
    shapes = [tiles_shape(own) for own in boxes.values()]
    return geopandas.GeoDataFrame(table, geometry=shapes, crs=LONLAT)


def _rain(store: Snapshot, days: int) -> pd.Series:
    rois = store.roi_table.index
    rois = rois.difference(list(store.lacking(["era5"], rois)))
    store.storage.check_shared("Put the store in a bucket.")
    centres = store.tiles.set_index("roi")[["lon", "lat"]]
    parts = (rois[start : start + _ROIS_PER_TASK] for start in range(0, len(rois), _ROIS_PER_TASK))
    found = run_tasks([partial(_rain_at, store, centres.loc[part], days) for part in parts])
    return pd.Series({roi: mm for part in found for roi, mm in part.items()}, dtype=float)


def _rain_at(store: Snapshot, centres: pd.DataFrame, days: int) -> dict[str, float]:
    """The millimetres that fell in the days to each ROI's event, averaged over its tiles."""
    from scipy.ndimage import map_coordinates

    band = "total_precipitation"
    cubes = store.readers(centres.index.unique())
    plans = {
        roi: cube.plan_context("era5", [band], days)
        for roi, cube in cubes.items()
        if band in cube.layers["era5"].bands
    }
    run_reads(store.storage, [read for _, reads in plans.values() for read in reads])
    rain = {}
    for roi, (metres, _) in plans.items():
        places = cubes[roi].layers["era5"].grid.rowcol(*centres.loc[[roi]].to_numpy().T)
        total = metres.sum(axis=(0, 1), dtype=float)
        rain[roi] = (
            1000 * map_coordinates(total, np.array(places) - 0.5, order=1, mode="nearest").mean()
        )
    return rain
