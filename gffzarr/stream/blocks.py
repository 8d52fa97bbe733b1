"""Blocks: samples that lie together in a store, and so are fetched together."""

import math

import numpy as np
import pandas as pd

from gffzarr.schema import SHARD, TILE

DEFAULT_BLOCK_TILES = 16
# A block of windows is this many times as wide as the strip that it shares with the next, so that
# the strips add about a third to the bytes read.
_WIDTH_PER_STRIP = 6
_LEAST_SIDE_TILES = 4
# In a table's own order, samples this far apart may still be fetched together.
_NEARBY_SAMPLES = 256


def _squares(rois: np.ndarray, rowcols: np.ndarray, side: int) -> np.ndarray:
    """A number for each ROI's squares of a lattice, in order of ROI, row and column."""
    rows, cols = (rowcols - rowcols.min(axis=0, initial=0) // side * side).T.astype(
        np.int64
    ) // side
    return (rois * (rows.max() + 1) + rows) * (cols.max() + 1) + cols


def _places(windows: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
    return windows["roi"].factorize(sort=True)[0], windows[["row", "col"]].to_numpy()


def tile_blocks(tiles: pd.DataFrame, block_tiles: int) -> np.ndarray:
    """Each tile's block: a run of up to `block_tiles` that follow one another in a shard."""
    rois, rowcols = _places(tiles)
    shards = _squares(rois, rowcols, SHARD)
    # The order of the tiles' bytes.
    order = np.lexsort((rowcols[:, 1], rowcols[:, 0] // TILE, shards))
    _, first, shard, count = np.unique(
        shards[order], return_index=True, return_inverse=True, return_counts=True
    )
    runs = -(-count // block_tiles)
    nth = np.arange(len(order)) - first[shard]
    blocks = np.empty(len(order), np.int64)
    blocks[order] = (runs.cumsum() - runs)[shard] + nth * runs[shard] // count[shard]
    return blocks


def window_blocks(
    windows: pd.DataFrame, shape_yx: tuple[int, int], overlap_yx: tuple[int, int]
) -> np.ndarray:
    """Each window's block: a square of those that share chunks with one another."""
    # Neighbours share their overlap, and the rest of any chunk that an edge runs through.
    strip = max(
        overlap + TILE - math.gcd(side - overlap, TILE)
        for side, overlap in zip(shape_yx, overlap_yx, strict=True)
    )
    side_tiles = max(math.ceil(_WIDTH_PER_STRIP * strip / TILE), _LEAST_SIDE_TILES)
    return np.unique(_squares(*_places(windows), side_tiles * TILE), return_inverse=True)[1]


def nearby_blocks(rois: np.ndarray, rowcols: np.ndarray) -> np.ndarray:
    """Blocks for samples in any given order: those of one shard that are read at about one time."""
    shards = _squares(rois, rowcols, SHARD)
    begins = np.diff(shards, prepend=-1) != 0
    run_start = np.maximum.accumulate(np.where(begins, np.arange(len(shards)), 0))
    return run_start // _NEARBY_SAMPLES * (shards.max() + 1) + shards
