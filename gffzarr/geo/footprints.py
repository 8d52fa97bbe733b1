"""Where tiles are on the globe."""

import numpy as np

from gffzarr.grid import LONLAT, Grid, wrap_longitude
from gffzarr.schema import TILE


def lonlat_corners(grid: Grid, rowcols: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Longitudes and latitudes, each [tile, 4]. Longitudes run on past 180 without a jump."""
    rows = rowcols[:, :1] + np.array([0, 0, TILE, TILE])
    cols = rowcols[:, 1:] + np.array([0, TILE, TILE, 0])
    lon, lat = grid.xy(rows, cols)
    if grid.crs != LONLAT:
        from pyproj import Transformer

        lon, lat = Transformer.from_crs(grid.crs, LONLAT, always_xy=True).transform(lon, lat)
        lon = lon - 360.0 * np.round((lon - lon[0, 0]) / 360.0)
    return lon + (wrap_longitude(lon.min()) - lon.min()), lat


def lonlat_bounds(grid: Grid, rowcols: np.ndarray) -> np.ndarray:
    """[tile, 4]: west, south, east and north."""
    lon, lat = lonlat_corners(grid, rowcols)
    return np.stack([lon.min(axis=1), lat.min(axis=1), lon.max(axis=1), lat.max(axis=1)], axis=1)
