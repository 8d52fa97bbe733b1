"""GeoTIFFs on disk or in a bucket, read block by block on another grid's lattice."""

from collections.abc import Generator, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import PurePosixPath
from typing import Any

import numpy as np
import rasterio
from rasterio.errors import RasterioError

from gffzarr.errors import InputError, one_line
from gffzarr.geo.opener import PIECE_BYTES, open_pieces
from gffzarr.grid import Grid, Window
from gffzarr.io import Bytes, Range, Storage, fetch

# Blocks are read once, so GDAL's cache (5% of the machine's memory) would only hold dead ones.
GDAL_OPTIONS = {"GDAL_DISABLE_READDIR_ON_OPEN": "EMPTY_DIR", "GDAL_CACHEMAX": 64 * 2**20}
# On disk, GDAL also asks by name for a `.msk` or `.aux.xml`, which may hold a mask or the nodata.
_LOCAL_OPTIONS = GDAL_OPTIONS | {"GDAL_DISABLE_READDIR_ON_OPEN": "TRUE"}


def crs_name(crs: Any) -> str:
    """ "EPSG:n" where there is such a code, and WKT otherwise."""
    if not crs:
        raise InputError("it has no CRS")
    code = crs.to_epsg()
    return f"EPSG:{code}" if code else crs.to_wkt()


def grid_of(dataset: Any) -> Grid:
    return Grid.from_transform(crs_name(dataset.crs), dataset.transform, dataset.shape)


@contextmanager
def open_geotiff(storage: Storage, key: str) -> Iterator[Any]:
    """The rasterio dataset."""
    with (
        rasterio.Env(**(_LOCAL_OPTIONS if storage.local else GDAL_OPTIONS)),
        rasterio.open(storage.path(key), driver="GTiff")
        if storage.local
        else _open_remote(storage, key) as file,
    ):
        yield file


def _open_remote(storage: Storage, key: str) -> AbstractContextManager[Any]:
    # First, since `size` is not retried, and reports any failure on the web as an absence.
    fetch(storage, [Range(key, 0, 1)])
    try:
        size = int(storage.fs.size(storage.path(key)))
    except (OSError, TypeError):
        raise InputError("its server does not give its size. Download it first.") from None

    @lru_cache(32)
    def piece(start: int) -> Bytes:
        return fetch(storage, [Range(key, start, min(start + PIECE_BYTES, size))])[0]

    return open_pieces(size, piece)


@dataclass(frozen=True)
class GeoTiff:
    storage: Storage
    key: str

    @property
    def name(self) -> str:
        return PurePosixPath(self.key).name

    @contextmanager
    def open(self) -> Iterator[Any]:
        """The rasterio dataset. Any fault met inside is raised with the file's name."""
        try:
            with open_geotiff(self.storage, self.key) as file:
                yield file
        except (RasterioError, InputError) as error:
            cause = error.__cause__ if isinstance(error, RasterioError) else None
            raise InputError(f"{self.name}: {one_line(cause or error)}") from error

    @cached_property
    def grid(self) -> Grid:
        with self.open() as file:
            return grid_of(file)

    def read(
        self, grid: Grid, windows: Sequence[Window], fill: float | None = None
    ) -> list[np.ndarray]:
        return list(self.stream(grid, windows, fill))

    def stream(
        self, grid: Grid, windows: Sequence[Window], fill: float | None = None
    ) -> Generator[np.ndarray, None, None]:
        """Windows of `grid`, each [band, y, x] in the file's own type.

        `fill`, by default the file's nodata, is put where the file does not reach. A NaN `fill`
        gives float32, with NaN for the file's nodata too.
        """
        with self.open() as file:
            place, nodata = grid.locate(grid_of(file)), file.nodata
            to_nan = fill is not None and np.isnan(fill)
            fill = (nodata or 0) if fill is None else fill
            dtype = "float32" if to_nan else file.dtypes[0]
            if not to_nan and np.dtype(dtype).kind in "iu" and fill > np.iinfo(dtype).max:
                dtype = "int16"
            for window in windows:
                inside = window.overlap(place)
                piece = np.empty((file.count, window.height, window.width), dtype)
                if inside != window:
                    piece[...] = fill
                if inside is not None:
                    ranges = inside.shifted(-place.row, -place.col).ranges
                    file.read(window=ranges, out=piece[:, *inside.within(window)])
                if to_nan and nodata is not None and not np.isnan(nodata):
                    piece[piece == np.float32(nodata)] = np.nan
                yield piece
