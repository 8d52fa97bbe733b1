"""The tiled global rasters: Copernicus DEM, HAND, WorldCover and JRC yearly water."""

import math
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Literal

import numpy as np
import shapely
from pydantic import Field
from shapely.geometry.base import BaseGeometry

from gffzarr.geo import Raster, Warped
from gffzarr.grid import Grid, wrap_longitude
from gffzarr.schema import CUBE_LAYERS, mask_impossible
from gffzarr.sources.context_layers import ContextSettings, Url
from gffzarr.sources.options import Cache
from gffzarr.sources.remote import REQUESTS_AT_ONCE, CachedFile
from gffzarr.store import Context

JRC_YEARS = 1984, 2021
# Bilinear resampling at a tile's edge draws on its neighbour.
_REACH_DEGREES = 0.002


def _corner(west: int, south: int) -> tuple[str, str]:
    return f"{'NS'[south < 0]}{abs(south):02d}", f"{'EW'[west < 0]}{abs(west):03d}"


def _copernicus(west: int, south: int, arcsecond_tenths: int = 10) -> str:
    return "Copernicus_DSM_COG_{}_{}_00_{}_00".format(arcsecond_tenths, *_corner(west, south))


class StaticSettings(ContextSettings):
    url: Url

    @property
    def tile_degrees(self) -> int:
        return 1

    def urls(self, west: int, south: int) -> list[str]:
        """Where the tile with this corner may be, in order of preference."""
        raise NotImplementedError


class DemSettings(StaticSettings):
    """GLO-30 withholds some land, which GLO-90 has."""

    provider: Literal["Copernicus GLO-30"] = "Copernicus GLO-30"
    url: Url = "https://copernicus-dem-30m.s3.amazonaws.com"
    glo90_url: Url = "https://copernicus-dem-90m.s3.amazonaws.com"

    def urls(self, west: int, south: int) -> list[str]:
        names = (f"{_copernicus(west, south, tenths)}_DEM" for tenths in (10, 30))
        bases = self.url, self.glo90_url
        return [f"{base}/{name}/{name}.tif" for base, name in zip(bases, names, strict=True)]


class HandSettings(StaticSettings):
    provider: Literal["ASF GLO-30 HAND"] = "ASF GLO-30 HAND"
    url: Url = "https://glo-30-hand.s3.amazonaws.com/v1/2021"

    def urls(self, west: int, south: int) -> list[str]:
        return [f"{self.url}/{_copernicus(west, south)}_HAND.tif"]


class WorldCoverSettings(StaticSettings):
    provider: Literal["ESA WorldCover 2021"] = "ESA WorldCover 2021"
    url: Url = "https://esa-worldcover.s3.eu-central-1.amazonaws.com/v200/2021/map"

    @property
    def tile_degrees(self) -> int:
        return 3

    def urls(self, west: int, south: int) -> list[str]:
        return [f"{self.url}/ESA_WorldCover_10m_2021_v200_{''.join(_corner(west, south))}_Map.tif"]


class JrcSettings(StaticSettings):
    """Where JRC's map of surface water comes from.

    `year` is by default the ROI's, or the last that there is.
    """

    provider: Literal["JRC Global Surface Water"] = "JRC Global Surface Water"
    url: Url = (
        "https://jeodpp.jrc.ec.europa.eu/ftp/jrc-opendata/GSWE/YearlyClassification/LATEST/tiles"
    )
    year: int | None = Field(default=None, ge=JRC_YEARS[0], le=JRC_YEARS[1])

    @property
    def tile_degrees(self) -> int:
        return 10

    def urls(self, west: int, south: int) -> list[str]:
        name = f"yearlyClassification{self.year}"
        offsets = f"{(70 - south) * 4000:010d}-{(west + 180) * 4000:010d}"
        return [f"{self.url}/{name}/{name}{joint}{offsets}.tif" for joint in "-_"]


def corners(area: BaseGeometry, degrees: int) -> list[tuple[int, int]]:
    """The south-west corners of the tiles that an area draws on; longitudes follow the area's."""
    grown = area.buffer(_REACH_DEGREES, join_style="mitre")
    west, south, east, north = (math.floor(edge / degrees) * degrees for edge in grown.bounds)
    return [
        (x, y)
        for y in range(south, north + 1, degrees)
        for x in range(west, east + 1, degrees)
        if grown.intersects(shapely.box(x, y, x + degrees, y + degrees))
    ]


def tile_urls(settings: StaticSettings, area: BaseGeometry) -> dict[BaseGeometry, list[str]]:
    """The URLs of a provider's tiles that reach an area, by each tile's box."""
    side = settings.tile_degrees
    return {
        shapely.box(x, y, x + side, y + side): settings.urls(int(wrap_longitude(x)), y)
        for x, y in corners(area, side)
    }


@dataclass(frozen=True)
class Tiles:
    """The rasters that exist, and the boxes of those that the server says do not."""

    rasters: list[Raster]
    absent: Mapping[BaseGeometry, str]
    second_choice: Mapping[BaseGeometry, str]


def find_tiles(settings: StaticSettings, area: BaseGeometry, cache: Cache) -> Tiles:
    def first(urls: list[str]) -> CachedFile | None:
        return next(filter(None, (CachedFile.find(url, cache) for url in urls)), None)

    wanted = tile_urls(settings, area)
    with ThreadPoolExecutor(REQUESTS_AT_ONCE) as pool:
        found = dict(zip(wanted, pool.map(first, wanted.values()), strict=True))
    names = {box: urls[0].rpartition("/")[2] for box, urls in wanted.items()}
    return Tiles(
        [Raster(file) for file in found.values() if file],
        {box: names[box] for box, file in found.items() if not file},
        {box: names[box] for box, f in found.items() if f and f.url != wanted[box][0]},
    )


def resampled(
    name: str, rasters: list[Raster], prepare: Callable[[np.ndarray], np.ndarray] | None = None
) -> Warped:
    layer = CUBE_LAYERS[name]
    return Warped(rasters, layer.resampling, layer.dtype, layer.fill, prepare)


def sample_dem(rasters: list[Raster], grid: Grid) -> Context:
    """The context DEM: the pixel under each cell's centre, in whole metres as in the release."""
    values = np.full((1, *grid.shape), np.nan, np.float32)
    # One file and a few cells at a time, so that little is open or in memory.
    blocks = [block.overlap(grid.extent) or block for block in grid.extent.blocks(16)]
    for raster in rasters:
        for block, sampled in zip(blocks, Warped([raster], "nearest")(grid, blocks), strict=True):
            part = values[:, *block.slices]
            np.copyto(part, mask_impossible(sampled, ["dem_context"])[0], where=np.isnan(part))
    return Context(np.round(values), grid, ("dem_context",))
