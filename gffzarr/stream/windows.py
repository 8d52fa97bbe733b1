"""Where windows lie: on xbatcher's grid over each cube, or where a user's generator puts them.

A table of windows has the columns of `store.tiles`. `row`, `col`, `lon` and `lat` are the window's
own. The other columns, and the index, are those of the tile that it covers most.
"""

from collections.abc import Mapping
from functools import lru_cache
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
import xbatcher

from gffzarr.errors import InputError, check_known
from gffzarr.grid import Grid
from gffzarr.schema import TILE
from gffzarr.store import Snapshot, tile_centres

# The index of a window that touches no tile.
NO_TILE = -1
# The most meetings of a window and a tile that one table may come from.
MAX_MEETINGS = 50_000_000

Pair = tuple[int, int]


def overlap_of(overlap: Any, shape_yx: Pair) -> Pair:
    """A user's `overlap`, checked, for each axis."""
    pair = tuple(overlap) if isinstance(overlap, list | tuple) else (overlap, overlap)
    if len(pair) != 2 or not all(
        hasattr(pixels, "__index__") and 0 <= pixels < side
        for pixels, side in zip(pair, shape_yx, strict=True)
    ):
        raise InputError(f"overlap is a whole number of pixels below the size, not {overlap!r}.")
    return int(pair[0]), int(pair[1])


def window_centres(
    grid: Grid, rowcols: np.ndarray, shape_yx: Pair
) -> tuple[np.ndarray, np.ndarray]:
    """The longitude and latitude of each window's centre, from its first row and column."""
    return tile_centres(grid, rowcols + (np.array(shape_yx) - TILE) / 2)


