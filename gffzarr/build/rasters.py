"""The static rasters of an ROI. Land without data stops a build, unless its absence is known."""

import logging
from collections.abc import Iterable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import shapely
from shapely.geometry.base import BaseGeometry

from gffzarr.build.recipe import Recipe
from gffzarr.errors import InputError, some
from gffzarr.geo import (
    Raster,
    beyond,
    extent_of,
    in_metres,
    is_vrt,
    land_in,
    mosaic_of,
    possible_heights,
)
from gffzarr.io import Storage
from gffzarr.labels import cover_or_nan
from gffzarr.schema import CUBE_LAYERS
from gffzarr.sources import geotiffs, static
from gffzarr.store import FineSource

# The shoreline is good to about a kilometre.
INLAND_KM = 2
_log = logging.getLogger(__name__)


def settings_of(recipe: Recipe, name: str) -> static.StaticSettings:
    settings = recipe.sources.of(name)
    if isinstance(settings, static.JrcSettings) and settings.year is None:
        year = int(np.clip(recipe.last_day.year, *static.JRC_YEARS))
        return settings.model_copy(update={"year": year})
    return settings


class StaticLayer:
    """Making one asks the server which tiles exist, or checks that the files reach the land.

    `area` is read, and files must reach the land of the part of it that is `needed`: by default,
    the recipe's area. `inland` holds points where a server should have a tile.
    """

    def __init__(
        self,
        recipe: Recipe,
        name: str,
        area: BaseGeometry,
        inland: np.ndarray,
        needed: BaseGeometry | None = None,
    ) -> None:
        settings = settings_of(recipe, name)
        self.name, self.attributes = name, dict[str, Any](source=settings.provider)
        if settings.files:
            paths = _files_for(name, geotiffs(settings.files))
            self.attributes = {"source": "local files", "source_files": some(p.name for p in paths)}
            self.rasters = _local_rasters(name, paths, area)
            if name == "dem_context":
                _check_reach(name, self.rasters, area, INLAND_KM)
            else:
                _check_reach(name, self.rasters, area & (needed or recipe.geometry), 0)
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
        if self.name == "worldcover":
            return static.resampled(self.name, self.rasters, cover_or_nan)
        if flags := CUBE_LAYERS[self.name].flags:
            return static.resampled(
                self.name, self.rasters, partial(_classes, self.name, [0, *flags])
            )
        return static.resampled(self.name, self.rasters, partial(possible_heights, self.name))


def _withheld(recipe: Recipe, boxes: Iterable[BaseGeometry]) -> bool:
    """HAND was made from GLO-30, and lacks the land that it lacks."""
    if recipe.sources.dem.files:
        return False
    centres = shapely.multipoints([box.centroid for box in boxes])
    tiles = static.find_tiles(recipe.sources.dem, centres, recipe.downloads)
    return len(tiles.second_choice) == len(tiles.rasters)


def _check_reach(name: str, rasters: list[Raster], area: BaseGeometry, inland_km: float) -> None:
    land = land_in(beyond(rasters, area), inland_km)
    if len(land) or not rasters:
        edges = ", ".join(f"{edge:.3f}" for edge in area.bounds)
        place = "".join(f", such as {lon:.3f}, {lat:.3f}" for lon, lat in land[:1])
        raise InputError(
            f"The files for {name} do not reach all the land in {edges} (west, south, east, "
            f"north){place}. Add files that do."
        )


def _files_for(name: str, paths: Sequence[Path]) -> list[Path]:
    """Of the files that `export` wrote for several layers, only this layer's own."""
    if not any(path.stem in CUBE_LAYERS for path in paths):
        return list(paths)
    layers = {path: _exported_layer(path) for path in paths}
    wanted = name if name in layers.values() else name.removesuffix("_context")
    if kept := [path for path, layer in layers.items() if layer in (None, wanted)]:
        return kept
    raise InputError(
        f"{some((path.name for path in paths), 3)} holds no {name}, but another layer."
    )


def _exported_layer(path: Path) -> str | None:
    if is_vrt(path) or path.stem not in CUBE_LAYERS:
        return None
    with Raster(Storage(path)).open() as file:
        ours = file.dataset.tags().get("long_name") == CUBE_LAYERS[path.stem].long_name
    return path.stem if ours else None


def _local_rasters(name: str, paths: Sequence[Path], area: BaseGeometry) -> list[Raster]:
    """The rasters that touch an area, with heights in metres."""
    rasters = [r for r in mosaic_of(map(Storage, paths)) if extent_of(r).intersects(area)]
    for raster in rasters:
        with raster.open() as file:
            if len(file.bands) != 1:
                raise raster.fault(f"it has {len(file.bands)} bands, not one.")
    if CUBE_LAYERS[name].flags:
        return rasters
    return [in_metres(raster, above_sea_level=name != "hand") for raster in rasters]


def _classes(name: str, known: list[Any], values: np.ndarray) -> np.ndarray:
    if (foreign := ~(np.isin(values, known) | np.isnan(values))).any():
        found = some((f"{value:g}" for value in np.unique(values[foreign])), 3)
        raise InputError(f"a raster holds {found}, and the classes of {name} are {some(known, 12)}")
    return values
