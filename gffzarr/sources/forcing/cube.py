"""A daily layer on GFF's grid, filled day by day from whichever files have each day."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from gffzarr.errors import InputError
from gffzarr.grid import Bounds, Grid
from gffzarr.schema import LAYERS
from gffzarr.sources.forcing.daily import Days, name_gaps, to_daily
from gffzarr.sources.forcing.files import read_series
from gffzarr.sources.forcing.series import Subset
from gffzarr.store import Context

# Hourly fields are held for this many days at a time.
_BATCH_DAYS = 24
# A cell this close to a source cell's centre, in source cells, takes its value unchanged.
_SNAP = 0.01


def centre_bounds(grid: Grid) -> Bounds:
    west, south, east, north = (
        round(float(v), 6) for v in (grid.x[0], grid.y[-1], grid.x[-1], grid.y[0])
    )
    return west, south, east, north


class DailyCube:
    def __init__(self, layer: str, grid: Grid, days: np.ndarray, bands: tuple[str, ...]) -> None:
        self.layer, self.grid, self.days, self.bands = layer, grid, days, bands
        self.values = np.full((len(bands), len(days), *grid.shape), np.nan, np.float32)
        self._filled = np.zeros(self.values.shape, bool)
        self._seen: set[str] = set()

    def missing_days(self) -> np.ndarray:
        return self.days[~self._filled.all(axis=(0, 2, 3))]

    def forget_after(self, day: np.datetime64) -> None:
        self._filled[:, self.days > day] = False

    def add(
        self, paths: Sequence[Path], forecast: bool = False, from_provider: bool = False
    ) -> None:
        """Fill what is still missing. A forecast is masked to the reanalysis's land."""
        filled = self._filled.any(axis=1)
        sea = np.asarray(filled & np.isnan(self.values).all(axis=1) & forecast)
        missing = self.missing_days()
        for start in range(0, len(missing), _BATCH_DAYS):
            days = missing[start : start + _BATCH_DAYS]
            selection = Subset(
                self.layer, self.bands, centre_bounds(self.grid), days, from_provider
            )
            by_grid = to_daily(read_series(paths, selection), selection, forecast)
            if not forecast:
                self._check_one_product(by_grid)
            for grid, bands in by_grid.items():
                resample = _Resampler(grid, self.grid, LAYERS[self.layer].resampling)
                self._seen |= set(bands)
                for band, fields in bands.items():
                    b = self.bands.index(band)
                    for day in set(days) & set(fields):
                        at = b, np.searchsorted(self.days, day)
                        new = resample.covered & ~self._filled[at]
                        self.values[at][new] = np.where(sea[b], np.nan, resample(fields[day]))[new]
                        self._filled[at] |= new

    def _check_one_product(self, by_grid: dict[Grid, dict[str, Days]]) -> None:
        """ERA5 and ERA5-Land share their variables' names, and often a folder."""
        for band in self.bands:
            steps = sorted({round(g.x_step, 2) for g, bands in by_grid.items() if bands.get(band)})
            if len(steps) > 1:
                raise InputError(
                    f"The {self.layer} files have {band} at both {steps[0]:g}° and {steps[-1]:g}°. "
                    "Give each layer only the files of its own product."
                )

    def finished(self) -> Context:
        whole = np.asarray(self._filled.all(axis=(2, 3)))
        if whole.all():
            return Context(self.values, self.grid, self.bands, self.days)
        west, south, east, north = centre_bounds(self.grid)
        area = f"west {west:g}, south {south:g}, east {east:g}, north {north:g}"
        gaps = {band: list(self.days[~row]) for band, row in zip(self.bands, whole, strict=True)}
        if (self._filled.any(axis=(2, 3)) & ~whole).any():
            raise InputError(
                f"The {self.layer} files cover only part of the area for "
                f"{name_gaps(self.layer, gaps, ())}. Give files that cover {area}."
            )
        raise InputError(
            f"{self.layer} lacks {name_gaps(self.layer, gaps, sorted(self._seen))}. Reanalysis "
            f"lags by about a week: give forecast_files with these days for {area}."
        )


class _Resampler:
    """Bilinear, NaN if a cell that has weight is NaN; or the nearest cell."""

    def __init__(self, source: Grid, target: Grid, resampling: str) -> None:
        places = source.rowcol(target.x, target.y)
        self._taps, inside = [], []
        for place, size in zip(places, source.shape, strict=True):
            place = place - 0.5
            snapped = np.abs(place - np.round(place)) < _SNAP
            place = np.where(snapped | (resampling == "nearest"), np.floor(place + 0.5), place)
            inside.append((place >= 0) & (place <= size - 1))
            place = np.clip(place, 0, size - 1)
            self._taps.append((np.floor(place).astype(int), np.ceil(place).astype(int), place % 1))
        self.covered = np.logical_and.outer(*inside)

    def __call__(self, field: np.ndarray) -> np.ndarray:
        for low, high, share in self._taps:
            field = (field[low] + (field[high] - field[low]) * share[:, None]).T
        return field
