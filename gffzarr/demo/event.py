"""One more invented flood, as the local files that a forecast is made from and checked against."""

from dataclasses import replace
from datetime import timedelta
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import geopandas
import numpy as np
import shapely
import yaml

from gffzarr.demo import terrain
from gffzarr.demo.release_writer import write_roi
from gffzarr.demo.sites import InventedSite, plan_site
from gffzarr.demo.world import DEFAULT_DAYS
from gffzarr.errors import InputError
from gffzarr.grid import LONLAT
from gffzarr.io import Storage
from gffzarr.schema import TILE

_RECIPE = "sources.yaml"
# An inland site on a grid in degrees, whose number no invented release of a usual size reaches.
_NUMBER = 100_003
_DAYS = 7
_DISTRICTS = ("Northwest", "Northeast", "Southwest", "Southeast")


class Event(NamedTuple):
    """An invented flood to forecast.

    `request` holds keywords for `forecast`, and `observed` is the flood of its last day.
    """

    request: dict[str, Any]
    observed: Path


def invent_event(folder: Path, tiles_a_side: int = 3) -> Event:
    """Write radar, terrain, weather, districts, homes and a recipe that names them."""
    storage = Storage(folder)
    if not (storage.is_empty() or storage.exists(_RECIPE)):
        raise InputError(f"{folder} is not empty and is not an invented event; name a new folder.")
    site = replace(plan_site(_NUMBER, 0, tiles_a_side * TILE), rain=0.55)
    # First of all, so that what a killed run leaves is still known to be invented.
    storage.write(_RECIPE, b"invented: true\n")
    tiles = list(site.grid.extent.blocks())
    roi = write_roi(folder, site, tiles, partial(terrain.invent_tile, site), DEFAULT_DAYS)
    first = site.post.date() - timedelta(_DAYS - 1)
    [radar] = folder.glob("*-s1.tif")
    endings = {"dem": "dem-local", "dem_context": "dem-context"}
    sources: dict[str, Any] = {
        name: {"files": f"{roi}-{endings.get(name, name)}.tif"}
        for name in ("dem", "dem_context", "hand", "worldcover", "hydroatlas")
    }
    sources["s1"] = {"files": radar.name, "date": site.pre.date(), "convention": "sigma0_lee_sigma"}
    for name in ("era5", "era5_land"):
        # The invented weather forecast is perfect: it is the weather that then occurs.
        file = f"{roi}-{name.replace('_', '-')}.nc"
        sources[name] = {
            "files": file,
            "forecast_files": file,
            "forecast_run": first - timedelta(_DAYS),
        }
    storage.write(_RECIPE, yaml.safe_dump({"invented": True, "sources": sources}).encode())
    for name, frame in _people(site).items():
        storage.write(f"{name}.geojson", frame.to_json().encode())
    request = {
        "bbox": site.grid.bounds,
        "issued": first,
        "date": first,
        "until": site.post.date(),
        "sources": folder / _RECIPE,
        "offline": True,
        "rain_factor": [0.8, 1, 1.2],
        "districts": folder / "districts.geojson",
        "exposure": folder / "homes.geojson",
    }
    return Event(request, (folder / f"{roi}.tif").replace(folder / "observed.tif"))


def _people(site: InventedSite) -> dict[str, geopandas.GeoDataFrame]:
    """Four districts, and homes scattered over them."""
    west, south, east, north = site.grid.bounds
    lon, lat = (west + east) / 2, (south + north) / 2
    quarters = [shapely.box(lon, lat, x, y) for y in (north, south) for x in (west, east)]
    homes = site.random("homes").uniform((west, south), (east, north), (2000, 2))
    return {
        "districts": geopandas.GeoDataFrame({"name": _DISTRICTS}, geometry=quarters, crs=LONLAT),
        "homes": geopandas.GeoDataFrame(geometry=shapely.points(np.round(homes, 6)), crs=LONLAT),
    }
