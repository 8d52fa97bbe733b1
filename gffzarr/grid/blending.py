"""Blending the logits of half-overlapping windows, so that no tile edge shows.

Four grids of windows, offset by half a tile, cover each pixel. A window counts most at its centre
and hardly at all at its edge. For a list of tiles:

    logits = {window: model(window) for window in covering(tiles)}   # or any subset with the tiles
    blended = [blend(tile, logits) for tile in tiles]
"""

from collections.abc import Iterable, Mapping
from functools import cache

import numpy as np

from gffzarr.grid.geometry import Window
from gffzarr.schema import TILE

HALF = TILE // 2
# Rows and columns from the tiles' own grid to each of the four, in the order of summation.
OFFSETS = ((0, 0), (0, HALF), (HALF, 0), (HALF, HALF))


def weights(
    rows: np.ndarray, cols: np.ndarray, shape_yx: tuple[int, int] = (TILE, TILE)
) -> np.ndarray:
    """The bilinear weights, [row, col], of pixels counted from the corner of any window of a grid.

    They are taken at pixel centres, so none is 0, and those of the four grids add up to 1.
    """
    down, across = (
        1 - np.abs(pixels % side + 0.5 - side / 2) / (side / 2)
        for pixels, side in zip((rows, cols), shape_yx, strict=True)
    )
    return np.outer(down, across).astype(np.float32)


@cache
def _window_weights(height: int, width: int) -> np.ndarray:
    return weights(np.arange(height), np.arange(width), (height, width))


def overlapping(tile: Window) -> list[Window]:
    """The tile and the eight half-offset windows that overlap it, in the order of summation."""
    return [
        tile.shifted(row, col)
        for down, across in OFFSETS
        for row in sorted({-down, down})
        for col in sorted({-across, across})
    ]


def covering(tiles: Iterable[Window]) -> list[Window]:
    """Every window that the tiles' blends can use, once each, by row and then column."""
    return sorted({window for tile in tiles for window in overlapping(tile)})


def weighted_mean(
    shape: tuple[int, ...], terms: Iterable[tuple[tuple[slice, slice], np.ndarray, np.ndarray]]
) -> np.ndarray:
    """float32 [..., y, x] from terms of (place, values, weights), summed in the order given.

    A NaN is left out, and a pixel with no term is NaN.
    """
    total, weight = np.zeros(shape, np.float32), np.zeros(shape, np.float32)
    for place, values, share in terms:
        term = values.astype(np.float32, copy=False) * share
        absent = np.isnan(term)
        if absent.any():
            term, share = np.where(absent, 0, term), np.where(absent, 0, share)
        total[..., *place] += term
        weight[..., *place] += share
    with np.errstate(invalid="ignore"):
        return total / weight


def blend_windows(tile: Window, values: Mapping[Window, np.ndarray]) -> np.ndarray:
    """The weighted mean over a tile of some windows' values, [..., y, x], in the order given."""
    terms = []
    for window, own in values.items():
        if part := window.overlap(tile):
            inside, share = part.within(window), _window_weights(window.height, window.width)
            terms.append((part.within(tile), own[..., *inside], share[inside]))
    return weighted_mean((*own.shape[:-2], tile.height, tile.width), terms)


def blend(tile: Window, logits: Mapping[Window, np.ndarray]) -> np.ndarray:
    """A tile's blended logits, from those of `overlapping(tile)` in `logits`, each [..., y, x].

    The windows that are present share the weight of those that are not, as at the rim of a sparse
    list. The tile's own must be present.
    """
    present = {window: logits[window] for window in overlapping(tile) if window in logits}
    return blend_windows(tile, present)
