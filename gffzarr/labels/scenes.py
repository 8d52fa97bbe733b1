"""Radar scenes, and the rasters that go with them, as sources of windows on any grid."""

import os
import re
from collections.abc import Generator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from gffzarr.errors import InputError, check_known
from gffzarr.geo import Raster, Warped
from gffzarr.grid import Grid, Window
from gffzarr.io import Location, Storage
from gffzarr.labels.cover import checked_cover
from gffzarr.labels.mosaic import read_window
from gffzarr.store import FineSource

UNITS = ("auto", "db", "linear", "amplitude")
Options = Mapping[str, Any] | None
Files = Location | Sequence[Location]

_POLARISATION = re.compile(r"(?<![A-Z])I?(VV|VH|HH|HV)(?![A-Z])")
_BETWEEN_FILES = re.compile(r"(?<=\.tif),\s*|(?<=\.tiff),\s*|,(?=\w+://)", re.IGNORECASE)
_SAMPLE_SIDE = 256
# Values this low, such as -9999, stand for nodata whether or not the file says so.
_SENTINEL = -999
# Cross-polarised backscatter is some 5 to 10 dB under co-polarised, over land and sea alike.
_POLARISATION_GAP_DB = 2
# No whole scene has a median VH power as high as this, but its amplitude often does.
_BRIGHTEST_VH = 0.1


@dataclass(frozen=True)
class Scene:
    """`read(grid, windows)` yields linear VV and VH, each [2, y, x], NaN where there is none."""

    read: FineSource
    name: str
    grid: Grid | None = None


class _Band(NamedTuple):
    raster: Raster
    number: int
    polarisation: str | None
    sample: np.ndarray


@dataclass(frozen=True)
class _Stacked:
    sources: Sequence[FineSource]

    def __call__(self, grid: Grid, windows: Sequence[Window]) -> Generator[np.ndarray, None, None]:
        for window in windows:
            yield np.concatenate([read_window(source, grid, window) for source in self.sources])


def readable(location: Location, options: Options) -> Storage:
    """A place that the Dask workers will read."""
    storage = Storage(location, options)
    if storage.local and not storage.exists(""):
        raise InputError(f"{storage} does not exist. Check the path.")
    storage.check_shared("Put it in a bucket.")
    return storage


def rasters_at(files: Files, options: Options) -> list[Raster]:
    """From a list of paths or URLs, or from one text that joins them with commas."""
    if isinstance(files, str):
        files = _BETWEEN_FILES.split(files)
    storages = [
        readable(f, options) for f in ([files] if isinstance(files, os.PathLike) else files)
    ]
    return [Raster(storage) for storage in storages]


def open_scene(
    files: Files, units: str = "auto", storage_options: Options = None, edge: float = 0
) -> Scene:
    """One GeoTIFF with both polarisations, or one for each, in dB, linear power or amplitude.

    Zeros, which mark the swath's edge, are read as `edge`.
    """
    check_known("units", [units], UNITS)
    rasters = rasters_at(files, storage_options)
    name = ",".join(map(str, rasters))
    bands = [band for raster in rasters for band in _bands(raster)]
    by_name = [[band for band in bands if band.polarisation == p] for p in ("VV", "VH")]
    named = all(len(found) == 1 for found in by_name)
    if named:
        bands = [found[0] for found in by_name]
    elif any(band.polarisation in ("HH", "HV") for band in bands):
        raise InputError(f"{name} is polarised HH or HV. The mappers need VV and VH.")
    elif len(bands) != 2 or any(len(found) > 1 for found in by_name):
        raise InputError(
            f"{name} has {len(bands)} band(s), and not one VV and one VH among them. Give a file "
            "with both, naming its bands if it has more, or two files as VV.tif,VH.tif."
        )
    kinds = [_units(band) if units == "auto" else units for band in bands]
    medians = [np.median(_linear(k, b.sample.copy())) for k, b in zip(kinds, bands, strict=True)]
    if min(medians) <= 0:
        raise InputError(f"{name} is mostly negative, so it is not {units}. Use `units='db'`.")
    if not named:
        gap = 10 * np.log10(medians[0] / medians[1])
        if abs(gap) < _POLARISATION_GAP_DB:
            raise InputError(
                f"{name}: it is ambiguous which band is VV, as neither is named or clearly the "
                "brighter. Name the bands, or the files, VV and VH."
            )
        if gap < 0:
            bands, kinds, medians = bands[::-1], kinds[::-1], medians[::-1]
    if units == "auto" and kinds[1] == "linear" and medians[1] > _BRIGHTEST_VH:
        raise InputError(
            f"{name}: its units are ambiguous. A median VH of {medians[1]:.2g} is bright for "
            "linear power, and usual for amplitude. Say which with `units=`."
        )
    return Scene(_reader(bands, kinds, edge), name, bands[0].raster.grid)


