"""Post-processing of xarray objects: lazy if they are, and the same under any chunking."""

from functools import partial
from typing import Any

import dask.array as da
import numpy as np
import xarray as xr

from gffzarr.errors import InputError
from gffzarr.geo import crs_name
from gffzarr.grid import Grid, Window, blending
from gffzarr.labels import cover as covers
from gffzarr.labels.cleaning import CLASSES, Cleaning, as_classes, most_likely
from gffzarr.schema import UNLABELLED, WORLDCOVER_NODATA

# Encodings that would turn the result's 255 into something else when it is saved.
_NODATA_KEYS = ("nodata", "_FillValue", "missing_value")


def postprocess(
    classes: xr.DataArray,
    window: str = "square",
    min_pixels: int = 50,
    *,
    worldcover: xr.DataArray | None = None,
) -> xr.DataArray:
    """The majority filter, the removal of small blobs and, given `worldcover`, `split_water`.

    The last two dimensions are the map's; any others hold separate maps. `window` is "square",
    "disk" or "none", and `min_pixels=0` keeps every blob. The result is uint8, 255 where unmapped.
    """
    clean = Cleaning(window, min_pixels)
    data = _as_classes(classes)
    if isinstance(data, da.Array):
        # Dask wants no halo deeper than its axis is long; such an axis is taken whole.
        axes = range(data.ndim - 2, data.ndim)
        whole = [axis for axis in axes if data.shape[axis] <= clean.halo]
        cleaned = da.map_overlap(
            partial(_each_map, clean),
            data.rechunk(dict.fromkeys(whole, -1)),
            depth={axis: 0 if axis in whole else clean.halo for axis in axes},
            boundary="none",
            meta=np.empty((0,) * data.ndim, np.uint8),
        ).rechunk(data.chunks)
    else:
        cleaned = _each_map(clean, data)
    result = _like(classes, cleaned)
    return result if worldcover is None else split_water(result, worldcover)


def split_water(classes: xr.DataArray, worldcover: xr.DataArray) -> xr.DataArray:
    """Make all water flood, then WorldCover's water and the open sea permanent.

    Where WorldCover has no class, and the shoreline does not show open sea, classes stay. The sea
    can be found only if one of the arrays has a CRS.
    """
    labels = _like(classes, _as_classes(classes))
    if labels.dims[-2:] == ("x", "y"):
        return split_water(labels.transpose(..., "y", "x"), worldcover).transpose(*labels.dims)
    cover = worldcover.squeeze([d for d in worldcover.dims[:-2] if worldcover.sizes[d] == 1])
    same = dict(cover.sizes) == {dim: labels.sizes[dim] for dim in labels.dims[-2:]}
    for dim in cover.dims if same else ():
        ours, theirs = labels[dim].values, cover[dim].values
        noise = 0.05 * np.abs(np.diff(ours)).max(initial=0)
        same &= dim not in cover.coords or np.allclose(ours, theirs, rtol=1e-12, atol=noise)
    if not same:
        raise InputError(
            "WorldCover is not on the labels' grid. Use worldcover.rio.reproject_match(classes)."
        )
    cover = cover.transpose(*labels.dims[-2:])
    grid = _grid_with_crs(labels) or _grid_with_crs(cover)
    codes = cover.data
    if (nodata := nodata_of(cover)) is not None:
        codes = np.where(codes == nodata, WORLDCOVER_NODATA, codes)
    if not isinstance(labels.data, da.Array) and not isinstance(codes, da.Array):
        return labels.copy(data=_split_block(grid, labels.data, codes))
    data = da.asarray(labels.data)
    split = da.map_blocks(
        partial(_split_block, grid),
        data,
        da.asarray(codes).rechunk(data.chunks[-2:]),
        meta=np.empty((0,) * data.ndim, np.uint8),
    )
    return labels.copy(data=split)


def _grid_with_crs(array: xr.DataArray) -> Grid | None:
    """None unless the array has a CRS, and coordinates."""
    import rioxarray  # noqa: F401

    placed = array.rio.crs and all(dim in array.coords for dim in array.dims[-2:])
    return grid_of(array) if placed else None


def _split_block(
    grid: Grid | None, classes: np.ndarray, cover: np.ndarray, block_info: Any = None
) -> np.ndarray:
    if grid and block_info:
        (row, _), (col, _) = block_info[1]["array-location"]
        grid = grid.crop(Window(row, col, *cover.shape))
    return covers.split_water(classes, cover, grid)


