"""Caravan's river gauges."""

import os

import pandas as pd
import shapely

from gffzarr.errors import InputError
from gffzarr.geo import existing, read_table
from gffzarr.grid import wrap_longitude

_HEADINGS = {
    "gauge_id": ("gaugeid", "id"),
    "gauge_lon": ("gaugelon", "lon", "longitude"),
    "gauge_lat": ("gaugelat", "lat", "latitude"),
}
_FILES = "attributes_other_*.csv"


def read_gauges(path: str | os.PathLike[str]) -> pd.Series:
    """Points by gauge id, from one table, or from Caravan's folder or its `attributes` folder."""
    path = existing(path)
    patterns = (_FILES, f"*/{_FILES}", f"attributes/*/{_FILES}")
    files = sorted(f for p in patterns for f in path.glob(p)) if path.is_dir() else [path]
    if not files:
        raise InputError(f"{path} holds no {_FILES}, where Caravan gives its gauges' places.")
    points: dict[str, shapely.Point] = {}
    for file in files:
        table = read_table(file, _HEADINGS, needs=_HEADINGS)
        for column in _HEADINGS:
            if len(blank := table.cells.index.difference(table.filled(column).index)):
                raise table.fault(blank[0], column, "is blank: fill it in or remove the row")
        lon, lat = table.numbers("gauge_lon", -180, 360), table.numbers("gauge_lat", -90, 90)
        places = shapely.points(wrap_longitude(lon), lat)
        for (line, gauge), place in zip(table.cells["gauge_id"].items(), places, strict=True):
            if points.setdefault(gauge, place) != place:
                raise table.fault(line, "gauge_id", "is also the id of a gauge somewhere else")
    return pd.Series(points, dtype=object).sort_index()
