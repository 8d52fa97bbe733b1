"""Areas in longitude and latitude, whose longitudes may run on past 180."""

from pathlib import Path

import numpy as np
import shapely
from shapely.affinity import translate
from shapely.geometry.base import BaseGeometry

from gffzarr.errors import InputError, one_line, some
from gffzarr.grid import LONLAT, wrap_longitude

KM_PER_DEGREE = 111.32


def box(west: float, south: float, east: float, north: float) -> BaseGeometry:
    """An `east` below `west` crosses 180°."""
    turn = wrap_longitude(west) - west
    return shapely.box(west + turn, south, east + turn + (360 if east < west else 0), north)


def near(geometry: BaseGeometry, longitude: float) -> BaseGeometry:
    """On the turn of the globe nearest a longitude, and whole even if it was cut at 180°."""

    def move(points: np.ndarray) -> np.ndarray:
        points[:, 0] -= 360 * np.round((points[:, 0] - longitude) / 360)
        return points

    parts = shapely.get_parts(shapely.transform(geometry, move))
    return shapely.union_all(shapely.make_valid(parts))


def search_boxes(area: BaseGeometry) -> list[tuple[float, float, float, float]]:
    """The box around an area, as one or two that keep within ±180°."""
    globe = shapely.box(-180, -90, 180, 90)
    parts = (translate(area.envelope, turn) & globe for turn in (0, -360, 360))
    return [part.bounds for part in parts if part.area > 0]


def size_km(area: BaseGeometry) -> tuple[float, float]:
    """The width and height of the box around an area."""
    west, south, east, north = area.bounds
    narrowing = float(np.cos(np.radians((south + north) / 2)))
    return (east - west) * KM_PER_DEGREE * narrowing, (north - south) * KM_PER_DEGREE


def read_polygons(path: Path) -> np.ndarray:
    """The valid polygons in a vector file, in degrees."""
    import geopandas

    try:
        layers = geopandas.list_layers(path).dropna(subset="geometry_type")["name"]
        if len(layers) != 1:
            raise InputError(f"it has {len(layers)} layers of shapes, not one: {some(layers)}")
        shapes = geopandas.read_file(path, layer=layers.iloc[0], columns=[]).geometry
    except (RuntimeError, ValueError, shapely.errors.GEOSException) as error:
        raise InputError(f"Cannot read {path}: {one_line(error)}") from error
    if shapes.crs is None:
        raise InputError(f"{path} has no CRS. Save it with one, such as a shapefile's .prj.")
    if lost := np.flatnonzero(shapes.isna()).tolist():
        raise InputError(f"{path} has no readable shape in rows {some(lost)}, counting from 0.")
    parts = shapes.to_crs(LONLAT).force_2d().make_valid().explode().explode()
    polygons = parts[(parts.geom_type == "Polygon") & ~parts.is_empty].to_numpy()
    if len(parts) and not len(polygons):
        raise InputError(f"{path} holds points or lines, and no polygons.")
    if not (np.abs(shapely.get_coordinates(polygons)) <= (360, 90)).all():
        raise InputError(f"{path} lies off the globe. Check its CRS, and the order of its axes.")
    return polygons


def read_area(path: Path) -> BaseGeometry:
    polygons = read_polygons(path)
    if not len(polygons):
        raise InputError(f"{path} holds no polygons.")
    whole = near(shapely.GeometryCollection(list(polygons)), polygons[0].bounds[0])
    return translate(whole, wrap_longitude(whole.bounds[0]) - whole.bounds[0])
