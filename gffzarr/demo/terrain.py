"""The invented ground: valleys, the shore, radar over them, and where water stands."""

from dataclasses import replace

import numpy as np
from scipy import ndimage

from gffzarr import schema
from gffzarr.demo.sites import InventedSite
from gffzarr.grid import Grid, Window
from gffzarr.schema import TILE

VALLEY_KM = 2.0
RIDGE_M = 12.0
CHANNEL_KM = 0.03
NEARSHORE_KM = 0.2
RAIN_FLOOD_M = 9.0
SURGE_FLOOD_M = 7.0
RADAR_LOOKS = 7
# Mean backscatter, VV then VH.
LAND_SIGMA0 = np.array([0.11, 0.026], "float32")[:, None, None]
WATER_SIGMA0 = np.array([0.007, 0.0016], "float32")[:, None, None]


def river_frame(site: InventedSite, grid: Grid) -> tuple[np.ndarray, np.ndarray]:
    """Kilometres inland from the shore, and sideways from the main river."""
    east, north = site.km(grid)
    along, across = (east, north) if site.inland[0] else (north, east)
    along = along * sum(site.inland)
    bend, wiggle, bay = site.random("river").uniform(0, 2 * np.pi, 3).tolist()
    reach = site.grid.width / 100 / 6
    river = reach * (np.sin(along / reach / 2 + bend) - float(np.sin(bend)))
    river += 0.2 * np.sin(along * 3 + wiggle)
    return along + 0.12 * np.sin(across * 2 + bay), across - river


def sea(site: InventedSite, grid: Grid) -> np.ndarray:
    return (river_frame(site, grid)[0] < 0) & site.coastal


def valley_floor_m(site: InventedSite, inland_km: np.ndarray) -> np.ndarray:
    """The height of the streams, which fall towards the sea."""
    rise = 40 * np.tanh(inland_km / 100)
    return np.maximum(rise, 0) if site.coastal else 45 + rise


def storm(site: InventedSite, grid: Grid) -> np.ndarray:
    """How much rain the last days brought, from 0 to about 1. It sets the depth of the flood."""
    return site.rain * (1 + 0.06 * site.waves("storm", grid, 90))


def choose_tiles(site: InventedSite, count: int) -> list[Window]:
    """The blocks nearest the main river or the shore, column by column."""
    grid = site.grid
    blocks = replace(
        grid,
        x_step=grid.x_step * TILE,
        y_step=grid.y_step * TILE,
        height=grid.height // TILE,
        width=grid.width // TILE,
    )
    inland, sideways = river_frame(site, blocks)
    remoteness = np.abs(sideways)
    if site.coastal:
        remoteness = np.minimum(remoteness + 0.1 * inland, 2 * inland + 0.3 * remoteness - 1.5)
    nearest = np.sort(np.argsort(remoteness.T, axis=None, kind="stable")[:count])
    cols, rows = np.divmod(nearest, blocks.height)
    return [Window(int(row) * TILE, int(col) * TILE) for row, col in zip(rows, cols, strict=True)]


def invent_tile(site: InventedSite, window: Window) -> dict[str, np.ndarray]:
    """The five fine layers of one window, by name."""
    grid = site.grid.crop(window)
    inland, sideways = river_frame(site, grid)
    # Streams run beside the main river, a valley apart.
    stream_km = np.abs(sideways - VALLEY_KM * np.round(sideways / VALLEY_KM))
    slope = np.maximum(stream_km - CHANNEL_KM, 0) / (VALLEY_KM / 2)
    hand = RIDGE_M * slope * np.exp(0.25 * site.waves("relief", grid, 0.7))
    at_sea = (inland < 0) & site.coastal
    if site.coastal:
        hand *= np.clip(inland / 0.4, 0, 1)
    dem = valley_floor_m(site, inland) + hand

    water = at_sea | (stream_km < CHANNEL_KM)
    flooded = hand < RAIN_FLOOD_M * storm(site, grid)
    if site.coastal:
        flooded |= dem < SURGE_FLOOD_M * site.surge
    labels = np.where(flooded, np.uint8(schema.FLOOD), np.uint8(schema.BACKGROUND))
    labels[water] = schema.PERMANENT_WATER

    fields = site.waves("fields", grid, 0.5)
    cover = _land_cover(fields, water)
    cover[at_sea & (inland < -NEARSHORE_KM)] = schema.WORLDCOVER_NODATA
    hand[at_sea] = np.nan
    sigma0 = np.where(water, WATER_SIGMA0, LAND_SIGMA0 * np.exp(0.15 * fields))
    random = site.random("speckle", window.row, window.col)
    speckle = random.standard_gamma(RADAR_LOOKS, sigma0.shape, dtype=np.float32) / RADAR_LOOKS
    return {
        "s1": sigma0 * speckle,
        "dem": dem,
        "hand": hand,
        "floodmap": labels,
        "worldcover": cover,
    }


def invent_beneath(site: InventedSite, labels: np.ndarray) -> dict[str, np.ndarray]:
    """Elevation, HAND and land cover that would explain the water in given labels."""
    wet = (labels == schema.PERMANENT_WATER) | (labels == schema.FLOOD)
    shore_pixels = ndimage.distance_transform_edt(~wet) if wet.any() else np.full(wet.shape, 50)
    hand = (labels != schema.PERMANENT_WATER) + RIDGE_M * np.tanh(shore_pixels / 50)
    fields = site.waves("fields", site.grid, 0.5)
    return {
        "dem": valley_floor_m(site, river_frame(site, site.grid)[0]) + hand,
        "hand": hand,
        "worldcover": _land_cover(fields, labels == schema.PERMANENT_WATER),
    }


def _land_cover(fields: np.ndarray, water: np.ndarray) -> np.ndarray:
    """Grass, crops and trees, in order of radar brightness."""
    cover = np.full(fields.shape, 40, "uint8")
    cover[fields < -0.7] = 30
    cover[fields > 0.7] = 10
    cover[water] = schema.WORLDCOVER_WATER
    return cover
