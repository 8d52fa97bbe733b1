"""The release's coarse layers: daily NetCDF files and static GeoTIFFs."""

from posixpath import basename

import numpy as np

from gffzarr.errors import InputError, one_line, some
from gffzarr.geo import Raster
from gffzarr.grid import LONLAT, fit_lonlat
from gffzarr.io import NETCDF_LOCK, Storage
from gffzarr.schema import LAYERS
from gffzarr.store import Context

_DIMS = ("time", "latitude", "longitude")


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
    import netCDF4

    bands = LAYERS[name].bands
    with NETCDF_LOCK, netCDF4.Dataset("release.nc", memory=data) as file:
        if lacking := [v for v in (*_DIMS, *bands) if v not in file.variables]:
            raise InputError(f"it has no variable {some(lacking)}")
        time, latitude, longitude = (np.asarray(file[dim][:]) for dim in _DIMS)
        calendar = getattr(file["time"], "calendar", "standard")
        dates = netCDF4.num2date(time, getattr(file["time"], "units", ""), calendar, False, True)
        stack = []
        for band in bands:
            dims = file[band].dimensions
            if sorted(dims) != sorted(_DIMS):
                raise InputError(f"{band} has dimensions {dims}, not {_DIMS}")
            values = np.ma.filled(file[band][:].astype(np.float32, copy=False), np.nan)
            stack.append(values.transpose([dims.index(dim) for dim in _DIMS]))
    days, order = np.unique(np.array(dates, "datetime64[D]"), return_index=True)
    if len(days) != len(time) or not len(days):
        raise InputError(f"it has {len(time)} time steps on {len(days)} days, not one for each day")
    grid, rows, cols = fit_lonlat(latitude, longitude)
    values = np.stack(stack)
    for axis, index in enumerate((order, rows, cols), start=1):
        if (np.diff(index) != 1).any():
            values = values.take(index, axis)
    return Context(values, grid, bands, days)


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
