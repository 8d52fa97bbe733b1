"""What `postprocess` reads: classes or logits, in a GeoTIFF, a Zarr group or a store's ROI."""

import re
import warnings
from collections.abc import Generator, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import xarray as xr

from gffzarr.errors import InputError, check_known, one_line, some
from gffzarr.geo import Raster
from gffzarr.grid import Grid, Window
from gffzarr.io import Storage, zarr_store
from gffzarr.labels.cleaning import CLASSES, as_classes, most_likely
from gffzarr.labels.lazy import blend_grids, grid_of, nodata_of
from gffzarr.labels.mosaic import check_size
from gffzarr.schema import TILE, UNLABELLED
from gffzarr.store import CubeReader, FineSource, Snapshot, index

# Bands of logits: three classes, or those of each of the four half-offset grids in turn.
_LOGIT_BANDS = (3, 12)
# A window of logits is read and reduced in squares of this side, to bound memory.
_LOGIT_BLOCK = 4 * TILE
_PROVENANCE = re.compile(r"labelling|mapper|\w+_scenes?|threshold_db|\w+_weights_sha256")


@dataclass(frozen=True)
class LabelInput:
    """A map of classes to clean.

    `classes` are unmapped outside `tiles`. `worldcover` is the ROI's own, if it has one.
    """

    grid: Grid
    classes: FineSource
    tiles: Sequence[Window]
    attributes: Mapping[str, Any]
    name: str = "floodmap"
    worldcover: FineSource | None = None


def is_geotiff(storage: Storage) -> bool:
    return str(storage).lower().endswith((".tif", ".tiff"))


def open_source(storage: Storage, roi: str | None, variable: str | None) -> LabelInput:
    if roi is not None:
        return _open_roi(Snapshot(storage).reader(roi))
    if is_geotiff(storage):
        return _open_geotiff(Raster(storage))
    if storage.exists(index.COMMIT):
        rois = some(Snapshot(storage).roi_table.index, 3)
        raise InputError(f"{storage} is a store. Choose an ROI with `roi=`: {rois}.")
    return _open_zarr(storage, variable)


def _tiles(windows: Iterable[Window], grid: Grid) -> list[Window]:
    parts = (window.overlap(grid.extent) for window in windows)
    return sorted({tile for part in parts if part for tile in part.blocks()})


def _provenance(attributes: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in attributes.items() if _PROVENANCE.fullmatch(key)}


def _check_nodata(name: object, nodata: Any) -> None:
    if nodata in CLASSES:
        raise InputError(
            f"{name} has nodata {nodata:g}, which is also a class, so it is ambiguous which pixels "
            "are unmapped. Unset its nodata, or make that 255."
        )


def _is_unmapped(fill: Any, nodata: Any) -> bool:
    return fill is not None and bool(fill in (UNLABELLED, nodata) or np.isnan(fill))


def _from_logits(read: Any, window: Window) -> np.ndarray:
    classes = np.empty((1, window.height, window.width), np.uint8)
    for block in window.blocks(_LOGIT_BLOCK):
        part = block.overlap(window) or block
        grids = read(part).reshape(-1, len(CLASSES), part.height, part.width)
        logits = blend_grids(grids, part) if len(grids) > 1 else grids[0]
        classes[0, *part.within(window)] = most_likely(logits)
    return classes


def _open_roi(cube: CubeReader) -> LabelInput:
    attributes = _provenance(cube.record("floodmap").attributes) | {"roi": cube.roi.id}
    classes, cover = (partial(_read_roi, cube, name) for name in ("floodmap", "worldcover"))
    tiles = cube.stored_blocks("floodmap")
    own = cover if "worldcover" in cube.layers else None
    return LabelInput(cube.roi.grid, classes, tiles, attributes, worldcover=own)


def _read_roi(
    cube: CubeReader, name: str, grid: Grid, windows: Sequence[Window]
) -> Generator[np.ndarray, None, None]:
    yield from cube.read_windows(name, windows)


