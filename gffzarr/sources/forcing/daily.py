"""From fields to daily bands. A day that is not whole is left out, never estimated."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from gffzarr.errors import InputError, some
from gffzarr.grid import Grid
from gffzarr.schema import RANGES, mask_impossible
from gffzarr.sources.forcing.accumulation import with_periods
from gffzarr.sources.forcing.series import DAY, HOUR, Field, Subset, day_ending, midnight
from gffzarr.sources.forcing.variables import RULES, Statistic

NEEDS: dict[Statistic, str] = {
    "mean": "a mean needs the whole day at even steps of at most 6 hours; if the values are "
    "daily means, set `accumulation` to daily",
    "min": "an extreme needs all 24 hours",
    "max": "an extreme needs all 24 hours",
    "sum": "a total needs amounts that fill the UTC day, or a running total at its midnights; "
    "ERA5's 3- or 6-hourly amounts leave hours out, and if yours do not, set `accumulation` to "
    "per_step",
    "day": "a day needs the value stamped at the midnight that ends it",
}
_STEPS_HOURS = (1, 2, 3, 4, 6)
_NO_RUN = np.datetime64("0001-01-01T00:00")


class DayValues(NamedTuple):
    """One band on one day, and the newest of the fields that it was made from."""

    values: np.ndarray
    source: Field


Days = dict[np.datetime64, DayValues]


class _Piece(NamedTuple):
    """The period of a field or, with `less`, what a running total has gained since that field."""

    start: np.datetime64
    field: Field
    less: Field | None = None

    def amount(self) -> np.ndarray:
        gained = _amount(self.field)
        return gained if self.less is None else gained - _amount(self.less)


def to_daily(fields: Iterable[Field], selection: Subset) -> dict[Grid, dict[str, Days]]:
    """For each grid, the whole days of each band whose variable is there."""
    groups: dict[tuple[Grid, str], list[Field]] = defaultdict(list)
    grids: dict[Grid, Grid] = {}
    for field in fields:
        if field.grid not in grids:
            grids[field.grid] = _same_grid(field.grid, grids.values())
        groups[grids[field.grid], field.variable].append(field)
    result: dict[Grid, dict[str, Days]] = defaultdict(dict)
    for (grid, variable), group in groups.items():
        rules = {
            b: r for b in selection.bands if (r := RULES[selection.layer][b]).variable == variable
        }
        group = _usable(group, next(iter(rules)), selection)
        for band, rule in rules.items():
            days = _days(group, rule.statistic, selection)
            # A file of daily means makes no claim to have the extremes too.
            if days or rule.statistic not in ("min", "max") or any(f.start is None for f in group):
                result[grid][band] = {
                    day.astype("M8[D]"): _possible(days[day], band) for day in sorted(days)
                }
    return result


def _same_grid(grid: Grid, known: Iterable[Grid]) -> Grid:
    """Formats round coordinates differently, GRIB 1 to a thousandth of a degree."""
    for other in known:
        if other.shape == grid.shape and np.allclose(other.bounds, grid.bounds, 0, 2e-3):
            return other
    return grid


def _usable(fields: list[Field], band: str, selection: Subset) -> list[Field]:
    """The written fields of one member, once each, with impossible values masked."""
    # Off land, the land products are NaN at every time. Otherwise NaN is a field not written.
    written = [field for field in fields if not np.isnan(field.values).all()]
    fields = _one_member(written if written or selection.layer == "era5" else fields, selection)
    distinct: dict[tuple[object, ...], Field] = {}
    for field in fields:
        held = distinct.setdefault((field.run, field.method, field.start, field.end), field)
        if held is not field and not _agree(held, field):
            raise InputError(
                f"{field.variable} has two different values at {field.end} in "
                f"{some(dict.fromkeys((held.file, field.file)))}. Give one product."
            )
    settled: list[Field] = []
    still_open: list[Field] = []
    for field in distinct.values():
        if field.method not in ("sum", "rate"):
            field = field._replace(values=mask_impossible(field.values[None], [band])[0][0])
        elif field.variable == "tp" and (absurd := field.values < RANGES[band][0]).any():
            # A running total has no upper limit, so only its low values are checked and counted.
            mask_impossible(field.values[absurd][None], [band])
            field = field._replace(values=np.where(absurd, np.nan, field.values))
        is_open = field.start is None and field.method in ("sum", "rate")
        (still_open if is_open else settled).append(field)
    return settled + with_periods(still_open, selection)


def _one_member(fields: list[Field], selection: Subset) -> list[Field]:
    members = defaultdict(set)
    for field in fields:
        members[field.run].add(field.member or 0)
    if selection.member is None and (mixed := [m for m in members.values() if len(m) > 1]):
        raise InputError(
            f"{fields[0].variable} has members {some(sorted(mixed[0]), 3)} of an ensemble in "
            f"{some(dict.fromkeys(field.file for field in fields), 3)}. Choose one member."
        )
    return [field for field in fields if (field.member or 0) == max(members[field.run])]


def _agree(first: Field, second: Field) -> bool:
    size = np.abs(np.nan_to_num(first.values)).max()
    tolerance = 1e-5 + 1e-4 * size + first.error + second.error
    return np.allclose(first.values, second.values, 0, tolerance, equal_nan=True)


def _possible(day: DayValues, band: str) -> DayValues:
    values = day.values.astype(np.float32, copy=False)
    # Packing, and sometimes the model itself, lets a running total of rain fall.
    if day.source.variable == "tp":
        values = np.maximum(values, 0)
    return day._replace(values=mask_impossible(values[None], [band])[0][0])


def _age(field: Field) -> np.datetime64:
    return _NO_RUN if field.run is None else field.run


def _days(fields: Sequence[Field], statistic: Statistic, selection: Subset) -> Days:
    """Each day from the periods that fill it, or else from its instants."""
    methods = {"sum": ("sum", "rate"), "day": ("sum", "rate", "mean")}.get(statistic, (statistic,))
    pieces = defaultdict(list)
    for piece in _pieces([f for f in fields if f.method in methods and f.start is not None]):
        if piece.start >= (day := day_ending(piece.field.end)):
            pieces[day].append(piece)
    instants = defaultdict(list)
    ahead = selection.forecast or any(_is_forecast(field, selection.layer) for field in fields)
    for field in fields:
        if field.method == "point":
            for day in {midnight(field.end), day_ending(field.end)}:
                instants[day].append(_Piece(field.end, field))
    days = {}
    for day in {*pieces, *instants}:
        found = [
            _newest(pieces[day], partial(_from_periods, day=day, statistic=statistic)),
            _newest(
                instants[day], partial(_from_instants, day=day, statistic=statistic, forecast=ahead)
            ),
        ]
        if whole := [one for one in found if one]:
            days[day] = max(whole, key=lambda one: _age(one.source)) if ahead else whole[0]
    return days


def _is_forecast(field: Field, layer: str) -> bool:
    """ERA5's instants are analyses, and ERA5-Land's are steps of runs that last a day."""
    if field.run is None or field.method != "point":
        return False
    return bool(field.end - field.run > (0 * DAY if layer == "era5" else DAY))


def _pieces(fields: Sequence[Field]) -> Iterator[_Piece]:
    totals = defaultdict(list)
    for field in sorted(fields, key=lambda field: field.end):
        if field.start is not None and field.start < field.end:
            yield _Piece(field.start, field)
            if field.method not in ("min", "max"):
                totals[field.run, field.start, field.method].append(field)
    for total in totals.values():
        yield from (_Piece(before.end, after, before) for before, after in pairwise(total))


def _amount(field: Field) -> np.ndarray:
    """A field's total over its period. For a mean, that is the mean times its length in days."""
    values = field.values.astype(np.float64)
    if field.method == "sum" or field.start is None:
        return values
    return values * ((field.end - field.start) / DAY)


