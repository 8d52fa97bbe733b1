"""Where and when each invented flood happens, and how severe it is."""

import math
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any
from zlib import crc32

import numpy as np

from gffzarr.grid import LONLAT, Grid
from gffzarr.schema import PARTITIONS, TILE

MERCATOR = "EPSG:3857"
EARTH_RADIUS_M = 6_378_137.0
KM_PER_DEGREE = math.radians(EARTH_RADIUS_M) / 1000
PIXEL_M = 10.0
# How much sea a coastal raster shows.
OFFSHORE_PIXELS = 60

EAST, NORTH, WEST, SOUTH = (1, 0), (0, 1), (-1, 0), (0, -1)
# Points on real, nearly straight shores: longitude, latitude, continent, the way inland.
SHORES = (
    (-1.283, 44.302, 2, EAST),
    (79.856, 11.201, 4, WEST),
    (-92.907, 29.682, 7, NORTH),
    (48.323, -21.308, 1, WEST),
    (-55.705, 5.988, 6, SOUTH),
    (153.091, -30.397, 5, WEST),
    (17.700, 54.797, 2, SOUTH),
    (109.385, -7.730, 5, NORTH),
    (-93.400, 18.447, 7, SOUTH),
    (-0.901, 5.205, 1, NORTH),
    (-39.752, -19.005, 6, WEST),
    (75.908, 10.802, 4, EAST),
    (-8.856, 40.303, 2, EAST),
)
# Points several hundred kilometres from any sea: longitude, latitude, continent.
INTERIORS = (
    (20.5, 47.5, 2),
    (83.0, 26.5, 4),
    (-90.5, 37.0, 7),
    (23.0, -15.0, 1),
    (-58.0, -24.0, 6),
    (145.0, -30.0, 5),
    (112.5, 30.0, 4),
    (-4.0, 14.5, 1),
)


@dataclass(frozen=True)
class InventedSite:
    """One ROI. Positions are kilometres east and north of (`lon`, `lat`), which is on the shore
    if the site is coastal. `rain` and `surge` run from 0, calm, to 1, the worst there is."""

    number: int
    seed: int
    grid: Grid
    lon: float
    lat: float
    continent: int
    inland: tuple[int, int]
    coastal: bool
    rain: float
    surge: float

    @property
    def kurosiwo(self) -> bool:
        return self.grid.crs == MERCATOR

    @property
    def post(self) -> datetime:
        day = int(self.random("date").integers(5 * 365))
        return datetime(2016, 1, 1) + timedelta(days=day, hours=0 if self.kurosiwo else 6.5)

    @property
    def pre(self) -> datetime:
        return self.post - timedelta(days=int(self.random("lead").choice([6, 12, 12, 12, 24])))

    def random(self, purpose: str, *place: int) -> np.random.Generator:
        """A stream of numbers that depends on nothing but its arguments and the site."""
        return np.random.default_rng([self.seed, self.number, crc32(purpose.encode()), *place])

    def km(self, grid: Grid) -> tuple[np.ndarray, np.ndarray]:
        """East as a row and north as a column, for the pixel centres of a grid."""
        lon, lat = to_lonlat(grid.crs, grid.x, grid.y)
        east = (lon - self.lon) * KM_PER_DEGREE * math.cos(math.radians(self.lat))
        north = (lat - self.lat) * KM_PER_DEGREE
        return east[None, :].astype("float32"), north[:, None].astype("float32")

    def waves(self, purpose: str, grid: Grid, wavelength_km: float) -> np.ndarray:
        """Smooth noise of unit variance. It is a function of position, so tiles join up."""
        count, random = 12, self.random(purpose)
        heading, phase = random.uniform(0, 2 * np.pi, (2, count, 1))
        frequency = 2 * np.pi / wavelength_km * 2 ** random.uniform(-1, 1, (count, 1))
        east, north = self.km(grid)
        x = frequency * np.cos(heading) * east + phase
        y = frequency * np.sin(heading) * north.T
        # cos(x + y) separates, which makes the sum of plane waves one small matrix product.
        rows, cols = np.vstack([np.cos(y), -np.sin(y)]), np.vstack([np.cos(x), np.sin(x)])
        return np.einsum(
            "kr,kc->rc", rows.astype("float32") * math.sqrt(2 / count), cols.astype("float32")
        )


def to_lonlat(crs: str, x: Any, y: Any) -> tuple[Any, Any]:
    """The longitudes and latitudes of coordinates in `crs`.

    In both of the release's projections, longitude depends on x alone and latitude on y.
    """
    if crs == LONLAT:
        return x, y
    return np.degrees(x / EARTH_RADIUS_M), np.degrees(np.arctan(np.sinh(y / EARTH_RADIUS_M)))


def nearest_continent(lon: float, lat: float) -> int:
    """The continent of the nearest place listed here: good enough for an invented basin id."""
    places = [place[:3] for place in (*SHORES, *INTERIORS)]
    return min(places, key=lambda place: math.dist(place[:2], (lon, lat)))[2]


def plan_site(number: int, seed: int, size: int) -> InventedSite:
    """Every third site is coastal, and one in five is Kuro Siwo's, in each partition in turn."""
    coastal = number % 3 == 0
    kurosiwo = number % PARTITIONS == (1 + number // PARTITIONS) % PARTITIONS
    if coastal:
        lon, lat, continent, inland = SHORES[(number // 3 + seed) % len(SHORES)]
    else:
        random = np.random.default_rng([seed, number])
        lon, lat, continent = INTERIORS[(number + seed) % len(INTERIORS)]
        lon, lat = lon + random.uniform(-1, 1), lat + random.uniform(-1, 1)
        inland = (EAST, NORTH, WEST, SOUTH)[random.integers(4)]

    crs, x, y, step = LONLAT, lon, lat, math.degrees(PIXEL_M / EARTH_RADIUS_M)
    if kurosiwo:
        x = EARTH_RADIUS_M * math.radians(lon)
        y = EARTH_RADIUS_M * math.asinh(math.tan(math.radians(lat)))
        crs, step = MERCATOR, PIXEL_M
    half = size // TILE * TILE / 2
    shift = half - OFFSHORE_PIXELS if coastal else 0
    west, north = x + (shift * inland[0] - half) * step, y + (shift * inland[1] + half) * step
    grid = Grid(crs, west, north, step, step, size, size)

    # These strides spread severities evenly over consecutive sites and within each partition.
    start = np.random.default_rng(seed).random()
    rain = (start + 0.2764 * number) % 1
    surge = (start + 0.2060 * number + 0.5) % 1 if coastal else 0.0
    return InventedSite(number, seed, grid, lon, lat, continent, inland, coastal, rain, surge)
