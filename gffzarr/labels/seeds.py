"""Where the search begins: the most downstream tiles on the largest rivers."""

import logging
from collections.abc import Callable, Iterable
from typing import Any

import geopandas
import numpy as np
import pandas as pd
import shapely

from gffzarr.errors import InputError, one_line
from gffzarr.geo import cut_box, file_name, lonlat_box, read_vectors
from gffzarr.grid import LONLAT, Grid, Window
from gffzarr.labels.mosaic import grown
from gffzarr.labels.scenes import Options
from gffzarr.schema import TILE

_log = logging.getLogger(__name__)

# RiverATLAS's river volume upstream of a reach, in 1000 m³, which grows downstream.
SIZE_COLUMN = "riv_tc_usu"
SIZES = (500, 100)
RIVER_TILES = 200
BUFFER = 2


def neighbours(tiles: Iterable[Window], reach: int, grid: Grid) -> list[Window]:
    """The grid's tiles within `reach` of these, once each, in the order of the tiles given."""
    areas = (grown(tile, reach * TILE).overlap(grid.extent) for tile in tiles)
    return list(dict.fromkeys(block for area in areas if area for block in area.blocks()))


def read_rivers(rivers: Any, grid: Grid, options: Options) -> geopandas.GeoDataFrame:
    """The rivers near a grid, with a `size` each, in the grid's columns and rows."""
    if isinstance(rivers, list):
        return pd.concat([read_rivers(one, grid, options) for one in rivers])
    bounds, name = lonlat_box(grid.crs, grid.bounds), "The rivers table"
    if not isinstance(rivers, geopandas.GeoDataFrame):
        name = file_name(rivers)
        rivers = read_vectors(rivers, columns=[SIZE_COLUMN], bounds=bounds, storage_options=options)
    if rivers.crs is None:
        raise InputError(f"{name} has no geometry with a CRS. Give river lines, as in RiverATLAS.")
    rivers = rivers[rivers.to_crs(LONLAT).intersects(cut_box(bounds))]
    column = next((c for c in rivers.columns if str(c).strip().lower() == SIZE_COLUMN), None)
    if column is None and len(rivers):
        raise InputError(
            f"{name} has no {SIZE_COLUMN} column, so which rivers are large and which way is "
            "downstream is unknown. Use RiverATLAS, or add the column."
        )
    try:
        sizes = pd.to_numeric(rivers[column]).to_numpy(float) if column else np.empty(0)
    except ValueError as error:
        raise InputError(f"{name}: {SIZE_COLUMN} is not all numbers ({one_line(error)}).") from None
    if unknown := np.count_nonzero(np.isnan(sizes)):
        raise InputError(f"{name}: {unknown} river(s) have no {SIZE_COLUMN}. Fill or remove them.")
    lines = shapely.transform(
        rivers.to_crs(grid.crs).geometry.to_numpy(),
        lambda xy: np.stack(grid.rowcol(*xy.T)[::-1], 1),
    )
    return geopandas.GeoDataFrame({"size": sizes}, geometry=lines)


def seed_tiles(
    rivers: geopandas.GeoDataFrame, grid: Grid, usable: Callable[[list[Window]], list[Window]]
) -> list[Window]:
    """Most downstream first. `usable` keeps the tiles that have radar."""
    tiles = list(grid.extent.blocks())
    rows, cols = np.array(tiles)[:, :2].T
    tree = shapely.STRtree(shapely.box(cols, rows, cols + TILE, rows + TILE))
    river, tile = tree.query(rivers.geometry.to_numpy(), predicate="intersects")
    size = np.zeros(len(tiles))
    np.maximum.at(size, tile, rivers["size"].to_numpy()[river])
    for least in SIZES:
        ranked = [tiles[i] for i in np.argsort(-size, kind="stable") if size[i] > least]
        chosen: list[Window] = []
        while ranked and (wanted := RIVER_TILES - len(chosen)):
            chosen += usable(ranked[:wanted])
            ranked = ranked[wanted:]
        if chosen:
            return neighbours(chosen, BUFFER, grid)
    _log.warning(
        "No river with %s over %d crosses the scene; starting at its centre.",
        SIZE_COLUMN,
        SIZES[-1],
    )
    centre = Window(grid.height // 2 // TILE * TILE, grid.width // 2 // TILE * TILE)
    return neighbours([centre], BUFFER, grid)
