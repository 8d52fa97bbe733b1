"""Flood events: the Dartmouth Flood Observatory's archive, EM-DAT's, or a user's own table."""

import os
import re
from collections.abc import Collection
from datetime import date

import geopandas
import numpy as np
import pandas as pd
import shapely

from gffzarr.curate import emdat
from gffzarr.curate.causes import NOT_GIVEN, group_cause
from gffzarr.errors import InputError, check_known, checks_keywords, some
from gffzarr.geo import Order, Table, circle, cut_at_180, no_column, read_table, to_lonlat, wrapped
from gffzarr.grid import LONLAT

DISPLACED_PER_DEATH = 20_000
MAX_RADIUS_KM = 5000
_SIDES = ("west", "south", "east", "north")
_HEADINGS = {
    "id": (
        "id",
        "reportnumber",
        "reportnumb",
        "eventid",
        "dfoid",
        "register",
        *emdat.HEADINGS["number"],
        "name",
    ),
    "began": ("began", "begindate", "startdate", "start", "begin", "date"),
    "ended": ("ended", "enddate", "end"),
    "cause": ("maincause", "cause"),
    "dead": (
        "dead",
        "deaths",
        "fatalities",
        "numberoffatalities",
        "totaldeaths",
        "numberofdeaths",
        "deathtoll",
        "killed",
    ),
    "displaced": ("displaced", "numberofdisplaced", "nohomeless", "homeless"),
    "wkt": ("wkt", "geometry", "geom"),
    "lon": ("lon", "long", "longitude", "lng", "centroidx", "x"),
    "lat": ("lat", "latitude", "centroidy", "y"),
    "area": ("area", "areakm2", "affectedsqkm"),
    "radius_km": ("radiuskm",),
    **{side: (side,) for side in _SIDES},
    **emdat.HEADINGS,
}
# Words that show a heading to be one of the counts, though it is not known.
_COUNT_WORDS = {"dead": r"death|dead(?!l)|fatalit|killed", "displaced": "displaced|homeless"}


@checks_keywords
def read_floods(
    path: str | os.PathLike[str],
    date_order: Order | None = None,
    *,
    layer: str | None = None,
    setting: str = "layer=",
) -> geopandas.GeoDataFrame:
    """Read a table of flood events, such as the Dartmouth Flood Observatory's or EM-DAT's.

    Parameters
    ----------
    path : str or path
        A CSV, spreadsheet or vector file.
    date_order : optional
        "dmy" or "mdy", to settle dates such as 03/04/2024 where the table does not.
    layer : str, optional
        Which layer of a zip or GeoPackage to read.
    setting : str
        What error messages call `layer`.

    Returns
    -------
    geopandas.GeoDataFrame
        Every record, with `id`, `began`, `ended`, `cause`, `dead` and `displaced`, in EPSG:4326.
        `cause` is a group and `cause_text` the file's own words. `outline` says where the geometry
        came from. Blank dates are NaT, and blank counts are 0.

    Examples
    --------
    >>> with open("floods.csv", "w") as file:
    ...     print("id,began,ended,dead,lon,lat,radius_km", file=file)
    ...     print("1,2020-07-01,2020-07-09,12,90.5,23.5,50", file=file)
    >>> int(gffzarr.curate.read_floods("floods.csv")["dead"].sum())
    12
    """
    check_known("date_order", [date_order] if date_order else [], ("dmy", "mdy"))
    table = emdat.with_usual_columns(read_table(path, _HEADINGS, (), layer, setting))
    for column in ("began", "ended"):
        if column not in table:
            raise no_column(table.name, column, table.headings, _HEADINGS[column])
    dates = table.dates(["began", "ended"], date_order)
    geometry, outline = _outlines(table)
    cause, text = _causes(table)
    columns = {
        "id": _ids(table),
        "began": dates["began"].dt.normalize(),
        "ended": dates["ended"].dt.normalize(),
        "cause": cause,
        "dead": _count(table, "dead"),
        "displaced": _count(table, "displaced"),
        "cause_text": text,
        "outline": outline,
    }
    frame = pd.DataFrame(columns).reset_index(drop=True)
    return geopandas.GeoDataFrame(frame, geometry=geometry, crs=LONLAT)


def exclusions(
    floods: geopandas.GeoDataFrame, since: date, until: date | None, causes: Collection[str]
) -> pd.Series:
    """Why each record cannot be used, or "" where it can."""
    place = floods.geometry.to_numpy()
    repeats = floods[["id", "began", "ended"]].assign(place=shapely.to_wkb(place)).duplicated()
    reasons = [
        (floods["began"].isna() | floods["ended"].isna(), "a date is missing"),
        (floods["ended"] < floods["began"], "it ends before it begins"),
        (floods["began"] < pd.Timestamp(since), f"it began before {since}"),
        (floods["began"] > pd.Timestamp(until or date.max), f"it began after {until}"),
        (~floods["cause"].isin(causes), "its cause is " + floods["cause"]),
        (shapely.is_missing(place) | shapely.is_empty(place), "it has no place"),
        (repeats, "it repeats an earlier record"),
    ]
    conditions, texts = zip(*reasons, strict=True)
    return pd.Series(np.select(conditions, texts, default=""), floods.index)


