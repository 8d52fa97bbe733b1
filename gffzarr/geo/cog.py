"""Cloud-optimised GeoTIFFs, written piece by piece so that a sparse mosaic stays cheap."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import rasterio
import rasterio.shutil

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

    The file appears whole or not at all.
    """
    # A block holds every band, and HydroATLAS has 281.
    block = 512 if len(layer.bands) < 16 else 128
    levels = 1 + ((max(grid.shape) - 1) // block).bit_length()
    with TemporaryDirectory() as folder, rasterio.Env(**_OPTIONS):
        # Without these `.ovr` files, GDAL would make overviews from every pixel, mapped or not.
        paths = [Path(folder, "draft.tif" + ".ovr" * level) for level in range(levels)]
        with ExitStack() as stack:
            drafts = [
                stack.enter_context(_draft(path, grid, layer, 2**level))
                for level, path in enumerate(paths)
            ]
            drafts[0].descriptions, drafts[0].units = layer.bands, tuple(layer.units.values())
            classes = {f"class_{value}": name for value, name in layer.flags.items()}
            drafts[0].update_tags(long_name=layer.long_name, **classes, **(tags or {}))
            for window, values in pieces:
                if part := window.overlap(grid.extent):
                    _write_piece(drafts, part, values[:, *part.within(window)])
        rasterio.shutil.copy(
            paths[0],
            final := Path(folder, "final.tif"),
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
        storage.write_file(key, final)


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


def _write_piece(drafts: Sequence[Any], window: Window, values: np.ndarray) -> None:
    for level, draft in enumerate(drafts):
        place, kept = every_nth(window, values, 2**level)
        if kept.size:
            draft.write(kept, window=place.ranges)
