"""Pairs of a flood and a basin that could become ROIs, in order of impact."""

import re
from functools import cache

import geopandas
import numpy as np
import pandas as pd
import shapely

from gffzarr.curate.basins import Basins
from gffzarr.curate.cyclones import read_footprint
from gffzarr.curate.floods import impact
from gffzarr.curate.recipe import SelectionRecipe
from gffzarr.errors import InputError
from gffzarr.geo import centre_of

# The middle of a storm's overlap with a flood can be just offshore.
_STORM_REACH_DEGREES = 0.5


def find(
    recipe: SelectionRecipe,
    events: geopandas.GeoDataFrame,
    basins: Basins,
    crossing: pd.DataFrame,
    storms: pd.DataFrame | None = None,
) -> pd.DataFrame:
    """One row for each candidate, with its `event` and `basin` by position and its `source`."""
    coastal = _river_mouths(basins, recipe.min_river_volume)[crossing["basin"]]
    pairs = crossing[["event", "basin"]].assign(source=np.where(coastal, "coastal", "inland"))
    if recipe.coastal_only:
        pairs = pairs[coastal]
    if storms is not None:
        pairs = pd.concat([_cyclone_pairs(events, basins, storms).assign(source="cyclone"), pairs])
    return _ordered(events, basins, pairs)


def _river_mouths(basins: Basins, min_river_volume: float) -> np.ndarray:
    """Whether each basin drains to the sea, by more than a creek."""
    table = basins.table
    to_sea = (table["next_down"] == 0) & (table["endo"] == 0)
    return (to_sea & (table["riv_tc_usu"] > min_river_volume)).to_numpy()


def _cyclone_pairs(
    events: geopandas.GeoDataFrame, basins: Basins, storms: pd.DataFrame
) -> pd.DataFrame:
    """The basin at the centre of each overlap of a storm's footprint and a flood of its dates."""
    footprint, rows = cache(read_footprint), []
    next_day = events["ended"] + pd.Timedelta(days=1)
    for storm in storms.itertuples():
        for event in np.flatnonzero((events["began"] <= storm.last) & (next_day > storm.first)):
            if pd.isna(storm.file):
                raise InputError(
                    f"{storm.name}_footprint.nc is not beside the table of cyclones. Add the file, "
                    "or remove the storm's row."
                )
            common = footprint(storm.file) & events.geometry.iloc[event]
            if not common.is_empty:
                centre = shapely.Point(centre_of(common))
                rows.append((event, basins.nearest(centre, _STORM_REACH_DEGREES)[0], storm.name))
    pairs = pd.DataFrame(rows, columns=["event", "basin", "storm"])
    return pairs.astype({"event": int, "basin": int}).query("basin >= 0")


def _ordered(events: pd.DataFrame, basins: Basins, pairs: pd.DataFrame) -> pd.DataFrame:
    """`pairs` with their events' and basins' details, greatest impact first.

    A pair that two sources give is kept once, from the first. Ties do not depend on files' order.
    """
    event, basin = events.iloc[pairs["event"]], basins.table.iloc[pairs["basin"]]
    table = pairs.reset_index(drop=True).assign(
        event_id=event["id"].to_numpy(),
        began=event["began"].to_numpy(),
        ended=event["ended"].to_numpy(),
        hybas_id=basin["hybas_id"].to_numpy(),
        impact=impact(event).to_numpy(),
        population=basin["pop_ct_usu"].to_numpy(),
    )
    table["roi"] = [
        f"{_safe(name)}-{hybas_id}-{began:%Y-%m-%d}"
        for name, hybas_id, began in table[["event_id", "hybas_id", "began"]].itertuples(False)
    ]
    order = {"impact": False, "population": False, "roi": True}
    table = table.sort_values(list(order), ascending=list(order.values()), kind="stable")
    return table.drop_duplicates("roi").reset_index(drop=True)


def _safe(event_id: object) -> str:
    return re.sub("[^A-Za-z0-9]+", "_", str(event_id))[:60].strip("_") or "event"