def _newest(
    pieces: Sequence[_Piece], reduce: Callable[[Sequence[_Piece]], np.ndarray | None]
) -> DayValues | None:
    """A day from the newest run that has it whole, or else from several, as ERA5's days are."""
    pieces = sorted(pieces, key=lambda piece: _age(piece.field), reverse=True)
    runs = defaultdict(list)
    for piece in pieces:
        runs[piece.field.run].append(piece)
    for run in (*(runs.values() if len(runs) > 1 else ()), pieces):
        if run and (values := reduce(run)) is not None:
            return DayValues(values, run[0].field)
    return None


def _from_periods(
    pieces: Sequence[_Piece], day: np.datetime64, statistic: Statistic
) -> np.ndarray | None:
    """Join periods end to end from midnight to midnight, as few as will do."""
    paths: dict[np.datetime64, list[_Piece]] = {day: []}
    for piece in sorted(pieces, key=lambda piece: piece.start):
        if piece.start in paths:
            path, end = [*paths[piece.start], piece], piece.field.end
            if end not in paths or len(path) < len(paths[end]):
                paths[end] = path
    if day + DAY not in paths:
        return None
    if statistic in ("min", "max"):
        return getattr(np, statistic)([piece.field.values for piece in paths[day + DAY]], axis=0)
    return np.sum([piece.amount() for piece in paths[day + DAY]], axis=0)


def _from_instants(
    pieces: Sequence[_Piece], day: np.datetime64, statistic: Statistic, forecast: bool
) -> np.ndarray | None:
    fields = {piece.field.end: piece.field for piece in reversed(pieces)}
    closing = fields.pop(day + DAY, None)
    if statistic == "day":
        return None if closing is None else closing.values
    # A run often comes without its step 0. The midnight that ends its first day stands in.
    if closing is not None and closing.run == day and day not in fields:
        fields[day] = closing
    if len(fields) < 24 // max(_STEPS_HOURS):
        return None
    steps = [step * HOUR for step in (_STEPS_HOURS if forecast or statistic == "mean" else (1,))]
    for step in [24 * HOUR // len(fields), *steps] if len(fields) > 24 else steps:
        even = min(fields) + np.arange(DAY // step) * step
        # A forecast's step may lengthen within a day. In a reanalysis that is a hole.
        if set(even) <= set(fields) and (forecast or len(even) == len(fields)):
            stack = np.array([fields[stamp].values for stamp in even], np.float64)
            return getattr(stack, statistic)(axis=0)
    return None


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
