"""Polygons as masks on a grid."""

from collections.abc import Sequence

import numpy as np
import rasterio.features
import shapely
from shapely.geometry.base import BaseGeometry

from gffzarr.grid import Grid


def inside(shapes: Sequence[BaseGeometry], grid: Grid) -> np.ndarray:
    """True for each pixel whose centre lies in one of `shapes`, which are in the grid's CRS."""
    cut = [shape for shape in shapely.clip_by_rect(shapes, *grid.bounds) if shape.area]
    if not cut:
        return np.zeros(grid.shape, bool)
    transform = rasterio.Affine(*grid.transform)
    return rasterio.features.geometry_mask(cut, grid.shape, transform, invert=True)
