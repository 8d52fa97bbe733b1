"""The release's coarse layers: daily NetCDF files and static GeoTIFFs."""

from posixpath import basename

import numpy as np

from gffzarr.errors import InputError, one_line, some
from gffzarr.geo import Raster
from gffzarr.grid import LONLAT, fit_lonlat
from gffzarr.io import Storage
from gffzarr.schema import LAYERS
from gffzarr.store import Context


def read_context(name: str, storage: Storage, key: str) -> Context:
    if LAYERS[name].scale == "static":
        return _read_static(name, Raster(storage, key))
    data = storage.read(key)
    try:
        return _read_daily(name, data)
    except (OSError, RuntimeError, ValueError) as error:
        cause = getattr(error, "strerror", None) or one_line(error)
        raise InputError(f"{basename(key)}: {cause}") from error


def _read_daily(name: str, data: bytes) -> Context:
    from gffzarr.geo import open_netcdf

    bands = LAYERS[name].bands
    with open_netcdf(data) as file:
        if lacking := [v for v in ("time", *bands) if v not in file.variables]:
            raise InputError(f"it has no variable {some(lacking)}")
        times = file.times("time")
        days, order = np.unique(times[~np.isnat(times)].astype("datetime64[D]"), return_index=True)
        if len(days) != times.size or not len(days):
            raise InputError(
                f"it has {times.size} time steps on {len(days)} days, not one for each day"
            )
        grid, rows, cols = fit_lonlat(file.latitude, file.longitude)
        stack = [file.read(band, {"time": slice(None)}, rows, cols) for band in bands]
    values = np.stack(stack, dtype=np.float32)
    return Context(values[:, order] if (np.diff(order) != 1).any() else values, grid, bands, days)


def _read_static(name: str, raster: Raster) -> Context:
    layer = LAYERS[name]
    with raster.open() as file:
        if file.grid.crs != LONLAT:
            raise raster.fault(f"its CRS is {file.grid.crs}, and context is always {LONLAT}")
        names = file.dataset.descriptions if len(layer.bands) > 1 else layer.bands
        if lacking := [band for band in layer.model_bands if band not in names]:
            raise raster.fault(f"it has no band named {some(lacking, 3)}")
        bands = tuple(dict.fromkeys(b for b in (*layer.bands, *names) if b and b in names))
        values = file.read(file.extent)[[names.index(band) for band in bands]]
        return Context(values, file.grid.wrapped(), bands)
