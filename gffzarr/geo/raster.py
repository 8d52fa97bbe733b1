"""The GeoTIFF reader, for files on disk, in a bucket or on the web.

`OpenRaster.read` holds the rule for what a file declares: its mask, nodata, scale and offset.
"""

import math
from collections.abc import Collection, Generator, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import PurePosixPath
from typing import Any

import numpy as np
import rasterio
from pyproj import Transformer
from rasterio.enums import MaskFlags
from rasterio.errors import RasterioError

from gffzarr.errors import InputError, MissingObject, Refused, one_line
from gffzarr.geo.opener import Opener, RemoteFile, StoredFile
from gffzarr.grid import LONLAT, Grid, Window
from gffzarr.io import Storage

# Blocks are read once, so GDAL's cache (5% of the machine's memory) would only hold dead ones.
_REMOTE_OPTIONS = {"GDAL_DISABLE_READDIR_ON_OPEN": "EMPTY_DIR", "GDAL_CACHEMAX": 64 * 2**20}
# On disk, GDAL also asks by name for a `.msk` or `.aux.xml`, which may hold a mask or the nodata.
_LOCAL_OPTIONS = _REMOTE_OPTIONS | {"GDAL_DISABLE_READDIR_ON_OPEN": "TRUE"}
_FLOAT32_MAX = float(np.finfo(np.float32).max)


def crs_name(crs: Any) -> str:
    """Name a rasterio CRS as "EPSG:n" where there is such a code, and in WKT otherwise."""
    code = crs.to_epsg()
    return f"EPSG:{code}" if code else crs.to_wkt()


def grid_of(dataset: Any) -> Grid:
    return Grid.from_transform(crs_name(dataset.crs), dataset.transform, dataset.shape)


def lonlat_box(crs: str, bounds: Sequence[float]) -> tuple[float, float, float, float]:
    """West, south, east and north in degrees; east may pass 180."""
    (left, right), (bottom, top) = sorted(bounds[::2]), sorted(bounds[1::2])
    project = Transformer.from_crs(crs, LONLAT, always_xy=True)
    west, south, east, north = project.transform_bounds(left, bottom, right, top)
    return west, south, east + 360 * (east < west), north


@dataclass(frozen=True)
class Raster:
    """A georeferenced GeoTIFF: `key` in a storage, or `place` itself if there is no key.

    `bands` are the ones to read, counted from 1; by default, all.
    """

    place: Storage | RemoteFile
    key: str = ""
    bands: Sequence[int] | None = None

    def __str__(self) -> str:
        return PurePosixPath(self.key).name or str(self.place)

    @contextmanager
    def open(self) -> Iterator["OpenRaster"]:
        place, opener = self.place, None
        with ExitStack() as stack:
            with self.faults():
                if isinstance(place, Storage) and place.local:
                    stack.enter_context(rasterio.Env(**_LOCAL_OPTIONS))
                    file = stack.enter_context(rasterio.open(place.path(self.key), driver="GTiff"))
                else:
                    remote = StoredFile(place, self.key) if isinstance(place, Storage) else place
                    opener = Opener(stack.enter_context(remote.pieces()))
                    stack.enter_context(rasterio.Env(**_REMOTE_OPTIONS))
                    file = stack.enter_context(opener.dataset())
                if not file.crs or file.transform.is_degenerate:
                    raise InputError("it has no CRS. Give a georeferenced GeoTIFF.")
            yield OpenRaster(self, file, opener)

    def fault(self, cause: str) -> InputError:
        """An error that names the file."""
        return InputError(f"{self}: {cause}")

    @contextmanager
    def faults(self) -> Iterator[None]:
        """Raise what goes wrong inside with the file's name."""
        try:
            yield
        except MissingObject as error:
            raise InputError(f"{error} Check the path.") from None
        except Refused:
            raise
        except (RasterioError, InputError, OSError) as error:
            cause = error.__cause__ if isinstance(error, RasterioError) else None
            raise self.fault(one_line(cause or error)) from None

    @cached_property
    def grid(self) -> Grid:
        with self.open() as file:
            return file.grid

    def reaches(self, grid: Grid) -> bool:
        """Whether the boxes in degrees around the raster and around `grid` meet."""
        with self.open() as file:
            ours = lonlat_box(file.dataset.crs.to_wkt(), file.dataset.bounds)
        west, south, east, north = lonlat_box(grid.crs, grid.bounds)
        turn = 360 * round((west + east - ours[0] - ours[2]) / 720)
        return (
            ours[0] + turn < east and west < ours[2] + turn and ours[1] < north and south < ours[3]
        )

    def stream(
        self,
        grid: Grid,
        windows: Sequence[Window],
        fill: float = math.nan,
        classes: Collection[float] = (),
        snap: bool = False,
    ) -> Generator[np.ndarray, None, None]:
        """Read windows of a grid that shares the file's pixels, as `OpenRaster.read` does.

        With `snap`, a file that is a fraction of a pixel off the grid moves to the nearest pixel.
        """
        with self.open() as file:
            own = file.grid
            with self.faults():
                place = grid.locate(own, snap)
            for window in windows:
                yield file.read(window.shifted(-place.row, -place.col), fill, classes)


