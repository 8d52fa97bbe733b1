"""How far tiles are from the sea."""

import hashlib
import os
import threading
from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Any
from uuid import uuid4

import numpy as np
import shapely
from pyproj import Geod, Proj

from gffzarr.errors import InputError
from gffzarr.geo.gshhg import sea_coast
from gffzarr.geo.shapes import repair, single_parts
from gffzarr.grid import LONLAT, wrap_longitude

EARTH_RADIUS_KM = 6371.0088
SEAM_DEGREES = 1e-4
# A file's edges are straight in its own CRS. In pieces this short, they are great circles too.
PIECE_RADIANS = 5 / EARTH_RADIUS_KM
# Tiles are projected about the nearest multiple of this, so that a tile's distance does not depend
# on the other tiles. So near its centre, a projection is true to one part in 10,000.
CENTRE_DEGREES = 2

_SPHERE = Geod(a=EARTH_RADIUS_KM, b=EARTH_RADIUS_KM)
_LOADING = threading.Lock()


class Coastline:
    """GSHHG's intermediate shoreline, or the lines or land polygons in a vector file.

    Only the file's address is pickled, so a cluster's workers must be able to read it. Lines do
    not say which side is land, so for them GSHHG decides which tiles are at sea. `stamp` is equal
    for two coastlines only if their shapes are.
    """

    def __init__(
        self,
        path: str | os.PathLike[str] | None = None,
        storage_options: Mapping[str, Any] | None = None,
    ) -> None:
        self._file, self.is_default = None, path is None
        self.name = self.stamp = "GSHHG shoreline, intermediate resolution"
        if path is not None:
            from gffzarr.geo.vectors import file_name

            url, self.name = os.fspath(path), file_name(path)
            url = url if "://" in url else os.path.abspath(os.path.expanduser(url))
            self._file = _File(url, self.name, tuple((storage_options or {}).items()), uuid4().hex)
            self.stamp = _load(self._file).checksum()

    def distance_km(self, boxes: np.ndarray) -> np.ndarray:
        """From the nearest edge of each box (west, south, east, north, in degrees) to the coast.

        It is 0 for a box that touches the coast or lies at sea. Longitudes may pass 180.
        """
        boxes = np.array(boxes, "float64").reshape(-1, 4)
        if not (np.isfinite(boxes).all() and (np.abs(boxes[:, 1::2]) <= 90).all()):
            raise InputError("A tile lies off the globe; check the CRS of its raster.")
        boxes[boxes[:, 2] < boxes[:, 0], 2] += 360
        distance = np.zeros(len(boxes), "float32")
        if len(boxes):
            shore = _load(self._file)
            land = shore if shore.encloses_land else world_shore()
            on_land = land.holds(*((boxes[:, :2] + boxes[:, 2:]) / 2).T)
            distance[on_land] = shore.distance_km(boxes[on_land])
        return distance


@dataclass(frozen=True)
class _File:
    """Hashed by a token, so that a file is read once a process and again by a new `Coastline`."""

    url: str
    name: str
    options: tuple[tuple[str, Any], ...]
    token: str

    def __hash__(self) -> int:
        return hash(self.token)


class _Shore:
    """Chains of vertices; `chain` tells which one each vertex belongs to.

    Arc i joins vertex `first[i]` to the next.
    """

    def __init__(self, lonlat: np.ndarray, chain: np.ndarray, encloses_land: bool) -> None:
        self.encloses_land = encloses_land
        self._lon, self._lat = np.ascontiguousarray(lonlat.T, "float64")
        first = np.flatnonzero((chain[:-1] == chain[1:]) & ~_seams(self._lon, self._lat))
        self.first, self._starts = first, unit_vectors(self._lon[first], self._lat[first])
        start, end = wrap_longitude(self._lon[first]), wrap_longitude(self._lon[first + 1])
        west, east = np.minimum(start, end), np.maximum(start, end)
        across = east - west > 180
        self._west, self._east = np.where(across, east, west), np.where(across, west + 360, east)
        # No arc is longer than the way along a parallel and then a meridian.
        self._lengths = np.radians(self._east - self._west + np.abs(np.diff(self._lat))[first])
        self._longest = self._lengths.max(initial=0)

    def checksum(self) -> str:
        parts = (self._lon, self._lat, self.first, np.array(self.encloses_land))
        return hashlib.sha256(b"".join(part.tobytes() for part in parts)).hexdigest()[:16]

    def distance_km(self, boxes: np.ndarray) -> np.ndarray:
        """From each box to the nearest arc, along a great circle; 0 if an arc touches it."""
        lon, lat = ((boxes[:, :2] + boxes[:, 2:]) / 2).T
        centres = CENTRE_DEGREES * np.round((wrap_longitude(lon) + 1j * lat) / CENTRE_DEGREES)
        distance = np.empty(len(boxes))
        for centre in np.unique(centres):
            flat = Proj(proj="aeqd", lon_0=centre.real, lat_0=centre.imag, R=EARTH_RADIUS_KM)
            distance[centres == centre] = self._distance_km(boxes[centres == centre], flat)
        return distance

    def _distance_km(self, boxes: np.ndarray, flat: Proj) -> np.ndarray:
        """GEOS finds the nearest points on a flat map, and they are measured on the sphere."""
        corners = boxes[:, [0, 2, 2, 0]], boxes[:, [1, 1, 3, 3]]
        ends = self._arcs_near(unit_vectors(*corners).reshape(3, -1))[:, None] + [0, 1]
        arcs = shapely.linestrings(*flat(self._lon[ends], self._lat[ends]))
        tiles = shapely.polygons(np.stack(flat(*corners), axis=-1))
        gaps = shapely.shortest_line(tiles, arcs[shapely.STRtree(arcs).nearest(tiles)])
        x, y = shapely.get_coordinates(gaps).T
        lon, lat = flat(x, y, inverse=True)
        return _SPHERE.inv(lon[::2], lat[::2], lon[1::2], lat[1::2])[2]

    def _arcs_near(self, points: np.ndarray) -> np.ndarray:
        """The first vertices of the few arcs that could be the nearest to any of some points.

        Lengths are chords of the unit sphere. One product is quicker than indexing the globe.
        """
        middle = points.mean(axis=1)
        middle /= np.linalg.norm(middle)
        spread = np.linalg.norm(points - middle[:, None], axis=0).max()
        cosine = np.einsum("k,ka->a", middle, self._starts)
        reach = 1.001 * _chord(cosine.max()) + 2 * spread
        arcs = np.flatnonzero(cosine >= 1 - (reach + self._longest) ** 2 / 2)
        return self.first[arcs[_chord(cosine[arcs]) - self._lengths[arcs] <= reach]]

    def holds(self, lon: np.ndarray, lat: np.ndarray) -> np.ndarray:
        """Whether points are on land: the North Pole is at sea, so the way there crosses the
        coast an odd number of times."""
        count, lon = len(lon), wrap_longitude(lon)
        order = np.argsort(lon)
        meridians = np.concatenate([lon[order], lon[order] + 360])
        arc = np.flatnonzero(
            ((self._east > meridians[0]) & (self._west <= meridians[count - 1]))
            | (self._east > 180)
        )
        low, high = np.searchsorted(meridians, [self._west[arc], self._east[arc]])
        crossings = high - low
        place = np.arange(crossings.sum()) + np.repeat(high - crossings.cumsum(), crossings)
        point, first = order[place % count], self.first[np.repeat(arc, crossings)]

        run = wrap_longitude(self._lon[first + 1] - self._lon[first])
        share = wrap_longitude(lon[point] - self._lon[first]) / run
        coast_lat = self._lat[first] + share * (self._lat[first + 1] - self._lat[first])
        return np.bincount(point[coast_lat > lat[point]], minlength=count) % 2 == 1


