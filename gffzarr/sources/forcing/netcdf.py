"""NetCDF files: the old and new CDS layouts, daily statistics, forecasts, and GFF's own bands."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from gffzarr.errors import InputError
from gffzarr.geo import NetCDF, open_netcdf
from gffzarr.sources.forcing.series import DAY, STAMP, Crop, Series, Subset, in_our_unit
from gffzarr.sources.forcing.variables import ACCUMULATED, BY_ALIAS, RULES, VARIABLES

# No hour of ERA5 comes near this much rain, so a daily statistic above it is a sum.
_HOURLY_RAIN_LIMIT_M = 0.15


class _Times(NamedTuple):
    """When each field is valid and when its forecast began (or NaT), and how the file says so."""

    valid: xr.Variable
    issued: xr.Variable
    has_step: bool
    has_valid_time: bool


def read_netcdf(path: Path, name: str, selection: Subset) -> list[Series]:
    with open_netcdf(path) as file:
        return list(_series(file, _times(file), name, selection))


def _times(file: NetCDF) -> _Times:
    def first(*names: str) -> xr.Variable | None:
        name = next((name for name in names if name in file.variables), None)
        if name is None:
            return None
        return xr.Variable(file.dims(name), file.times(name), file.attributes(name))

    start, valid = first("forecast_reference_time", "time"), first("valid_time")
    has_step, has_valid_time = (
        bool({"step", "forecast_period"} & set(file.variables)),
        valid is not None,
    )
    if valid is None and start is not None:
        step = first("step", "forecast_period")
        valid, start = (start, None) if step is None else (start + step, start)
    if valid is None or valid.dtype.kind != "M":
        raise InputError("it has no time or valid_time in the standard calendar")
    issued = xr.Variable((), np.datetime64("NaT", "s")) if start is None else start
    return _Times(valid, issued, has_step, has_valid_time)


def _series(file: NetCDF, times: _Times, name: str, selection: Subset) -> Iterator[Series]:
    rules = {band: RULES[selection.layer][band] for band in selection.bands}
    stamps = times.valid.values.ravel()
    days = stamps.astype("datetime64[D]")
    once_a_day, at_midnight = len(np.unique(days)) == len(days), bool((stamps == days).all())
    # GloFAS stamps a day at its end in `valid_time`; the release names the day itself in `time`.
    stamped_at_end = selection.layer == "glofas" and (times.has_valid_time or times.has_step)
    crop = selection.crop(file.latitude, file.longitude)
    for key in file.variables:
        band, hours = None, 1
        variable = rules[key].variable if key in rules else BY_ALIAS.get(key)
        statistics = {rule.statistic: b for b, rule in rules.items() if rule.variable == variable}
        if crop is None or variable is None or not statistics:
            continue
        if selection.layer == "glofas":
            band = None if stamped_at_end else variable
        elif "time_shift" in times.valid.attrs:
            statistic = _daily_statistic(file, times, key, variable)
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
            and _resampled(times)
        ):
            raise InputError(
                f"it is ambiguous whether {key} is the total of each day or, as the CDS stamps it, "
                f"of the day before. Date each total by its day, and name it {statistics['sum']}"
            )
        if band and not once_a_day:
            raise InputError(f"{key} is a daily band, but the file has several times on one day")
        valid, issued, values = _load(file, times, key, crop, selection)
        if len(valid):
            values = in_our_unit(values, variable, str(file.attributes(key).get("units", "")))
            if band:
                valid, values = valid.astype("datetime64[D]").astype(STAMP), values * hours
            yield Series(name, variable, valid, issued, values, crop.grid, band)


def _resampled(times: _Times) -> bool:
    """The CDS counts hours or seconds, and xarray counts days after `resample`."""
    return not times.has_step and times.valid.attrs.get("units", "").startswith("days")


def _daily_statistic(file: NetCDF, times: _Times, key: str, variable: str) -> str:
    """The CDS names the statistic only in the history, which a merged file has for one variable."""
    shift = pd.Timedelta(times.valid.attrs["time_shift"]) / DAY * 24
    if shift not in (0, -1 if variable in ACCUMULATED else 0):
        raise InputError(f"its days are {shift:+g} h from UTC. Ask for the time zone utc+00:00")
    steps = re.findall(
        r"daily_reduce\((\w+)[^,]*, how=(\w+)", str(file.attributes().get("history", ""))
    )
    stated = re.findall(r"time: (\w+)", str(file.attributes(key).get("cell_methods", "")))
    stated = stated or [how for label, how in steps if label.startswith(VARIABLES[variable].name)]
    if not stated and variable not in ACCUMULATED:
        stated = [how for _, how in steps]
    if not stated and variable == "tp":
        fields = file.variables[key]
        if any((fields[i] > _HOURLY_RAIN_LIMIT_M).any() for i in range(len(fields))):
            stated = ["sum"]
    if len(set(stated)) != 1:
        raise InputError(
            f"it does not say which daily statistic {key} is. Give the variable an "
            "attribute such as cell_methods='time: sum' or 'time: mean'"
        )
    return stated[0].removesuffix("imum")


def _load(
    file: NetCDF, times: _Times, key: str, crop: Crop, selection: Subset
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The wanted fields of a variable: their valid times, their starts and their values."""
    wanted = selection.wants(times.valid.values)
    if not wanted.any():
        return (np.empty(0),) * 3
    spans = zip(times.valid.dims, np.nonzero(np.atleast_1d(wanted)), strict=False)
    leading = {str(dim): slice(found.min(), found.max() + 1) for dim, found in spans}
    valid, issued = (
        time.isel(leading, missing_dims="ignore") for time in (times.valid, times.issued)
    )
    versions = []
    if "expver" in file.dims(key) and "expver" not in leading:
        versions = np.argsort(file.variables["expver"][:]).tolist()
        leading = {"expver": slice(None), **leading}
    selection.reserve(max(len(versions), 1) * valid.size * len(crop.rows) * len(crop.cols))
    values = file.read(key, leading, crop.rows, crop.cols)
    if versions:
        # Final and preliminary ERA5 side by side, each NaN where the other has data.
        final, *others = (values[version] for version in versions)
        for other in others:
            np.copyto(final, other, where=np.isnan(final))
        values = final
    stamps, starts = (t.set_dims(valid.sizes).values.ravel().astype(STAMP) for t in (valid, issued))
    values, keep = values.reshape(-1, *crop.grid.shape), selection.wants(stamps)
    return stamps[keep], starts[keep], values if keep.all() else values[keep]
