"""NetCDF files: the old and new CDS layouts, daily statistics, forecasts, and GFF's own bands."""

import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr

from gffzarr.errors import InputError
from gffzarr.io import NETCDF_LOCK
from gffzarr.sources.forcing.series import DAY, STAMP, Crop, Series, Subset, in_our_unit
from gffzarr.sources.forcing.variables import ACCUMULATED, BY_ALIAS, RULES, VARIABLES

_SPACE = ("latitude", "longitude")
_RENAMED = {"lat": "latitude", "lon": "longitude", "forecast_period": "step"}
# No hour of ERA5 comes near this much rain, so a daily statistic above it is a sum.
_HOURLY_RAIN_LIMIT_M = 0.15


def read_netcdf(path: Path, name: str, engine: str, selection: Subset) -> list[Series]:
    with NETCDF_LOCK:
        try:
            opened = xr.open_dataset(path, engine=engine, decode_timedelta=True, cache=False)
        except (IndexError, OSError, TypeError, ValueError) as error:
            raise InputError("its NetCDF is damaged or cut short. Download it again") from error
        with opened:
            file = opened.rename({old: new for old, new in _RENAMED.items() if old in opened})
            return list(_series(_with_stamps(file), name, selection))


def _with_stamps(file: xr.Dataset) -> xr.Dataset:
    """With the coordinates `valid` and `issued`, in whichever way the file gives them."""
    start = file.get("forecast_reference_time", file.get("time"))
    if lacking := [name for name in _SPACE if name not in file.dims or name not in file.coords]:
        raise InputError(f"it has no {lacking[0]} axis. Save it on a latitude-longitude grid")
    valid: xr.DataArray | None
    if "valid_time" in file:
        valid = file["valid_time"]
    elif start is not None and "step" in file:
        valid = start + file["step"]
    else:
        valid, start = start, None
    if valid is None or valid.dtype.kind != "M":
        raise InputError("it has no time or valid_time in the standard calendar")
    issued = np.datetime64("NaT", "ns") if start is None else start.variable
    return file.assign_coords(valid=valid.variable, issued=issued)


def _series(file: xr.Dataset, name: str, selection: Subset) -> Iterator[Series]:
    rules = {band: RULES[selection.layer][band] for band in selection.bands}
    stamps = file["valid"].values.ravel()
    days = stamps.astype("datetime64[D]")
    once_a_day, at_midnight = len(np.unique(days)) == len(days), bool((stamps == days).all())
    # GloFAS stamps a day at its end in `valid_time`; the release names the day itself in `time`.
    stamped_at_end = selection.layer == "glofas" and ("valid_time" in file or "step" in file)
    crop = selection.crop(file["latitude"].values, file["longitude"].values)
    for key in map(str, file.data_vars if crop else ()):
        array, band, hours = file[key], None, 1
        variable = rules[key].variable if key in rules else BY_ALIAS.get(key)
        statistics = {rule.statistic: b for b, rule in rules.items() if rule.variable == variable}
        if crop is None or variable is None or not statistics:
            continue
        if selection.layer == "glofas":
            band = None if stamped_at_end else variable
        elif "time_shift" in file["valid"].attrs:
            statistic = _daily_statistic(file, array, variable)
            if statistic == "mean" and variable in ACCUMULATED:
                statistic, hours = "sum", 24
            if (band := next((b for s, b in statistics.items() if s == statistic), None)) is None:
                continue
        elif key in rules and (key not in BY_ALIAS or (once_a_day and at_midnight)):
            band = key
        elif (
            variable in ACCUMULATED
            and at_midnight
            and not selection.from_provider
            and _resampled(file)
        ):
            raise InputError(
                f"it is ambiguous whether {key} is the total of each day or, as the CDS stamps it, "
                f"of the day before. Date each total by its day, and name it {statistics['sum']}"
            )
        if band and not once_a_day:
            raise InputError(f"{key} is a daily band, but the file has several times on one day")
        valid, issued, values = _load(array, crop, selection)
        if len(valid):
            values = in_our_unit(values, variable, str(array.attrs.get("units", "")))
            if band:
                valid, values = valid.astype("datetime64[D]").astype(STAMP), values * hours
            yield Series(name, variable, valid, issued, values, crop.grid, band)


