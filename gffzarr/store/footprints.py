"""The ground that a store's tiles and ROIs cover."""

from collections.abc import Iterable, Iterator
from functools import cache
from typing import Any

import numpy as np
import pandas as pd
from pyproj import Transformer

from gffzarr.geo import lonlat_bounds, tiles_shape
from gffzarr.grid import LONLAT
from gffzarr.schema import TILE
from gffzarr.store.snapshot import Snapshot

_MERCATOR = "EPSG:3857"
# Areas on this projection are those on the ellipsoid.
_EQUAL_AREA = "EPSG:6933"


@cache
def _from_degrees(crs: str) -> Transformer:
    return Transformer.from_crs(LONLAT, crs, always_xy=True)


def tile_boxes(store: Snapshot, rois: Iterable[str]) -> Iterator[tuple[str, np.ndarray]]:
    """Each ROI with its tiles' bounds in degrees, [tile, 4]. An east may pass 180.

    The release's two projections have rows and columns along parallels and meridians, so there the
    index tells the bounds. An ROI in any other needs its manifest.
    """
    table, positions = store.roi_table, store.tiles.groupby("roi").indices
    rowcols, rois = store.tiles[["row", "col"]].to_numpy(), list(rois)
    cubes = store.readers(roi for roi in rois if table.at[roi, "crs"] not in (LONLAT, _MERCATOR))
    for roi in rois:
        own = rowcols[positions[roi]]
        if roi in cubes:
            yield roi, lonlat_bounds(cubes[roi].roi.grid, own)
        else:
            yield roi, _spread(table.loc[roi], own)


def _spread(roi: pd.Series, rowcols: np.ndarray) -> np.ndarray:
    """Tiles' bounds from those around them all."""
    edges = np.stack([rowcols, rowcols + TILE]) - rowcols.min(axis=0)
    down, across = np.moveaxis(edges / edges.max(axis=(0, 1)), -1, 0)
    project = _from_degrees(roi["crs"]).transform
    _, (top, bottom) = project([0, 0], [roi["north"], roi["south"]])
    _, (north, south) = project(0 * down, top + down * (bottom - top), direction="INVERSE")
    west, east = roi["west"] + across * (roi["east"] - roi["west"])
    return np.stack([west, south, east, north], axis=1)


def roi_shapes(store: Snapshot, rois: Iterable[str]) -> dict[str, Any]:
    """The union of each ROI's tiles, cut at 180°."""
    return {roi: tiles_shape(boxes) for roi, boxes in tile_boxes(store, rois)}


def box_areas_km2(boxes: np.ndarray) -> np.ndarray:
    """The true area of each of some bounds in degrees, [box, 4]."""
    west, south, east, north = boxes.T
    project = _from_degrees(_EQUAL_AREA).transform
    (width, top), (_, bottom) = project(east - west, north), project(0 * west, south)
    return width * (top - bottom) / 1e6
