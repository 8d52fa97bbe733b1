"""Any georeferenced rasters read onto any grid, a window at a time.

    dem = Warped([Raster(url) for url in urls])                      # a `FineSource`
    cover = Warped([Raster(path)], "nearest", dtype="uint8", fill=0)
    for values in dem(grid, windows): ...                            # each [band, y, x]

A pixel's value does not depend on the window that it is read in, as it does with GDAL's warper,
so tiles, halos and shards agree bit for bit. Values are sampled at pixel centres, not averaged.
"""

import math
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any, Literal

import cv2
import numpy as np
from pyproj import Transformer
from rasterio.enums import MaskFlags
from rasterio.errors import RasterioError

from gffzarr.errors import InputError, one_line
from gffzarr.geo.geotiff import grid_of, open_geotiff
from gffzarr.geo.positions import EXACT_SIDE, KNOT, Positions
from gffzarr.grid import LONLAT, Grid, Window
from gffzarr.io import Location, MissingObject, Storage


class Raster:
    """A GeoTIFF at a path or URL, and the bands to take from it, counted from 1 (default: all)."""

    def __init__(
        self,
        location: Location,
        storage_options: Mapping[str, Any] | None = None,
        bands: Sequence[int] | None = None,
    ) -> None:
        self.storage, self.bands = Storage(location, storage_options), bands

    def __str__(self) -> str:
        return str(self.storage)

    @contextmanager
    def open(self) -> Iterator[Any]:
        """The rasterio dataset."""
        with ExitStack() as stack:
            with self.faults():
                file = stack.enter_context(open_geotiff(self.storage, ""))
                if not file.crs or file.transform.is_degenerate:
                    raise InputError("it has no CRS. Give a georeferenced GeoTIFF.")
            yield file

    @contextmanager
    def faults(self) -> Iterator[None]:
        """Raise what goes wrong inside with the file's name."""
        try:
            yield
        except MissingObject as error:
            raise InputError(f"{error} Check the path.") from None
        except (RasterioError, InputError, OSError) as error:
            cause = error.__cause__ if isinstance(error, RasterioError) else None
            raise InputError(f"{self}: {one_line(cause or error)}") from None

    def grid(self) -> Grid:
        with self.open() as file, self.faults():
            return grid_of(file)

    def reaches(self, grid: Grid) -> bool:
        """Whether the boxes in degrees around the raster and around `grid` meet."""
        with self.open() as file:
            ours = lonlat_box(file.crs.to_wkt(), file.bounds)
        west, south, east, north = lonlat_box(grid.crs, grid.bounds)
        turn = 360 * round((west + east - ours[0] - ours[2]) / 720)
        return (
            ours[0] + turn < east and west < ours[2] + turn and ours[1] < north and south < ours[3]
        )


def lonlat_box(crs: str, bounds: Sequence[float]) -> tuple[float, float, float, float]:
    """West, south, east and north in degrees; east may pass 180."""
    (left, right), (bottom, top) = sorted(bounds[::2]), sorted(bounds[1::2])
    project = Transformer.from_crs(crs, LONLAT, always_xy=True)
    west, south, east, north = project.transform_bounds(left, bottom, right, top)
    return west, south, east + 360 * (east < west), north


def read_values(file: Any, bands: Sequence[int] | None, window: Window, **options: Any) -> Any:
    """float32 [band, y, x], with the file's scale and offset applied and NaN for its nodata."""
    bands = list(bands or file.indexes)
    values = file.read(bands, window=window.ranges, out_dtype="float32", **options)
    for plane, band in zip(values, bands, strict=True):
        if MaskFlags.per_dataset in file.mask_flag_enums[band - 1]:
            plane[file.read_masks(band, window=window.ranges, out_shape=plane.shape) == 0] = np.nan
        if file.nodata is not None and not math.isnan(file.nodata):
            limit = float(np.finfo(np.float32).max)
            plane[plane == min(max(file.nodata, -limit), limit)] = np.nan
        if (file.scales[band - 1], file.offsets[band - 1]) != (1, 0):
            plane[...] = plane * file.scales[band - 1] + file.offsets[band - 1]
    values[np.isinf(values)] = np.nan
    return values


