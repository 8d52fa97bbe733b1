"""Writing one invented ROI with the published release's file names and encodings."""

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from datetime import timedelta
from io import BytesIO
from pathlib import Path
from typing import Any

import geopandas
import netCDF4
import numpy as np
import rasterio
import shapely
from rasterio.windows import Window as RasterWindow

from gffzarr import schema
from gffzarr.demo import surroundings
from gffzarr.demo.sites import InventedSite
from gffzarr.grid import Grid, Window
from gffzarr.io import NETCDF_LOCK, Storage

COUNT_COLUMNS = ["n_background", "n_permanent_water", "n_flooded"]
FLOODED_TILE_SHARE = 0.05
FLOODED_ROI_TILES = 50
CONTEXT_BLOCK = 32
FINE_ENCODINGS: Mapping[str, Mapping[str, Any]] = {
    "s1": {"compress": "lerc", "max_z_error": 1e-4, "bigtiff": "yes"},
    "dem": {"compress": "lerc", "max_z_error": 0.5},
    "hand": {"compress": "lerc", "max_z_error": 0.5},
    "floodmap": {"compress": "deflate", "predictor": 2},
    "worldcover": {"compress": "lerc"},
}


def describe(site: InventedSite) -> tuple[str, dict[str, Any]]:
    """The ROI's id and the contents of its meta file."""
    meta: dict[str, Any]
    if site.kurosiwo:
        activation = 100 + site.number
        key, zone = f"{activation}-1", ""
        roi = f"{key}-{site.post:%Y-%m-%d}"
        meta = {
            "type": "kurosiwo",
            "actid": activation,
            "aoiid": 1,
            "info": {"sources": {"MS1": {"source_date": f"{site.post:%Y-%m-%d}"}}},
            "visit_tiles": f"{roi}-geoms.gpkg",
        }
    else:
        flood, basin = str(9000 + site.number), f"{site.continent}08{site.number:07d}"
        earlier = site.pre - timedelta(days=12)
        key, zone = f"{flood}-{basin}", "Z"
        roi = f"{key}-{earlier:%Y-%m-%d}-{site.pre:%Y-%m-%d}-{site.post:%Y-%m-%d}"
        meta = {
            "type": "generated",
            "FLOOD": flood,
            "HYBAS_ID": basin,
            "pre2_date": earlier.isoformat() + zone,
            "visit_tiles": f"{roi}-visit.gpkg",
        }
    return roi, {
        **meta,
        "key": key,
        "HYBAS_ID_4": int(f"{site.continent}04{site.number:07d}"),
        "pre1_date": site.pre.isoformat() + zone,
        "post_date": site.post.isoformat() + zone,
        "floodmap": f"{roi}.tif",
        "invented": True,
    }


def write_roi(
    folder: Path,
    site: InventedSite,
    tiles: Sequence[Window],
    fine: Callable[[Window], Mapping[str, np.ndarray]],
    days: int,
) -> str:
    """Write every file of an ROI into `rois/`, asking `fine` for one tile at a time."""
    roi, meta = describe(site)
    meta_path = folder / f"{roi}-meta.json"
    # First of all, so that what a killed run leaves is still known to be invented.
    meta_path.write_text(json.dumps(meta))
    paths = {
        "s1": folder / f"{meta['key']}-{site.pre:%Y-%m-%d}-s1.tif",
        "dem": folder / f"{roi}-dem-local.tif",
        "hand": folder / f"{roi}-hand.tif",
        "floodmap": folder / meta["floodmap"],
        "worldcover": folder / f"{roi}-worldcover.tif",
    }
    counts = _write_fine(paths, site.grid, tiles, fine)
    boxes = [shapely.box(*site.grid.crop(tile).bounds) for tile in tiles]
    table = geopandas.GeoDataFrame(counts, columns=COUNT_COLUMNS, geometry=boxes, crs=site.grid.crs)
    table.to_file(package := BytesIO(), driver="GPKG", layer=Path(meta["visit_tiles"]).stem)
    Storage(folder).write(meta["visit_tiles"], package.getvalue())

    weather_grid, grid = surroundings.context_grids(site)
    era5, era5_land = surroundings.invent_weather(site, weather_grid, days)
    _write_daily(folder / f"{roi}-era5.nc", site, weather_grid, era5, "float32")
    _write_daily(folder / f"{roi}-era5-land.nc", site, weather_grid, era5_land, "float32")
    glofas = surroundings.invent_glofas(site, grid)
    _write_daily(folder / f"{meta['key']}_{site.post:%Y-%m-%d}.nc", site, grid, glofas, "float64")
    _write_static(folder, roi, site, grid)

    flooded = int((counts[:, schema.FLOOD] > FLOODED_TILE_SHARE * schema.TILE**2).sum())
    meta |= {"n_flooded": flooded, "flooding": site.kurosiwo or flooded >= FLOODED_ROI_TILES}
    meta_path.write_text(json.dumps(meta))
    return roi