class OpenRaster:
    """An open GeoTIFF. `dataset` is rasterio's, for metadata; pixels come only from `read`."""

    def __init__(self, raster: Raster, dataset: Any, opener: Opener | None) -> None:
        self.raster, self.dataset, self._opener = raster, dataset, opener
        self.bands = list(raster.bands or dataset.indexes)
        self.extent = Window(0, 0, *dataset.shape)
        with self._reading(None):
            flags, scaling = (
                dataset.mask_flag_enums,
                zip(dataset.scales, dataset.offsets, strict=True),
            )
            self._nodata = dataset.nodata
        self._masked = {b for b, found in enumerate(flags, 1) if MaskFlags.per_dataset in found}
        self._scaling = {b: pair for b, pair in enumerate(scaling, 1) if pair != (1, 0)}

    @cached_property
    def grid(self) -> Grid:
        with self.raster.faults():
            return grid_of(self.dataset)

    def read(
        self, window: Window, fill: float = math.nan, classes: Collection[float] = ()
    ) -> np.ndarray:
        """Read a window as [band, y, x], with the file's scale and offset applied.

        `fill` stands where a pixel is masked, nodata, NaN or beyond the file's edge. A NaN `fill`
        gives float32, and any other the file's own type if that can hold it. A nodata that is one
        of `classes` is read as that class, since maps often declare their dry class as nodata.
        """
        values = np.empty((len(self.bands), window.height, window.width), self._dtype(fill))
        inside = window.overlap(self.extent)
        if inside != window:
            values[...] = fill
        if inside is not None:
            self._read_into(values[:, *inside.within(window)], inside, fill, classes)
        return values

    def sample(self, side: int) -> np.ndarray:
        """Read the whole file thinned to at most `side` pixels each way, as float32."""
        shape = (len(self.bands), *(min(length, side) for length in self.dataset.shape))
        values = np.empty(shape, np.float32)
        self._read_into(values, self.extent, math.nan, ())
        return values

    def stored_blocks(self) -> list[Window]:
        """The parts that may hold values. The blocks that a sparse file leaves out are nodata."""
        if self._nodata is None:
            return [self.extent]
        with self._reading(None):
            return [
                Window(block.row_off, block.col_off, block.height, block.width)
                for (row, col), block in self.dataset.block_windows(1)
                if any(
                    self.dataset.get_tag_item(f"BLOCK_OFFSET_{col}_{row}", "TIFF", band)
                    for band in self.bands
                )
            ]

    def _dtype(self, fill: float) -> np.dtype:
        if math.isnan(fill) or self._scaling:
            return np.dtype(np.float32)
        return np.promote_types(self.dataset.dtypes[0], np.min_scalar_type(fill))

    def _read_into(
        self, values: np.ndarray, window: Window, fill: float, classes: Collection[float]
    ) -> None:
        """A file that declares nothing but a nodata of `fill` costs no pass over its values."""
        nodata = self._nodata
        replaced = not (nodata is None or math.isnan(nodata) or nodata in classes)
        with self._reading(window):
            self.dataset.read(indexes=self.bands, window=window.ranges, out=values)
            for plane, band in zip(values, self.bands, strict=True):
                missing = []
                if band in self._masked:
                    mask = self.dataset.read_masks(
                        band, window=window.ranges, out_shape=plane.shape
                    )
                    missing.append(mask == 0)
                if replaced and (nodata != fill or band in self._scaling):
                    missing.append(_is_nodata(plane, nodata))
                if plane.dtype.kind == "f" and not math.isnan(fill):
                    missing.append(np.isnan(plane))
                if band in self._scaling:
                    scale, offset = self._scaling[band]
                    plane[...] = plane * scale + offset
                for pixels in missing:
                    plane[pixels] = fill

    @contextmanager
    def _reading(self, window: Window | None) -> Iterator[None]:
        with self.raster.faults():
            if self._opener is None:
                yield
            else:
                with self._opener.reading(self.dataset, window):
                    yield


def _is_nodata(values: np.ndarray, nodata: float) -> np.ndarray:
    """A nodata beyond float32's range is read as float32's limit, or as an infinity."""
    if values.dtype == np.float32 and abs(nodata) >= _FLOAT32_MAX:
        return values >= _FLOAT32_MAX if nodata > 0 else values <= -_FLOAT32_MAX
    return values == nodata
