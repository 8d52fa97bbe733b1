"""A whole mosaic at a size to look at. The work grows with its tiles, not with its extent."""

import math
from collections.abc import Iterable

import numpy as np

from gffzarr.grid.geometry import Grid, Window
from gffzarr.schema import TILE


def extent_of(rowcols: np.ndarray) -> Window:
    """The window around some tiles."""
    first = rowcols.min(axis=0)
    return Window(*first.tolist(), *(rowcols.max(axis=0) + TILE - first).tolist())


def every_nth(window: Window, values: np.ndarray, step: int) -> tuple[Window, np.ndarray]:
    """Thin a piece [..., y, x] to the rows and columns that `step` divides, with its new place."""
    kept = values[..., -window.row % step :: step, -window.col % step :: step]
    return Window(-(-window.row // step), -(-window.col // step), *kept.shape[-2:]), kept


def thinned(
    grid: Grid,
    extent: Window,
    pieces: Iterable[tuple[Window, np.ndarray]],
    fill: np.generic,
    max_side: int = 1000,
) -> tuple[np.ndarray, Grid]:
    """Every n-th pixel of `extent` from pieces that are [y, x], and the grid of the result."""
    step = math.ceil(max(extent.height, extent.width) / max_side)
    image = np.full((math.ceil(extent.height / step), math.ceil(extent.width / step)), fill)
    for window, values in pieces:
        if part := window.overlap(extent):
            inside = part.shifted(-extent.row, -extent.col)
            place, kept = every_nth(inside, values[part.within(window)], step)
            image[place.slices] = kept
    west, north = grid.xy(extent.row, extent.col)
    return image, Grid(grid.crs, west, north, grid.x_step * step, grid.y_step * step, *image.shape)
