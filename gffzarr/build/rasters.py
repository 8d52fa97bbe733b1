"""The static rasters of an ROI. Land without data stops a build, unless its absence is known."""

import logging
from collections.abc import Iterable
from functools import partial
from typing import Any

import numpy as np
import shapely
from rasterio.warp import transform_bounds
from shapely.geometry.base import BaseGeometry

from gffzarr.build.recipe import Recipe
from gffzarr.errors import InputError, some
from gffzarr.geo import Raster
from gffzarr.geo import area as areas
from gffzarr.grid import LONLAT
from gffzarr.io import Storage
from gffzarr.schema import CUBE_LAYERS
from gffzarr.sources import geotiffs, static
from gffzarr.store import FineSource

# The shoreline is good to about a kilometre.
INLAND_KM = 2
# Between the bounds of files that adjoin.
_GAP_DEGREES = 0.001
_log = logging.getLogger(__name__)


def settings_of(recipe: Recipe, name: str) -> static.StaticSettings:
    settings = recipe.sources.of(name)
    if isinstance(settings, static.JrcSettings) and settings.year is None:
        year = int(np.clip(recipe.last_day.year, *static.JRC_YEARS))
        return settings.model_copy(update={"year": year})
    return settings


class StaticLayer:
    """Making one asks the server which tiles exist. `inland` holds points that must have data."""

    def __init__(self, recipe: Recipe, name: str, area: BaseGeometry, inland: np.ndarray) -> None:
        settings = settings_of(recipe, name)
        self.name, self.attributes = name, dict[str, Any](source=settings.provider)
        if settings.files:
            paths = geotiffs(settings.files)
            self.rasters = [Raster(Storage(path)) for path in paths]
            self.attributes = {"source": "local files", "source_files": some(p.name for p in paths)}
            extents = [_extent(raster, area) for raster in self.rasters]
            self.rasters = [r for r, box in zip(self.rasters, extents, strict=True) if box & area]
            reach = shapely.union_all(extents).buffer(_GAP_DEGREES)
            if not (self.rasters and shapely.intersects(reach, inland).all()):
                edges = ", ".join(f"{edge:.3f}" for edge in area.bounds)
                raise InputError(
                    f"The files for {name} do not reach all the land in {edges} (west, south, "
                    "east, north). Add files that do."
                )
            return
        tiles = static.find_tiles(settings, area, recipe.downloads)
        self.rasters = tiles.rasters
        if year := getattr(settings, "year", None):
            self.attributes["year"] = year
        if tiles.absent:
            self.attributes["absent_tiles"] = " ".join(tiles.absent.values())
        if tiles.second_choice and isinstance(settings, static.DemSettings):
            self.attributes["replaced_by_glo90"] = " ".join(tiles.second_choice.values())
        on_land = {box: n for box, n in tiles.absent.items() if box.intersects(inland).any()}
        if on_land and not self.rasters and not (name == "hand" and _withheld(recipe, on_land)):
            raise InputError(
                f"{settings.url} has no {some(on_land.values(), 3)}, though that is land. Check "
                f"the address, or give `files` for {name}."
            )
        if on_land:
            _log.warning("%s is nodata on land: there is no %s.", name, some(on_land.values()))

    def fine(self) -> FineSource:
        flags = CUBE_LAYERS[self.name].flags
        prepare = partial(_classes, self.name, [0, *flags]) if flags else _heights
        return static.resampled(self.name, self.rasters, prepare)


def _withheld(recipe: Recipe, boxes: Iterable[BaseGeometry]) -> bool:
    """HAND was made from GLO-30, and lacks the land that it lacks."""
    if recipe.sources.dem.files:
        return False
    centres = shapely.multipoints([box.centroid for box in boxes])
    tiles = static.find_tiles(recipe.sources.dem, centres, recipe.downloads)
    return len(tiles.second_choice) == len(tiles.rasters)


def _extent(raster: Raster, area: BaseGeometry) -> BaseGeometry:
    with raster.open() as file:
        if len(file.bands) != 1:
            raise raster.fault(f"it has {len(file.bands)} bands, not one.")
        with raster.faults():
            west, south, east, north = transform_bounds(
                file.dataset.crs, LONLAT, *file.dataset.bounds
            )
    box = areas.box(west, min(south, north), east, max(south, north))
    return shapely.union_all([shapely.affinity.translate(box, turn) for turn in (-360, 0, 360)])


def _heights(values: np.ndarray) -> np.ndarray:
    """Files mark voids with -9999 or -32768, and do not always say so."""
    values[values <= -999] = np.nan
    return values


def _classes(name: str, known: list[Any], values: np.ndarray) -> np.ndarray:
    if (foreign := ~(np.isin(values, known) | np.isnan(values))).any():
        found = some((f"{value:g}" for value in np.unique(values[foreign])), 3)
        raise InputError(f"a raster holds {found}, and the classes of {name} are {some(known, 12)}")
    return values
