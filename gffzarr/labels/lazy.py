"""Post-processing of xarray objects: lazy if they are, and the same under any chunking."""

from functools import partial
from typing import Any

import dask.array as da
import numpy as np
import xarray as xr

from gffzarr.errors import InputError, checks_keywords
from gffzarr.geo import crs_name
from gffzarr.grid import Grid, Window, blending
from gffzarr.labels import cover as covers
from gffzarr.labels.cleaning import CLASSES, Cleaning, as_classes, most_likely
from gffzarr.schema import UNLABELLED, WORLDCOVER_NODATA

# Encodings that would turn the result's 255 into something else when it is saved.
_NODATA_KEYS = ("nodata", "_FillValue", "missing_value")


@checks_keywords
def postprocess(
    classes: xr.DataArray,
    window: str = "square",
    min_pixels: int = 50,
    *,
    worldcover: xr.DataArray | None = None,
) -> xr.DataArray:
    """Clean a map of classes with a majority filter, and remove its small patches.

    Parameters
    ----------
    classes : xarray.DataArray
        0 for background, 1 for permanent water and 2 for flood. The last two dimensions are the
        map's, and any others hold separate maps.
    window : str
        The shape of the majority filter: "square", "disk" or "none".
    min_pixels : int
        Patches of fewer pixels than this are removed. 0 keeps them all.
    worldcover : xarray.DataArray, optional
        Land cover on the same grid. With it, `split_water` is applied too.

    Returns
    -------
    xarray.DataArray
        The classes as uint8, with 255 where nothing is mapped.

    Examples
    --------
    >>> import numpy as np, xarray as xr
    >>> classes = xr.DataArray(np.full((20, 20), 2, np.uint8), dims=("y", "x"))
    >>> classes[10, 10] = 0
    >>> int(gffzarr.labels.postprocess(classes)[10, 10])
    2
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


@checks_keywords
def split_water(classes: xr.DataArray, worldcover: xr.DataArray) -> xr.DataArray:
    """Tell permanent water from flood: WorldCover's water and the open sea are permanent.

    Where WorldCover has no class, and the shoreline does not show open sea, classes stay. The sea
    can be found only if one of the arrays has a CRS.

    Parameters
    ----------
    classes : xarray.DataArray
        A map of classes, as for `postprocess`.
    worldcover : xarray.DataArray
        Land cover on the same grid, in which 80 is water.

    Returns
    -------
    xarray.DataArray
        The classes, with 1 for permanent water and 2 for all other water.

    Examples
    --------
    >>> import numpy as np, xarray as xr
    >>> classes = xr.DataArray(np.full((20, 20), 2, np.uint8), dims=("y", "x"))
    >>> int(gffzarr.labels.split_water(classes, xr.full_like(classes, 80))[0, 0])
    1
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
    """The array's grid, or None unless it has both a CRS and coordinates."""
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


@checks_keywords
def blend(logits: xr.DataArray) -> xr.DataArray:
    """Blend the logits of four grids of half-overlapping windows, so that no window's edge shows.

    Parameters
    ----------
    logits : xarray.DataArray
        (grid, class, y, x), with NaN where nothing was inferred. The four grids hold the windows
        that start at pixels (0, 0), (0, 112), (112, 0) and (112, 112), and every 224 pixels from
        there.

    Returns
    -------
    xarray.DataArray
        One mosaic of logits, (class, y, x).

    Examples
    --------
    >>> import numpy as np, xarray as xr
    >>> logits = xr.DataArray(np.ones((4, 3, 224, 224)), dims=("grid", "class", "y", "x"))
    >>> gffzarr.labels.blend(logits).shape
    (3, 224, 224)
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


@checks_keywords
def classify(logits: xr.DataArray) -> xr.DataArray:
    """The most likely class of each pixel.

    Parameters
    ----------
    logits : xarray.DataArray
        (class, y, x), such as `blend` gives.

    Returns
    -------
    xarray.DataArray
        The classes, (y, x), with 255 where the logits are NaN.

    Examples
    --------
    >>> import xarray as xr
    >>> logits = xr.DataArray([[[0.1]], [[0.2]], [[0.9]]], dims=("class", "y", "x"))
    >>> int(gffzarr.labels.classify(logits)[0, 0])
    2
    """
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
