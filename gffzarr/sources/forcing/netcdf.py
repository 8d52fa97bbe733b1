"""NetCDF files: the CDS's layouts and daily statistics, forecasts, CF files and GFF's own bands."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple, cast

import numpy as np
import pandas as pd

from gffzarr.errors import InputError
from gffzarr.geo import NetCDF, open_netcdf
from gffzarr.schema import RANGES
from gffzarr.sources.forcing.netcdf_times import (
    Times,
    cell_method,
    check_daily_or_finer,
    read_times,
    whole_days,
)
from gffzarr.sources.forcing.series import (
    DAY,
    HOUR,
    STAMP,
    Accumulation,
    Crop,
    Field,
    Method,
    Subset,
)
from gffzarr.sources.forcing.variables import (
    ACCUMULATED,
    BY_ALIAS,
    EXTREMES,
    RULES,
    STAND_INS,
    VARIABLES,
    conversion,
    variables_of,
)

_BANDS = {band: rule for rules in RULES.values() for band, rule in rules.items()}
# The bands whose names are those of one layer, and of no provider's variable.
_OWN_NAMES = (set(RULES["era5"]) ^ set(RULES["era5_land"])) - set(BY_ALIAS)
_LONG_NAMES = {variable.name for variable in VARIABLES.values()}
_MEMBER_AXES = ("number", "realization", "member", "ensemble_member")
# ECMWF accumulates from a run's start in all but ERA5, whose runs are no longer than this.
_ERA5_RUN = 18 * HOUR
_STATES = ("point", "mean", "min", "max")
# No hour of ERA5 comes near this much rain, so a daily statistic above it is a sum.
_HOURLY_RAIN_LIMIT_M = 0.15


class _Meaning(NamedTuple):
    """What a variable's values are. They are `dated` if each is for the day of its stamp."""

    method: Method
    dated: bool = False
    factor: int = 1


def read_netcdf(path: Path, name: str, selection: Subset) -> list[Field]:
    with open_netcdf(path) as file:
        variables = _variables(file, selection)
        crop = selection.crop(file.latitude, file.longitude) if variables else None
        if crop is None:
            return []
        reader = _Reader(file, name, crop, selection)
        return [field for pair in variables.items() for field in reader.fields(*pair)]


def _variables(file: NetCDF, selection: Subset) -> dict[str, str]:
    """Our variable for each wanted one in the file."""
    names = set(file.variables)
    layers = {layer for layer, rules in RULES.items() if names & _OWN_NAMES & set(rules)}
    # The daily files of ERA5 and ERA5-Land share some bands, and often a folder.
    if layers and selection.layer not in layers and not (names & set(BY_ALIAS)) - set(_BANDS):
        return {}
    found = {key: BY_ALIAS[key] for key in file.variables if key in BY_ALIAS}
    found |= {key: _BANDS[key].variable for key in file.variables if key in _BANDS}
    for key in file.variables:
        about = file.attributes(key)
        other = STAND_INS.get(key) or STAND_INS.get(str(about.get("standard_name")))
        if other and other not in found.values() and key not in found and about.get("units"):
            found[key] = other
    found |= {key: "t2m" for key in file.variables if key in EXTREMES}
    wanted = variables_of(selection.layer, selection.bands)
    return {key: variable for key, variable in found.items() if variable in wanted}


