"""The period that each amount covers, where a file does not say.

The CDS's NetCDF never says. The user's setting decides, or else the values where they leave no
doubt, or else the producer's convention where the file shows who that is.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from gffzarr.errors import InputError, some
from gffzarr.sources.forcing.series import (
    DAY,
    HOUR,
    Accumulation,
    Field,
    Subset,
    day_ending,
    midnight,
)
from gffzarr.sources.forcing.variables import RULES

# Changes this small can come from packing alone.
_NOISE = {"tp": 5e-6, "pev": 5e-6, "ssr": 500.0, "str": 500.0}
# A forecast's totals grow for days, and are packed more coarsely as they do.
_FORECAST_NOISE_FACTOR = 10
_NEVER_NEGATIVE = ("tp", "ssr")
# NOAA's amounts start again every six hours.
_BUCKET = 6 * HOUR
# Stands for the start of a run that the file does not date. Only differences of totals are used.
_LONG_AGO = np.datetime64("0001-01-01T00:00")


def with_periods(fields: Sequence[Field], selection: Subset) -> list[Field]:
    """Give each of one variable's open amounts its start. Those that stay open are left out."""
    kinds = defaultdict(list)
    for field in fields:
        kinds[field.method, field.run is None].append(field)
    settled = []
    for group in kinds.values():
        runs = _runs(group)
        accumulation = selection.accumulation or _infer(group, selection)
        for run in runs if accumulation else ():
            starts = _starts(run, accumulation)
            settled += [f._replace(start=s) for f, s in zip(run, starts, strict=True) if s < f.end]
    return settled


def _runs(fields: Sequence[Field]) -> list[list[Field]]:
    """The fields of each forecast run, in order of time."""
    runs = defaultdict(list)
    for field in sorted(fields, key=lambda field: field.end):
        runs[field.run].append(field)
    return list(runs.values())


def _bucket(end: np.datetime64) -> np.datetime64:
    return day_ending(end) + (end - day_ending(end) - np.timedelta64(1, "m")) // _BUCKET * _BUCKET


def _starts(run: Sequence[Field], accumulation: Accumulation | None) -> list[np.datetime64]:
    ends = [field.end for field in run]
    match accumulation:
        case "hourly":
            return [end - HOUR for end in ends]
        case "since_midnight":
            return [day_ending(end) for end in ends]
        case "since_start":
            return [_LONG_AGO if field.run is None else field.run for field in run]
        case "buckets":
            return [_bucket(end) for end in ends]
        case "daily":
            raise InputError(
                f"`accumulation` is daily, but {run[0].file} does not have one {run[0].variable} "
                "for each day. Choose the setting that fits it."
            )
    stamps = np.unique(np.array([*ends, *([] if run[0].run is None else [run[0].run])]))
    gaps = np.diff(stamps)
    if not len(gaps):
        return ends
    # Steps may lengthen as a forecast goes on. A gap that is longer than a later one is a hole.
    gaps[-1] = gaps[-2:].min()
    steps = np.minimum.accumulate(gaps[::-1])[::-1]
    return [end - steps[max(int(np.searchsorted(stamps, end)) - 1, 0)] for end in ends]


class _Growth(NamedTuple):
    """How much values rose and fell from step to step, and in how many steps they rose."""

    rise: float
    fall: float
    rising_steps: int

    @property
    def never_falls(self) -> bool:
        return self.fall < 0.01 * self.rise


def _growth(
    fields: Sequence[Field], period: Callable[[np.datetime64], object], noise: float
) -> _Growth:
    """The growth between the steps of a run that are in one `period`."""
    rise, fall, rising_steps = 0.0, 0.0, 0
    for run in _runs(fields):
        for before, after in pairwise(run):
            if before.end < after.end and period(before.end) == period(after.end):
                change = np.abs(after.values) - np.abs(before.values)
                up = float(change[change > noise].sum())
                fall -= float(change[change < -noise].sum())
                rise, rising_steps = rise + up, rising_steps + (up > 0)
    return _Growth(rise, fall, rising_steps)


