"""From the windows that a model was run on to the tiles, as the windows stream in."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import pandas as pd

from gffzarr.grid import Window, blend_windows, overlapping
from gffzarr.schema import SHARD, TILE


def windows_of(rows: pd.DataFrame, shape_yx: tuple[int, int] = (TILE, TILE)) -> list[Window]:
    return [Window(row, col, *shape_yx) for row, col in rows[["row", "col"]].to_numpy().tolist()]


def in_shard_order(windows: pd.DataFrame) -> pd.DataFrame:
    """One ROI's windows, once each, so that few wait in memory for the rest of their shard."""
    row, col = windows["row"].to_numpy(), windows["col"].to_numpy()
    order = np.lexsort((col, row, col.clip(0) // SHARD, row.clip(0) // SHARD))
    return windows.iloc[order].drop_duplicates(["row", "col"])


def blended(
    tiles: Sequence[Window], windows: Sequence[Window], values: Iterable[np.ndarray]
) -> Iterator[np.ndarray]:
    """Each tile's values in turn, from those of the windows, each [..., y, x].

    A window is held only while a tile needs it. All of `values` is consumed.
    """
    needs = _needs(tiles, windows)
    uses = Counter(window for needed in needs for window in needed)
    arriving, held = zip(windows, values, strict=True), dict[Window, np.ndarray]()
    for tile, needed in zip(tiles, needs, strict=True):
        while not all(window in held for window in needed):
            held.update([next(arriving)])
        yield blend_windows(tile, {window: held[window] for window in needed})
        for window in needed:
            uses[window] -= 1
            if not uses[window]:
                del held[window]
    held.update(arriving)


def _needs(tiles: Sequence[Window], windows: Sequence[Window]) -> list[list[Window]]:
    """The windows that make each tile, in the order of summation."""
    if (listed := set(windows)).issuperset(tiles):
        return [[window for window in overlapping(tile) if window in listed] for tile in tiles]
    near = defaultdict(set)
    for window in windows:
        for block in window.blocks(TILE):
            near[block].add(window)
    return [
        sorted({w for block in tile.blocks(TILE) for w in near[block] if w.overlap(tile)})
        for tile in tiles
    ]
