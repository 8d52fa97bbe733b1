"""The release's 10 m rasters and tile lists."""

from collections.abc import Generator, Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from posixpath import basename
from tempfile import TemporaryDirectory

import numpy as np

from gffzarr.errors import InputError, one_line, some
from gffzarr.geo import Raster
from gffzarr.grid import Grid, Window
from gffzarr.io import Storage
from gffzarr.schema import FLOOD, LAYERS, TILE, UNLABELLED
from gffzarr.store import round_mantissa

COMPACT_BITS = 10
KURO_SIWO_INVALID = 3
MAX_TILES = 1_000_000


@dataclass(frozen=True)
class FineFile:
    """A `FineSource` that reads only the blocks under the windows asked for."""

    file: Raster
    layer: str
    compact: bool = False
    snap: bool = False

    def __call__(self, grid: Grid, windows: Sequence[Window]) -> Generator[np.ndarray, None, None]:
        layer = LAYERS[self.layer]
        with closing(self.file.stream(grid, windows, layer.fill, layer.flags, self.snap)) as stream:
            for values in stream:
                if len(values) != len(layer.bands):
                    raise self.file.fault(f"it has {len(values)} bands, not {len(layer.bands)}")
                if layer.flags:
                    yield self._classes(values)
                else:
                    yield round_mantissa(values, COMPACT_BITS) if self.compact else values

    def _classes(self, values: np.ndarray) -> np.ndarray:
        with np.errstate(invalid="ignore"):
            classes = values.astype(np.uint8, copy=False)
        if classes is values and (self.layer != "floodmap" or classes.max() <= FLOOD):
            return classes
        wrong = classes != values
        if self.layer == "floodmap":
            wrong |= (classes > KURO_SIWO_INVALID) & (classes != UNLABELLED)
            classes[classes == KURO_SIWO_INVALID] = UNLABELLED
        if wrong.any():
            raise self.file.fault(
                f"it holds {some(np.unique(values[wrong]), 3)}, which is no class"
            )
        return classes


def read_tile_list(storage: Storage, key: str, grid: Grid) -> np.ndarray:
    """The first row and column on `grid` of each box in a GeoPackage, in the file's order."""
    import pyogrio
    import shapely
    from pyproj import Transformer

    try:
        with TemporaryDirectory() as folder:
            copy = Path(folder, basename(key))
            copy.write_bytes(storage.read(key))
            about, _, geometry, _ = pyogrio.raw.read(copy, columns=[])
        west, south, east, north = shapely.bounds(shapely.from_wkb(geometry)).reshape(-1, 4).T
        if len(west) > MAX_TILES:
            raise ValueError(f"it lists {len(west):,} tiles, and the limit is {MAX_TILES:,}")
        if about["crs"] not in (None, grid.crs):
            move = Transformer.from_crs(about["crs"], grid.crs, always_xy=True).transform
            (west, north), (east, south) = move(west, north), move(east, south)
        first, last = np.stack(grid.rowcol(west, north), 1), np.stack(grid.rowcol(east, south), 1)
        if len(odd := np.flatnonzero(~(np.abs(last - first - TILE) < 1).all(axis=1))):
            rows, cols = (last - first)[odd[0]]
            raise ValueError(
                f"tile {odd[0]} is {rows:.0f} × {cols:.0f} pixels, not {TILE} × {TILE}"
            )
        if len(off := np.flatnonzero(((last <= 0) | (first >= grid.shape)).any(axis=1))):
            raise ValueError(f"tile {some(off, 3)} lies outside the label raster")
    except (RuntimeError, TypeError, ValueError) as error:
        cause = one_line(error).replace(str(copy), "It").partition("; It might help")[0]
        raise InputError(f"{basename(key)}: {cause}") from error
    return np.round(first).astype(np.int64)
