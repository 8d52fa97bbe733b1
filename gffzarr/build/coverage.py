"""Which of the land a layer of a cube has values for."""

import numpy as np

from gffzarr.geo import inland, lonlat_of
from gffzarr.store import Context


def lacking_land(context: Context) -> tuple[np.ndarray, np.ndarray]:
    """The inland cells of a static layer that have no value in any band, and all inland cells.

    Both are bool [y, x].
    """
    grid = context.grid
    land = inland(*lonlat_of(grid, *np.indices(grid.shape).reshape(2, -1))).reshape(grid.shape)
    return land & np.isnan(context.values).all(axis=0), land
