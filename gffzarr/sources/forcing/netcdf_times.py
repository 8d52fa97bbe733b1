"""When the fields of a NetCDF file hold, by its time axes, its bounds and its cell methods."""

import re
from typing import NamedTuple

import numpy as np
import xarray as xr

from gffzarr.errors import InputError
from gffzarr.geo import NetCDF
from gffzarr.sources.forcing.series import DAY, HOUR, STAMP

_NO_TIME = xr.Variable((), np.datetime64("NaT", "m"))
_MONTH = 28 * DAY


class Times(NamedTuple):
    """Each field's stamp, the start of its forecast, and its bounds. The last two may be NaT."""

    stamp: xr.Variable
    run: xr.Variable
    start: xr.Variable
    end: xr.Variable
    # Whether the stamps are a forecast's steps, and whether they are named as valid times.
    has_step: bool
    has_valid_time: bool

    @property
    def stamps(self) -> np.ndarray:
        """The distinct stamps, in order."""
        return np.unique(self.stamp.values[~np.isnat(self.stamp.values)])

    @property
    def has_bounds(self) -> bool:
        return bool((self.end > self.start).any())

    @property
    def once_a_day(self) -> bool:
        return len(np.unique(self.stamps.astype("M8[D]"))) == len(self.stamps)

    @property
    def at_midnight(self) -> bool:
        return bool((self.stamps == self.stamps.astype("M8[D]")).all())

    @property
    def days_apart(self) -> int:
        """The least gap between the days that have stamps, or 1 for a single day."""
        gaps = np.diff(np.unique(self.stamps.astype("M8[D]"))).astype(int)
        return int(gaps.min()) if len(gaps) else 1


def read_times(file: NetCDF) -> Times:
    def named(*names: str) -> str | None:
        standard = {str(file.attributes(key).get("standard_name")): key for key in file.variables}
        found = [name for name in names if name in file.variables]
        return next(iter(found or [standard[name] for name in names if name in standard]), None)

    def axis(name: str, values: np.ndarray) -> xr.Variable:
        """A time axis, rounded to the minute, since fractions of a day are seldom exact."""
        minutes = (values + np.timedelta64(30, "s")).astype(f"{values.dtype.kind}8[m]")
        return xr.Variable(file.dims(name), minutes, file.attributes(name))

    valid, time = named("valid_time"), named("time", "Time")
    step, reference = named("step", "forecast_period"), named("forecast_reference_time", "reftime")
    if reference is None and (valid or step) and time != valid:
        reference = time
    elif valid is None and time != reference:
        valid = time
    run = _NO_TIME if reference is None else axis(reference, file.times(reference))
    name = valid or step or reference
    if name is None or (name == step and reference is None):
        raise InputError("it has no time or valid_time in the standard calendar")
    origin = run if name == step else np.timedelta64(0, "m")
    stamp = axis(name, file.times(name)) + origin
    if stamp.dtype.kind != "M":
        raise InputError("it has no time or valid_time in the standard calendar")
    stamp.attrs = file.attributes(name)
    start = end = _NO_TIME
    if (bounds := file.time_bounds(name)) is not None:
        start, end = (axis(name, bounds[..., i]) + origin for i in (0, 1))
    elif step and reference and (bounds := file.time_bounds(step)) is not None:
        start, end = (axis(step, bounds[..., i]) + run for i in (0, 1))
    has_valid_time = "valid_time" in file.variables
    return Times(
        stamp, _NO_TIME if name == reference else run, start, end, bool(step), has_valid_time
    )


def whole_days(start: np.ndarray, end: np.ndarray) -> np.ndarray:
    """The ends of periods. CDO bounds a day by its first and last hours, and that is the day."""
    is_day = (start == start.astype("M8[D]")) & (end - start >= 23 * HOUR) & (end - start < DAY)
    return np.where(is_day, start + DAY, end).astype(STAMP)


def cell_method(file: NetCDF, key: str) -> str | None:
    """What a variable's cell_methods say of time: sum, mean, min, max, point or another word."""
    stated = re.findall(r"time: (?:\w+: )*(\w+)", str(file.attributes(key).get("cell_methods", "")))
    return stated[-1].removesuffix("imum") if stated else None


def check_daily_or_finer(file: NetCDF, times: Times, key: str, days_are_stated: bool) -> None:
    """Refuse monthly means and the like, whose stamps look like those of single days."""
    about = file.attributes(key)
    step_type = str(about.get("GRIB_stepType", ""))
    if times.has_bounds:
        lengths = (times.end - times.start).values
        running = len(np.unique(times.start.values)) == 1 and lengths.size > 1
        coarse = np.nanmin(lengths) > DAY + HOUR and not running
    elif times.once_a_day:
        coarse = times.days_apart * DAY >= (_MONTH if days_are_stated else 2 * DAY)
    else:
        # Monthly means by the hour of the day.
        coarse = times.days_apart * DAY >= _MONTH and not step_type
    if (
        coarse
        or re.fullmatch(r"avg\w+", step_type)
        or "climatology" in times.stamp.attrs
        or re.search(r"over (days|years)", str(about.get("cell_methods", "")))
        or str(file.attributes().get("frequency", "")).startswith(("mon", "yr", "year"))
    ):
        raise InputError(
            f"its {key} is a monthly mean, or has steps of more than a day. Give daily or finer "
            "values. If they are single days, set `accumulation` to daily"
        )
