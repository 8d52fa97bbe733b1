"""One variable's fields from one file, and the part of a file that is wanted."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gffzarr.errors import InputError
from gffzarr.grid import Bounds, Grid, Window, fit_lonlat
from gffzarr.sources.forcing.variables import VARIABLES, conversion

HOUR, DAY = np.timedelta64(1, "h"), np.timedelta64(1, "D")
STAMP = "datetime64[m]"
MAX_BYTES = 1_000_000_000


class Series(NamedTuple):
    """`values` is [time, latitude, longitude], in the variable's unit.

    `issued` is each field's forecast start, or NaT. A series that names a `band` is already that
    band, and `valid` holds its days.
    """

    file: str
    variable: str
    valid: np.ndarray
    issued: np.ndarray
    values: np.ndarray
    grid: Grid
    band: str | None = None


class Crop(NamedTuple):
    grid: Grid
    rows: np.ndarray
    cols: np.ndarray


@dataclass
class Subset:
    """What to read. It also counts what is read, to refuse more than memory should hold."""

    layer: str
    bands: tuple[str, ...]
    bounds: Bounds | None = None
    days: np.ndarray | None = None
    from_provider: bool = False
    held_bytes: int = 0

    def wants(self, valid: np.ndarray) -> np.ndarray:
        """The days' stamps, and the midnight that ends each."""
        if self.days is None:
            return ~np.isnat(valid)
        return (valid >= self.days[0]) & (valid <= self.days[-1] + DAY)

    def crop(self, latitude: np.ndarray, longitude: np.ndarray) -> Crop | None:
        """The cells that enclose the bounds, or None if the file lies elsewhere."""
        grid, rows, cols = fit_lonlat(latitude, longitude)
        if self.bounds is None:
            return Crop(grid, rows, cols)
        west, south, east, north = self.bounds
        row, middle = grid.rowcol((west + east) / 2, north)
        half, height = (east - west) / 2 / grid.x_step, (north - south) / grid.y_step
        top, left = (math.floor(round(at - 0.5, 4)) for at in (row, middle - half))
        bottom, right = (math.ceil(round(at - 0.5, 4)) for at in (row + height, middle + half))
        turn = round(360 / grid.x_step)
        extent = Window(0, -turn, grid.height, 3 * turn) if grid.width >= turn else grid.extent
        window = Window(top, left, bottom - top + 1, right - left + 1).overlap(extent)
        if window is None:
            return None
        across = np.arange(window.col, window.col + window.width) % turn
        return Crop(grid.crop(window).wrapped(), rows[window.slices[0]], cols[across])

    def reserve(self, values: int) -> None:
        self.held_bytes += 4 * values
        if self.held_bytes > MAX_BYTES:
            raise InputError(
                f"it takes the fields to read past {MAX_BYTES / 1e9:g} GB. Choose a smaller area "
                "or fewer days (bounds= and days=)"
            )


def in_our_unit(values: np.ndarray, variable: str, unit: str) -> np.ndarray:
    found = conversion(variable, unit)
    if found is None:
        raise InputError(f"{variable} is in {unit!r}. Convert it to {VARIABLES[variable].unit}")
    scale, offset = found
    return (values if found == (1, 0) else values * scale + offset).astype(np.float32, copy=False)
