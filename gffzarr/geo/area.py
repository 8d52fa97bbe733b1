"""Areas in degrees, from bounds or a file of polygons. Their longitudes may run on past 180."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import shapely
from shapely.affinity import translate
from shapely.geometry.base import BaseGeometry

from gffzarr.errors import InputError, some
from gffzarr.geo.antimeridian import near, split_bounds, unwrapped_parts, wrapped
from gffzarr.geo.vectors import file_name, read_vectors, to_lonlat
from gffzarr.grid import Bounds, wrap_longitude
from gffzarr.io import Location

KM_PER_DEGREE = 111.32


def box(west: float, south: float, east: float, north: float) -> BaseGeometry:
    """The area within some bounds. An `east` below `west` crosses 180°."""
    return shapely.box(*wrapped(west, south, east, north))


def search_boxes(area: BaseGeometry) -> list[Bounds]:
    """The bounds of an area as catalogs take them: one box or two that keep within ±180°."""
    return split_bounds(area.bounds)


def size_km(area: BaseGeometry) -> tuple[float, float]:
    """The width and height of the box around an area."""
    west, south, east, north = area.bounds
    narrowing = float(np.cos(np.radians((south + north) / 2)))
    return (east - west) * KM_PER_DEGREE * narrowing, (north - south) * KM_PER_DEGREE


def read_polygons(
    location: Location,
    layer: str | None = None,
    setting: str | None = None,
    *,
    prefer: str | None = None,
    storage_options: Mapping[str, Any] | None = None,
) -> np.ndarray:
    """The polygons in a vector file: in degrees, repaired, and each in one piece.

    The arguments are those of `read_vectors`.
    """
    name = file_name(location)
    shapes = read_vectors(
        location,
        layer=layer,
        setting=setting,
        prefer=prefer,
        columns=(),
        storage_options=storage_options,
    ).geometry
    if lost := np.flatnonzero(shapes.isna()).tolist():
        raise InputError(f"{name} has no readable shape in rows {some(lost)}, counting from 0.")
    parts = unwrapped_parts(to_lonlat(shapes, name))
    polygons = parts[shapely.get_dimensions(parts) == 2]
    if not len(polygons) and not shapes.is_empty.all():
        raise InputError(f"{name} holds points or lines, and no polygons.")
    return polygons


def read_area(
    location: Location, layer: str | None = None, setting: str | None = None
) -> BaseGeometry:
    """All the polygons in a vector file as one shape, whose west is in [-180, 180)."""
    polygons = read_polygons(location, layer, setting)
    if not len(polygons):
        raise InputError(f"{file_name(location)} holds no polygons.")
    whole = near(shapely.GeometryCollection(list(polygons)), polygons[0].bounds[0])
    return translate(whole, wrap_longitude(whole.bounds[0]) - whole.bounds[0])
