"""Bringing other radar products close to the release's speckle-filtered sigma0."""

import math
from collections.abc import Generator, Sequence
from contextlib import closing
from dataclasses import dataclass
from typing import Self

import numpy as np
import shapely
from pyproj import Proj
from shapely.geometry.base import BaseGeometry

from gffzarr.grid import Grid, Window
from gffzarr.store import FineSource

# The interferometric wide swath, on the ellipsoid.
NEAR_DEGREES, FAR_DEGREES = 30.4, 46.0
MID_SWATH_DEGREES = 38.5
_SWATH_METRES = 200e3, 300e3
_INCLINATION = math.radians(98.18)


@dataclass(frozen=True)
class Swath:
    """A frame's extent across its track, which gives the incidence angle of any point in it."""

    centre: tuple[float, float]
    look: tuple[float, float]
    near: float
    far: float

    @classmethod
    def of(cls, footprint: BaseGeometry, direction: str) -> Self | None:
        """The geometry of a pass, from its footprint and direction.

        None for a footprint that is not a whole swath wide.
        """
        centre = footprint.centroid.x, footprint.centroid.y
        sine = math.cos(_INCLINATION) / math.cos(math.radians(centre[1]))
        heading = math.asin(max(sine, -1))
        heading = heading if direction == "ascending" else math.pi - heading
        # The radar looks to the right.
        look = math.cos(heading), -math.sin(heading)
        across = cls(centre, look, 0, 0)._across(*shapely.get_coordinates(footprint).T)
        whole = _SWATH_METRES[0] < np.ptp(across) < _SWATH_METRES[1]
        return cls(centre, look, float(across.min()), float(across.max())) if whole else None

    def _across(self, lon: np.ndarray, lat: np.ndarray) -> np.ndarray:
        east, north = Proj(proj="aeqd", lon_0=self.centre[0], lat_0=self.centre[1])(lon, lat)
        return east * self.look[0] + north * self.look[1]

    def incidence_degrees(self, lon: np.ndarray, lat: np.ndarray) -> np.ndarray:
        angles = NEAR_DEGREES, MID_SWATH_DEGREES, FAR_DEGREES
        return np.interp(self._across(lon, lat), np.linspace(self.near, self.far, 3), angles)


@dataclass(frozen=True)
class Harmonised:
    """A source of linear VV and VH on a longitude and latitude grid, made like the release's.

    `incidence` is in degrees, and None for a source that is sigma0 already.
    """

    source: FineSource
    incidence: Swath | float | None
    despeckle: bool = True

    def __call__(self, grid: Grid, windows: Sequence[Window]) -> Generator[np.ndarray, None, None]:
        # Not at the top, where commands that filter nothing would wait for Numba to load.
        from gffzarr.sources.radar.speckle import REACH, lee_sigma

        # Columns narrow towards the poles, and the filter's window is 70 m on the ground.
        latitude = grid.north - grid.height * grid.y_step / 2
        rows = REACH if self.despeckle else 0
        cols = round(rows / math.cos(math.radians(latitude)))
        grown = [
            Window(w.row - rows, w.col - cols, w.height + 2 * rows, w.width + 2 * cols)
            for w in windows
        ]
        with closing(self.source(grid, grown)) as stream:
            for window, values in zip(windows, stream, strict=True):
                if self.despeckle:
                    values = lee_sigma(values, cols)
                values *= self._cosine(grid, window)
                yield values

    def _cosine(self, grid: Grid, window: Window) -> np.ndarray:
        if not isinstance(self.incidence, Swath):
            return np.cos(np.radians(self.incidence or 0), dtype=np.float32)
        # One value for every 32² pixels: the steps between them are under 0.002 dB.
        rows, cols = (np.arange(axis.start, axis.stop) // 32 for axis in window.slices)
        knots = np.meshgrid(np.unique(rows) * 32 + 16, np.unique(cols) * 32 + 16, indexing="ij")
        cosine = np.cos(np.radians(self.incidence.incidence_degrees(*grid.xy(*knots))))
        return cosine.astype(np.float32).take(cols - cols[0], 1)[rows - rows[0]]