@contextmanager
def _create_tiff(path: Path, grid: Grid, block: int, **profile: Any) -> Iterator[Any]:
    """A dataset to write. It is made in memory, since GDAL does not report a full disk."""
    with rasterio.MemoryFile() as memory:
        with memory.open(
            driver="GTiff",
            crs=grid.crs,
            transform=rasterio.Affine(*grid.transform),
            height=grid.height,
            width=grid.width,
            tiled=True,
            blockxsize=block,
            blockysize=block,
            interleave="band",
            sparse_ok=True,
            **profile,
        ) as raster:
            yield raster
        Storage(path.parent).write(path.name, memory.getbuffer())


def _write_fine(
    paths: Mapping[str, Path],
    grid: Grid,
    tiles: Sequence[Window],
    fine: Callable[[Window], Mapping[str, np.ndarray]],
) -> np.ndarray:
    """Returns each tile's count of pixels in the three classes."""
    counts = []
    with ExitStack() as stack:
        rasters = {}
        for name, path in paths.items():
            layer = schema.LAYERS[name]
            profile = {"count": len(layer.bands), "dtype": layer.dtype, "nodata": layer.fill}
            raster = _create_tiff(path, grid, schema.TILE, **profile, **FINE_ENCODINGS[name])
            rasters[name] = stack.enter_context(raster)
        for tile in tiles:
            layers = fine(tile)
            for name, raster in rasters.items():
                values = layers[name].astype(raster.dtypes[0], copy=False)
                raster.write(
                    values.reshape(-1, tile.height, tile.width),
                    window=RasterWindow.from_slices(*tile.slices),
                )
            counts.append(np.bincount(layers["floodmap"].ravel(), minlength=3)[:3])
    return np.array(counts)


def _write_static(folder: Path, roi: str, site: InventedSite, grid: Grid) -> None:
    def create(suffix: str, **profile: Any) -> Any:
        path = folder / f"{roi}-{suffix}.tif"
        return _create_tiff(path, grid, CONTEXT_BLOCK, compress="lerc", **profile)

    bands = surroundings.invent_hydroatlas(site, grid)
    with create(
        "hydroatlas", count=len(bands), dtype="float32", nodata=np.nan, max_z_error=1e-5
    ) as raster:
        raster.descriptions = tuple(bands)
        raster.write(np.array(list(bands.values()), "float32"))
    with create("dem-context", count=1, dtype="int16", nodata=-32768) as raster:
        raster.write(surroundings.invent_elevation(site, grid).round().astype("int16"), 1)


def _write_daily(
    path: Path, site: InventedSite, grid: Grid, bands: surroundings.Bands, coordinate_dtype: str
) -> None:
    days = len(next(iter(bands.values())))
    coordinates = {
        "time": np.arange(days, dtype="int64"),
        "latitude": grid.y.astype(coordinate_dtype),
        "longitude": grid.x.astype(coordinate_dtype),
    }
    with NETCDF_LOCK, netCDF4.Dataset(path, "w") as file:
        for name, values in coordinates.items():
            file.createDimension(name, len(values))
            file.createVariable(name, values.dtype, (name,))
        file["time"].units = f"days since {site.post - timedelta(days=days - 1):%Y-%m-%d} 00:00:00"
        file["time"].calendar = "proleptic_gregorian"
        for name in bands:
            file.createVariable(name, "f4", tuple(coordinates), fill_value=np.nan)
        for name, values in {**coordinates, **bands}.items():
            file[name][:] = values
