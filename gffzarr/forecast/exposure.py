"""People, buildings or whatever else a flood may reach, counted in each pixel of a forecast."""

import math
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import PurePosixPath
from typing import Any

import numpy as np
import pandas as pd
import rasterio
import shapely
from pyproj import Transformer
from rasterio.warp import Resampling, reproject
from shapely.affinity import translate
from shapely.geometry.base import BaseGeometry

from gffzarr.errors import InputError, some
from gffzarr.geo import Raster, each_near, file_name, read_table, read_vectors, to_lonlat
from gffzarr.grid import LONLAT, Grid, Window
from gffzarr.io import Location, Storage
from gffzarr.labels import grown
from gffzarr.schema import SHARD

# Gives the count in each pixel of a grid in degrees, as [y, x].
Exposure = Callable[[Grid], np.ndarray]

_RASTERS, _TABLES = (".tif", ".tiff"), (".csv", ".tsv", ".txt", ".xlsx")
_PLACES = {"lon": ("longitude", "lon", "long", "lng", "x"), "lat": ("latitude", "lat", "y")}


def read_exposure(
    location: Location,
    field: str | None,
    area: BaseGeometry,
    options: Mapping[str, Any] | None = None,
) -> Exposure:
    """A raster of counts for each cell, or features that count as 1 or as their `field`."""
    name = file_name(location)
    suffix = PurePosixPath(name).suffix.lower()
    if suffix in _RASTERS:
        if field is not None:
            raise InputError(f"{name} is a raster, so it has no column for `exposure_field=`.")
        return Cells.checked(Raster(Storage(location, options)), area)
    places, counts = (
        _listed(location, field) if suffix in _TABLES else _features(location, field, options)
    )
    if unfit := (np.flatnonzero(~(np.isfinite(counts) & (counts >= 0))) + 1).tolist():
        raise InputError(f"{name}: {field} is not a number from 0 up in records {some(unfit)}.")
    places = each_near(places, area.centroid.x)
    kept = shapely.intersects(area.envelope, places)
    if not kept.any():
        raise InputError(
            f"Nothing in {name} lies in the area. Check its CRS, and that longitude comes before "
            "latitude."
        )
    return Points(shapely.get_x(places[kept]), shapely.get_y(places[kept]), counts[kept])


def column_of(columns: Sequence[str], field: str, name: str) -> str:
    """The column of the file `name` that the user calls `field`, in any case."""
    for column in sorted(columns, key=field.__ne__):
        if column.strip().lower() == field.strip().lower():
            return column
    raise InputError(f"{name} has no column {field!r}. Its columns are: {some(columns, 20)}.")


def _features(
    location: Location, field: str | None, options: Mapping[str, Any] | None
) -> tuple[np.ndarray, np.ndarray]:
    """A building's outline, or any other shape, counts at a point inside it."""
    name = file_name(location)
    frame = read_vectors(location, columns=None if field else (), storage_options=options)
    places = shapely.point_on_surface(to_lonlat(frame.geometry, name))
    if lost := (np.flatnonzero(shapely.is_missing(places) | shapely.is_empty(places)) + 1).tolist():
        raise InputError(f"{name} has no readable shape in records {some(lost)}.")
    if field is None:
        return places, np.ones(len(places))
    counts = pd.to_numeric(frame[column_of(list(frame), field, name)], errors="coerce")
    return places, counts.to_numpy(float, na_value=np.nan)


def _listed(location: Location, field: str | None) -> tuple[np.ndarray, np.ndarray]:
    headings = _PLACES | ({field: (re.sub(r"\(.*?\)|[\W_]", "", field.lower()),)} if field else {})
    table = read_table(location, headings, needs=headings)
    lon, lat = table.numbers("lon", -180, 360), table.numbers("lat", -90, 90)
    if lost := lon.index[lon.isna() | lat.isna()].tolist():
        raise InputError(f"{table.name} has no longitude or latitude on lines {some(lost)}.")
    counts = table.numbers(field).to_numpy() if field else np.ones(len(lon))
    return shapely.points(lon, lat), counts