def blend(logits: xr.DataArray) -> xr.DataArray:
    """One mosaic of logits (class, y, x) from four (grid, class, y, x), NaN where not inferred.

    The four hold the windows that start at pixels (0, 0), (0, 112), (112, 0) and (112, 112), and
    every 224 pixels from there.
    """
    if logits.ndim != 4 or logits.shape[0] != len(blending.OFFSETS):
        raise InputError(f"Logits to blend are (4 grids, class, y, x), not {dict(logits.sizes)}.")
    data = logits.data
    if isinstance(data, da.Array):
        meta = np.empty((0, 0, 0), np.float32)
        data = data.rechunk({0: -1}).map_blocks(_blend_block, drop_axis=0, meta=meta)
    else:
        data = blend_grids(data, Window(0, 0, *data.shape[2:]))
    return logits.isel({logits.dims[0]: 0}, drop=True).copy(data=data)


def classify(logits: xr.DataArray) -> xr.DataArray:
    """The most likely class of logits (class, y, x), and 255 where they are NaN."""
    if logits.ndim != 3 or logits.shape[0] != len(CLASSES):
        raise InputError(f"Logits are (3 classes, y, x), not {dict(logits.sizes)}.")
    data = logits.data
    if isinstance(data, da.Array):
        meta = np.empty((0, 0), np.uint8)
        data = data.rechunk({0: -1}).map_blocks(most_likely, drop_axis=0, meta=meta)
    else:
        data = most_likely(data)
    return _like(logits.isel({logits.dims[0]: 0}, drop=True), data).rename("floodmap")


def blend_grids(logits: np.ndarray, window: Window) -> np.ndarray:
    """`blend` for the part of the four mosaics that lies in `window`."""
    rows, cols = (np.arange(axis.start, axis.stop) for axis in window.slices)
    terms = (
        ((slice(None), slice(None)), values, blending.weights(rows - down, cols - across))
        for values, (down, across) in zip(logits, blending.OFFSETS, strict=True)
    )
    return blending.weighted_mean(logits.shape[1:], terms)


def _blend_block(logits: np.ndarray, block_info: Any = None) -> np.ndarray:
    (row, _), (col, _) = block_info[0]["array-location"][2:]
    return blend_grids(logits, Window(row, col, *logits.shape[2:]))


def grid_of(array: xr.DataArray) -> Grid:
    """The grid of an array's last two dimensions. Its CRS is "" if the array has none."""
    import rioxarray  # noqa: F401

    edges, steps = [], []
    for dim in array.dims[-2:]:
        centres = array[dim].to_numpy().astype(float)
        step = (centres[-1] - centres[0]) / (len(centres) - 1) if len(centres) > 1 else 1.0
        if not step or np.abs(np.diff(centres) / step - 1).max(initial=0) > 0.1:
            raise InputError(f"The {dim} coordinate of {array.name} is not evenly spaced.")
        edges.append(float(centres[0] - step / 2))
        steps.append(float(step))
    crs = crs_name(array.rio.crs) if array.rio.crs else ""
    return Grid(crs, edges[1], edges[0], steps[1], -steps[0], *array.shape[-2:])


def nodata_of(array: xr.DataArray) -> Any:
    return next((array.attrs[key] for key in _NODATA_KEYS if key in array.attrs), None)


def _as_classes(classes: xr.DataArray) -> Any:
    if not isinstance(classes, xr.DataArray) or classes.ndim < 2:
        raise InputError("classes is an xarray DataArray whose last two dimensions are y and x.")
    data, convert = classes.data, partial(as_classes, nodata=nodata_of(classes))
    if isinstance(data, da.Array):
        return data.map_blocks(convert, meta=np.empty((0,) * data.ndim, np.uint8))
    return convert(data)


def _each_map(clean: Cleaning, classes: np.ndarray) -> np.ndarray:
    if classes.ndim == 2:
        return clean(classes)
    return np.stack([_each_map(clean, part) for part in classes])


def _like(model: xr.DataArray, classes: Any) -> xr.DataArray:
    attributes = {key: value for key, value in model.attrs.items() if key not in _NODATA_KEYS}
    result = xr.DataArray(classes, model.coords, model.dims, model.name, attributes)
    result.attrs["nodata"] = UNLABELLED
    result.encoding = {"fill_value": UNLABELLED}
    if "grid_mapping" in model.encoding:
        result.encoding["grid_mapping"] = model.encoding["grid_mapping"]
    return result
