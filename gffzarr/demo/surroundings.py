"""The invented context of a site: weather, river flow, basin attributes and coarse elevation.

Rain and surge are the only things that differ much between sites. Everything else varies within
a site's grid about one mean for the whole world, so that a model cannot recognise a site by it.
"""

import math
from collections.abc import Mapping

import numpy as np

from gffzarr import schema
from gffzarr.demo import terrain
from gffzarr.demo.sites import KM_PER_DEGREE, InventedSite, to_lonlat
from gffzarr.grid import LONLAT, Grid

MARGIN_DEGREES = 1.0
CELL_DEGREES = 0.05
STORM_PEAK_M = 0.06

Bands = Mapping[str, np.ndarray]


def context_grids(site: InventedSite) -> tuple[Grid, Grid]:
    """ERA5's grid, with centres on multiples of 0.1°, and the 0.05° grid that covers it."""
    west, south, east, north = site.grid.bounds
    (west, east), (south, north) = to_lonlat(
        site.grid.crs, np.array([west, east]), np.array([south, north])
    )
    step = 2 * CELL_DEGREES
    left, bottom = (math.floor((edge - MARGIN_DEGREES) / step) for edge in (west, south))
    right, top = (math.ceil((edge + MARGIN_DEGREES) / step) for edge in (east, north))
    corner = (left - 0.5) * step, (top + 0.5) * step
    height, width = top - bottom + 1, right - left + 1
    return (
        Grid(LONLAT, *corner, step, step, height, width),
        Grid(LONLAT, *corner, CELL_DEGREES, CELL_DEGREES, 2 * height, 2 * width),
    )


def invent_weather(site: InventedSite, grid: Grid, days: int) -> tuple[Bands, Bands]:
    """ERA5 and ERA5-Land, each band [day, latitude, longitude], ending on the day of the flood."""

    def noise(purpose: str) -> np.ndarray:
        return _daily_noise(site, purpose, grid, days)

    rain, soaked = _rain_m(site, grid, days), _soaked(site, grid, days)
    gale = site.surge * _pulse(days, peak_days_before=0, width_days=4)
    wind = {
        "u_component_of_wind_10m": 2 * noise("u") + 20 * gale * site.inland[0],
        "v_component_of_wind_10m": 2 * noise("v") + 20 * gale * site.inland[1],
    }
    sea_level_pressure = 101_300 + 250 * noise("pressure") - 4000 * gale
    pressure = sea_level_pressure - 12 * invent_elevation(site, grid)
    temperature = 294 + 3 * noise("temperature")
    dewpoint = temperature - 4 * np.exp(0.3 * noise("humidity") - rain / STORM_PEAK_M)
    sunshine = np.exp(0.2 * noise("cloud") - rain / STORM_PEAK_M)
    era5 = {
        "mean_2m_air_temperature": temperature,
        "minimum_2m_air_temperature": temperature - 4 * sunshine,
        "maximum_2m_air_temperature": temperature + 5 * sunshine,
        "dewpoint_2m_temperature": dewpoint,
        "total_precipitation": rain,
        "surface_pressure": pressure,
        "mean_sea_level_pressure": sea_level_pressure,
        **wind,
    }
    soil = {
        f"volumetric_soil_water_layer_{depth}": 0.2
        + (0.28 - 0.04 * depth) * soaked
        + 0.005 * noise(f"soil {depth}")
        for depth in (1, 2, 3, 4)
    }
    land = {
        "dewpoint_temperature_2m": dewpoint,
        "temperature_2m": temperature,
        **soil,
        "surface_net_solar_radiation_sum": 1.4e7 * sunshine,
        "surface_net_thermal_radiation_sum": -4.5e6 * sunshine,
        **wind,
        "surface_pressure": pressure,
        "total_precipitation_sum": rain,
        "snow_depth_water_equivalent": np.zeros_like(rain),
        "potential_evaporation_sum": -0.005 * sunshine,
    }
    return era5, _on_land(site, grid, land)


def invent_glofas(site: InventedSite, grid: Grid) -> Bands:
    """Runoff and soil wetness everywhere, and a river about one cell wide."""
    days = schema.HISTORY_DAYS
    soaked = _soaked(site, grid, days)
    river = np.abs(terrain.river_frame(site, grid)[1]) < grid.y_step * KM_PER_DEGREE / 2
    bands = {
        "dis24": np.where(river, 300, 4) * (0.3 + 4 * soaked),
        "rowe": 1000 * _rain_m(site, grid, days) * (0.1 + 0.6 * soaked),
        "swir": np.minimum(0.35 + 0.55 * soaked, 1),
    }
    return _on_land(site, grid, bands)


def invent_hydroatlas(site: InventedSite, grid: Grid) -> Bands:
    """All 281 attributes. Like the release's, they are not in the order that the store keeps."""
    names = sorted(schema.LAYERS["hydroatlas"].bands)
    patterns = np.stack([site.waves(f"basins {number}", grid, 25) for number in range(8)])
    mixture = np.random.default_rng(0).normal(size=(len(names), len(patterns)))
    mixture /= np.linalg.norm(mixture, axis=1, keepdims=True)
    values = np.clip(50 + 15 * np.einsum("bp,prc->brc", mixture, patterns), 0, 100).round()
    bands = {
        name: np.round(1 + band / 10) if name.split("_")[1] in ("cl", "id") else band
        for name, band in zip(names, values, strict=True)
    }
    bands[schema.CLIMATE_ZONE_BAND] = np.full(grid.shape, max(18 - abs(site.lat) // 5, 1))
    return _on_land(site, grid, bands)


def invent_elevation(site: InventedSite, grid: Grid) -> np.ndarray:
    """Metres: hills above the valley floor, and 0 at sea."""
    floor = terrain.valley_floor_m(site, terrain.river_frame(site, grid)[0])
    hills = 25 * site.waves("hills", grid, 30) ** 2
    return np.where(terrain.sea(site, grid), 0, floor + hills)


def _on_land(site: InventedSite, grid: Grid, bands: Bands) -> Bands:
    sea = terrain.sea(site, grid)
    return {name: np.where(sea, np.nan, values) for name, values in bands.items()}


def _pulse(days: int, peak_days_before: float, width_days: float) -> np.ndarray:
    days_before = np.arange(days)[::-1, None, None]
    return np.exp(-(((days_before - peak_days_before) / width_days) ** 2))


def _daily_noise(site: InventedSite, purpose: str, grid: Grid, days: int) -> np.ndarray:
    """Unit variance. Drawn from the last day back, so a day is the same however many are asked."""
    first, second = (site.waves(f"{purpose} {part}", grid, 60) for part in "ab")
    phase = site.random(purpose).uniform(0, 2 * np.pi, (days, 1, 1))[::-1]
    return first * np.cos(phase) + second * np.sin(phase)


def _rain_m(site: InventedSite, grid: Grid, days: int) -> np.ndarray:
    showers = 0.002 * np.maximum(_daily_noise(site, "showers", grid, days), 0)
    return showers + STORM_PEAK_M * terrain.storm(site, grid) * _pulse(days, 3, 5)


def _soaked(site: InventedSite, grid: Grid, days: int) -> np.ndarray:
    """The storm's rain so far, from 0 to about 1."""
    days_before = np.arange(days)[::-1, None, None]
    return terrain.storm(site, grid) / (1 + np.exp((days_before - 5) / 2))