@dataclass(frozen=True)
class Warped:
    """A mosaic of rasters with the same bands; where they overlap, the first with a value wins.

    `fill` stands wherever none has one. `prepare` changes source values (float32, NaN for nodata)
    before they are resampled, such as from dB to linear; it must pickle to run on a cluster.
    """

    rasters: Sequence[Raster]
    resampling: Literal["bilinear", "nearest"] = "bilinear"
    dtype: str = "float32"
    fill: float = math.nan
    prepare: Callable[[np.ndarray], np.ndarray] | None = None

    def __call__(self, grid: Grid, windows: Sequence[Window]) -> Generator[np.ndarray, None, None]:
        with ExitStack() as stack:
            views = [_View(self, r, stack.enter_context(r.open()), grid) for r in self.rasters]
            for window in windows:
                yield self._mosaic(views, window).astype(self.dtype, copy=False)

    def _mosaic(self, views: Sequence["_View"], window: Window) -> np.ndarray:
        if len(views) == 1 and (values := views[0].as_stored(window)) is not None:
            if not math.isnan(self.fill):
                values[np.isnan(values)] = self.fill
            return values
        shape = (views[0].band_count if views else 1, window.height, window.width)
        total = weight = None
        for part, values, share in (piece for view in views for piece in view.pieces(window)):
            if total is None or weight is None:
                if share is None and part == window:
                    return values
                total, weight = np.zeros((2, *shape), np.float32)
            sums, weights = total[:, *part.within(window)], weight[:, *part.within(window)]
            wanting = weights < 0.999
            np.add(sums, values, out=sums, where=wanting)
            np.add(weights, 1 if share is None else share, out=weights, where=wanting)
        values = np.full(shape, self.fill, np.float32)
        if total is not None and weight is not None:
            # Adjacent files share the weight along their border, so it leaves no seam.
            np.divide(total, weight, out=values, where=weight >= 0.5)
        return values


class _View:
    """One open raster, seen from a grid."""

    def __init__(self, warped: Warped, raster: Raster, file: Any, grid: Grid) -> None:
        self.warped, self.raster, self.file = warped, raster, file
        self.band_count = len(raster.bands or file.indexes)
        self.extent = Window(0, 0, *file.shape)
        try:
            self.place: Window | None = grid.locate(grid_of(file))
        except InputError:
            self.place = None
            self.positions = Positions(grid, file)

    def as_stored(self, window: Window) -> np.ndarray | None:
        """The values, with NaN for nodata, of a window that is made of the raster's own pixels."""
        if self.place is None or window.overlap(self.place) != window:
            return None
        return self._values(window.shifted(-self.place.row, -self.place.col))

    def _values(self, source: Window) -> np.ndarray:
        with self.raster.faults():
            values = read_values(self.file, self.raster.bands, source)
        return self.warped.prepare(values) if self.warped.prepare else values

    def _read(self, source: Window, whole: bool = True) -> tuple[np.ndarray, np.ndarray | None]:
        """Values with 0 for nodata, and 1 where there is a value; None if `whole` and all are."""
        values = self._values(source)
        absent = np.isnan(values)
        if whole and not absent.any():
            return values, None
        values[absent] = 0
        return values, (~absent).astype(np.float32)

    def pieces(self, window: Window) -> Iterator[tuple[Window, np.ndarray, np.ndarray | None]]:
        """Parts of a window, with weighted values and their weights, or None for all 1."""
        if self.place is not None:
            if part := window.overlap(self.place):
                yield part, *self._read(part.shifted(-self.place.row, -self.place.col))
            return
        knots = self.positions.knots(window)
        if not np.isfinite(knots).all():
            return
        first = np.floor(knots.min(axis=(1, 2))).astype(int) - 1
        last = np.ceil(knots.max(axis=(1, 2))).astype(int) + 2
        wanted = Window(*first.tolist(), *(last - first).tolist())
        source = wanted.overlap(self.extent)
        if source is None:
            return
        if max(wanted[2:]) > EXACT_SIDE and max(window[2:]) > KNOT:
            for block in window.blocks(max(max(window[2:]) // 2, KNOT)):
                yield from self.pieces(block.overlap(window) or block)
            return
        nearest = self.warped.resampling == "nearest"
        rows, cols = self.positions.maps(window, knots, source, nearest)
        method = cv2.INTER_NEAREST if nearest else cv2.INTER_LINEAR

        def resampled(planes: np.ndarray) -> np.ndarray:
            out = np.empty((len(planes), *rows.shape), np.float32)
            for plane, target in zip(planes, out, strict=True):
                cv2.remap(plane, cols, rows, method, target)
            return out

        values, share = self._read(source, whole=source == wanted)
        yield window, resampled(values), None if share is None else resampled(share)