def _resampled(file: xr.Dataset) -> bool:
    """The CDS counts hours or seconds, and xarray counts days after `resample`."""
    return "step" not in file and file["valid"].encoding.get("units", "").startswith("days")


def _daily_statistic(file: xr.Dataset, array: xr.DataArray, variable: str) -> str:
    """The CDS names the statistic only in the history, which a merged file has for one variable."""
    shift = pd.Timedelta(file["valid"].attrs["time_shift"]) / DAY * 24
    if shift not in (0, -1 if variable in ACCUMULATED else 0):
        raise InputError(f"its days are {shift:+g} h from UTC. Ask for the time zone utc+00:00")
    steps = re.findall(r"daily_reduce\((\w+)[^,]*, how=(\w+)", str(file.attrs.get("history", "")))
    stated = re.findall(r"time: (\w+)", str(array.attrs.get("cell_methods", "")))
    stated = stated or [how for label, how in steps if label.startswith(VARIABLES[variable].name)]
    if not stated and variable not in ACCUMULATED:
        stated = [how for _, how in steps]
    if not stated and variable == "tp" and any(f.max() > _HOURLY_RAIN_LIMIT_M for f in array):
        stated = ["sum"]
    if len(set(stated)) != 1:
        raise InputError(
            f"it does not say which daily statistic {array.name} is. Give the variable an "
            "attribute such as cell_methods='time: sum' or 'time: mean'"
        )
    return stated[0].removesuffix("imum")


def _load(
    array: xr.DataArray, crop: Crop, selection: Subset
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    valid = array["valid"]
    wanted = selection.wants(valid.values)
    if not wanted.any():
        return (np.empty(0),) * 3
    for dim, found in zip(valid.dims, np.nonzero(np.atleast_1d(wanted)), strict=False):
        array = array.isel({dim: slice(found.min(), found.max() + 1)})
    for dim, size in array.sizes.items():
        if dim not in (*_SPACE, *valid.dims, "expver"):
            if size > 1:
                raise InputError(f"{array.name} has {size} values along {dim}. Choose one of them")
            array = array.isel({dim: 0})
    cells = array.sizes["latitude"] * array.sizes["longitude"]
    selection.reserve(array.size // cells * len(crop.rows) * len(crop.cols))
    # Runs of neighbouring cells are read as slices; a list of cells would be read one by one.
    cols, top = np.unique(crop.cols), crop.rows.min()
    runs = np.split(cols, np.flatnonzero(np.diff(cols) > 1) + 1)
    rows = slice(top, crop.rows.max() + 1)
    parts = [array.variable.isel(latitude=rows, longitude=slice(r[0], r[-1] + 1)) for r in runs]
    block = xr.Variable.concat([part.load() for part in parts], "longitude")
    block = block.isel(latitude=crop.rows - top, longitude=np.searchsorted(cols, crop.cols))
    if "expver" in block.dims and "expver" not in valid.dims:
        # Final and preliminary ERA5 side by side, each NaN where the other has data.
        final, *others = (block.isel(expver=i) for i in np.argsort(array["expver"].values))
        for other in others:
            final = final.fillna(other)
        block = final
    times = {dim: block.sizes[dim] for dim in valid.dims}
    stamps, issued = (
        array[name].variable.set_dims(times).values.ravel().astype(STAMP)
        for name in ("valid", "issued")
    )
    values = block.transpose(*times, *_SPACE).values.reshape(-1, *crop.grid.shape)
    keep = selection.wants(stamps)
    return stamps[keep], issued[keep], values if keep.all() else values[keep]