@dataclass(frozen=True)
class Points:
    """Counts at places, each of which belongs wholly to the pixel that holds it."""

    lon: np.ndarray
    lat: np.ndarray
    counts: np.ndarray

    def __call__(self, grid: Grid) -> np.ndarray:
        row, col = np.floor(grid.rowcol(self.lon, self.lat)).astype(int)
        kept = (row >= 0) & (row < grid.height) & (col >= 0) & (col < grid.width)
        totals = np.zeros(grid.shape)
        np.add.at(totals, (row[kept], col[kept]), self.counts[kept])
        return totals


@dataclass(frozen=True)
class Cells:
    """A raster of counts. A cell's count is shared by area among its pixels; nodata is none."""

    raster: Raster

    @classmethod
    def checked(cls, raster: Raster, area: BaseGeometry) -> "Cells":
        """Refuse a raster that stops short of the area, or that holds anything but counts."""
        with raster.open() as file:
            if len(file.bands) != 1:
                raise raster.fault(f"it has {len(file.bands)} bands. Give one band of counts.")
            windows = [_window_of(file.grid, side) for side, _ in _sides(file.grid, area)]
            # The last cell may be missing, as when a raster was clipped to the same area.
            reach = grown(file.extent, 1)
            if any(window.overlap(reach) != window for window in windows):
                raise raster.fault(
                    "it does not reach all of the area. Give a larger one, or a smaller area."
                )
            for block in (b.overlap(w) or b for w in windows for b in w.blocks(SHARD)):
                values = file.read(block)
                if (unfit := (values < 0) | np.isinf(values)).any():
                    raise raster.fault(
                        f"it holds {values[unfit][0]:g}, which is no count. If that marks missing "
                        "data, declare it as the file's nodata."
                    )
        return cls(raster)

    def __call__(self, grid: Grid) -> np.ndarray:
        totals = np.zeros(grid.shape, np.float32)
        with self.raster.open() as file:
            for side, turn in _sides(file.grid, shapely.box(*grid.bounds)):
                window, moved = _window_of(file.grid, side), replace(grid, west=grid.west + turn)
                shares, _ = reproject(
                    np.nan_to_num(file.read(window)[0]),
                    np.zeros_like(totals),
                    src_transform=rasterio.Affine(*file.grid.crop(window).transform),
                    src_crs=file.grid.crs,
                    dst_transform=rasterio.Affine(*moved.transform),
                    dst_crs=grid.crs,
                    resampling=Resampling.sum,
                )
                totals += shares * ((moved.x >= side.bounds[0]) & (moved.x < side.bounds[2]))
        return totals


def _sides(grid: Grid, shape: BaseGeometry) -> Iterator[tuple[BaseGeometry, int]]:
    """A shape's part on each side of where a raster's longitudes wrap, moved by whole turns."""
    middle = (grid.bounds[0] + grid.bounds[2]) / 2 if grid.crs == LONLAT else 0
    globe = shapely.box(middle - 180, -90, middle + 180, 90)
    for turn in (-360, 0, 360):
        if (side := translate(shape.convex_hull, turn) & globe).area:
            yield side, turn


def _window_of(grid: Grid, shape: BaseGeometry) -> Window:
    """The cells around a shape in degrees. They may lie beyond the grid's edge."""
    lon, lat = shapely.get_coordinates(shapely.segmentize(shape, 0.01)).T
    x, y = Transformer.from_crs(LONLAT, grid.crs, always_xy=True).transform(lon, lat)
    rows, cols = np.nan_to_num(grid.rowcol(x, y), nan=-1e9, posinf=-1e9, neginf=-1e9)
    top, left = math.floor(rows.min()), math.floor(cols.min())
    return Window(top, left, math.ceil(rows.max()) - top, math.ceil(cols.max()) - left)
