"""Where on the globe a cube's tiles are."""

import numpy as np

from gffzarr.geo import lonlat_corners
from gffzarr.grid import Grid, wrap_longitude


def tile_centres(grid: Grid, rowcols: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The longitude and latitude of each tile's centroid, from its first row and column."""
    lon, lat = lonlat_corners(grid, rowcols)
    return wrap_longitude(lon.mean(axis=1)), lat.mean(axis=1)
