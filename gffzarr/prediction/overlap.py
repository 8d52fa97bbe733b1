"""The half-overlapping windows of `predict --overlap`, and their blend as they stream in."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import product

import numpy as np
import pandas as pd
import xarray as xr
import xbatcher

from gffzarr.grid import HALF, Grid, Window, blend, overlapping
from gffzarr.schema import TILE
from gffzarr.store import tile_centres

Piece = tuple[Window, np.ndarray]


def overlapping_windows(grid: Grid, tiles: pd.DataFrame) -> pd.DataFrame:
    """One ROI's tiles, and each window of xbatcher's half-step grid that tiles cover wholly.

    A store has no pixels outside its tiles, and a model reads missing ground as sea, so a window
    that left the tiles would do harm. Each window has the label of the tile at its first pixel.
    """
    lattices: dict[tuple[int, int], dict[tuple[int, int], int]] = defaultdict(dict)
    for position, (row, col) in enumerate(tiles[["row", "col"]].to_numpy().tolist()):
        lattices[row % TILE, col % TILE][row, col] = position
    found = []
    for listed in lattices.values():
        rows, cols = zip(*listed, strict=True)
        for down, across in product(_steps(rows), _steps(cols)):
            under = list(product(down[1], across[1]))
            if len(under) > 1 and all(tile in listed for tile in under):
                found.append((listed[under[0]], down[0], across[0]))
    if not found:
        return tiles
    owners, rowcols = np.array(found)[:, 0], np.array(found)[:, 1:]
    lon, lat = tile_centres(grid, rowcols)
    between = tiles.iloc[owners].assign(row=rowcols[:, 0], col=rowcols[:, 1], lon=lon, lat=lat)
    return pd.concat([tiles, between]).drop_duplicates(["row", "col"])


def _steps(firsts: Sequence[int]) -> list[tuple[int, list[int]]]:
    """Along one axis: where each window starts, and where the one or two tiles under it do."""
    origin = min(firsts)
    axis = xr.Dataset(coords={"pixel": np.arange(origin, max(firsts) + TILE)})
    schema = xbatcher.BatchSchema(axis, {"pixel": TILE}, {"pixel": HALF}, concat_input_bins=False)
    starts = [patch["pixel"].start for (patch,) in schema.selectors.values()]
    return [(origin + s, sorted({origin + s - s % TILE, origin + s + s % TILE})) for s in starts]


def blended(
    tiles: Sequence[Window], windows: Sequence[Window], pieces: Iterable[Piece]
) -> Iterator[Piece]:
    """Each tile's blend once its windows have come. A window is held only while it is needed."""
    order = {window: position for position, window in enumerate(windows)}
    needs = {tile: [w for w in overlapping(tile) if w in order] for tile in tiles}
    uses = Counter(window for needed in needs.values() for window in needed)
    completes = defaultdict(list)
    for tile, needed in needs.items():
        completes[max(needed, key=order.__getitem__)].append(tile)
    held = {}
    for window, values in pieces:
        held[window] = values
        for tile in completes[window]:
            yield tile, blend(tile, held)
            for used in needs[tile]:
                uses[used] -= 1
                if not uses[used]:
                    del held[used]