def _infer(fields: Sequence[Field], selection: Subset) -> Accumulation | None:
    """Work out from the files what period their amounts cover.

    None for amounts at steps of several hours, which may or may not leave hours out.
    """
    gaps = np.diff(np.unique([field.end for field in fields]))
    is_hourly = bool(len(gaps)) and gaps.min() <= HOUR
    amounts: Accumulation | None = "per_step" if is_hourly and gaps.min() < HOUR else "hourly"
    amounts = amounts if is_hourly else None
    if fields[0].method == "rate":
        return amounts
    _check_one_product(fields)
    # A run may come as a file for each step, of which only the later ones show whose it is.
    shown = {field.usual for field in fields if field.usual or field.run is None}
    usual = shown.pop() if len(shown) == 1 else None
    running = _is_running(fields)
    if running:
        return _running_kind(fields)
    if running is None and usual is None and _is_still(fields):
        return "since_start"
    if running is False:
        if not is_hourly or not _fills_buckets(fields):
            return amounts
    elif usual:
        return usual
    elif not any(np.nan_to_num(field.values).any() for field in fields):
        return amounts or ("since_start" if _have_run(fields) else "per_step")
    elif is_hourly and selection.layer == "era5" and not (_have_run(fields) or selection.forecast):
        if not _growth(fields, day_ending, _noise(fields)).never_falls:
            return "hourly"
    elif len(gaps) and gaps.min() < DAY and not is_hourly and not _have_run(fields):
        return None
    rules = RULES[selection.layer]
    band = next(band for band in rules if rules[band].variable == fields[0].variable)
    setting = "forecast_accumulation" if selection.forecast else "accumulation"
    raise InputError(
        f"It is ambiguous what period each {fields[0].variable} covers in "
        f"{some(dict.fromkeys(field.file for field in fields), 3)}. Set `{setting}` to daily (the "
        "day of its stamp), hourly, per_step (since the stamp before), since_midnight, "
        f"since_start (of the run) or buckets (of 6 hours). Daily totals may be named {band}."
    )


def _have_run(fields: Sequence[Field]) -> bool:
    return fields[0].run is not None


def _is_long_run(fields: Sequence[Field]) -> bool:
    return any(field.run is not None and field.end - field.run > DAY for field in fields)


def _noise(fields: Sequence[Field]) -> float:
    return _NOISE[fields[0].variable] * (_FORECAST_NOISE_FACTOR if _is_long_run(fields) else 1)


def _check_one_product(fields: Sequence[Field]) -> None:
    files = defaultdict(list)
    for field in fields:
        files[field.file].append(field)
    verdicts = {_is_running(group): name for name, group in files.items()} if len(files) > 1 else {}
    if True in verdicts and False in verdicts:
        raise InputError(
            f"{fields[0].variable} is a running total in {verdicts[True]} but separate amounts in "
            f"{verdicts[False]}. Give files of one product."
        )


def _is_running(fields: Sequence[Field]) -> bool | None:
    """Whether values grow as a running total does, or None if they cannot tell."""
    noise, variable = _noise(fields), fields[0].variable
    growth = _growth(fields, day_ending, noise)
    whole = _growth(fields, lambda end: None, noise) if _have_run(fields) else growth
    if _have_run(fields) and whole.never_falls and whole.rising_steps >= 2:
        return True
    if growth.never_falls and growth.rising_steps >= 6:
        return True
    if variable in _NEVER_NEGATIVE and _is_long_run(fields):
        # A forecast's total may dip a little. Separate amounts fall about as much as they rise.
        return False if whole.fall > 0.3 * whole.rise else None
    if variable in _NEVER_NEGATIVE:
        return False if growth.fall > 0.05 * growth.rise else None
    # A total of a flux that changes sign can shrink, but it is also small an hour after midnight.
    sizes: dict[float, list[float]] = defaultdict(list)
    for field in fields:
        sizes[(field.end - midnight(field.end)) / HOUR].append(np.nansum(np.abs(field.values)))
    if not (sizes[0] and sizes[1]):
        return None
    restarts = bool(np.mean(sizes[1]) < 0.5 * np.mean(sizes[0]))
    return restarts if restarts == (growth.fall < 0.5 * growth.rise) else None


def _is_still(fields: Sequence[Field]) -> bool:
    """Whether one uneven pattern stands through each run, as a total does in a dry spell."""
    growth = _growth(fields, lambda end: None, _noise(fields))
    uneven = any(np.ptp(np.nan_to_num(field.values)) > 0 for field in fields)
    return _is_long_run(fields) and uneven and len(fields) > len(_runs(fields)) and not growth.fall


def _fills_buckets(fields: Sequence[Field]) -> bool:
    growth = _growth(fields, _bucket, _noise(fields))
    return growth.never_falls and growth.rising_steps >= 6


def _running_kind(fields: Sequence[Field]) -> Accumulation:
    """Whether a running total goes on through midnight, or starts again there."""
    kept = [
        np.nansum(np.minimum(np.abs(after.values), np.abs(before.values))) / size
        for run in _runs(fields)
        for before, after in pairwise(run)
        if before.end == midnight(before.end) and before.end < after.end
        if (size := np.nansum(np.abs(before.values))) > 0
    ]
    goes_on = min(kept, default=1) > 0.9
    # One midnight may be chance: more rain in the next hour than in all of a dry day.
    is_sure = _have_run(fields) or (len(kept) >= 2 and fields[0].usual != "since_midnight")
    return "since_start" if goes_on and is_sure else "since_midnight"
