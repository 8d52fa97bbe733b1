"""HydroATLAS's level-12 basins, rasterised for one ROI as the release's were for the globe."""

import hashlib
import re
import shutil
import zipfile
from collections.abc import Sequence
from pathlib import Path

import geopandas as gpd
import numpy as np
import pandas as pd
import shapely
from filelock import FileLock
from scipy import sparse

from gffzarr.errors import DownloadError, InputError, some
from gffzarr.geo import Raster, each_near, inland, lonlat_of, read_vectors, to_lonlat
from gffzarr.grid import LONLAT, Grid
from gffzarr.hydroatlas_bands import ALL_BANDS
from gffzarr.io import PARTIAL, Download, Storage, check_space, read_json
from gffzarr.store import Context

URL = "https://api.figshare.com/v2/articles/9890531"
ARCHIVE = "BasinATLAS_Data_v10.gdb.zip"
MISSING = (-999, -9999)
# By the unit in an attribute's name.
_CLASSES = ("cl", "id")
_TOTALS = ("m3", "mm", "mc", "ha", "tc", "cm", "mt", "ct", "ud")
# An overlap below this share of a cell is rounding along a shared edge.
_SLIVER = 1e-7
# BasinATLAS leaves out lagoons and estuaries that the shoreline counts as land.
_INLAND_KM = 10


class Figshare:
    """The global geodatabase, downloaded and unpacked once for all ROIs."""

    credit = "HydroATLAS v1.0 (Linke et al. 2019, CC BY 4.0), BasinATLAS level 12"

    def __init__(self, url: str | None, cache: Path) -> None:
        self.url = url or URL
        self.folder = cache / "hydroatlas" / hashlib.sha256(self.url.encode()).hexdigest()[:20]
        self._unpacked = self.folder / "BasinATLAS"

    @property
    def cached(self) -> bool:
        return self._unpacked.exists()

    def describe(self) -> list[str]:
        if self.cached:
            return [f"cached {ARCHIVE}"]
        return [f"download {ARCHIVE} (about 2.7 GB, once) as listed at {self.url}"]

    def fetch(self) -> Path:
        self.folder.mkdir(parents=True, exist_ok=True)
        with FileLock(self.folder / ".lock"):
            if not self._unpacked.exists():
                self._download()
        return next(self._unpacked.rglob("*.gdbtable")).parent

    def _download(self) -> None:
        storage, partial = Storage(self.folder), self.folder / f"BasinATLAS{PARTIAL}"
        try:
            [file] = [file for file in read_json(self.url)["files"] if file["name"] == ARCHIVE]
            url, size, md5 = file["download_url"], file["size"], file["computed_md5"]
        except (KeyError, TypeError, ValueError):
            raise DownloadError(
                f"{self.url} does not list {ARCHIVE}. Download BasinATLAS from hydrosheds.org "
                "and name it in hydroatlas's files."
            ) from None
        Download(url, storage, ARCHIVE, size=size, checksum=f"md5:{md5}").run()
        shutil.rmtree(partial, ignore_errors=True)
        with zipfile.ZipFile(self.folder / ARCHIVE) as archive:
            unpacked_bytes = sum(member.file_size for member in archive.infolist())
            check_space(storage, unpacked_bytes, f"unpacking {ARCHIVE}")
            archive.extractall(partial)
        partial.rename(self._unpacked)
        storage.delete([ARCHIVE, f"{ARCHIVE}.verified"])


def rasterise(
    paths: Sequence[Path], grid: Grid, needed: Sequence[str], whole_world: bool = False
) -> Context:
    """HydroATLAS on a grid, from BasinATLAS or from a GeoTIFF such as `export` writes.

    Files that stop short of the land are refused. What the `whole_world` file lacks, none has.
    """
    rasters = [path for path in paths if path.suffix.lower() in (".tif", ".tiff")]
    if not rasters:
        return _from_basins(paths, grid, needed, whole_world)
    if len(paths) > 1:
        raise InputError("HydroATLAS is one GeoTIFF, or else vector files. Name only one kind.")
    return _from_raster(Raster(Storage(rasters[0])), grid, needed)


def _from_raster(raster: Raster, grid: Grid, needed: Sequence[str]) -> Context:
    """Totals are by cell, so the raster must have the grid's own cells."""
    with raster.open() as file:
        names = [file.description(band).lower() for band in file.bands]
        if lacking := [band for band in needed if band not in names]:
            raise raster.fault(f"it has no band named {some(lacking, 3)}.")
        own = file.grid
        with raster.faults():
            place = grid.locate(own)
        values = file.read(grid.extent.shifted(-place.row, -place.col))
    reached = np.zeros(grid.shape, bool)
    if part := place.overlap(grid.extent):
        reached[part.slices] = True
    _check_reach([raster], grid, reached)
    bands = tuple(band for band in ALL_BANDS if band in names)
    return Context(values[[names.index(band) for band in bands]], grid, bands)


