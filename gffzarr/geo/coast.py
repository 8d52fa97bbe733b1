"""How far tiles are from the sea."""

import os
import threading
from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path, PurePosixPath
from tempfile import TemporaryDirectory
from typing import Any
from urllib.parse import urlsplit
from uuid import uuid4

import fsspec
import numpy as np

from gffzarr.errors import InputError, redact
from gffzarr.geo.gshhg import sea_coast
from gffzarr.geo.sphere import EARTH_RADIUS_KM, Arcs
from gffzarr.grid import LONLAT, wrap_longitude

SEAM_DEGREES = 1e-4
# A file's edges are straight in its own CRS. In pieces this short, they are great circles too.
PIECE_RADIANS = 5 / EARTH_RADIUS_KM
SHAPEFILE_SIDECARS = (".shx", ".dbf", ".prj")

_LOADING = threading.Lock()


class Coastline:
    """GSHHG's intermediate shoreline, or the lines or land polygons in a vector file.

    Only the file's address is pickled, so a cluster's workers must be able to read it. Lines do
    not say which side is land, so for them GSHHG decides which tiles are at sea.
    """

    def __init__(
        self,
        path: str | os.PathLike[str] | None = None,
        storage_options: Mapping[str, Any] | None = None,
    ) -> None:
        self._file = None
        self.name = "GSHHG shoreline, intermediate resolution"
        if path is not None:
            url = os.fspath(path)
            remote = "://" in url
            self.name = PurePosixPath(urlsplit(url).path).name if remote else Path(url).name
            url = url if remote else os.path.abspath(os.path.expanduser(url))
            self._file = _File(url, self.name, tuple((storage_options or {}).items()), uuid4().hex)
            _load(self._file)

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
            land = shore if shore.encloses_land else _load(None)
            on_land = land.holds(*((boxes[:, :2] + boxes[:, 2:]) / 2).T)
            if on_land.any():
                distance[on_land] = shore.arcs.distance_km(boxes[on_land])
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
    """Chains of vertices; `chain` tells which one each vertex belongs to."""

    def __init__(self, lonlat: np.ndarray, chain: np.ndarray, encloses_land: bool) -> None:
        self.encloses_land = encloses_land
        self._lon, self._lat = np.ascontiguousarray(lonlat.T, "float64")
        first = np.flatnonzero((chain[:-1] == chain[1:]) & ~_seams(self._lon, self._lat))
        self.arcs = Arcs.along(self._lon, self._lat, first)
        start, end = wrap_longitude(self._lon[first]), wrap_longitude(self._lon[first + 1])
        west, east = np.minimum(start, end), np.maximum(start, end)
        across = east - west > 180
        self._west, self._east = np.where(across, east, west), np.where(across, west + 360, east)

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
        point, first = order[place % count], self.arcs.first[np.repeat(arc, crossings)]

        run = wrap_longitude(self._lon[first + 1] - self._lon[first])
        share = wrap_longitude(lon[point] - self._lon[first]) / run
        coast_lat = self._lat[first] + share * (self._lat[first + 1] - self._lat[first])
        return np.bincount(point[coast_lat > lat[point]], minlength=count) % 2 == 1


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


def _load(file: _File | None) -> _Shore:
    with _LOADING:
        return _read_gshhg() if file is None else _read_file(file)


@lru_cache(maxsize=1)
def _read_gshhg() -> _Shore:
    return _Shore(*sea_coast("i"), encloses_land=True)


@lru_cache(maxsize=2)
def _read_file(file: _File) -> _Shore:
    import geopandas
    import shapely

    def refuse(cause: str) -> InputError:
        return InputError(
            f"The coastline {file.name} {cause}; give a vector file of coast lines or land "
            "polygons with a CRS, or none to use the built-in shoreline."
        )

    try:
        table = _read_vectors(file)
    except FileNotFoundError:
        raise refuse("does not exist") from None
    except Exception as error:  # Each file system and each driver has errors of its own.
        raise refuse(f"cannot be read ({redact(error)})") from None
    if getattr(table, "crs", None) is None:
        raise refuse("has no CRS")

    parts = shapely.get_parts(shapely.get_parts(table.geometry.make_valid().to_numpy()))
    parts = parts[~shapely.is_empty(parts)]
    polygons = parts[shapely.get_dimensions(parts) == 2]
    # Merging drops borders between neighbours; filling holes drops lakes, then their islands.
    for _ in range(2):
        merged = shapely.get_parts(shapely.union_all(polygons))
        polygons = shapely.polygons(shapely.get_exterior_ring(merged))
    given = shapely.get_parts(table.geometry.to_numpy())
    lines = given[shapely.get_dimensions(given) == 1]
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
    if not len(shore.arcs.first):
        raise refuse("holds only the edges of the map")
    return shore


def _read_vectors(file: _File) -> Any:
    import geopandas

    if "://" not in file.url:
        os.stat(file.url)
        return geopandas.read_file(file.url, columns=[])
    fs, path = fsspec.url_to_fs(file.url, **dict(file.options))
    with TemporaryDirectory() as folder:
        copy = Path(folder, file.name)
        fs.get_file(path, str(copy))
        for suffix in SHAPEFILE_SIDECARS if copy.suffix == ".shp" else ():
            sidecar = path.replace(copy.name, copy.stem + suffix)
            if fs.exists(sidecar):
                fs.get_file(sidecar, str(copy.with_suffix(suffix)))
        return geopandas.read_file(copy, columns=[])