def unit_vectors(lon: np.ndarray, lat: np.ndarray) -> np.ndarray:
    """Places as points on the unit sphere, along a new first axis."""
    lon, lat = np.radians(lon), np.radians(lat)
    ring = np.cos(lat)
    return np.stack([ring * np.cos(lon), ring * np.sin(lon), np.sin(lat)])


def _chord(cosine: np.ndarray) -> np.ndarray:
    return np.sqrt(np.maximum(2 - 2 * cosine, 0))


def _seams(lon: np.ndarray, lat: np.ndarray) -> np.ndarray:
    """Which steps between vertices only cut land to fit a flat map."""

    def both(flags: np.ndarray) -> np.ndarray:
        return flags[:-1] & flags[1:]

    from_greenwich = np.abs(wrap_longitude(lon))
    map_ends_at_greenwich = lon.max() > 360 - SEAM_DEGREES
    return (
        both(from_greenwich > 180 - SEAM_DEGREES)
        | both((from_greenwich < SEAM_DEGREES) & ((lat < -60) | map_ends_at_greenwich))
        | (both(lat < -85) & (np.abs(np.diff(lat)) < SEAM_DEGREES))
    )


def world_shore() -> _Shore:
    """GSHHG's shoreline, read once in each process."""
    return _load(None)


def _load(file: _File | None) -> _Shore:
    with _LOADING:
        return _read_gshhg() if file is None else _read_file(file)


@lru_cache(maxsize=1)
def _read_gshhg() -> _Shore:
    return _Shore(*sea_coast("i"), encloses_land=True)


@lru_cache(maxsize=2)
def _read_file(file: _File) -> _Shore:
    # Not at the top: ingest with the built-in shoreline does not pay for importing GeoPandas.
    import geopandas

    from gffzarr.geo.vectors import read_vectors

    def refuse(cause: str) -> InputError:
        return InputError(
            f"The coastline {file.name} {cause}; give a vector file of coast lines or land "
            "polygons with a CRS, or none to use the built-in shoreline."
        )

    table = read_vectors(file.url, columns=(), storage_options=dict(file.options))
    parts = single_parts(repair(table.geometry.to_numpy()))
    polygons = parts[shapely.get_dimensions(parts) == 2]
    # Merging drops borders between neighbours; filling holes drops lakes, then their islands.
    for _ in range(2):
        merged = shapely.get_parts(shapely.union_all(polygons))
        polygons = shapely.polygons(shapely.get_exterior_ring(merged))
    lines = parts[shapely.get_dimensions(parts) == 1]
    chains = np.concatenate([shapely.get_exterior_ring(polygons), lines])

    unit = table.crs.axis_info[0].unit_conversion_factor
    piece = PIECE_RADIANS * (1 if table.crs.is_geographic else 1000 * EARTH_RADIUS_KM) / unit
    if table.crs.is_geographic and np.abs(shapely.get_coordinates(chains)).max(initial=0) > 720:
        raise refuse("claims to be in degrees but is not")
    chains = geopandas.GeoSeries(shapely.segmentize(chains, piece), crs=table.crs).to_crs(LONLAT)
    lonlat, chain = shapely.get_coordinates(chains.to_numpy(), return_index=True)
    if not len(lonlat):
        raise refuse("holds no lines or polygons")
    if not (np.abs(lonlat[:, 1]) <= 90 + SEAM_DEGREES).all():
        raise refuse("has points off the globe")
    shore = _Shore(lonlat, chain, encloses_land=not len(lines))
    if not len(shore.first):
        raise refuse("holds only the edges of the map")
    return shore
