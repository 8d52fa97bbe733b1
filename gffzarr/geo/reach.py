"""The land that a mosaic of rasters stops short of."""

from collections.abc import Sequence

import numpy as np
import shapely
from shapely.affinity import translate
from shapely.geometry.base import BaseGeometry

from gffzarr.geo.raster import Raster
from gffzarr.geo.sea import inland

# Between the bounds of files that adjoin, or around a file that was cut to the area.
_GAP_DEGREES = 0.001
_POINTS_A_SIDE = 200


def extent_of(raster: Raster) -> BaseGeometry:
    """A raster's box in degrees, on this turn of the globe and the two beside it."""
    box = shapely.box(*raster.box)
    return shapely.union_all([translate(box, turn) for turn in (-360, 0, 360)])


def beyond(rasters: Sequence[Raster], area: BaseGeometry) -> BaseGeometry:
    """The part of an area in degrees that none of the rasters reaches."""
    extents = [extent for raster in rasters if (extent := extent_of(raster)).intersects(area)]
    return area - shapely.union_all(extents).buffer(_GAP_DEGREES, join_style="mitre")


def land_in(area: BaseGeometry, inland_km: float = 0) -> np.ndarray:
    """The longitudes and latitudes, [point, 2], of points spread over the land of an area."""
    points = [np.empty((0, 2))]
    for part in (part for part in shapely.get_parts(area) if part.area):
        west, south, east, north = part.bounds
        steps = (np.arange(_POINTS_A_SIDE) + 0.5) / _POINTS_A_SIDE
        lon, lat = np.meshgrid(west + steps * (east - west), south + steps * (north - south))
        inside = shapely.contains_xy(part, lon, lat)
        points.append(np.stack([lon[inside], lat[inside]], axis=1))
    found = np.concatenate(points)
    return found[inland(found[:, 0], found[:, 1], inland_km)]