def _open_geotiff(raster: Raster) -> LabelInput:
    with raster.open() as file:
        check_size(file.grid)
        count, dtype = len(file.bands), file.dataset.dtypes[0]
        if count != 1 and not (count in _LOGIT_BANDS and "float" in dtype):
            raise InputError(
                f"{raster} has {count} bands of {dtype}. Give one band of classes, "
                "or 3 or 12 of floating-point logits."
            )
        if count == 1:
            _check_nodata(raster, file.dataset.nodata)
        tiles, tags = _tiles(file.stored_blocks(), file.grid), _provenance(file.dataset.tags())
        return LabelInput(file.grid, partial(_read_geotiff, raster), tiles, tags)


def _read_geotiff(
    raster: Raster, grid: Grid, windows: Sequence[Window]
) -> Generator[np.ndarray, None, None]:
    with raster.open() as file:
        for window in windows:
            if len(file.bands) > 1:
                yield _from_logits(file.read, window)
                continue
            values = file.read(window, UNLABELLED)
            with raster.faults():
                classes = as_classes(values)
            yield classes


def _open_zarr(storage: Storage, variable: str | None) -> LabelInput:
    if storage.exists("fine/zarr.json"):
        storage = storage.child("fine")
    if not any(storage.exists(key) for key in ("zarr.json", ".zgroup")):
        raise InputError(f"{storage} is not a GeoTIFF (.tif), a Zarr group or a store.")
    try:
        # xarray's advice to consolidate the metadata is of no use for a single opening.
        with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
            dataset = xr.open_zarr(
                zarr_store(storage),
                chunks=None,
                mask_and_scale=False,
                decode_coords="all",
            )
    except (KeyError, OSError, ValueError) as error:
        raise InputError(f"xarray cannot open {storage}: {one_line(error)}") from error
    maps = [str(name) for name, array in dataset.data_vars.items() if array.ndim >= 2]
    usual = [name for name in ("floodmap", "water") if name in maps] or maps
    if variable is None and len(usual) != 1:
        raise InputError(f"{storage} has {len(maps)} maps. Choose with `variable=`: {some(maps)}.")
    name = variable or usual[0]
    check_known("variable", [name], maps)
    array = dataset[name]
    if {"x", "y"} <= set(array.dims):
        array = array.transpose(..., "y", "x")
    bands = int(np.prod(array.shape[:-2]))
    logits = array.shape[:-2] in ((3,), (4, 3)) and array.dtype.kind == "f"
    if bands != 1 and not logits:
        raise InputError(
            f"{name} is {dict(array.sizes)}. Give classes (y, x), or floating-point logits "
            "(3 classes, y, x) or (4 grids, 3 classes, y, x)."
        )
    nodata, grid = nodata_of(array), grid_of(array)
    check_size(grid)
    if not logits:
        _check_nodata(f"{storage}/{name}", nodata)
    stored = [grid.extent]
    fill = array.encoding.get("fill_value", array.attrs.get("_FillValue"))
    if _is_unmapped(fill, nodata) and array.dims == dataset[name].dims and not storage.web:
        stored = _stored_objects(storage, name, array.encoding)
    source = _ArraySource(array.variable, nodata, logits)
    kind = "water" if name == "water" and not logits else "floodmap"
    return LabelInput(grid, source, _tiles(stored, grid), _provenance(array.attrs), kind)


def _stored_objects(storage: Storage, name: str, encoding: Mapping[str, Any]) -> list[Window]:
    height, width = (encoding.get("shards") or encoding["chunks"])[-2:]
    keys = (re.search(r"(\d+)[./](\d+)$", key) for key in storage.find(name))
    return [Window(int(k[1]) * height, int(k[2]) * width, height, width) for k in keys if k]


class _ArraySource:
    """Reads windows of an array as a source does.

    Not a partial or a dataclass: Dask looks inside those, and would read all to hash it.
    """

    def __init__(self, array: xr.Variable, nodata: Any, logits: bool) -> None:
        self.array, self.nodata, self.logits = array, nodata, logits

    def __call__(self, grid: Grid, windows: Sequence[Window]) -> Generator[np.ndarray, None, None]:
        for window in windows:
            if self.logits:
                yield _from_logits(self._read_logits, window)
            else:
                classes = as_classes(self.array[..., *window.slices].values, self.nodata)
                yield classes.reshape(1, window.height, window.width)

    def _read_logits(self, window: Window) -> np.ndarray:
        values = self.array[..., *window.slices].values
        return np.where(values == self.nodata, np.nan, values)