def lay_windows(
    store: Snapshot,
    tiles: pd.DataFrame,
    shape_yx: Pair,
    overlap: int | Pair = 0,
    cover: bool = False,
) -> pd.DataFrame:
    """The windows of xbatcher's grid over each cube that touch `tiles`, in xbatcher's order.

    xbatcher drops a window that would pass the cube's far edge. With `cover` those are kept, so
    that every pixel of every tile is in a window.
    """
    overlaps = overlap_of(overlap, shape_yx)
    sides, strides = np.array(shape_yx), np.subtract(shape_yx, overlaps)
    if len(tiles) * np.prod((sides + TILE) / strides) > MAX_MEETINGS:
        raise InputError(f"An overlap of {overlap} lays too many windows. Choose a smaller one.")
    cubes, tables = store.readers(tiles["roi"].unique()), []
    for roi, listed in tiles.groupby("roi", sort=False):
        grid = cubes[str(roi)].roi.grid
        down, across = (
            _starts(length, side, shared, cover)
            for length, side, shared in zip(grid.shape, shape_yx, overlaps, strict=True)
        )
        touched = _touched(listed, down, across, shape_yx)
        rowcols = np.stack(
            [down[touched.index // len(across)], across[touched.index % len(across)]], 1
        )
        if len(rowcols):
            tables.append(_placed(listed.iloc[touched.to_numpy()], grid, rowcols, shape_yx))
    if not tables:
        raise InputError(f"No window of {shape_yx} pixels on xbatcher's grid touches these tiles.")
    return pd.concat(tables)


@lru_cache(1024)
def _starts(length: int, side: int, overlap: int, cover: bool) -> np.ndarray:
    """Where xbatcher starts its windows along one axis. An axis shorter than one still has one."""
    spare = max(length - side, 0)
    length = side + spare + (-spare % (side - overlap) if cover else 0)
    axis = xr.Dataset({"pixels": ("pixel", np.empty(length, bool))})
    schema = xbatcher.BatchSchema(
        axis, {"pixel": side}, {"pixel": overlap}, concat_input_bins=False
    )
    return np.array([patch["pixel"].start for (patch,) in schema.selectors.values()])


def _touched(
    tiles: pd.DataFrame, down: np.ndarray, across: np.ndarray, shape_yx: Pair
) -> pd.Series:
    """By the number of each window of a grid that touches a tile, the tile that it covers most."""
    axes = []
    for starts, side, firsts in zip(
        (down, across), shape_yx, (tiles["row"], tiles["col"]), strict=True
    ):
        first = firsts.to_numpy()[:, None]
        low, high = np.searchsorted(starts, [first - side + 1, first + TILE])
        near = low + np.arange((high - low).max())
        start = starts[np.minimum(near, len(starts) - 1)]
        shared = np.minimum(start + side, first + TILE) - np.maximum(start, first)
        axes.append((near, np.where(near < high, shared, 0)))
    (rows, heights), (cols, widths) = axes
    areas = heights[:, :, None] * widths[:, None]
    tile, i, j = np.nonzero(areas)
    largest_first = np.argsort(-areas[tile, i, j], kind="stable")
    numbers = (rows[tile, i] * len(across) + cols[tile, j])[largest_first]
    numbers, chosen = np.unique(numbers, return_index=True)
    return pd.Series(tile[largest_first][chosen], numbers)


def _placed(tiles: pd.DataFrame, grid: Grid, rowcols: np.ndarray, shape_yx: Pair) -> pd.DataFrame:
    lon, lat = window_centres(grid, rowcols, shape_yx)
    return tiles.assign(row=rowcols[:, 0], col=rowcols[:, 1], lon=lon, lat=lat)


def layout_of(generators: Mapping[str, Any]) -> tuple[Pair, Pair]:
    """The size that the windows of users' generators share, and the most that they overlap."""
    if (
        not isinstance(generators, Mapping)
        or not generators
        or not all(
            isinstance(one, xbatcher.BatchGenerator) and {"y", "x"} <= one.input_dims.keys()
            for one in generators.values()
        )
    ):
        raise InputError(
            'windows maps each ROI to an xbatcher.BatchGenerator over store.cube(roi)["fine"], '
            "with y and x among its input_dims."
        )
    sizes = {(one.input_dims["y"], one.input_dims["x"]) for one in generators.values()}
    if len(sizes) > 1:
        raise InputError(f"The generators' windows must be of one size, not of {sorted(sizes)}.")
    down, across = (max(one.input_overlap.get(d, 0) for one in generators.values()) for d in "yx")
    return sizes.pop(), (down, across)


def windows_of(store: Snapshot, generators: Mapping[str, Any]) -> pd.DataFrame:
    """Every window of users' generators, in their order. Only the positions are taken from them."""
    check_known("ROI", generators, store.roi_table.index)
    (shape_yx, _), cubes, tables = layout_of(generators), store.readers(generators), []
    for roi, generator in generators.items():
        grid, listed = cubes[roi].roi.grid, store.tiles[store.tiles["roi"] == roi]
        schema = xbatcher.BatchSchema(
            generator.ds,
            generator.input_dims,
            generator.input_overlap,
            generator.batch_dims,
            generator.concat_input_dims,
        )
        patches = (patch for batch in schema.selectors.values() for patch in batch)
        starts = list(dict.fromkeys((patch["y"].start, patch["x"].start) for patch in patches))
        rowcols = np.array(starts) + _origin(roi, generator.ds, grid)
        (down, rows), (across, cols) = (np.unique(axis, return_inverse=True) for axis in rowcols.T)
        touched = _touched(listed, down, across, shape_yx).reindex(rows * len(across) + cols)
        table = _placed(listed.iloc[touched.fillna(0).astype(int)], grid, rowcols, shape_yx)
        apart = touched.isna().to_numpy()
        table.loc[apart, "tile"] = NO_TILE
        table.loc[apart, table.columns.str.startswith("n_")] = 0
        tables.append(table.set_axis(np.where(apart, NO_TILE, table.index)))
    return pd.concat(tables)


def _origin(roi: str, data: Any, grid: Grid) -> Pair:
    """The cube's row and column at which a generator's data begin."""
    if {"y", "x"} <= data.coords.keys():
        places = grid.rowcol(data["x"].to_numpy(), data["y"].to_numpy())
        row, col = (round(float(axis[0]) - 0.5) for axis in places)
        if all(
            0 <= first <= length - len(axis)
            and np.allclose(axis, first + 0.5 + np.arange(len(axis)), rtol=0, atol=0.01)
            for first, axis, length in zip((row, col), places, grid.shape, strict=True)
        ):
            return row, col
    raise InputError(
        f"The generator for {roi} is not over that ROI's own pixels. It may be over a slice of "
        "the cube, but not over one that is flipped, thinned or resampled."
    )
