"""From hourly fields to daily bands. A day that is not whole is left out, never estimated."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import pairwise

import numpy as np

from gffzarr.errors import InputError, some
from gffzarr.grid import Grid
from gffzarr.sources.forcing.series import DAY, HOUR, Series, Subset
from gffzarr.sources.forcing.variables import RULES, Statistic

Days = dict[np.datetime64, np.ndarray]
NEEDS: dict[Statistic, str] = {
    "mean": "a mean needs the whole day at even steps of at most 6 hours",
    "min": "an extreme needs all 24 hours",
    "max": "an extreme needs all 24 hours",
    "sum": "a total needs all 24 hourly amounts from 01:00 to the next midnight, or a running "
    "total at that midnight; 3- or 6-hourly amounts leave hours out",
    "day": "a day needs the value stamped at the midnight that ends it",
}
_STEPS_HOURS = (1, 2, 3, 4, 6)
# Changes this small can come from packing alone.
_NOISE = {"tp": 5e-6, "pev": 5e-6, "ssr": 500.0, "str": 500.0}
# A forecast's totals grow for days, and are packed more coarsely as they do.
_FORECAST_NOISE_FACTOR = 10
_NEVER_NEGATIVE = ("tp", "ssr")
_UNKNOWN = np.datetime64("0001-01-01T00:00")


def to_daily(
    series: Iterable[Series], selection: Subset, forecast: bool = False
) -> dict[Grid, dict[str, Days]]:
    """For each grid, the whole days of each band whose variable is there."""
    groups: dict[tuple[Grid, str], list[Series]] = defaultdict(list)
    for one in series:
        # Off land, the land products are NaN at every time. Otherwise NaN is a field not written.
        written = ~np.isnan(one.values).all(axis=(1, 2))
        if not written.all() and (written.any() or selection.layer == "era5"):
            kept = {name: getattr(one, name)[written] for name in ("valid", "issued", "values")}
            one = one._replace(**kept)
        groups[_same_grid(one.grid, (grid for grid, _ in groups)), one.variable].append(one)
    result: dict[Grid, dict[str, Days]] = defaultdict(dict)
    for (grid, variable), group in groups.items():
        sampled = [one for one in group if one.band is None]
        ahead = forecast or any((one.valid - one.issued > DAY).any() for one in sampled)
        for band in selection.bands:
            rule = RULES[selection.layer][band]
            ready = [one for one in group if one.band == band]
            if rule.variable != variable or not (sampled or ready):
                continue
            if rule.statistic == "sum":
                days = _totals(sampled, selection.layer, ahead)
            else:
                days = _reduce(_newest(_runs(sampled)), rule.statistic, ahead)
            days |= _newest(_runs(ready))
            result[grid][band] = {day.astype("datetime64[D]"): days[day] for day in sorted(days)}
    return result


def _same_grid(grid: Grid, known: Iterable[Grid]) -> Grid:
    """Formats round coordinates differently, GRIB 1 to a thousandth of a degree."""
    for other in known:
        if other.shape == grid.shape and np.allclose(other.bounds, grid.bounds, 0, 2e-3):
            return other
    return grid


def _runs(series: Sequence[Series]) -> dict[np.datetime64, Days]:
    """Fields by forecast start, oldest first, and then by the time that they hold for."""
    runs: dict[np.datetime64, Days] = defaultdict(dict)
    for one in series:
        starts = np.where(np.isnat(one.issued), _UNKNOWN, one.issued)
        for issued, valid, field in zip(starts, one.valid, one.values, strict=True):
            held = runs[issued].setdefault(valid, field)
            if held is not field and not _agree(held, field):
                raise InputError(
                    f"{one.variable} has two different values at {valid} in "
                    f"{some(dict.fromkeys(s.file for s in series if valid in s.valid), 3)}. "
                    "Give one product, and one member of an ensemble."
                )
    return {issued: runs[issued] for issued in sorted(runs)}


def _agree(first: np.ndarray, second: np.ndarray) -> bool:
    tolerance = 1e-5 + 1e-4 * np.abs(np.nan_to_num(first)).max()
    return np.allclose(first, second, 0, tolerance, equal_nan=True)


def _newest(runs: dict[np.datetime64, Days]) -> Days:
    return {valid: field for run in runs.values() for valid, field in run.items()}


def _midnight(stamp: np.datetime64) -> np.datetime64:
    return stamp.astype("datetime64[D]").astype(stamp.dtype)


def _reduce(fields: Days, statistic: Statistic, forecast: bool) -> Days:
    if statistic == "day":
        return {end - DAY: field for end, field in fields.items() if end == _midnight(end)}
    by_day = defaultdict(list)
    for stamp in sorted(fields):
        by_day[_midnight(stamp)].append(stamp)
    days = {}
    for day, stamps in by_day.items():
        for step in _STEPS_HOURS if forecast or statistic == "mean" else (1,):
            even = stamps[0] + np.arange(0, 24, step) * HOUR
            # A forecast's step may lengthen within a day. In a reanalysis that is a hole.
            if set(even) <= set(stamps) and (forecast or len(even) == len(stamps)):
                stack = np.array([fields[stamp] for stamp in even], np.float64)
                days[day] = getattr(stack, statistic)(axis=0).astype(np.float32)
                break
    return days


def _totals(series: Sequence[Series], layer: str, forecast: bool) -> Days:
    """ERA5 gives hourly amounts, ERA5-Land totals since midnight, a forecast since its start."""
    if not series:
        return {}
    runs = _runs(series)
    if not _is_running(series, runs, layer, forecast):
        fields = _newest(runs)
        hours = {day: day + np.arange(1, 25) * HOUR for day in set(map(_midnight, fields))}
        return {
            day: np.array(np.sum([fields[hour] for hour in stamps], 0, np.float64), np.float32)
            for day, stamps in hours.items()
            if all(hour in fields for hour in stamps)
        }
    days = {}
    for issued, run in runs.items():
        restarts = issued == _UNKNOWN and not _carries_over(run, 1 if forecast else 2)
        for end, total in run.items():
            if end == _midnight(end) and (restarts or issued == end - DAY):
                days[end - DAY] = total
            elif end == _midnight(end) and end - DAY in run:
                days[end - DAY] = total - run[end - DAY]
    return days


def _is_running(
    series: Sequence[Series], runs: dict[np.datetime64, Days], layer: str, forecast: bool
) -> bool:
    """Files do not say which convention they follow, so their values decide where they can."""
    variable = series[0].variable
    verdicts = {_verdict(variable, _runs([one]), forecast): one.file for one in series}
    verdicts.pop(None, None)
    if len(verdicts) == 2:
        raise InputError(
            f"{variable} is a running total in {verdicts[True]} but hourly amounts in "
            f"{verdicts[False]}. Give files of one product."
        )
    verdict = next(iter(verdicts)) if verdicts else _verdict(variable, runs, forecast)
    if verdict is not None:
        return verdict
    if any(((one.valid - one.issued) > (0 * DAY if forecast else DAY)).any() for one in series):
        return True
    # ERA5-Land's grid is 0.1°. A file at 0.25° is ERA5, whatever it is being read as.
    return layer == "era5_land" and not forecast and abs(series[0].grid.x_step - 0.25) > 0.01


def _verdict(variable: str, runs: dict[np.datetime64, Days], forecast: bool) -> bool | None:
    """Whether values grow through each day as a running total does; None if they cannot tell."""
    rise, fall, rising_steps = 0.0, 0.0, 0
    noise = _NOISE[variable] * (_FORECAST_NOISE_FACTOR if forecast else 1)
    for run in runs.values():
        stamps = sorted(run)
        for before, after in pairwise(stamps):
            if before != _midnight(before) and after <= _midnight(before) + DAY:
                change = np.abs(run[after]) - np.abs(run[before])
                up = float(change[change > noise].sum())
                fall -= float(change[change < -noise].sum())
                rise, rising_steps = rise + up, rising_steps + (up > 0)
    if rising_steps >= 6 and fall < 0.01 * rise:
        return True
    if variable in _NEVER_NEGATIVE:
        return False if fall > 0.05 * rise else None
    # A total of a flux that changes sign can shrink, but it is also small an hour after midnight.
    sizes: dict[float, list[float]] = defaultdict(list)
    for stamp, field in _newest(runs).items():
        sizes[(stamp - _midnight(stamp)) / HOUR].append(np.nansum(np.abs(field)))
    steady = sizes[0] and sizes[1] and np.mean(sizes[1]) > 0.5 * np.mean(sizes[0])
    return False if fall > 0.5 * rise and steady and not forecast else None


def _carries_over(run: Days, midnights: int) -> bool:
    """Whether a running total goes on through midnight, on the evidence of so many midnights."""
    kept = [
        np.nansum(np.minimum(np.abs(run[after]), np.abs(run[before]))) / size
        for before, after in pairwise(sorted(run))
        if before == _midnight(before) and after - before < DAY
        if (size := np.nansum(np.abs(run[before]))) > 0
    ]
    return len(kept) >= midnights and min(kept) > 0.9


def spans(days: Iterable[np.datetime64]) -> str:
    """Like `2024-01-01 to 2024-01-03, 2024-02-01`."""
    ordered = np.unique(np.array(list(days), "datetime64[D]"))
    runs = np.split(ordered, np.flatnonzero(np.diff(ordered) > DAY) + 1)
    return some(f"{run[0]} to {run[-1]}" if len(run) > 1 else run[0] for run in runs)


def name_gaps(layer: str, gaps: dict[str, list[np.datetime64]], present: Iterable[str]) -> str:
    """Which bands lack which days, and what a day needs for those whose variable is `present`."""
    by_days = defaultdict(list)
    for band, days in gaps.items():
        if days:
            by_days[spans(days)].append(band)
    lacking = "; ".join(f"{', '.join(bands)} on {days}" for days, bands in by_days.items())
    needs = dict.fromkeys(NEEDS[RULES[layer][b].statistic] for b in present if gaps.get(b))
    return f"{lacking} ({'; '.join(needs)})" if needs else lacking
