"""The NetCDF reader: fields on a latitude-longitude grid, and their times.

It uses the NetCDF library directly, since ingest opens three small files for every ROI, and
xarray would take longer to set each up than to read it.
"""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import netCDF4
import numpy as np

from gffzarr.errors import InputError
from gffzarr.io import NETCDF_LOCK

# An axis is known by its name, or by its unit.
_AXES = {
    "latitude": ("latitude", "lat", "degrees_north", "degree_north"),
    "longitude": ("longitude", "lon", "degrees_east", "degree_east"),
}
_SECONDS = {"day": 86400, "hour": 3600, "h": 3600, "minute": 60, "second": 1, "nanosecond": 1e-9}
_DAMAGED = "its NetCDF is damaged or cut short. Download it again"


@contextmanager
def open_netcdf(source: Path | bytes) -> Iterator["NetCDF"]:
    """Open a file, or the bytes of one. No other thread can use NetCDF until it is closed."""
    with NETCDF_LOCK:
        try:
            if isinstance(source, Path):
                _check_length(source)
                dataset = netCDF4.Dataset(source)
            else:
                dataset = netCDF4.Dataset("in-memory.nc", memory=source)
        except (IndexError, OSError, TypeError, ValueError) as error:
            raise InputError(_DAMAGED) from error
        with dataset:
            yield NetCDF(dataset)


def _check_length(path: Path) -> None:
    """The NetCDF library reads a classic file that was cut short as zeros; SciPy refuses it."""
    with path.open("rb") as file:
        if file.read(4) in (b"CDF\x01", b"CDF\x02"):
            from scipy.io import netcdf_file

            file.seek(0)
            netcdf_file(file, mmap=True).close()


class NetCDF:
    """An open file. Values are unpacked by their scale and offset, and are NaN where missing."""

    def __init__(self, dataset: netCDF4.Dataset) -> None:
        self._dataset, self.variables = dataset, dataset.variables
        self._axes = []
        for axis, names in _AXES.items():
            found = [
                name
                for name in dataset.dimensions
                if name in self.variables and self.dims(name) == (name,)
                if name.lower() in names or str(self.attributes(name).get("units")) in names
            ]
            if not found:
                raise InputError(f"it has no {axis} axis. Save it on a latitude-longitude grid")
            self._axes.append(found[0])
        self.latitude, self.longitude = (np.asarray(self.variables[a][:]) for a in self._axes)

    def dims(self, name: str) -> tuple[str, ...]:
        return self.variables[name].dimensions

    def attributes(self, name: str | None = None) -> dict[str, Any]:
        """A variable's attributes, or without a name the file's."""
        return vars(self._dataset if name is None else self.variables[name])

    def times(self, name: str) -> np.ndarray:
        """A variable of dates as datetime64, or one of durations as timedelta64."""
        return self._decoded(name, self.attributes(name))

    def time_bounds(self, name: str) -> np.ndarray | None:
        """The two ends of each of a variable's `times`, along a last axis, if the file has them."""
        about = self.attributes(name)
        for key in (about.get("bounds"), f"{name}_bnds", f"{name}_bounds"):
            if key in self.variables and self.variables[key].size == 2 * self.variables[name].size:
                ends = self._decoded(key, about | self.attributes(key))
                if self.dims(key)[1:] == self.dims(name):
                    ends = np.moveaxis(ends, 0, -1)
                return np.sort(ends.reshape(*self.variables[name].shape, 2))
        return None

    def _decoded(self, name: str, about: Mapping[str, Any]) -> np.ndarray:
        numbers = np.ma.masked_invalid(self.variables[name][...])
        units, known = str(about.get("units", "")), ~np.ma.getmaskarray(numbers)
        if seconds := _SECONDS.get(units.removesuffix("s")):
            lengths = np.ma.filled(numbers.astype(float), np.nan)
            return np.round(lengths * seconds).astype("timedelta64[s]")
        times = np.full(numbers.shape, "NaT", "datetime64[s]")
        try:
            calendar = about.get("calendar", "standard")
            times[known] = netCDF4.num2date(numbers.compressed(), units, calendar, False, True)
        except (OverflowError, ValueError) as error:
            raise InputError(f"its {name} holds no dates in the standard calendar") from error
        return times

    def read(
        self, name: str, leading: Mapping[str, slice], rows: np.ndarray, cols: np.ndarray
    ) -> np.ndarray:
        """Read a variable as [*leading, latitude, longitude], however the file orders its axes.

        `leading` gives the part to read of each other dimension, and `rows` and `cols` the cells.
        A dimension that is not named must hold one value.
        """
        variable, (latitude, longitude) = self.variables[name], self._axes
        dims, order = variable.dimensions, (*leading, latitude, longitude)
        if not set(order) <= set(dims):
            raise InputError(f"{name} has dimensions {dims}, not {order}")
        for dim, size in zip(dims, variable.shape, strict=True):
            if dim not in order and size > 1:
                raise InputError(f"{name} has {size} values along {dim}. Choose one of them")
        # Runs of neighbouring cells are read as slices; a list of cells would be read one by one.
        stored, top = np.unique(cols), rows.min()
        parts, kept = [], [dim for dim in dims if dim in order]
        for run in np.split(stored, np.flatnonzero(np.diff(stored) > 1) + 1):
            cells = {latitude: slice(top, rows.max() + 1), longitude: slice(run[0], run[-1] + 1)}
            part = variable[tuple({**leading, **cells}.get(dim, 0) for dim in dims)]
            part = part.astype(np.promote_types(part.dtype, np.float32), copy=False)
            parts.append(np.ma.filled(part, np.nan).transpose([kept.index(dim) for dim in order]))
        values = np.concatenate(parts, axis=-1) if len(parts) > 1 else parts[0]
        for axis, index in ((-2, rows - top), (-1, np.searchsorted(stored, cols))):
            if (np.diff(index) != 1).any():
                values = values.take(index, axis)
        return values
