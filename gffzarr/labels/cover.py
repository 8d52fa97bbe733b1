"""Permanent water from WorldCover, and the one rule for its open sea."""

import numpy as np

from gffzarr.errors import InputError, some
from gffzarr.geo import open_sea
from gffzarr.grid import Grid
from gffzarr.schema import (
    FLOOD,
    LAYERS,
    PERMANENT_WATER,
    UNLABELLED,
    WORLDCOVER_NODATA,
    WORLDCOVER_WATER,
)

# What clipping tools write outside the shape, often without declaring it.
_CLIPPED = 255
_IS_COVER = np.isin(np.arange(256), [WORLDCOVER_NODATA, *LAYERS["worldcover"].flags])


def checked_cover(cover: np.ndarray) -> np.ndarray:
    """WorldCover as uint8, with 0 wherever it has no class. NaN, 255 and negatives are none."""
    if cover.dtype != np.uint8 or cover.max(initial=0) == _CLIPPED:
        cover = np.where((cover > 0) & (cover != _CLIPPED), cover, WORLDCOVER_NODATA)
    with np.errstate(invalid="ignore"):
        codes = cover.astype(np.uint8, copy=False)
    if (foreign := ~_IS_COVER[codes] | (codes != cover)).any():
        raise InputError(
            f"The land cover holds {some(np.unique(cover[foreign]), 3)}, which ESA WorldCover "
            f"does not. Give WorldCover, where water is {WORLDCOVER_WATER} and no data is 0."
        )
    return codes


def cover_or_nan(cover: np.ndarray) -> np.ndarray:
    """A `prepare` for `Warped`: NaN for no class, which another file of a mosaic may supply."""
    codes = checked_cover(cover)
    return np.where(codes == WORLDCOVER_NODATA, np.float32("nan"), codes)


def with_open_sea(cover: np.ndarray, grid: Grid | None) -> np.ndarray:
    """WorldCover [..., y, x] on `grid`, with the open sea as its class of water.

    WorldCover has no class far out at sea, but neither has a file that was clipped or cut short.
    Such a pixel is sea only if the shoreline says so, and otherwise stays 0. With no grid, or no
    CRS, none is known to be sea.
    """
    void = cover == WORLDCOVER_NODATA
    if grid is None or not grid.crs or not void.any():
        return cover
    sea = open_sea(grid, void.reshape(-1, *grid.shape).any(axis=0))
    return np.where(void & sea, np.uint8(WORLDCOVER_WATER), cover)


def with_permanent_water(
    classes: np.ndarray, cover: np.ndarray, grid: Grid | None = None
) -> np.ndarray:
    """Make the mapped pixels of WorldCover's water and of the open sea permanent water.

    Where the cover is missing, a river cannot be told from flood or dry land, so pixels become
    unlabelled. `grid` is that of the arrays; a cover from `with_open_sea` needs none.
    """
    cover = with_open_sea(cover, grid)
    water = (classes != UNLABELLED) & (cover == WORLDCOVER_WATER)
    marked = np.where(water, np.uint8(PERMANENT_WATER), classes)
    return np.where(cover == WORLDCOVER_NODATA, np.uint8(UNLABELLED), marked)


def split_water(classes: np.ndarray, cover: np.ndarray, grid: Grid | None) -> np.ndarray:
    """Make all water flood, then let WorldCover say which of it is permanent.

    Where the cover is missing, classes stay as they are.
    """
    cover = with_open_sea(checked_cover(cover), grid)
    merged = np.where(classes == PERMANENT_WATER, np.uint8(FLOOD), classes)
    return np.where(cover == WORLDCOVER_NODATA, classes, with_permanent_water(merged, cover))
