"""Making shapes, and the one repair of shapes that are not valid."""

from typing import Any

import numpy as np
import shapely
from pyproj import Geod


def repair(shapes: Any) -> np.ndarray:
    """Valid, two-dimensional shapes that keep all the ground that the given ones enclose.

    Ground that an outline circles twice, or that two parts share, stays inside; GEOS's default
    repair would make it a hole. Valid and missing shapes are returned as they are.
    """
    shapes = shapely.force_2d(np.array(shapes, object).reshape(-1))
    broken = ~shapely.is_valid(shapes) & ~shapely.is_missing(shapes)
    shapes[broken] = [_repaired(shape) for shape in shapes[broken]]
    return shapes


def _repaired(shape: Any) -> Any:
    parts = shapely.make_valid(shapely.get_parts(shape), method="structure", keep_collapsed=False)
    for position, given in enumerate(shapely.get_parts(shape)):
        if parts[position].is_empty and shapely.get_num_interior_rings(given):
            # The hole was listed before the outline, and took everything away.
            parts[position] = polygonal(shapely.make_valid(given))
    return shapely.union_all(shapely.get_parts(parts))


def single_parts(shapes: Any) -> np.ndarray:
    """Every point, line and polygon in some shapes, however deeply it is nested."""
    parts = shapely.get_parts(shapes)
    while (shapely.get_type_id(parts) >= shapely.GeometryType.MULTIPOINT).any():
        parts = shapely.get_parts(parts)
    return parts[~shapely.is_empty(parts)]


def polygonal(shape: Any) -> Any:
    """A shape without the lines and points that an overlay leaves where shapes only touch."""
    parts = single_parts(shape)
    return shapely.multipolygons(parts[shapely.area(parts) > 0].tolist() or [shapely.Polygon()])


def circle(lon: float, lat: float, radius_km: float) -> Any:
    """The polygon, in degrees, of the ground within a distance of a place."""
    each = np.ones_like(bearings := np.arange(0, 360, 5.0))
    x, y, _ = Geod(ellps="WGS84").fwd(lon * each, lat * each, bearings, radius_km * 1e3 * each)
    return shapely.Polygon(np.column_stack([x, y]))