def impact(floods: pd.DataFrame) -> pd.Series:
    return DISPLACED_PER_DEATH * floods["dead"] + floods["displaced"]


def _ids(table: Table) -> pd.Series:
    """Integers if they all are. Without the column, records are numbered from 1."""
    if "id" not in table:
        return pd.Series(range(1, len(table.cells) + 1), table.cells.index)
    ids = table.cells["id"]
    if len(blank := ids.index[ids == ""]):
        raise table.fault(blank[0], "id", "names no event: fill it in or remove the row")
    whole = ids.str.extract(r"^(0|[1-9]\d{0,17})(?:\.0+)?$", expand=False)
    return whole.astype(np.int64) if whole.notna().all() else ids


def _causes(table: Table) -> tuple[pd.Series | str, pd.Series | str]:
    if "cause" in table:
        return table.cells["cause"].map(group_cause), table.cells["cause"]
    return emdat.causes(table) if emdat.lists_disasters(table) else (NOT_GIVEN, "")


def _count(table: Table, column: str) -> pd.Series:
    alike = [h for h in table.headings if re.search(_COUNT_WORDS[column], h, re.IGNORECASE)]
    if alike and column not in table:
        raise InputError(
            f"{table.name} has no {column} column, but has {some(map(repr, alike))}. "
            f"Head the one to count `{column}`, or remove it."
        )
    return table.numbers(column, high=1e10).fillna(0).round().astype(np.int64)


def _outlines(table: Table) -> tuple[np.ndarray, np.ndarray]:
    """Each record's best geometry: a shape, else a box, else a circle, else a point."""
    ways = (["wkt"], _SIDES, ["lon", "lat"])
    if table.shapes is None and not any(all(name in table for name in way) for way in ways):
        raise InputError(
            f"{table.name} does not say where its events are. Add lon and lat columns, or west, "
            "south, east and north, or wkt; DFO's GeoPackage has the places that its CSV lacks."
        )
    given = table.shapes if table.shapes is not None else _wkt(table)
    geometry = to_lonlat(given, table.name).copy()
    outline = np.where(shapely.is_valid(geometry), "given", "repaired").astype(object)
    outline[shapely.is_missing(geometry)] = "none"
    if (shapely.get_dimensions(geometry) < 1).any():
        _fill_from_columns(table, geometry, outline)
    return cut_at_180(geometry), outline


def _wkt(table: Table) -> geopandas.GeoSeries:
    texts = table.filled("wkt")
    parsed = pd.Series(shapely.from_wkt(texts.to_numpy(object), on_invalid="ignore"), texts.index)
    if parsed.isna().any():
        raise table.fault(parsed.isna().idxmax(), "wkt", "is not well-known text")
    return geopandas.GeoSeries([parsed.get(line) for line in table.cells.index])


def _fill_from_columns(table: Table, geometry: np.ndarray, outline: np.ndarray) -> None:
    lon, west, east = (
        table.numbers(n, -180, 360, "EW").to_numpy() for n in ("lon", "west", "east")
    )
    lat, south, north = (
        table.numbers(n, -90, 90, "NS").to_numpy() for n in ("lat", "south", "north")
    )
    by_area = np.sqrt(table.numbers("area", high=np.pi * MAX_RADIUS_KM**2) / np.pi)
    radius_km = table.numbers("radius_km", high=MAX_RADIUS_KM).fillna(by_area).to_numpy()
    for i, shape in enumerate(geometry):
        if shape is not None and shape.geom_type != "Point":
            continue
        x, y = (lon[i], lat[i]) if shape is None or shape.is_empty else (shape.x, shape.y)
        if np.isfinite([west[i], south[i], east[i], north[i]]).all():
            if south[i] >= north[i]:
                raise table.fault(table.cells.index[i], "south", "is not below north")
            box = wrapped(west[i], south[i], east[i], north[i])
            if box[2] - box[0] > 180:
                raise table.fault(table.cells.index[i], "west", "is over 180° west of east")
            geometry[i], outline[i] = shapely.box(*box), "box"
        elif np.isfinite([x, y]).all() and radius_km[i] > 0:
            geometry[i], outline[i] = circle(x, y, radius_km[i]), "circle"
        elif np.isfinite([x, y]).all():
            geometry[i], outline[i] = shapely.Point(x, y), "point"