def _check_reach(files: Sequence[object], grid: Grid, reached: np.ndarray) -> None:
    """A cell without basins would pass for sea."""
    lon, lat = lonlat_of(grid, *np.nonzero(~reached))
    if (land := inland(lon, lat, _INLAND_KM)).any():
        edges = ", ".join(f"{edge:.2f}" for edge in grid.bounds)
        raise InputError(
            f"The files for hydroatlas, {some(files, 3)}, do not reach all the land in {edges} "
            f"(west, south, east, north), such as {lon[land][0]:.2f}, {lat[land][0]:.2f}. Add "
            "files that do."
        )


def _from_basins(
    paths: Sequence[Path], grid: Grid, needed: Sequence[str], whole_world: bool
) -> Context:
    """Classes by majority; totals shared out by area; the rest weighted by the cell's cover.

    A basin adds nothing to an attribute that it lacks, and a cell that nothing adds to is NaN.
    """
    paths = [path for path in paths if "lev12" in path.name] or paths
    parts = [_read(path, grid, needed) for path in paths]
    bands = tuple(band for band in ALL_BANDS if all(band in part for part in parts))
    basins = pd.concat(parts, ignore_index=True)
    basins = basins[~_repeated(basins.geometry.to_numpy())]
    if basins.empty and not whole_world:
        raise InputError(
            f"No basin of {some(path.name for path in paths)} lies in the area. Give the "
            "BasinATLAS file that covers it."
        )
    shapes = basins.geometry.to_numpy()
    rows, cols = np.indices(grid.shape).reshape(2, -1)
    cells = shapely.box(*grid.xy(rows + 1, cols), *grid.xy(rows, cols + 1))
    basin, cell = shapely.STRtree(cells).query(shapes, "intersects")
    overlap = shapely.area(shapely.intersection(shapes[basin], cells[cell]))
    cover = overlap / (grid.x_step * grid.y_step)
    real = cover > _SLIVER
    if not whole_world:
        reached = np.isin(np.arange(len(cells)), cell[real]).reshape(grid.shape)
        _check_reach([path.name for path in paths], grid, reached)
    of_cell, of_basin = (
        sparse.csr_array((share[real], (cell[real], basin[real])), (len(cells), len(shapes)))
        for share in (cover, overlap / np.maximum(shapely.area(shapes)[basin], 1e-30))
    )
    values = np.full((len(bands), len(cells)), np.nan, np.float32)
    for out, band in zip(values, bands, strict=True):
        column = pd.to_numeric(basins[band]).to_numpy(np.float64, na_value=np.nan)
        known = np.flatnonzero(~np.isnan(column) & ~np.isin(column, MISSING))
        if not len(known):
            continue
        unit = band.split("_")[1]
        weights = (of_basin if unit in _TOTALS else of_cell)[:, known]
        if unit in _CLASSES:
            classes, index = np.unique(column[known], return_inverse=True)
            result = classes[(weights @ np.eye(len(classes))[index]).argmax(axis=1)]
        else:
            result = weights @ column[known]
        np.copyto(out, result, "same_kind", where=np.diff(weights.indptr) > 0)
    return Context(values.reshape(-1, *grid.shape), grid, bands)


def _repeated(shapes: np.ndarray) -> np.ndarray:
    """True for each basin that an earlier one repeats, perhaps from a file in another CRS."""
    later, earlier = shapely.STRtree(shapes).query(shapes)
    bounds = shapely.bounds(shapes)
    alike = (later > earlier) & np.isclose(bounds[later], bounds[earlier], 0, 0.002).all(axis=1)
    later, earlier = later[alike], earlier[alike]
    shared = shapely.area(shapely.intersection(shapes[later], shapes[earlier]))
    return np.isin(np.arange(len(shapes)), later[shared > 0.5 * shapely.area(shapes[later])])


def _read(path: Path, grid: Grid, needed: Sequence[str]) -> gpd.GeoDataFrame:
    """The basins that touch the grid, repaired, and moved a turn east where it passes 180°."""
    basins = read_vectors(path, prefer="lev12", bounds=grid.bounds)
    if re.search(r"lev(0\d|1[01])", basins.attrs["layer"].lower()):
        raise InputError(f"{path.name} has no layer of level 12, such as BasinATLAS_v10_lev12.")
    basins = basins.rename(columns=str.lower)
    if lacking := [band for band in needed if band not in basins]:
        raise InputError(
            f"{path.name} has no attribute {some(lacking, 3)}. Give BasinATLAS, not HydroBASINS."
        )
    shapes = each_near(to_lonlat(basins.geometry, path.name), float(grid.x.mean()))
    return gpd.GeoDataFrame(basins.drop(columns="geometry"), geometry=shapes, crs=LONLAT)
