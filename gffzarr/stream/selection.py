"""Which samples the loader, the dataset and the patches give: listed tiles, or other windows."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from gffzarr.errors import InputError
from gffzarr.schema import TILE
from gffzarr.store import Snapshot
from gffzarr.stream.samples import SampleReader


class Samples(NamedTuple):
    """Row i of `table` is at `positions[i]` for `reader`. `overlap_yx` is None for listed tiles."""

    reader: SampleReader
    table: pd.DataFrame
    positions: np.ndarray
    overlap_yx: tuple[int, int] | None = None


def choose_samples(
    store: Snapshot,
    fold: int,
    split: str,
    *,
    tiles: pd.DataFrame | None = None,
    overlap: int | tuple[int, int] = 0,
    windows: Mapping[str, Any] | None = None,
    skip_incomplete: bool = False,
    include_built: bool = False,
    **sample_options: Any,
) -> Samples:
    """The arguments are those of `gffzarr.loader`."""
    reader = SampleReader(store, **sample_options)
    choice = {"skip_incomplete": skip_incomplete, "include_built": include_built}
    if windows is None and not overlap and reader.spec.size == TILE:
        chosen = store.select(fold, split, tiles=tiles, needs=reader.layers, **choice)
        return Samples(reader, chosen, chosen.index.to_numpy())

    # xarray and xbatcher take half a second to import.
    from gffzarr.stream import windows as laying

    if windows is None:
        chosen = store.select(fold, split, tiles=tiles, needs=reader.layers, **choice)
        overlap_yx = laying.overlap_of(overlap, reader.spec.shape_yx)
        table = laying.lay_windows(store, chosen, reader.spec.shape_yx, overlap_yx)
    else:
        shape_yx, overlap_yx = laying.layout_of(windows)
        if tiles is not None or overlap or reader.spec.shape_yx not in (shape_yx, (TILE, TILE)):
            raise InputError(
                "`windows=` sets the positions and size. Leave out tiles, size and overlap."
            )
        sample_options["size"] = shape_yx
        reader = SampleReader(store, **sample_options)
        table = laying.windows_of(store, windows)
        listed = store.tiles[store.tiles["roi"].isin(list(windows))]
        chosen = store.select(fold, split, tiles=listed, needs=reader.layers, **choice)
        table = table[table["roi"].isin(chosen["roi"].unique())]
    return Samples(reader.over(table), table, np.arange(len(table)), overlap_yx)
