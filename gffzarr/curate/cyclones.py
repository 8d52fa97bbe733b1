"""Tropical cyclones, as Titley and others (2021) list them: a table, and a footprint for each."""

import os
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import shapely
import xarray as xr

from gffzarr.errors import InputError, one_line
from gffzarr.geo import Order, cut_at_180, existing, read_table

_HEADINGS = {
    name: (name.lower(),)
    for name in ("YEAR", "BASIN", "STORMNAME", "FIRSTTRACKDATE", "LASTTRACKDATE")
}


def read_cyclones(path: str | os.PathLike[str], date_order: Order | None = None) -> pd.DataFrame:
    """Each storm's `name`, its `first` and `last` times, and its footprint's `file`."""
    table = read_table(path, _HEADINGS, needs=_HEADINGS)
    dates = table.dates(["FIRSTTRACKDATE", "LASTTRACKDATE"], date_order)
    for column, values in dates.items():
        if values.isna().any():
            raise table.fault(values.isna().idxmax(), column, "is no date")
    year = table.cells["YEAR"].str.replace(r"\.0+$|\D", "", regex=True)
    names = year + "_" + table.cells["BASIN"] + "_" + table.cells["STORMNAME"]
    beside = {file.name.lower(): file for file in existing(path).parent.iterdir()}
    return pd.DataFrame(
        {
            "name": names,
            "first": dates["FIRSTTRACKDATE"],
            "last": dates["LASTTRACKDATE"],
            "file": [beside.get(f"{name}_footprint.nc".lower()) for name in names],
        }
    ).reset_index(drop=True)


def read_footprint(path: Path) -> Any:
    """The cells above 0 in a NetCDF mask with longitude and latitude coordinates."""
    try:
        with xr.open_dataset(path, decode_times=False) as file:
            axes = {str(d)[:3].lower(): d for d in file.dims if d in file.coords}
            lon, lat = axes["lon"], axes["lat"]
            grid = next(v for v in file.data_vars.values() if {lon, lat} <= set(v.dims))
            mask = (grid > 0).any([d for d in grid.dims if d not in (lon, lat)])
            mask = mask.sortby([lon, lat]).transpose(lat, lon).load()
    except (KeyError, StopIteration):
        raise InputError(f"{path.name} has no variable on longitude and latitude.") from None
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot read the footprint {path.name}: {one_line(error)}") from error
    x, y = _edges(mask[lon].values), _edges(mask[lat].values).clip(-90, 90)
    steps = np.diff(np.pad(mask.values.astype(np.int8), ((0, 0), (1, 1))))
    (row, start), (_, stop) = np.nonzero(steps > 0), np.nonzero(steps < 0)
    return shapely.union_all(cut_at_180(shapely.box(x[start], y[row], x[stop], y[row + 1])))


def _edges(centres: np.ndarray) -> np.ndarray:
    padded = np.pad(centres.astype(float), 1, "reflect", reflect_type="odd")
    return (padded[:-1] + padded[1:]) / 2