def _reader(bands: Sequence[_Band], kinds: Sequence[str], edge: float) -> FineSource:
    def warped(chosen: Sequence[_Band], kind: str) -> Warped:
        raster = replace(chosen[0].raster, bands=[band.number for band in chosen])
        return Warped([raster], prepare=partial(_linear, kind, edge=edge))

    if bands[0].raster is bands[1].raster and kinds[0] == kinds[1]:
        return warped(bands, kinds[0])
    return _Stacked([warped([band], kind) for band, kind in zip(bands, kinds, strict=True)])


def _bands(raster: Raster) -> list[_Band]:
    with raster.open() as file:
        if "complex" in file.dataset.dtypes[0]:
            raise raster.fault("it holds complex numbers. Give calibrated backscatter.")
        samples, descriptions = file.sample(_SAMPLE_SIDE), file.dataset.descriptions
    bands = []
    for number, (sample, description) in enumerate(zip(samples, descriptions, strict=True), 1):
        found = _POLARISATION.findall((description or "").upper())
        if not found and len(samples) == 1:
            found = _POLARISATION.findall(str(raster).rpartition("/")[2].upper())
        polarisation = found[0] if len(set(found)) == 1 else None
        usable = np.isfinite(sample) & (sample > _SENTINEL) & (sample != 0)
        bands.append(_Band(raster, number, polarisation, sample[usable]))
    if not all(band.sample.size for band in bands[:2]):
        raise InputError(f"{raster} holds no backscatter: a band is all nodata, or under -999.")
    return bands


def _units(band: _Band) -> str:
    low, median = np.percentile(band.sample, [25, 50])
    if -60 < median < -1:
        return "db"
    if low > 0 and median < 1:
        return "linear"
    raise InputError(
        f"{band.raster}: its units are ambiguous. A median of {median:.3g} is usual neither for dB "
        "nor for linear backscatter. Calibrate it, or say which it is with `units=`."
    )


def _linear(units: str, values: np.ndarray, edge: float = 0) -> np.ndarray:
    """In place. Exact zeros mark the swath's edge in any unit, and become `edge`."""
    values[values <= _SENTINEL] = np.nan
    if edge:
        values[values == 0] = edge
    if units == "db":
        with np.errstate(over="ignore"):
            np.exp(values * np.float32(np.log(10) / 10), out=values, where=values != 0)
        return values
    np.maximum(values, 0, out=values)
    return np.square(values, out=values) if units == "amplitude" else values


def open_layer(name: str, layer: Files | FineSource, grid: Grid, options: Options) -> FineSource:
    """`hand`, `dem` or `worldcover`: a source as it is, or a mosaic of files that reach `grid`."""
    if callable(layer):
        return layer
    rasters = rasters_at(layer, options)
    for raster in rasters:
        with raster.open() as file:
            if len(file.bands) != 1:
                raise raster.fault(f"it has {len(file.bands)} bands, and {name} has one.")
    source = Warped(rasters)
    if name == "worldcover":
        source = Warped(rasters, "nearest", "uint8", 0, _sea_as_zero)
    if not any(raster.reaches(grid) for raster in rasters):
        raise InputError(f"{','.join(map(str, rasters))} lies outside the area to map.")
    return source


def _sea_as_zero(cover: np.ndarray) -> np.ndarray:
    return checked_cover(cover).astype(np.float32)
