"""Where each pixel of a grid lies in another raster. It is the same in any window, bit for bit."""

from typing import Any

import numpy as np
from pyproj import Transformer
from rasterio.transform import xy

from gffzarr.geo.crs import horizontal
from gffzarr.geo.raster import OpenRaster
from gffzarr.grid import Grid, Window

# Positions are projected exactly at every 16th pixel, and are linear between.
KNOT = 16
# Within this many source pixels, float32 holds a 16th of a 256th of a pixel exactly.
EXACT_SIDE, _SUBPIXELS = 4096, 256


class Positions:
    """Where the pixels of `grid` lie in an open raster.

    From `grid` to an open raster, whose first pixel's centre is at row 0, column 0.
    """

    def __init__(self, grid: Grid, file: OpenRaster) -> None:
        self._grid, self._inverse = grid, tuple(~file.transform)[:6]
        self._project = Transformer.from_crs(
            grid.crs, horizontal(file.crs.to_wkt()), always_xy=True
        )
        row, col, height, width = file.extent
        middle, _ = xy(file.transform, row + height // 2, col + width // 2)
        self._meridian = middle if file.crs.is_geographic else None
        rotated = file.transform.b or file.transform.d
        self._parallel = self._project.name == "noop" and not rotated

    def _exact(self, rows: Any, cols: Any) -> np.ndarray:
        x, y = self._grid.xy(*np.meshgrid(rows + 0.5, cols + 0.5, indexing="ij"))
        x, y = (x, y) if self._parallel else self._project.transform(x, y)
        with np.errstate(invalid="ignore"):
            if self._meridian is not None:
                x = x - 360 * np.round((x - self._meridian) / 360)
            a, b, c, d, e, f = self._inverse
            return np.stack([d * x + e * y + f, a * x + b * y + c]) - 0.5

    def knots(self, window: Window) -> np.ndarray:
        """The source row and column, [2, y, x], under the knots in and around a window."""
        axes = (np.arange(s.start // KNOT, (s.stop - 1) // KNOT + 2) * KNOT for s in window.slices)
        return self._exact(*axes)

    def maps(self, window: Window, knots: np.ndarray, source: Window, nearest: bool) -> np.ndarray:
        """float32 [2, y, x]: the row and column within `source` of every pixel of a window."""
        if nearest and self._parallel:
            return self._nearest_along_axes(window, source)
        share = np.arange(KNOT) / KNOT
        wide = knots[:, :, :-1, None] + np.diff(knots, axis=2)[..., None] * share
        wide = wide.reshape(*knots.shape[:2], -1)[..., window.col % KNOT :][..., : window.width]
        wide = np.rint(wide * _SUBPIXELS) / _SUBPIXELS - np.reshape(source[:2], (2, 1, 1))
        wide = wide.astype(np.float32)[:, :, None]
        full = np.diff(wide, axis=1) * share.astype(np.float32)[:, None]
        full += wide[:, :-1]
        full = full.reshape(2, -1, window.width)[:, window.row % KNOT :][:, : window.height]
        return np.floor(np.add(full, 0.5, out=full), out=full) if nearest else full

    def _nearest_along_axes(self, window: Window, source: Window) -> np.ndarray:
        """Such grids often put centres on the source's pixel edges, which must all go one way."""
        rows, cols = (np.arange(axis.start, axis.stop) for axis in window.slices)
        down, across = self._exact(rows, cols[:1])[0], self._exact(rows[:1], cols)[1]
        maps = np.empty((2, window.height, window.width), np.float32)
        for target, axis, start in zip(maps, (down, across), source[:2], strict=True):
            target[...] = (np.rint(axis + 1e-6) - start).astype(np.float32)
        return maps
