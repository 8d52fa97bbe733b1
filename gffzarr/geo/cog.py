"""Cloud-optimised GeoTIFFs, written piece by piece so that a sparse mosaic stays cheap.

GDAL supplies the georeferencing and metadata, but does not write the file. Its writer visits every
pixel of the grid, mapped or not, and does not report every write that fails on a full disk.
"""

import errno
import os
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory, gettempdir
from typing import IO, Any

import numpy as np
import rasterio
from PIL import ImageColor

from gffzarr.errors import StoreError
from gffzarr.geo import tiff
from gffzarr.grid import Grid, Window, every_nth
from gffzarr.io import Storage
from gffzarr.schema import TILE, Layer

_DISK_FULL = errno.ENOSPC, errno.EDQUOT, errno.EFBIG
# Blocks that are compressed side by side.
_BATCH = 8
# A plain TIFF ends at 4 GB, which blocks of this many bytes cannot reach however they compress.
_BIGTIFF_BYTES = 3 * 2**30


def write_cog(
    storage: Storage,
    key: str,
    grid: Grid,
    layer: Layer,
    pieces: Iterable[tuple[Window, np.ndarray]],
    tags: Mapping[str, Any] | None = None,
) -> None:
    """Write a layer as a Cloud Optimized GeoTIFF.

    `pieces` are [band, y, x] and may pass the grid's edge; elsewhere is the layer's fill.
    They must not overlap. Classes get the layer's colours. The file appears whole or not at all.
    """
    with TemporaryDirectory() as folder:
        path = Path(folder, "final.tif")
        try:
            with Path(folder, "draft").open("w+b") as scratch, path.open("wb") as file:
                draft = _Draft(scratch, grid, layer)
                for window, values in pieces:
                    draft.add(window, values)
                _write(file, draft, _describe(grid, layer, tags or {}))
        except OSError as error:
            if error.errno not in _DISK_FULL:
                raise
            raise StoreError(
                f"Cannot write {key}: the temporary folder {gettempdir()} seems to be full "
                f"({error.strerror}). Free some space there, or set TMPDIR to a larger disk."
            ) from None
        storage.write_file(key, path)


class _Draft:
    """The pieces of the image and of each overview, kept in a file and listed by block."""

    def __init__(self, file: IO[bytes], grid: Grid, layer: Layer) -> None:
        self.file, self.extent, self.fill = file, grid.extent, layer.fill
        self.dtype, self.bands = np.dtype(layer.dtype).newbyteorder("<"), len(layer.bands)
        # A block holds every band, and HydroATLAS has 281.
        self.side = 2 * TILE if self.bands < 16 else TILE // 2
        steps = [2**n for n in range(1 + ((max(grid.shape) - 1) // self.side).bit_length())]
        self.shapes = [(-(-grid.height // step), -(-grid.width // step)) for step in steps]
        self.levels: list[dict[Window, list[tuple[Window, int]]]]
        self.levels = [defaultdict(list) for _ in steps]

    def add(self, window: Window, values: np.ndarray) -> None:
        if not (place := window.overlap(self.extent)):
            return
        values = values[:, *place.within(window)]
        for blocks in self.levels:
            for block in place.blocks(self.side):
                part = block.overlap(place) or block
                blocks[block].append((part, self.file.tell()))
                kept = np.ascontiguousarray(values[:, *part.within(place)], self.dtype)
                self.file.write(kept.data)
            place, values = every_nth(place, values, 2)
            if not values.size:
                break

    def batches(self, level: int) -> Iterator[dict[Window, np.ndarray]]:
        """The blocks that hold more than fill, each [y, x, band], by row and then column."""
        blocks = sorted(self.levels[level])
        for start in range(0, len(blocks), _BATCH):
            batch = {block: self._read(level, block) for block in blocks[start : start + _BATCH]}
            yield {block: values for block, values in batch.items() if not self._blank(values)}

    def _read(self, level: int, block: Window) -> np.ndarray:
        values = np.full((self.side, self.side, self.bands), self.fill, self.dtype)
        for part, offset in self.levels[level][block]:
            self.file.seek(offset)
            data = self.file.read(self.bands * part.height * part.width * self.dtype.itemsize)
            planes = np.frombuffer(data, self.dtype).reshape(self.bands, part.height, part.width)
            for band, plane in enumerate(planes):
                values[*part.within(block), band] = plane
        return values

    def _blank(self, values: np.ndarray) -> bool:
        return bool((np.isnan(values) if np.isnan(self.fill) else values == self.fill).all())


def _write(file: IO[bytes], draft: _Draft, tags: Mapping[int, tiff.Tag]) -> None:
    """Write the blocks, smallest overview first, and then the header in the room left for it."""
    side = draft.side
    images = [
        tiff.Image(shape, *np.zeros((2, *(-(-length // side) for length in shape)), np.int64))
        for shape in draft.shapes
    ]
    raw_bytes = sum(map(len, draft.levels)) * side**2 * draft.bands * draft.dtype.itemsize
    form = side, draft.dtype.kind == "f", raw_bytes > _BIGTIFF_BYTES
    file.seek(len(tiff.header(tags, images, *form)))
    with ThreadPoolExecutor(min(os.cpu_count() or 1, _BATCH)) as pool:
        for level, image in reversed(list(enumerate(images))):
            for batch in draft.batches(level):
                encoded = pool.map(tiff.encode_block, batch.values())
                for block, data in zip(batch, encoded, strict=True):
                    place = block.row // side, block.col // side
                    image.offsets[place] = file.tell() + tiff.FRAME_BYTES
                    image.sizes[place] = len(data) - 2 * tiff.FRAME_BYTES
                    file.write(data)
    file.seek(0)
    file.write(tiff.header(tags, images, *form))


def _describe(grid: Grid, layer: Layer, tags: Mapping[str, Any]) -> dict[int, tiff.Tag]:
    """The TIFF tags that GDAL writes for the grid's first pixel."""
    with rasterio.MemoryFile() as memory:
        with memory.open(
            driver="GTiff",
            height=1,
            width=1,
            count=len(layer.bands),
            dtype=layer.dtype,
            nodata=layer.fill,
            crs=grid.crs,
            transform=rasterio.Affine(*grid.transform),
            interleave="pixel",
            endianness="little",
        ) as file:
            file.descriptions, file.units = layer.bands, tuple(layer.units.values())
            classes = {f"class_{value}": name for value, name in layer.flags.items()}
            file.update_tags(long_name=layer.long_name, **classes, **tags)
            if layer.colours:
                table = {value: ImageColor.getrgb(code) for value, code in layer.colours.items()}
                file.write_colormap(1, table)
        return tiff.read_tags(memory.read())
