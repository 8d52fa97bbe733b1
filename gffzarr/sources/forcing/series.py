"""One field of a weather file, with all that the file says of it, and the part that is wanted."""

import math
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from gffzarr.errors import InputError
from gffzarr.grid import Bounds, Grid, Window, fit_lonlat

HOUR, DAY = np.timedelta64(60, "m"), np.timedelta64(1, "D")
STAMP = "datetime64[m]"
MAX_BYTES = 1_000_000_000

# What a value is of its period. A "rate" is an amount per day, and a "point" has no period.
Method = Literal["point", "sum", "rate", "mean", "min", "max"]
# The period that each amount covers, for files that do not say.
Accumulation = Literal["hourly", "per_step", "daily", "since_midnight", "since_start", "buckets"]


class Field(NamedTuple):
    """One variable's map for one period.

    `values` is [latitude, longitude], in the variable's unit, from `start` to `end`.
    `start` is None for an instant, and for an amount whose period the file leaves open. `run` is
    when its forecast began. `usual` is how its producer accumulates, if the file shows who that
    is. `error` is how far packing may have moved a value.
    """

    file: str
    variable: str
    method: Method
    start: np.datetime64 | None
    end: np.datetime64
    values: np.ndarray
    grid: Grid
    run: np.datetime64 | None = None
    member: int | None = None
    usual: Accumulation | None = None
    error: float = 0.0


def midnight(stamp: np.datetime64) -> np.datetime64:
    """The start of a stamp's day."""
    return stamp.astype("datetime64[D]").astype(STAMP)


def day_ending(stamp: np.datetime64) -> np.datetime64:
    """The start of the day in which a period ends. Midnight ends the day before it."""
    return midnight(stamp - np.timedelta64(1, "m"))


class Crop(NamedTuple):
    grid: Grid
    rows: np.ndarray
    cols: np.ndarray


@dataclass
class Subset:
    """What to read, and how. It counts what is read, to refuse more than memory should hold."""

    layer: str
    bands: tuple[str, ...]
    bounds: Bounds | None = None
    days: np.ndarray | None = None
    accumulation: Accumulation | None = None
    member: int | None = None
    forecast: bool = False
    held_bytes: int = 0

    def wants(self, ends: np.ndarray) -> np.ndarray:
        """The days' stamps, and the midnight that ends each."""
        if self.days is None:
            return ~np.isnat(ends)
        return (ends >= self.days[0]) & (ends <= self.days[-1] + DAY)

    def wants_member(self, member: int | None) -> bool:
        """The control, which is member 0, serves for runs and variables that have no ensemble."""
        return self.member is None or member in (None, 0, self.member)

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
