"""Reading a user's map of a flood, which is a raster of classes or some polygons."""

from collections.abc import Mapping
from functools import partial

import numpy as np
import shapely
from shapely.geometry.base import BaseGeometry

from gffzarr.geo.raster import Raster
from gffzarr.schema import LAYERS, SHARD, UNLABELLED

# The names by which users say what a raster's values mean.
CLASS_CODES = {name: code for code, name in LAYERS["floodmap"].flags.items()} | {
    "unlabelled": UNLABELLED
}


def values_in(raster: Raster) -> set[float]:
    """Every value that a raster of classes holds."""
    found: set[float] = set()
    with raster.open() as file:
        if len(file.bands) != 1:
            raise raster.fault(f"it has {len(file.bands)} bands, and labels have one.")
        for block in file.stored_blocks():
            for window in block.blocks(SHARD):
                values = file.read(window.overlap(block) or window)
                found |= set(np.unique(values[~np.isnan(values)]).tolist())
                if len(found) > 256:
                    raise raster.fault(
                        "it holds over 256 different values, so they are not classes."
                    )
    return found


def recoded(classes: Mapping[int, int], values: np.ndarray) -> np.ndarray:
    """The class of each value, and NaN for a value that has none."""
    codes = np.full_like(values, np.nan)
    for value, code in classes.items():
        codes[values == value] = code
    return codes


def polygons_in(polygons: np.ndarray, area: BaseGeometry) -> np.ndarray:
    """The polygons that meet an area, moved to its side of the antimeridian."""
    parts = polygons.copy()
    turns = np.round((shapely.get_x(shapely.centroid(parts)) - area.centroid.x) / 360)
    for turn in set(turns) - {0}:
        parts[turns == turn] = shapely.transform(
            parts[turns == turn], partial(np.add, (-360 * turn, 0))
        )
    return parts[shapely.intersects(area, parts)]