class _Reader:
    def __init__(self, file: NetCDF, name: str, crop: Crop, selection: Subset) -> None:
        self.file, self.name, self.crop, self.selection = file, name, crop, selection
        self.times: Times = read_times(file)

    def fields(self, key: str, variable: str) -> Iterator[Field]:
        file, times = self.file, self.times
        unit = str(file.attributes(key).get("units", ""))
        convert = conversion(variable, unit)
        is_daily_statistic = "time_shift" in times.stamp.attrs
        is_glofas = self.selection.layer == "glofas" and times.has_valid_time
        stated = is_daily_statistic or is_glofas or self.selection.accumulation or times.has_step
        check_daily_or_finer(file, times, key, bool(stated) or self._from_the_cds(key))
        if (meaning := self._meaning(key, variable, convert.is_rate)) is None:
            return
        stamp, start, end = times.stamp, times.start, times.end
        if meaning.dated:
            start = stamp.copy(data=stamp.values.astype("M8[D]").astype(STAMP))
            end = start + DAY
        elif times.has_bounds and meaning.method != "point":
            end = end.copy(data=whole_days(start.values, end.values))
        else:
            start, end = stamp.copy(data=np.full(stamp.shape, "NaT", STAMP)), stamp
        sizes = {d: n for t in (end, stamp, times.run) for d, n in t.sizes.items()}
        sizes = {dim: size for dim, size in sizes.items() if dim in file.dims(key) or size > 1}
        starts, ends, runs = (
            t.squeeze([d for d in t.dims if d not in sizes]).set_dims(sizes).values.astype(STAMP)
            for t in (start, end, times.run)
        )
        wanted = self.selection.wants(ends)
        members, member = self._member(key)
        if not wanted.any() or not self.selection.wants_member(member):
            return
        box = tuple(slice(at.min(), at.max() + 1) for at in np.argwhere(wanted).T)
        values = convert(self._load(key, dict(zip(map(str, sizes), box, strict=True)), members))
        if not unit:
            self._check_unit(key, variable, values)
        usual = self._usual(key)
        columns = (np.ravel(array[box]) for array in (wanted, starts, ends, runs))
        for keep, first, last, run, field in zip(*columns, values, strict=True):
            if keep:
                field = field if meaning.factor == 1 else field * meaning.factor
                period = meaning.method, None if np.isnat(first) else first, last
                made = None if np.isnat(run) else run, member, usual
                yield Field(self.name, variable, *period, field, self.crop.grid, *made)

    def _meaning(self, key: str, variable: str, is_rate: bool) -> _Meaning | None:
        """What a variable's values stand for, or None for a statistic that no band is made from."""
        times, setting = self.times, self.selection.accumulation
        stated = cell_method(self.file, key)
        if self.selection.layer == "glofas":
            # GloFAS stamps a day at its end in `valid_time`; the release names the day in `time`.
            if not (times.has_bounds or times.has_valid_time or times.has_step):
                self._check_once_a_day(key)
                return _Meaning("mean", dated=True)
            is_amount = variable == "rowe" and not is_rate
            return _Meaning(("sum" if is_amount else "mean") if times.has_bounds else "point")
        named = EXTREMES.get(key) or (_BANDS[key].statistic if key in _BANDS else None)
        if "time_shift" in times.stamp.attrs and (key in BY_ALIAS or key not in _BANDS):
            stated, setting = self._daily_statistic(key, variable, stated or named), "hourly"
            self._check_once_a_day(key)
            dated = True
        else:
            dated = not times.has_bounds and self._is_dated(key, stated, is_rate)
        if key in _BANDS and key not in BY_ALIAS and named != "mean" and not times.has_bounds:
            self._check_once_a_day(key)
        if variable not in ACCUMULATED:
            method = stated or named or "mean"
            # Bounds that a file has for its rain do not make its hourly temperatures means.
            is_period = times.has_bounds and (stated or times.once_a_day)
            if method == "mean" and not (dated or is_period):
                method = "point"
            return _Meaning(cast(Method, method), dated) if method in _STATES else None
        if stated not in (None, "sum", "mean", "point"):
            return None
        if is_rate:
            return _Meaning("rate", dated)
        if stated == "mean" and setting not in ("hourly", "daily"):
            raise InputError(
                f"its {key} is a mean of amounts, and it does not say how long each took. Give "
                "it the unit of a rate, such as mm/day, or set `accumulation` to hourly or daily"
            )
        if stated == "mean" and setting == "hourly":
            return _Meaning("rate", dated, 24)
        return _Meaning("sum", dated)

    def _is_dated(self, key: str, stated: str | None, is_rate: bool) -> bool:
        """Whether a variable with no bounds holds the values of whole days, under their dates."""
        times, names, setting = self.times, set(self.file.variables), self.selection.accumulation
        if not times.once_a_day or stated == "point":
            return False
        if setting == "daily" or names & set(_BANDS) - set(BY_ALIAS):
            return True
        if times.has_step or self._from_the_cds(key):
            return False
        if setting and (BY_ALIAS.get(key) or STAND_INS.get(key)) in ACCUMULATED:
            return stated == "mean" and setting == "hourly"
        declared = stated is not None or key in EXTREMES or (is_rate and len(times.stamps) > 1)
        return declared or (times.at_midnight and bool(names & _LONG_NAMES))

    def _check_once_a_day(self, key: str) -> None:
        if not self.times.once_a_day:
            raise InputError(f"{key} is a daily band, but the file has several times on one day")

    def _from_the_cds(self, key: str) -> bool:
        """Whether the stamps are still the CDS's. Resampling drops `expver`, and unpacks values."""
        file = self.file
        if "expver" in file.variables and file.dims("expver") == self.times.stamp.dims:
            return True
        history = str(file.attributes().get("history", ""))
        by_ecmwf = "grib_to_netcdf" in history and "cdo" not in history.lower()
        return by_ecmwf and file.variables[key].dtype == np.int16

    def _usual(self, key: str) -> Accumulation | None:
        if self.times.has_step:
            lead = np.nanmax((self.times.stamp - self.times.run).values)
            by_ecmwf = self.file.attributes().get("GRIB_centre") == "ecmf"
            return "since_start" if by_ecmwf and lead > _ERA5_RUN else None
        if not self._from_the_cds(key) or self.selection.forecast:
            return None
        # ERA5-Land's grid is 0.1°. A file at 0.25° is ERA5, whatever it is being read as.
        if abs(self.crop.grid.x_step - 0.25) < 0.01:
            return "hourly"
        return "since_midnight" if self.selection.layer == "era5_land" else None

    def _daily_statistic(self, key: str, variable: str, stated: str | None) -> str:
        """The CDS names it only in the history, which a merged file has for one variable."""
        shift = pd.Timedelta(self.times.stamp.attrs["time_shift"]) / DAY * 24
        if shift not in (0, -1 if variable in ACCUMULATED else 0):
            raise InputError(f"its days are {shift:+g} h from UTC. Ask for the time zone utc+00:00")
        history = str(self.file.attributes().get("history", ""))
        steps = re.findall(r"daily_reduce\((\w+)[^,]*, how=(\w+)", history)
        found = [how for label, how in steps if label.startswith(VARIABLES[variable].name)]
        found = [cell_method(self.file, key)] if cell_method(self.file, key) else found
        if not found and variable not in ACCUMULATED:
            found = [how for _, how in steps]
        if not found and (stated or self.selection.accumulation == "daily"):
            found = [stated or ("sum" if variable in ACCUMULATED else "mean")]
        if not found and variable == "tp":
            fields = self.file.variables[key]
            if any((fields[i] > _HOURLY_RAIN_LIMIT_M).any() for i in range(len(fields))):
                found = ["sum"]
        if len(set(found)) != 1:
            raise InputError(
                f"it does not say which daily statistic {key} is. Give the variable an attribute "
                "such as cell_methods='time: mean', or set `accumulation` to daily for a total"
            )
        return found[0].removesuffix("imum")

    def _check_unit(self, key: str, variable: str, values: np.ndarray) -> None:
        """Refuse a variable whose values do not fit the unit that it is read in.

        With no unit, a variable is taken to be in its own, unless most values then cannot be.
        """
        low, high = next(RANGES[band] for band, rule in _BANDS.items() if rule.variable == variable)
        if variable == "tp" or variable not in ACCUMULATED:
            known = values[np.isfinite(values) & (np.abs(values) != 9999)]
            if known.size and ((known < low) | (known > high)).mean() > 0.5:
                raise InputError(
                    f"its {key} has no unit, and most of its values are impossible in "
                    f"{VARIABLES[variable].unit}. Give the variable a units attribute"
                )

    def _member(self, key: str) -> tuple[dict[str, slice], int | None]:
        """Where the wanted member is along the ensemble's axis, and its number."""
        file, asked = self.file, self.selection.member
        for axis in _MEMBER_AXES:
            if axis not in file.variables or file.variables[axis].dtype == str:
                continue
            numbers = np.ravel(file.variables[axis][...]).astype(int).tolist()
            if len(numbers) == 1:
                return {}, numbers[0]
            if axis in file.dims(key) and asked is not None:
                if asked not in numbers:
                    raise InputError(
                        f"it has members {min(numbers)} to {max(numbers)}, and not {asked}"
                    )
                return {axis: slice(numbers.index(asked), numbers.index(asked) + 1)}, asked
        return {}, None

    def _load(self, key: str, times: dict[str, slice], members: dict[str, slice]) -> np.ndarray:
        """[field, latitude, longitude]."""
        file, crop, leading = self.file, self.crop, times | members
        versions: list[Any] = []
        if "expver" in file.dims(key) and "expver" not in leading:
            versions = np.argsort(file.variables["expver"][:]).tolist()
            leading = {"expver": slice(0, len(versions)), **leading}
        count = np.prod([part.stop - part.start for part in leading.values()], dtype=int)
        self.selection.reserve(int(count) * len(crop.rows) * len(crop.cols))
        values = file.read(key, leading, crop.rows, crop.cols)
        if versions:
            # Final and preliminary ERA5 side by side, each NaN where the other has data.
            values, *others = (values[version] for version in versions)
            for other in others:
                np.copyto(values, other, where=np.isnan(values))
        return values.reshape(-1, *crop.grid.shape)
