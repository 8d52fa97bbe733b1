"""`gffzarr.read_forcing`: ERA5, ERA5-Land and GloFAS files as GFF's daily bands."""

import os
import warnings
from collections.abc import Iterable, Sequence
from typing import Any, get_args

import numpy as np
import xarray as xr

from gffzarr.errors import InputError, check_known, checks_keywords, some
from gffzarr.grid import Bounds
from gffzarr.io import Location
from gffzarr.schema import LAYERS, tally_impossible
from gffzarr.sources.forcing.daily import Days, name_gaps, to_daily
from gffzarr.sources.forcing.files import expand, read_fields
from gffzarr.sources.forcing.series import Accumulation, Field, Subset
from gffzarr.sources.forcing.variables import RULES, variables_of


@checks_keywords
def read_forcing(
    paths: Location | Iterable[Location],
    layer: str,
    *,
    bands: str | Sequence[str] | None = None,
    days: str | Iterable[Any] | None = None,
    bounds: Bounds | None = None,
    accumulation: Accumulation | None = None,
    member: int | None = None,
) -> xr.Dataset:
    """Read weather or river files as daily values, under GFF's band names and in its units.

    Parameters
    ----------
    paths : str or path or list
        NetCDF, GRIB or ZIP files, or folders or patterns of them.
    layer : str
        "era5", "era5_land" or "glofas".
    bands : str or list of str, optional
        Bands that the files must give. By default, all that they can.
    days : optional
        Days that the files must give. By default, the UTC days that are whole in all bands.
    bounds : optional
        Read only the cells that enclose west, south, east and north.
    accumulation : optional
        The period that each amount covers, for files that do not say: "hourly", "per_step",
        "daily", "since_midnight", "since_start" or "buckets".
    member : int, optional
        Which member of an ensemble to read.

    Returns
    -------
    xarray.Dataset
        A variable for each band, on the files' own grid. A warning names what is left out.

    Examples
    --------
    >>> _ = gffzarr.export(store, roi, "weather", layers=["era5"])
    >>> gffzarr.read_forcing("weather/era5.nc", "era5")["total_precipitation"].dims
    ('time', 'latitude', 'longitude')
    """
    check_known("layer", [layer], RULES)
    bands = [bands] if isinstance(bands, str) else bands
    check_known(f"{layer} band", bands or (), LAYERS[layer].bands)
    asked = None if days is None else _as_days(days)
    check_known("accumulation", [accumulation] if accumulation else [], get_args(Accumulation))
    bounds = None if bounds is None else _as_bounds(bounds)
    files = expand([paths] if isinstance(paths, str | os.PathLike) else paths)
    label = some((path.name for path in files), 3)
    selection = Subset(
        layer, tuple(bands or LAYERS[layer].bands), bounds, asked, accumulation, member
    )
    fields = read_fields(files, selection)
    if member and fields and not any(field.member == member for field in fields):
        raise InputError(f"There is no member {member} in {label}.")
    with tally_impossible() as impossible:
        by_grid = to_daily(fields, selection)
    if not by_grid:
        where = "" if bounds is None and days is None else " for that area and those days"
        raise InputError(
            f"There is no {layer} variable{where} in {label or 'an empty list of files'}. "
            f"{layer} is made from {', '.join(variables_of(layer, selection.bands))}."
        )
    if len(by_grid) > 1:
        raise InputError(f"The fields of {label} are on different grids. Read each grid apart.")
    [(grid, found)] = by_grid.items()
    kept = [band for band in selection.bands if bands or found.get(band)]
    period = _period(fields, found) if asked is None else asked
    whole = [day for day in period if kept and all(day in found.get(b, ()) for b in kept)]
    gaps = {b: [d for d in period if d not in found.get(b, ())] for b in (*found, *kept)}
    lacking = name_gaps(layer, gaps, found)
    if not whole or (asked is not None and len(whole) < len(asked)):
        raise InputError(f"{label}: no whole day for {lacking}. Download those days in full.")
    if lacking:
        warnings.warn(f"{label}: left out for want of a whole day: {lacking}.", stacklevel=2)
    if impossible.count:
        warnings.warn(f"{label}: {impossible.count:,} impossible values are NaN.", stacklevel=2)
    dims, units = ("time", "latitude", "longitude"), LAYERS[layer].units
    return xr.Dataset(
        {
            b: (dims, np.array([found[b][d].values for d in whole]), {"units": units[b]})
            for b in kept
        },
        {
            "time": np.array(whole, "datetime64[ns]"),
            "latitude": ("latitude", grid.y.round(9), {"units": "degrees_north"}),
            "longitude": ("longitude", grid.x.round(9), {"units": "degrees_east"}),
        },
    )


def _as_days(days: Iterable[Any]) -> np.ndarray:
    try:
        listed = np.unique(np.array([days] if isinstance(days, str) else list(days), "M8[D]"))
    except (TypeError, ValueError):
        listed = np.empty(0)
    if not len(listed):
        raise InputError("days is a list of dates, such as ['2024-01-30', '2024-01-31'].")
    return listed


def _as_bounds(bounds: Any) -> Bounds:
    """East is taken past 180° for an area across it."""
    try:
        west, south, east, north = map(float, () if isinstance(bounds, str) else bounds)
    except (TypeError, ValueError):
        west = south = east = north = np.nan
    if not (-90 <= south <= north <= 90 and abs(west) <= 360 and abs(east) <= 360):
        raise InputError(f"`bounds=` is west, south, east and north in degrees, not {bounds!r}.")
    return west, south, east + 360 * (east < west), north


def _period(fields: Sequence[Field], found: dict[str, Days]) -> np.ndarray:
    """The days from the first that the files touch to the last. A closing midnight starts none."""
    days = [day for band in found.values() for day in band]
    ends = np.array([field.end for field in fields])
    touched = ends.astype("datetime64[D]")
    days += list(touched[touched != ends] if days else touched)
    return np.arange(min(days), max(days) + 1)
