"""Cloud-optimised GeoTIFFs, written piece by piece so that a sparse mosaic stays cheap."""

import zlib
from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory, gettempdir
from typing import Any

import numpy as np
import rasterio
import rasterio.shutil
from PIL import ImageColor
from rasterio._err import CPLE_BaseError
from rasterio.errors import RasterioError

from gffzarr.errors import StoreError, one_line
from gffzarr.grid import Grid, Window, every_nth
from gffzarr.io import Storage
from gffzarr.schema import TILE, Layer

_OPTIONS = {"GDAL_CACHEMAX": 128 * 2**20, "GDAL_DISABLE_READDIR_ON_OPEN": "FALSE"}


def write_cog(
    storage: Storage,
    key: str,
    grid: Grid,
    layer: Layer,
    pieces: Iterable[tuple[Window, np.ndarray]],
    tags: Mapping[str, Any] | None = None,
) -> None:
    """`pieces` are [band, y, x] and may pass the grid's edge; elsewhere is the layer's fill.

    They must not overlap. Classes get the layer's colours. The file appears whole or not at all:
    GDAL does not report every write that fails, so the file is read back and compared with the
    pieces before it is published.
    """
    with TemporaryDirectory() as folder, rasterio.Env(**_OPTIONS):
        path = Path(folder, "final.tif")
        try:
            whole = _holds(path, layer, _write(path, grid, layer, pieces, tags or {}))
            cause = "it does not read back as written"
        except (RasterioError, CPLE_BaseError) as error:
            whole, cause = False, one_line(error.__cause__ or error)
        if not whole:
            raise StoreError(
                f"Cannot write {key}: the temporary folder {gettempdir()} seems to be full "
                f"({cause}). Free some space there, or set TMPDIR to a larger disk."
            )
        storage.write_file(key, path)


def _write(
    path: Path,
    grid: Grid,
    layer: Layer,
    pieces: Iterable[tuple[Window, np.ndarray]],
    tags: Mapping[str, Any],
) -> list[dict[Window, int]]:
    """Write the COG by way of drafts beside it. Returns each level's checksums by window."""
    # A block holds every band, and HydroATLAS has 281.
    block = 512 if len(layer.bands) < 16 else 128
    levels = 1 + ((max(grid.shape) - 1) // block).bit_length()
    checksums: list[dict[Window, int]] = [{} for _ in range(levels)]
    # Without these `.ovr` files, GDAL would make overviews from every pixel, mapped or not.
    paths = [path.with_name("draft.tif" + ".ovr" * level) for level in range(levels)]
    with ExitStack() as stack:
        drafts = [
            stack.enter_context(_draft(draft, grid, layer, 2**level))
            for level, draft in enumerate(paths)
        ]
        drafts[0].descriptions, drafts[0].units = layer.bands, tuple(layer.units.values())
        classes = {f"class_{value}": name for value, name in layer.flags.items()}
        drafts[0].update_tags(long_name=layer.long_name, **classes, **tags)
        if layer.colours:
            table = {value: ImageColor.getrgb(code) for value, code in layer.colours.items()}
            drafts[0].write_colormap(1, table)
        for window, values in pieces:
            if not (part := window.overlap(grid.extent)):
                continue
            inside = values[:, *part.within(window)].astype(layer.dtype, copy=False)
            for level, draft in enumerate(drafts):
                place, kept = every_nth(part, inside, 2**level)
                if kept.size:
                    draft.write(kept, window=place.ranges)
                    checksums[level][place] = _checksum(kept)
    rasterio.shutil.copy(
        paths[0],
        path,
        driver="COG",
        overviews="force_use_existing",
        compress="deflate",
        level=1,
        blocksize=block,
        predictor="no" if layer.flags else "yes",
        num_threads="all_cpus",
        sparse_ok=True,
        bigtiff="if_safer",
    )
    return checksums


def _holds(path: Path, layer: Layer, checksums: Sequence[Mapping[Window, int]]) -> bool:
    """Whether the file has its tags, and the values that were written at every level."""
    with rasterio.open(path) as file:
        if file.descriptions != layer.bands or len(file.overviews(1)) != len(checksums) - 1:
            return False
    for level, expected in enumerate(checksums):
        with rasterio.open(path, overview_level=level - 1 if level else None) as file:
            if any(_checksum(file.read(window=w.ranges)) != crc for w, crc in expected.items()):
                return False
    return True


def _checksum(values: np.ndarray) -> int:
    if values.dtype.kind == "f":
        # A block of nothing but NaN is left out, and reads back as one particular NaN.
        values = np.where(np.isnan(values), np.nan, values)
    return zlib.crc32(np.ascontiguousarray(values).data)


def _draft(path: Path, grid: Grid, layer: Layer, step: int) -> Any:
    return rasterio.open(
        path,
        "w",
        driver="GTiff",
        height=-(-grid.height // step),
        width=-(-grid.width // step),
        count=len(layer.bands),
        dtype=layer.dtype,
        nodata=layer.fill,
        crs=grid.crs,
        transform=rasterio.Affine(*grid.transform),
        tiled=True,
        blockxsize=TILE,
        blockysize=TILE,
        interleave="band",
        sparse_ok=True,
        bigtiff="yes",
    )
