"""Shapes and bounds in degrees that may cross the antimeridian, the line of longitude 180°.

Planar tests are right on two forms of such a shape. `cut_at_180` keeps it within ±180°, in two
pieces, to compare it with shapes anywhere on the globe. `near` keeps it whole, with longitudes that
run on past 180, to compare it with one place. Bounds are always whole: their east may pass 180.
"""

from typing import Any

import numpy as np
import shapely
from shapely.affinity import translate

from gffzarr.geo.shapes import repair, single_parts
from gffzarr.grid import Bounds, wrap_longitude

_TURNS = (-360, 0, 360)


def wrapped(west: float, south: float, east: float, north: float) -> Bounds:
    """Bounds whose west is in [-180, 180). An `east` below `west` is taken to cross 180°."""
    turn = float(wrap_longitude(west)) - west
    return west + turn, south, east + turn + (360 if east < west else 0), north


def split_bounds(bounds: Bounds) -> list[Bounds]:
    """Bounds as one box or two that keep within ±180°."""
    west, south, east, north = bounds
    sides = ((max(west + turn, -180), min(east + turn, 180)) for turn in (0, -360, 360))
    return [(low, max(south, -90), high, min(north, 90)) for low, high in sides if low < high]


def each_near(shapes: Any, longitude: float) -> np.ndarray:
    """Each shape, repaired, on the turn of the globe that is nearest a longitude."""

    def move(points: np.ndarray) -> np.ndarray:
        points[:, 0] -= 360 * np.round((points[:, 0] - longitude) / 360)
        return points

    return repair(shapely.transform(shapes, move))


def near(shape: Any, longitude: float) -> Any:
    """A shape on the turn of the globe nearest a longitude, whole even if it was cut at 180°."""
    return shapely.union_all(each_near(shapely.get_parts(shape), longitude))


def unwrapped_parts(shapes: Any) -> np.ndarray:
    """The single parts of shapes, repaired. An edge that spans over 180° goes the short way."""
    parts = single_parts(shapes)
    west, _, east, _ = shapely.bounds(parts).T
    jumps = (east - west > 180) & (shapely.get_dimensions(parts) == 2)
    parts[jumps] = [_unwrapped(polygon) for polygon in parts[jumps]]
    return single_parts(repair(parts))


def _unwrapped(polygon: Any) -> Any:
    shell, *holes = (shapely.get_coordinates(ring) for ring in shapely.get_rings(polygon))
    for ring in (shell, *holes):
        # An edge of exactly one turn runs along a whole parallel, as on a map of the world.
        if not (np.abs(np.diff(ring[:, 0])) == 360).any():
            ring[:, 0] = np.unwrap(ring[:, 0], period=360)
        ring[:, 0] -= 360 * np.round((ring[:, 0].mean() - shell[:, 0].mean()) / 360)
    return shapely.Polygon(shell, holes)


def cut_at_180(shapes: Any) -> np.ndarray:
    """Each shape, repaired and within ±180°. An edge that spans over 180° goes the short way."""
    shapes = np.array(shapes, object).reshape(-1)
    west, _, east, _ = shapely.bounds(shapes).T
    crossing = (east - west > 180) | (west < -180) | (east > 180)
    shapes[crossing] = [_cut(shape) for shape in shapes[crossing]]
    return repair(shapes)


def _cut(shape: Any) -> Any:
    pieces = [
        translate(piece, -turn)
        for part in unwrapped_parts(shape)
        for turn in _TURNS
        for piece in single_parts(part & shapely.box(turn - 180, -90, turn + 180, 90))
        if shapely.get_dimensions(piece) == shapely.get_dimensions(part)
    ]
    return shapely.union_all(pieces)


def cut_box(bounds: Bounds) -> Any:
    """The shape of some bounds, cut at 180°."""
    return cut_at_180(shapely.segmentize(shapely.box(*bounds), 90))[0]


def tiles_shape(boxes: np.ndarray) -> Any:
    """The ground under tiles, [tile, 4], cut at 180°. Rounding closes slivers between them."""
    return cut_at_180(shapely.union_all(shapely.box(*boxes.round(7).T)))[0]


def _joined(shape: Any) -> Any:
    """A cut shape, with the parts east of 180° moved to lie beside the rest."""
    west, _, east, _ = shape.bounds
    if east - west <= 180:
        return shape
    parts = shapely.get_parts(shape)
    return shapely.union_all([translate(p, 360) if p.bounds[2] < 0 else p for p in parts])


def bounds_of(shape: Any) -> Bounds:
    """The bounds of a shape that may be cut at 180°."""
    return wrapped(*_joined(shape).bounds)


def covering_bounds(boxes: np.ndarray) -> Bounds:
    """The narrowest bounds that hold all of `boxes`, [n, 4]: the globe less their widest gap."""
    west, south, east, north = boxes[np.argsort(boxes[:, 0])].T
    reach = np.maximum(np.maximum.accumulate(east), east.max() - 360)
    gaps = np.append(west[1:], west[0] + 360) - reach
    last = int(gaps.argmax())
    if gaps[last] <= 0:
        return -180.0, south.min(), 180.0, north.max()
    if last == len(boxes) - 1:
        return west[0], south.min(), reach[last], north.max()
    return west[last + 1], south.min(), reach[last] + 360, north.max()


def centre_of(shape: Any) -> tuple[float, float]:
    """The centroid of a shape that may be cut, or a point on the shape if the centroid is not."""
    shape = _joined(shape)
    point = shape.centroid if shape.intersects(shape.centroid) else shape.point_on_surface()
    return float(wrap_longitude(point.x)), point.y


def grown(box: Bounds, degrees: float) -> Bounds:
    """Bounds with a margin on each side, as far as the poles."""
    west, width = float(wrap_longitude(box[0] - degrees)), box[2] - box[0] + 2 * degrees
    return west, max(box[1] - degrees, -90), west + width, min(box[3] + degrees, 90)


def longitude_gap(box: Bounds, boxes: np.ndarray) -> np.ndarray:
    """Degrees between a box and each of `boxes`, [n, 4], the short way round; 0 if they overlap."""
    between_middles = np.abs(wrap_longitude((boxes[:, 0] + boxes[:, 2] - box[0] - box[2]) / 2))
    return np.maximum(between_middles - (boxes[:, 2] - boxes[:, 0] + box[2] - box[0]) / 2, 0)


def gap_degrees(box: Bounds, boxes: np.ndarray) -> np.ndarray:
    """Degrees of great circle between the nearest points of a box and each of `boxes`."""
    cos_gap = np.cos(np.radians(longitude_gap(box, boxes)))
    theirs = np.radians(boxes[:, 1::2].T)
    ours = np.broadcast_to(np.radians(box[1::2])[:, None], theirs.shape)

    def from_corners(corners: np.ndarray, edge: np.ndarray) -> np.ndarray:
        """The cosine from each corner to the nearest point on the facing edge."""
        nearest = np.clip(np.arctan2(np.sin(corners), np.cos(corners) * cos_gap), *edge)
        return np.sin(corners) * np.sin(nearest) + np.cos(corners) * np.cos(nearest) * cos_gap

    cosine = np.maximum(from_corners(ours, theirs), from_corners(theirs, ours)).max(axis=0)
    return np.degrees(np.arccos(np.minimum(cosine, 1)))
